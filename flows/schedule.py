"""Serving flows on cron schedules, from a TOML file."""

import difflib
import shlex
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import prefect
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from pydantic import TypeAdapter, ValidationError

from knc_dask.io.sources.csv_text import canonical_encoding
from knc_dask.io.sources.where import parse_where
from knc_dask.io.storage import redact
from knc_dask.model.errors import UserError

from .declare import check_parameters
from .reduce import reduce_flow
from .score import score_flow
from .server import connected
from .update import update_flow

TABLES = {"reduce": reduce_flow, "update": update_flow, "score": score_flow}

_ONE_AT_A_TIME = ConcurrencyLimitConfig(
    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
)


def serve_file(path: str, port: int, note: Callable[[str], None]) -> None:
    """Register the file's schedules and run them, until interrupted."""
    deployments = read_deployments(path)
    with connected(port) as url:
        names = ", ".join(deployment.full_name for deployment in deployments)
        note(f"Serving {names} on {redact(str(url)).removesuffix('/api')}. Ctrl-C stops.")
        note(
            "Nothing runs before its time. To start one now: "
            f"PREFECT_API_URL={redact(str(url))} "
            f"prefect deployment run {shlex.quote(deployments[0].full_name)}"
        )
        prefect.serve(*deployments, print_starting_message=False)


def read_deployments(path: str) -> list[RunnerDeployment]:
    """One for each table. Every mistake that the file can show is found now, not at night."""
    try:
        tables = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    name, timezone = tables.pop("name", Path(path).stem), tables.pop("timezone", "UTC")
    known = f"Give {', '.join(f'[{table}]' for table in TABLES)}, or some of them."
    if not tables:
        raise UserError(f"{path} schedules nothing. {known}")
    deployments = []
    for table, values in tables.items():
        if table not in TABLES or not isinstance(values, dict):
            raise UserError(f"{path} has the unknown entry {table!r}. {known}")
        try:
            deployments.append(_deploy(table, values, str(name), timezone))
        except (ValueError, TypeError) as error:
            reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise UserError(f"In [{table}] of {path}: {reason}") from None
    return deployments


def _deploy(table: str, values: dict[str, Any], name: str, timezone: str) -> RunnerDeployment:
    flow = TABLES[table]
    known = ["cron", *flow.parameters.properties]
    for key in values.keys() - known:
        close = difflib.get_close_matches(key, known, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."
        raise UserError(f"{key!r} is unknown. {hint}")
    if absent := [key for key in ("cron", *flow.parameters.required) if key not in values]:
        raise UserError(f"{absent[0]} is missing.")
    # Even a schedule's first fit holds rows out, so that the second has a fair comparison.
    defaults = {"gate": True, "incremental": not values.get("overwrite")}
    parameters = {key: value for key, value in defaults.items() if key in known} | values
    schedule = Cron(str(parameters.pop("cron")), timezone=timezone)
    check_parameters(*parameters.values())
    reading = flow.bind(**parameters)["table"]
    for key, value in parameters.items():
        _check_type(key, value, flow.fn.__annotations__[key])
    canonical_encoding(reading.encoding)
    if reading.where:
        parse_where(reading.where)
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=schedule,
        parameters=parameters,
        concurrency_limit=_ONE_AT_A_TIME,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _check_type(key: str, value: Any, annotation: Any) -> None:
    """Otherwise `overwrite = "false"` would count as true."""
    if annotation == Sequence[str] and isinstance(value, str):  # one name needs no list
        return
    try:
        TypeAdapter(annotation).validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"{key} is {value!r}. {error.errors()[0]['msg']}.") from None

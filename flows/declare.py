"""How a function becomes one of our flows, and a stage one of its tasks."""

import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from prefect import Flow, Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.logging.handlers import PrefectConsoleHandler
from prefect.states import Completed, State

from knc_dask.io.storage import check_no_credentials
from knc_dask.model.errors import UserError
from knc_dask.pipeline.runner import Progress, no_progress

from .server import connected

T = TypeVar("T")

RETRY_SECONDS: list[float] = [2, 30]

# A callback cannot be a flow's parameter, since Prefect stores those.
current_progress: ContextVar[Progress] = ContextVar("progress", default=no_progress)


class KncFlow(Flow[..., Any]):
    """A flow that brings a server if it has to, and keeps credentials out of its database."""

    bind: Callable[..., dict[str, Any]]  # checks flat parameters, and groups them into settings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        check_parameters(*args, *kwargs.values())
        with connected():
            return super().__call__(*args, **kwargs)


def check_parameters(*values: Any) -> None:
    """Refuse a URL with a password before Prefect stores it in plain text."""
    for value in values:
        if isinstance(value, str | os.PathLike):
            check_no_credentials(value)


def knc_flow(name: str, without: tuple[str, ...] = ()) -> Callable[[Callable[..., Any]], KncFlow]:
    """Make a flow whose parameters are flat, from a function that takes settings objects.

    Each parameter that is a dataclass is replaced by its fields, less those in `without`. So an
    option is declared and checked in one place, and still appears in Prefect's forms.
    """

    def decorate(function: Callable[..., Any]) -> KncFlow:
        declared = inspect.signature(function).parameters
        groups = {
            key: parameter.annotation
            for key, parameter in declared.items()
            if isinstance(parameter.annotation, type)
            and dataclasses.is_dataclass(parameter.annotation)
        }
        flat = {key: parameter for key, parameter in declared.items() if key not in groups}
        own = list(flat)
        for group in groups.values():
            for key, field in inspect.signature(group).parameters.items():
                if key not in without:
                    flat.setdefault(key, field.replace(kind=field.KEYWORD_ONLY))
        signature = inspect.Signature(list(flat.values()))

        def bind(*args: Any, **kwargs: Any) -> dict[str, Any]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            values = {
                key: os.fspath(value) if isinstance(value, os.PathLike) else value
                for key, value in bound.arguments.items()
            }
            settings = {key: _collect(group, values) for key, group in groups.items()}
            return {key: values[key] for key in own} | settings

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            return function(**bind(*args, **kwargs))

        run.__signature__ = signature  # type: ignore[attr-defined]
        run.__annotations__ = {key: parameter.annotation for key, parameter in flat.items()}
        # The settings check their own values, with better messages than Prefect's.
        flow = KncFlow(run, name=name, validate_parameters=False, persist_result=False)
        flow.bind = bind
        return flow

    return decorate


def _collect(group: type, values: dict[str, Any]) -> Any:
    fields = inspect.signature(group).parameters
    return group(**{key: values[key] for key in fields if key in values})


def run_task(name: str, stage: Callable[[], T]) -> T:
    """Run one stage as a Prefect task, retrying anything but a user's mistake.

    Prefect sees no argument and keeps no result: stages resume from their own checkpoints.
    """
    task = Task(
        lambda: _Opaque(stage()),
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_worth_retrying,
    )
    return task().value


def finished(status: str, lines: list[str], result: Any) -> State[Any]:
    """A successful end, under a name that automations can match. The caller gets `result`."""
    for line in lines:
        get_run_logger().info("%s", line)
    name = {"rejected": "Rejected", "unchanged": "Unchanged"}.get(status, "Completed")
    return Completed(name=name, message=" ".join(lines), data=result)


class _Opaque:
    """Hides a result from Prefect, which would walk through every item of it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _is_worth_retrying(task: Any, run: Any, state: State[Any]) -> bool:
    if isinstance(state.data, UserError):
        return False
    get_run_logger().warning("Stage %s failed: %r", task.name, state.data)
    return True


def _drop_traceback(record: logging.LogRecord) -> bool:
    """A user's mistake is fully told by its message."""
    if record.exc_info and isinstance(record.exc_info[1], UserError):
        record.exc_info = None
    return True


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect's console would also print every step of a local cluster's life."""
    return record.levelno > logging.INFO or not record.name.startswith("distributed")


def filter_console(keep: Callable[[logging.LogRecord], bool]) -> None:
    """Choose what Prefect prints. Its server gets the whole log in any case."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(keep)


filter_console(_is_news)
for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_traceback)

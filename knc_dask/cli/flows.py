"""The way from a command up to the flows, taken only when it is asked for."""

import importlib
from types import ModuleType
from typing import Any

import click

from knc_dask.cli.display import note, progress_bars

prefect_option = click.option(
    "--prefect",
    is_flag=True,
    help="Run as a Prefect flow, with retries and artifacts, on a Dask cluster.",
)


def check_inputs(data: str, model: str, version: str | None = None) -> None:
    """A mistyped path need not wait for a server."""
    from knc_dask.io.sources.formats import find_table
    from knc_dask.io.store import resolve_version

    resolve_version(model, version)
    find_table(data)


def load(module: str = "") -> ModuleType:
    """`knc_dask.flows`, or a module in it. By name, because that layer lies above this one."""
    return importlib.import_module(f".{module}", "knc_dask.flows")


def run_flow(name: str, *settings: Any, **parameters: Any) -> Any:
    """Run a flow with the fields of some settings objects, and show its progress."""
    fields = {key: value for group in settings for key, value in vars(group).items()}
    note(f"Starting {name} under Prefect...")
    with progress_bars() as progress:
        return load("terminal").run(getattr(load(), name), fields | parameters, progress)

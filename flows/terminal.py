"""Flows as the command line runs them: with progress bars instead of Prefect's log."""

import importlib
import logging
from typing import Any

from prefect.logging.handlers import PrefectConsoleHandler

from knc_dask.pipeline.runner import Progress

from .declare import current_progress


def run(name: str, values: dict[str, Any], progress: Progress) -> Any:
    """Run a flow with those of the values that it has parameters for.

    Only warnings, such as retries, are printed; the server still gets the whole log, and the
    command reports an error itself.
    """
    for handler in logging.getLogger().handlers:
        if isinstance(handler, PrefectConsoleHandler):
            handler.addFilter(_is_warning)
    flow = getattr(importlib.import_module("knc_dask.flows"), name)
    current_progress.set(progress)
    return flow(**{key: values[key] for key in flow.parameters.properties if key in values})


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno == logging.WARNING

"""Flows as the command line runs them: with progress bars instead of Prefect's log."""

import logging
from typing import Any

from knc_dask.pipeline.runner import Progress

from .declare import KncFlow, current_progress, filter_console


def run(flow: KncFlow, values: dict[str, Any], progress: Progress) -> Any:
    """Run a flow with those of the values that it has parameters for.

    Only warnings, such as retries, are printed. The command reports an error itself.
    """
    filter_console(_is_warning)
    current_progress.set(progress)
    return flow(**{key: values[key] for key in flow.parameters.properties if key in values})


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno == logging.WARNING and not record.name.startswith("distributed")

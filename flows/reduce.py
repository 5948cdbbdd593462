"""The flow that turns a table into a model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.states import State

from knc_dask.model.settings import ClusterSettings, FitSettings, PublishSettings, TableSettings
from knc_dask.pipeline.cluster import on_dask
from knc_dask.pipeline.reduce import reduce_table

from .artifacts import publish_reduction
from .declare import current_progress, finished, knc_flow, run_task


@dataclass(frozen=True)
class Unattended(PublishSettings):
    """The defaults for a run that nobody watches."""

    gate: bool | None = None
    skip_unchanged: bool = True


@knc_flow("knc-reduce")
def reduce_flow(
    data: str | Path,
    label: str,
    model: str | Path,
    *,
    table: TableSettings,
    settings: FitSettings,
    publish: Unattended,
    cluster: ClusterSettings,
) -> State[Any]:
    """Reduce a labelled table to a new version of a model, and promote it if it passes the gate.

    Returns a `ReduceSummary`. The run ends as Completed, Rejected or Unchanged.
    """
    where, progress = on_dask(cluster), current_progress.get()
    summary = reduce_table(
        str(data), str(model), table, settings, where, publish, progress, run_task
    )
    publish_reduction(summary)
    return finished(summary.status, summary.lines(), summary)

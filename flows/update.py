"""The flow that folds new files into a model."""

import time
from pathlib import Path
from typing import Any

from prefect.states import State

from knc_dask.model.settings import Budget, ClusterSettings, PublishSettings, TableSettings
from knc_dask.pipeline.cluster import on_dask
from knc_dask.pipeline.update_table import update_table

from .artifacts import publish_update
from .declare import current_progress, finished, knc_flow, run_task


@knc_flow("knc-update", without=("features", "exclude", "gate", "holdout", "skip_unchanged"))
def update_flow(
    data: str | Path,
    model: str | Path,
    budget: Budget | None = None,
    reread: bool = False,
    *,
    table: TableSettings,
    publish: PublishSettings,
    cluster: ClusterSettings,
) -> State[Any]:
    """Fold the files that a model has not seen into it, as a new version.

    Returns an `UpdateSummary`. The run ends as Completed, Rejected or Unchanged.
    """
    args = table, on_dask(cluster), budget, reread, current_progress.get(), publish
    start = time.perf_counter()
    summary = run_task("update", lambda: update_table(str(data), str(model), *args))
    publish_update(summary, time.perf_counter() - start)
    return finished(summary.status, summary.lines(), summary)

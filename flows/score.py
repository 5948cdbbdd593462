"""The flow that scores a table."""

from pathlib import Path
from typing import Any

from prefect.states import State

from knc_dask.model.settings import ClusterSettings, ScoreSettings, TableSettings
from knc_dask.pipeline.cluster import on_dask
from knc_dask.pipeline.score import ScoreJob

from .artifacts import publish_scoring
from .declare import current_progress, finished, knc_flow, run_task


@knc_flow("knc-score", without=("label", "features", "exclude", "weight"))
def score_flow(
    data: str | Path,
    model: str | Path,
    out: str | Path,
    *,
    options: ScoreSettings,
    table: TableSettings,
    cluster: ClusterSettings,
) -> State[Any]:
    """Predict a label for every row or, with `incremental`, for the files that are new.

    Returns a `ScoreSummary`. The run ends as Completed, or Unchanged if there was nothing new.
    """
    progress = current_progress.get()
    with ScoreJob(data, model, out, table, on_dask(cluster), options, progress) as job:
        run_task("plan", job.plan)
        run_task("score", job.score)
        summary = run_task("commit", job.commit)
    publish_scoring(summary)
    return finished("scored" if summary.rows else "unchanged", summary.lines(), summary)

"""The flow that compares budgets, builders and rules."""

from functools import partial
from pathlib import Path
from typing import Any

from prefect.states import State

from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.model.sweep import SweepSettings
from knc_dask.pipeline.cluster import on_dask
from knc_dask.report.sweep import HEADERS, cells, sweep_table, verdict

from .artifacts import publish_table
from .declare import current_progress, finished, knc_flow, run_task


@knc_flow("knc-sweep", without=("budget", "builder", "rule"))
def sweep_flow(
    data: str | Path,
    label: str,
    out: str | Path,
    test: str | Path | None = None,
    overwrite: bool = False,
    *,
    settings: SweepSettings,
    table: TableSettings,
    fit: FitSettings,
    cluster: ClusterSettings,
) -> State[Any]:
    """Compare budgets, builders and rules with 1-NN, and write results.csv and report.html.

    Returns a `Sweep`.
    """
    job = partial(sweep_table, str(data), str(out), table, fit, settings, on_dask(cluster))
    test_url = str(test) if test else None
    sweep = run_task("sweep", lambda: job(test_url, overwrite, current_progress.get()))
    rows = [dict(zip(HEADERS, cells(result), strict=True)) for result in sweep.results]
    publish_table("sweep", str(out), "Accuracy by builder, budget and rule", rows)
    return finished("swept", verdict(sweep), sweep)

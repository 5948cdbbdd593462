"""A sweep from URL to URL, and its results as a table and a page."""

import csv
import io
import math

from knc_dask.io.folders import names_in, write_file
from knc_dask.io.sources import open_source
from knc_dask.io.sources.formats import CATALOG_SCHEME
from knc_dask.io.storage import absolute_url, locate, overlaps
from knc_dask.io.workspace import Workspace
from knc_dask.model.errors import UserError
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings
from knc_dask.model.sweep import Estimate, Result, Sweep, SweepSettings
from knc_dask.pipeline.cluster import open_runner
from knc_dask.pipeline.runner import Progress, no_progress
from knc_dask.pipeline.sweep import run_sweep
from knc_dask.report.page import check_page_destination, render
from knc_dask.report.sweep_plot import group_series, plot_sweep
from knc_dask.report.text import counted, percent, rule_text

RESULTS, REPORT = "results.csv", "report.html"
HEADERS = (
    "builder",
    "rule",
    "budget",
    "cliques",
    "accuracy %",
    "balanced %",
    "size",
    "fit s",
    "score s",
)


def sweep_table(
    data: str,
    out: str,
    table: TableSettings,
    fit: FitSettings,
    settings: SweepSettings,
    cluster: ClusterSettings,
    test: str | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Sweep:
    """Run a sweep, and write `results.csv` and `report.html` in the folder `out`.

    `fit` gives every setting but the budget, builder and rule.
    """
    _check_out(out, [data, test] if test else [data], overwrite)
    source = open_source(data, table)
    # The row filter and the snapshot pick training rows, and mean nothing for another table.
    test_table = TableSettings(table.label, missing=table.missing, encoding=table.encoding)
    test_source = open_source(test, test_table) if test else None
    reads = [*source.files, *(test_source.files if test_source else ())]
    with open_runner(cluster, source.n_bytes, progress, reads) as runner:
        recipes, scratch = settings.recipes(fit), cluster.scratch or out
        sweep = run_sweep(source, test_source, table, recipes, settings, runner, scratch)
    write_sweep(sweep, out)
    return sweep


def write_sweep(sweep: Sweep, out: str) -> None:
    write_file(f"{absolute_url(out)}/{RESULTS}", _results_csv(sweep))
    series = group_series(sweep)
    page = render(
        "sweep.html",
        sweep=sweep,
        design=design(sweep),
        verdict=verdict(sweep),
        headers=HEADERS,
        rows=[(result, one.color, cells(result)) for one in series for result in one.results],
        plot=plot_sweep(sweep, "svg"),
    )
    write_file(f"{absolute_url(out)}/{REPORT}", page)


def cells(result: Result) -> list[str]:
    """One result as text, under `HEADERS`."""
    budget, rule = result.fit.budget, rule_text(result.used_rule)
    megabytes = result.model_bytes / 1e6
    return [
        result.fit.builder + ("" if result.fit.refine else ", unrefined"),
        f"auto: {rule}" if result.rule == "auto" else rule,
        f"{budget * 100:g}%" if isinstance(budget, float) else str(budget),
        f"{result.cliques:,}",
        _points(result.accuracy),
        f"{result.balanced_accuracy * 100:.2f}",
        f"{megabytes:,.1f} MB" if megabytes >= 1 else f"{megabytes * 1000:.1f} kB",
        f"{result.fit_seconds:.2f}",
        f"{result.score_seconds:.3f}",
    ]


def design(sweep: Sweep) -> str:
    """How the figures were measured."""
    trials = counted(sweep.trials, "trial")
    runs = (
        f"{trials} on {sweep.test}"
        if sweep.test
        else f"{sweep.folds} stratified folds, {trials} each"
    )
    return (
        f"{runs}: {sweep.training_rows:,} training and {sweep.test_rows:,} test rows a run. "
        f"Fits ran on {counted(sweep.fit_threads, 'thread')} each."
    )


def verdict(sweep: Sweep) -> list[str]:
    """The baseline, and the smallest model that is good enough."""
    baselines = ", ".join(
        f"{_points(b.accuracy)}% {'raw' if b.scale == 'none' else 'standardised'}"
        for b in sweep.baselines
    )
    within = f"within {sweep.tolerance:g} points of {percent(sweep.baseline.accuracy.mean)}"
    result = sweep.smallest or sweep.best
    lead = f"Smallest model {within}" if sweep.smallest else f"No model is {within}. The best"
    builder, rule, budget, *_ = cells(result)
    return [
        f"1-NN on all rows: {baselines}.",
        f"{lead}: {counted(result.cliques, 'clique')} (budget {budget}, builder {builder}, rule "
        f"{rule}), at {_points(result.accuracy)}%.",
    ]


def _points(accuracy: Estimate) -> str:
    margin = "" if math.isnan(accuracy.ci95) else f" ± {accuracy.ci95 * 100:.2f}"
    return f"{accuracy.mean * 100:.2f}{margin}"


def _results_csv(sweep: Sweep) -> bytes:
    """No cell starts with the user's text, so none can be a formula."""
    rows = [
        {
            "builder": result.fit.builder,
            "budget": result.fit.budget,
            "refine": result.fit.refine,
            "rule": result.rule,
            "accuracy": result.accuracy.mean,
            "ci95": "" if math.isnan(result.accuracy.ci95) else result.accuracy.ci95,
            "balanced_accuracy": result.balanced_accuracy,
            "baseline_accuracy": sweep.baseline.accuracy.mean,
            "recommended": result is sweep.smallest,
            "used_rule": rule_text(result.used_rule),
            "cliques": result.cliques,
            "model_bytes": result.model_bytes,
            "fit_seconds": round(result.fit_seconds, 6),
            "score_seconds": round(result.score_seconds, 6),
            "runs": result.runs,
        }
        for result in sweep.results
    ]
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue().encode()


def _check_out(out: str, inputs: list[str], overwrite: bool) -> None:
    """Refuse before the work, not after it."""
    fs, path = locate(out)
    if fs.isfile(path):
        raise UserError(f"{out} is a file. Name a folder for {RESULTS} and {REPORT}.")
    results = f"{absolute_url(out)}/{RESULTS}"
    if any(overlaps(results, url) for url in inputs if not url.startswith(CATALOG_SCHEME)):
        raise UserError(f"Writing {RESULTS} in {out} would change the input. Name another folder.")
    present = {RESULTS, REPORT} & set(names_in(out))
    if RESULTS in present and fs.head(f"{path}/{RESULTS}", 15) != b"builder,budget,":
        raise UserError(f"{RESULTS} in {out} is not from a sweep. Name another folder.")
    check_page_destination(f"{absolute_url(out)}/{REPORT}")
    if present and not overwrite:
        raise UserError(f"{out} already holds {min(present)}. Name another, or add --overwrite.")
    with Workspace(out, RESULTS):  # fails if nothing can be written there, and leaves no trace
        pass

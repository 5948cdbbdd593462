"""`knc sweep`."""

import click

from knc_dask.cli.display import note, print_table, progress_bars
from knc_dask.cli.flows import prefect_option, run_flow
from knc_dask.cli.options import bundle, cluster_options, recipe_options, training_options
from knc_dask.model.settings import (
    BUILDERS,
    RULES,
    ClusterSettings,
    FitSettings,
    TableSettings,
)
from knc_dask.model.sweep import Sweep, SweepSettings

sweep_options = bundle(
    "settings",
    SweepSettings,
    click.option(
        "--budget",
        "budgets",
        multiple=True,
        metavar="auto|N|P%",
        help="Repeat for more. Default: four, up to 5% of the rows.",
    ),
    click.option(
        "--builder",
        "builders",
        multiple=True,
        type=click.Choice(BUILDERS),
        default=SweepSettings.builders,
        help="Repeat for more. Default: kmeans and random.",
    ),
    click.option(
        "--rule",
        "rules",
        multiple=True,
        type=click.Choice(("auto", *RULES)),
        default=SweepSettings.rules,
        help="Repeat for more; they share each fit. Default: auto.",
    ),
    click.option("--trials", type=int, help="Seeds. Default: 5 with --test, else 1 per fold."),
    click.option("--folds", type=int, help="Of the cross-validation. Default: 5."),
    click.option(
        "--tolerance",
        type=float,
        metavar="POINTS",
        help="The accuracy to give up against 1-NN, in percentage points. Default: 0.5.",
    ),
)


@click.command()
@click.argument("data")
@click.option("--out", required=True, metavar="DIR", help="For results.csv and report.html.")
@click.option("--test", metavar="DATA", help="Rows to test on. Default: cross-validate.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier sweep's two files.")
@sweep_options
@training_options
@recipe_options
@cluster_options
@prefect_option
def sweep(
    data: str,
    out: str,
    test: str | None,
    overwrite: bool,
    settings: SweepSettings,
    table: TableSettings,
    fit: FitSettings,
    cluster: ClusterSettings,
    prefect: bool,
) -> None:
    """Compare budgets, builders and rules with 1-NN on all rows."""
    from knc_dask.report.sweep import sweep_table

    if prefect:
        places = {"data": data, "out": out, "test": test, "overwrite": overwrite}
        found = run_flow("sweep_flow", settings, table, fit, cluster, **places)
    else:
        with progress_bars() as progress:
            found = sweep_table(data, out, table, fit, settings, cluster, test, overwrite, progress)
    print_sweep(found, out)


def print_sweep(found: Sweep, out: str) -> None:
    from knc_dask.report.sweep import HEADERS, REPORT, RESULTS, cells, design, verdict

    for line in (*found.notes, design(found)):
        note(line)
    print_table(HEADERS, map(cells, found.results))
    click.echo("\n" + "\n".join(verdict(found)))
    note(f"Wrote {RESULTS} and {REPORT} in {out}.")

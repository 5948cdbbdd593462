"""`knc score`."""

import click

from knc_dask.cli.display import print_summary, progress_bars
from knc_dask.cli.flows import check_inputs, prefect_option, run_flow
from knc_dask.cli.options import bundle, cluster_options, table_options
from knc_dask.model.settings import RULES, WEIGHTINGS, ClusterSettings, ScoreSettings, TableSettings

score_options = bundle(
    "options",
    ScoreSettings,
    click.option("--keep", multiple=True, metavar="COL", help="Copy this column to the output."),
    click.option("--rule", type=click.Choice(("auto", *RULES)), help="Default: the model's own."),
    click.option("-k", type=int, help="Cliques in a vote or potential (0: all)."),
    click.option("--weighting", type=click.Choice(WEIGHTINGS), help="Of those cliques."),
    click.option("--proba", is_flag=True, help="Add a column of probabilities for each class."),
    click.option("--version", metavar="VERSION", help="Of the model. Default: the current one."),
    click.option("--overwrite", is_flag=True, help="Replace earlier predictions."),
    click.option("--incremental", is_flag=True, help="Add only the files not yet scored there."),
)


@click.command()
@click.argument("data")
@click.option("--model", required=True, metavar="URL", help="As written by knc fit.")
@click.option(
    "--out",
    required=True,
    metavar="URL",
    help="A folder of Parquet parts, unless it ends in .csv, .zarr or .delta or is a Delta table.",
)
@score_options
@table_options
@cluster_options
@prefect_option
def score(
    data: str,
    model: str,
    out: str,
    options: ScoreSettings,
    table: TableSettings,
    cluster: ClusterSettings,
    prefect: bool,
) -> None:
    """Predict a label for every row. DATA is a file, folder, glob or URL."""
    from knc_dask.pipeline.score import score_table

    if prefect:
        check_inputs(data, model, options.version)
        summary = run_flow("score_flow", options, table, cluster, data=data, model=model, out=out)
    else:
        with progress_bars() as progress:
            summary = score_table(data, model, out, table, cluster, options, progress)
    print_summary(summary)

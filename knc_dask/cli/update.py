"""`knc update`."""

import sys
from dataclasses import replace

import click

from knc_dask.cli.display import print_summary, progress_bars
from knc_dask.cli.flows import check_inputs, prefect_option, run_flow
from knc_dask.cli.options import PUBLISHING, REJECTED, bundle, cluster_options, table_options
from knc_dask.model.settings import ClusterSettings, PublishSettings, TableSettings


@click.command()
@click.argument("data")
@click.option("--model", required=True, metavar="URL", help="The model to add a version to.")
@click.option("--label", metavar="COL", help="The column of classes. Default: the model's.")
@click.option("--weight", metavar="COL", help="A column of row weights. Default: the model's.")
@click.option("--budget", metavar="auto|N|P%", help="From now on. Default: the model's.")
@click.option("--reread", is_flag=True, help="Count all rows of a file that has changed as new.")
@table_options
@bundle("publish", PublishSettings, *PUBLISHING)
@cluster_options
@prefect_option
def update(
    data: str,
    model: str,
    label: str | None,
    weight: str | None,
    budget: str | None,
    reread: bool,
    table: TableSettings,
    publish: PublishSettings,
    cluster: ClusterSettings,
    prefect: bool,
) -> None:
    """Fold new rows and classes into a model. Files that it already has are skipped."""
    from knc_dask.pipeline.update_table import update_table

    table = replace(table, label=label, weight=weight)
    if prefect:
        check_inputs(data, model)
        own = {"data": data, "model": model, "budget": budget, "reread": reread}
        summary = run_flow("update_flow", table, publish, cluster, **own)
    else:
        with progress_bars() as progress:
            summary = update_table(data, model, table, cluster, budget, reread, progress, publish)
    print_summary(summary)
    if summary.status == "rejected":
        sys.exit(REJECTED)

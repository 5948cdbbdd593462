"""`knc fit`."""

import sys
from dataclasses import replace

import click

from knc_dask.cli.display import print_summary, progress_bars
from knc_dask.cli.flows import prefect_option, run_flow
from knc_dask.cli.options import (
    PUBLISHING,
    REJECTED,
    bundle,
    cluster_options,
    fit_options,
    training_options,
)
from knc_dask.model.settings import ClusterSettings, FitSettings, PublishSettings, TableSettings

publish_options = bundle(
    "publish",
    PublishSettings,
    click.option(
        "--gate",
        is_flag=True,
        help="Hold some rows out, and promote only if accuracy on them has not really dropped.",
    ),
    click.option("--holdout", type=float, metavar="SHARE", help="For --gate. Default: 0.05."),
    *PUBLISHING,
)


@click.command()
@click.argument("data")
@click.option("--model", required=True, metavar="URL", help="Where the new version goes.")
@training_options
@fit_options
@publish_options
@click.option(
    "--skip-unchanged/--force",
    default=None,
    help="Whether to stop if the table and settings are as last time. Default: with --prefect.",
)
@cluster_options
@prefect_option
def fit(
    data: str,
    model: str,
    table: TableSettings,
    settings: FitSettings,
    publish: PublishSettings,
    skip_unchanged: bool | None,
    cluster: ClusterSettings,
    prefect: bool,
) -> None:
    """Reduce a labelled table to a model. DATA is a file, folder, glob or URL."""
    from knc_dask.pipeline.reduce import plan_reduction, reduce_table

    publish = replace(publish, skip_unchanged=prefect if skip_unchanged is None else skip_unchanged)
    if prefect:
        plan_reduction(data, model, table)  # a typo need not wait for a server
        summary = run_flow("reduce_flow", table, settings, publish, cluster, data=data, model=model)
    else:
        with progress_bars() as progress:
            summary = reduce_table(data, model, table, settings, cluster, publish, progress)
    print_summary(summary)
    if summary.status == "rejected":
        sys.exit(REJECTED)

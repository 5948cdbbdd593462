"""`knc fit`."""

from typing import TYPE_CHECKING

import click

from knc_dask.cli.display import note, progress_bars
from knc_dask.cli.options import cluster_options, fit_options, training_options
from knc_dask.model.settings import ClusterSettings, FitSettings, TableSettings

if TYPE_CHECKING:
    from knc_dask.model.model import Model


@click.command()
@click.argument("data")
@click.option("--model", required=True, metavar="URL", help="Where the new version goes.")
@training_options
@fit_options
@cluster_options
def fit(
    data: str, model: str, table: TableSettings, settings: FitSettings, cluster: ClusterSettings
) -> None:
    """Reduce a labelled table to a model. DATA is a file, folder, glob or URL."""
    from knc_dask.pipeline.reduce import reduce_table

    with progress_bars() as progress:
        fitted = reduce_table(data, model, table, settings, cluster, progress)
    print_summary(fitted, model)


def print_summary(model: "Model", url: str) -> None:
    figures, n_rows = model.provenance["figures"], int(model.class_counts.sum())
    for line in model.provenance["notes"]:
        note(line)
    if figures.get("filled_values"):
        note(f"Missing values filled with the training median: {figures['filled_values']:,}.")
    click.echo(
        f"Reduced {n_rows:,} rows in {len(model.classes):,} classes to {len(model.cliques):,} "
        f"cliques, {n_rows / len(model.cliques):,.0f}x fewer."
    )
    if figures.get("held_out_accuracy") is not None:
        click.echo(
            f"Held-out accuracy: {figures['held_out_accuracy']:.2%} on "
            f"{figures['held_out_rows']:,} rows."
        )
    click.echo(f"Rule: {model.rule.name}. Scaling: {model.scaling.kind}.")
    click.echo(f"Stored as version {model.version} of {url}.")

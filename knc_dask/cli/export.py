"""`knc export`."""

import click


@click.command()
@click.argument("url")
@click.option(
    "--out",
    required=True,
    metavar="URL",
    help="A folder of Parquet parts, unless it ends in .csv, .zarr or .delta.",
)
@click.option("--version", metavar="VERSION", help="Default: the current one.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
def export(url: str, out: str, version: str | None, overwrite: bool) -> None:
    """Write a model's cliques as a table, with centres in the input's units."""
    from knc_dask.pipeline.export import export_model

    model = export_model(url, out, version, overwrite)
    click.echo(f"Wrote the {len(model.cliques):,} cliques of version {model.version} to {out}.")

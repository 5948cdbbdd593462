"""`knc serve`."""

import click

from knc_dask.cli.display import note
from knc_dask.cli.flows import load


@click.command()
@click.argument("settings", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4200,
    help="Of the Prefect server to start on loopback, unless PREFECT_API_URL names one. "
    "Default: 4200.",
)
def serve(settings: str, port: int) -> None:
    """Run flows on cron schedules until stopped. SETTINGS is a TOML file such as:

    \b
    [reduce]
    cron = "0 2 * * *"
    data = "s3://lake/train"
    label = "label"
    model = "s3://lake/model"

    Its tables are [reduce], [update] and [score], each with that flow's parameters.
    """
    load("schedule").serve_file(settings, port, note)

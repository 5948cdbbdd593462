"""`knc versions` and `knc rollback`."""

import json
from typing import Any

import click

from knc_dask.cli.display import print_table, printable


@click.command()
@click.argument("url")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def versions(url: str, as_json: bool) -> None:
    """List a model's versions, oldest first."""
    from knc_dask.io.store import list_versions, no_model

    if not (stored := list_versions(url)):
        raise no_model(url)
    entries: list[dict[str, Any]] = [
        {
            "version": entry.version,
            "current": entry.current,
            "created": entry.created,
            "n_cliques": entry.n_cliques,
            "held_out_accuracy": entry.provenance.get("figures", {}).get("held_out_accuracy"),
            "rejected": entry.rejected,
        }
        for entry in stored
    ]
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return
    print_table(
        ("version", "created (UTC)", "cliques", "held-out accuracy", "status"),
        [
            (
                entry["version"],
                entry["created"][:19].replace("T", " "),
                f"{entry['n_cliques']:,}",
                "" if entry["held_out_accuracy"] is None else f"{entry['held_out_accuracy']:.2%}",
                "current" if entry["current"] else "rejected" if entry["rejected"] else "",
            )
            for entry in entries
        ],
    )
    for entry in stored:
        if entry.rejected:
            click.echo(printable(f"{entry.version} was rejected: {entry.rejected}"))


@click.command()
@click.argument("url")
@click.option("--to", metavar="VERSION", help="Default: the last accepted one before the current.")
def rollback(url: str, to: str | None) -> None:
    """Make an earlier version of a model current. Nothing is deleted."""
    from knc_dask.io import store

    click.echo(f"The current version is now {store.rollback(url, to)}.")

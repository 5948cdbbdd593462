"""`knc inspect`."""

import json
import re
from typing import TYPE_CHECKING

import click

from knc_dask.cli.display import note, print_table
from knc_dask.model.errors import UserError

if TYPE_CHECKING:
    from knc_dask.model.model import Model

MAX_CLASS_ROWS = 30


@click.command()
@click.argument("url")
@click.option("--version", metavar="VERSION", help="Default: the current one.")
@click.option("--json", "as_json", is_flag=True, help="Print everything but the arrays as JSON.")
@click.option("--html", metavar="FILE", help="Also write a self-contained page with pictures.")
@click.option("--image-shape", metavar="HxW[x3]", help="Show the centres there as images.")
def inspect(
    url: str, version: str | None, as_json: bool, html: str | None, image_shape: str | None
) -> None:
    """Describe a stored model."""
    from knc_dask.io.store import read_model
    from knc_dask.report.model import model_json
    from knc_dask.report.page import write_page

    if image_shape and not html:
        raise UserError("--image-shape is for the page; add --html FILE.")
    shape = _parse_shape(image_shape) if image_shape else None
    model = read_model(url, version)
    if html:
        from knc_dask.report.cliques import model_page

        write_page(html, model_page(model, url, shape))
        note(f"Wrote {html}.")
    if as_json:
        click.echo(json.dumps(model_json(model), default=str))
    else:
        _print_model(model)


def _parse_shape(text: str) -> tuple[int, ...]:
    found = re.fullmatch(r"(\d+)[x,](\d+)(?:[x,]([13]))?", text.lower().replace(" ", ""))
    if not found:
        raise UserError(f"The image shape is {text!r}; give one such as 28x28 or 32x32x3.")
    return (int(found[1]), int(found[2]), *([3] if found[3] == "3" else []))


def _print_model(model: "Model") -> None:
    from knc_dask.report.model import class_sizes, model_facts
    from knc_dask.report.text import label_text, percent

    facts = model_facts(model)
    width = max(len(name) for name, _ in facts)
    click.echo("".join(f"{name:{width}}  {value}\n" for name, value in facts))
    if len(model.classes) > MAX_CLASS_ROWS:
        click.echo(f"The {MAX_CLASS_ROWS} largest classes:")
    print_table(
        ["class", "rows", "cliques", "rows per clique", "coverage"],
        (
            [
                label_text(row["label"]),
                f"{row['rows']:,}",
                f"{row['cliques']:,}",
                f"{row['rows_per_clique']:,.1f}",
                percent(row["coverage"]),
            ]
            for row in class_sizes(model, MAX_CLASS_ROWS)
        ),
    )

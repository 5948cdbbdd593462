"""`knc evaluate`."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from knc_dask.cli.display import note, print_table, progress_bars
from knc_dask.cli.options import cluster_options, table_options
from knc_dask.model.settings import RULES, WEIGHTINGS, ClusterSettings, TableSettings, choose_rule

if TYPE_CHECKING:
    from knc_dask.model.evaluation import Evaluation

MAX_CLASS_ROWS, MAX_MATRIX_CLASSES, MAX_MISTAKES = 30, 12, 10


@click.command()
@click.argument("data")
@click.option("--model", "url", required=True, metavar="URL", help="The model to test.")
@click.option("--version", metavar="VERSION", help="Of the model. Default: the current one.")
@click.option("--label", metavar="COL", help="The true labels. Default: as in training.")
@click.option("--rule", type=click.Choice(("auto", *RULES)), help="Default: the model's own.")
@click.option("-k", type=int, help="Cliques in a vote or potential (0: all).")
@click.option("--weighting", type=click.Choice(WEIGHTINGS), help="Of those.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@click.option("--html", metavar="FILE", help="Also write a self-contained page.")
@table_options
@cluster_options
def evaluate(
    data: str,
    url: str,
    version: str | None,
    label: str | None,
    rule: str | None,
    k: int | None,
    weighting: str | None,
    as_json: bool,
    html: str | None,
    table: TableSettings,
    cluster: ClusterSettings,
) -> None:
    """Compare a model's predictions with a table's labels."""
    from knc_dask.io.sources import open_source
    from knc_dask.io.store import read_model
    from knc_dask.pipeline.cluster import open_runner
    from knc_dask.pipeline.evaluate import evaluate_model
    from knc_dask.report.evaluation import evaluation_json, evaluation_notes, evaluation_page
    from knc_dask.report.page import check_page_destination, write_page

    if html:
        check_page_destination(html)
    model = read_model(url, version)
    chosen = choose_rule(model.rule, rule, k, weighting)
    table = model.schema.reading(replace(table, label=label))
    source = open_source(data, table)
    with (
        progress_bars() as progress,
        open_runner(cluster, source.n_bytes, progress, source.files) as runner,
    ):
        evaluation = evaluate_model(model, source, table, runner, chosen)

    for line in evaluation_notes(evaluation):
        note(line)
    if as_json:
        click.echo(
            json.dumps({"version": model.version} | evaluation_json(evaluation), default=str)
        )
    else:
        _print_evaluation(evaluation)
    if html:
        write_page(html, evaluation_page(evaluation, source.name, url, model.version))
        note(f"Wrote {html}.")


def _print_evaluation(evaluation: "Evaluation") -> None:
    from knc_dask.report.evaluation import class_figures, commonest_mistakes, confusion_matrix
    from knc_dask.report.text import counted, label_text, percent, rule_text

    click.echo(
        f"Accuracy {percent(evaluation.accuracy)}, balanced {percent(evaluation.balanced_accuracy)}"
        f", on {counted(evaluation.rows, 'row')}. Rule: {rule_text(evaluation.rule)}.\n"
    )
    n_classes, shares = len(evaluation.labels), ("recall", "precision", "f1")
    if n_classes > MAX_CLASS_ROWS:
        click.echo(f"The {MAX_CLASS_ROWS} classes with the most errors, of {n_classes:,}:")
    print_table(
        ["class", "rows", "errors", *shares],
        (
            [label_text(row["label"]), f"{row['rows']:,}", f"{row['errors']:,}"]
            + [percent(row[share]) for share in shares]
            for row in class_figures(evaluation, MAX_CLASS_ROWS)
        ),
    )
    if n_classes <= MAX_MATRIX_CLASSES:
        matrix = confusion_matrix(evaluation, n_classes)
        click.echo("\nConfusion matrix, with predictions across:")
        print_table(
            ["true label", *(label_text(label, 12) for label in matrix.columns)],
            (
                [label_text(label), *(f"{count:,}" if count else "." for count in counts)]
                for label, counts in zip(matrix.labels, matrix.counts, strict=True)
            ),
        )
    elif mistakes := commonest_mistakes(evaluation, MAX_MISTAKES):
        click.echo("\nThe confusion matrix's largest mistakes:")
        print_table(
            ["true label", "predicted", "rows"],
            ([label_text(a), label_text(p), f"{rows:,}"] for a, p, rows in mistakes),
        )

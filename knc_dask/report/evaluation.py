"""An evaluation as JSON, as a page, and as tables that stay short for any number of classes."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from knc_dask.model.evaluation import Evaluation
from knc_dask.report.page import render
from knc_dask.report.text import counted, label_text


@dataclass(frozen=True)
class Matrix:
    """A dense part of the confusion matrix. A last column, where needed, holds all the rest."""

    labels: list[Any]
    columns: list[Any]
    counts: list[list[int]]


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    """Every figure. The confusion matrix is its non-zero cells."""
    labels = [*evaluation.labels, None]
    cells = zip(evaluation.actual, evaluation.predicted, evaluation.counts.tolist(), strict=True)
    return {
        "rows": evaluation.rows,
        "accuracy": evaluation.accuracy,
        "balanced_accuracy": evaluation.balanced_accuracy,
        "rule": asdict(evaluation.rule),
        "unknown_label_rows": evaluation.n_unknown,
        "unpredicted_rows": evaluation.n_unpredicted,
        "unlabelled_rows": evaluation.n_unlabelled,
        "skipped_rows": evaluation.n_skipped,
        "classes": class_figures(evaluation, len(evaluation.labels)),
        "confusion": [
            {"actual": labels[a], "predicted": labels[p], "rows": n} for a, p, n in cells
        ],
    }


def evaluation_page(evaluation: Evaluation, data: str, model: str, version: str | None) -> bytes:
    return render(
        "evaluation.html",
        evaluation=evaluation,
        data=data,
        model=model,
        version=version,
        notes=evaluation_notes(evaluation),
        n_classes=len(evaluation.labels),
        classes=class_figures(evaluation, 100),
        matrix=confusion_matrix(evaluation, 30),
        mistakes=commonest_mistakes(evaluation, 15),
    )


def evaluation_notes(evaluation: Evaluation) -> list[str]:
    """What the accuracy alone does not say."""
    unknown = evaluation.labels[evaluation.n_known :]
    named = ", ".join(map(label_text, unknown[:5])) + (", ..." if len(unknown) > 5 else "")
    notes = [
        (evaluation.n_unknown, "Counted as errors", f"with a label that the model lacks ({named})"),
        (evaluation.n_unpredicted, "Counted as errors", "with no usable value"),
        (evaluation.n_unlabelled, "Left out", "without a label"),
        (evaluation.n_skipped, "Left out", "with a missing value"),
    ]
    return [f"{fate}: {counted(rows, 'row')} {why}." for rows, fate, why in notes if rows]


def class_figures(evaluation: Evaluation, limit: int) -> list[dict[str, Any]]:
    """All classes in order or, if they are more than `limit`, those with the most errors first."""
    rows = evaluation.class_rows
    errors = rows - evaluation.class_correct
    order = np.arange(len(rows)) if len(rows) <= limit else np.lexsort((-rows, -errors))[:limit]
    shares = {"recall": evaluation.recall, "precision": evaluation.precision, "f1": evaluation.f1}
    return [
        {
            "label": evaluation.labels[i],
            "known": i < evaluation.n_known,
            "rows": int(rows[i]),
            "errors": int(errors[i]),
            **{name: None if math.isnan(v[i]) else float(v[i]) for name, v in shares.items()},
        }
        for i in order.tolist()
    ]


def confusion_matrix(evaluation: Evaluation, limit: int) -> Matrix:
    """The matrix of at most `limit` classes, taken from the largest mistakes down."""
    cells = _mistakes_first(evaluation)
    pairs = np.column_stack([evaluation.actual[cells], evaluation.predicted[cells]]).ravel()
    ranked = dict.fromkeys([*pairs[pairs >= 0].tolist(), *range(len(evaluation.labels))])
    shown = sorted(list(ranked)[:limit])
    n = len(shown)
    places = np.full(len(evaluation.labels) + 1, n)  # the extra one serves a prediction of -1
    places[shown] = np.arange(n)
    counts = np.zeros((n + 1, n + 1), np.int64)
    np.add.at(counts, (places[evaluation.actual], places[evaluation.predicted]), evaluation.counts)
    labels = [evaluation.labels[i] for i in shown]
    columns = [*labels, "(other)"] if counts[:n, n].any() else labels
    return Matrix(labels, columns, counts[:n, : len(columns)].tolist())


def commonest_mistakes(evaluation: Evaluation, limit: int) -> list[tuple[Any, Any, int]]:
    """True label, predicted label and rows, largest first."""
    labels = [*evaluation.labels, "(none)"]
    actual, predicted = evaluation.actual, evaluation.predicted
    return [
        (labels[actual[i]], labels[predicted[i]], int(evaluation.counts[i]))
        for i in _mistakes_first(evaluation)[:limit]
        if actual[i] != predicted[i]
    ]


def _mistakes_first(evaluation: Evaluation) -> np.ndarray:
    return np.lexsort((-evaluation.counts, evaluation.actual == evaluation.predicted))

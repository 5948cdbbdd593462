"""What a run shows in Prefect's UI. Tables only, so that labels and paths stay plain text."""

import hashlib
import re
from typing import Any

from prefect.artifacts import create_table_artifact

from knc_dask.io.storage import absolute_url
from knc_dask.model.model import Model
from knc_dask.pipeline.reduce_summary import ReduceSummary
from knc_dask.pipeline.score_summary import ScoreSummary
from knc_dask.pipeline.update_table import UpdateSummary

MOST_CLASSES = 200  # rows of a table by class

Figures = dict[str, str | None]


def publish_reduction(summary: ReduceSummary) -> None:
    accuracy = summary.model.provenance["figures"].get("held_out_accuracy")
    _publish_model(summary, {"Held-out accuracy": _percent(accuracy), **_seconds(summary.timings)})


def publish_update(summary: UpdateSummary, seconds: float) -> None:
    added: Figures = {
        "New rows": f"{summary.new_rows:,}",
        "New classes": f"{summary.new_classes:,}",
    }
    _publish_model(summary, added | _seconds({"update": seconds}))


def publish_scoring(summary: ScoreSummary) -> None:
    figures = {
        "Version": summary.version,
        "Rows": f"{summary.rows:,}",
        "Files": f"{summary.files:,}",
        "Outside every clique": _percent(summary.outside_share),
        "Outside every clique in training": _percent(summary.training_outside_share),
        "Rows without a prediction": f"{summary.unscored:,}",
        "Missing values filled": f"{summary.filled:,}",
        "Unseen category values": f"{summary.unseen:,}",
    }
    _publish_figures(
        "scoring", summary.out, "Scoring and drift", figures | _seconds(summary.timings)
    )
    commonest = sorted(summary.class_rows.items(), key=lambda item: -item[1])[:MOST_CLASSES]
    if commonest:
        rows = [
            {"class": label, "rows": f"{n:,}", "share": _percent(n / summary.rows)}
            for label, n in commonest
        ]
        title = f"Predictions, the commonest first (at most {MOST_CLASSES} classes)"
        publish_table("predictions", summary.out, title, rows)


def publish_table(kind: str, url: str, title: str, rows: list[dict[str, Any]]) -> None:
    """Under a key that stands for `url`, so that Prefect keeps the history of each place."""
    url = absolute_url(url)
    name = re.sub(r"[^a-z0-9]+", "-", url.rpartition("/")[2].lower())[:40]
    digest = hashlib.sha256(url.encode()).hexdigest()[:6]
    create_table_artifact(rows, key=f"knc-{kind}-{name}-{digest}", description=title)


def _publish_model(summary: ReduceSummary | UpdateSummary, more: Figures) -> None:
    model, n_rows = summary.model, int(summary.model.class_counts.sum())
    figures = {
        "Outcome": summary.status,
        "Gate": summary.reason,
        "Version": model.version,
        "Rows": f"{n_rows:,}",
        "Classes": f"{len(model.classes):,}",
        "Cliques": f"{len(model.cliques):,}",
        "Reduction factor": f"{n_rows / len(model.cliques):,.1f}",
    }
    _publish_figures("model", summary.url, "The model", figures | more)
    if summary.status != "unchanged":
        title = f"Classes, the least accurate first (at most {MOST_CLASSES})"
        publish_table("classes", summary.url, title, _classes(model))


def _publish_figures(kind: str, url: str, title: str, figures: Figures) -> None:
    rows = [{"figure": name, "value": text} for name, text in figures.items() if text]
    publish_table(kind, url, title, rows)


def _seconds(timings: dict[str, float]) -> Figures:
    return {f"Seconds to {stage}": f"{taken:.2f}" for stage, taken in timings.items()}


def _classes(model: Model) -> list[dict[str, Any]]:
    n_classes = len(model.classes)
    accuracies = model.provenance["figures"].get("class_accuracy") or [None] * n_classes
    order = sorted(range(n_classes), key=lambda c: 2 if accuracies[c] is None else accuracies[c])
    return [
        {
            "class": str(model.classes[code].as_py()),
            "rows": f"{model.class_counts[code]:,}",
            "cliques": f"{(model.cliques.codes == code).sum():,}",
            "held-out accuracy": _percent(accuracies[code]) or "not measured",
        }
        for code in order[:MOST_CLASSES]
    ]


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.2%}"

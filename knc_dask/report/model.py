"""What a stored model holds, as JSON and as figures per class."""

from dataclasses import asdict
from typing import Any

import numpy as np

from knc_dask.model.model import Model
from knc_dask.report.text import counted, label_text, percent, rule_text


def model_json(model: Model) -> dict[str, Any]:
    """Everything but the arrays. Lists by class follow `classes`."""
    return {
        "version": model.version,
        "n_cliques": len(model.cliques),
        "n_features": model.schema.n_features,
        "features": [column.name for column in model.schema.columns],
        "label": model.schema.label,
        "classes": model.classes.to_pylist(),
        "class_counts": model.class_counts.tolist(),
        "class_cliques": _class_cliques(model).tolist(),
        "scale": model.scaling.kind,
        "rule": asdict(model.rule),
        "provenance": model.provenance,
    }


def model_facts(model: Model) -> list[tuple[str, str]]:
    """Names and values that describe the whole model."""
    rows, figures = int(model.class_counts.sum()), _figures(model)
    names = [label_text(column.name) for column in model.schema.columns]
    columns = ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
    metric = "" if model.scaling.metric is None else ", then a learned metric"
    facts = [
        ("version", str(model.version)),
        ("cliques", f"{len(model.cliques):,} for {counted(rows, 'training row')}"),
        ("label", f"{label_text(model.schema.label)} ({counted(len(model.classes), 'class')})"),
        ("features", f"{model.schema.n_features:,} from {columns}"),
        ("scaling", model.scaling.kind + metric),
        ("rule", rule_text(model.rule)),
    ]
    shares = {"held_out_accuracy": "held-out accuracy", "coverage": "rows inside a clique"}
    return facts + [
        (name, percent(figures[key]))
        for key, name in shares.items()
        if figures.get(key) is not None
    ]


def class_sizes(model: Model, limit: int) -> list[dict[str, Any]]:
    """All classes in order or, if they are more than `limit`, the largest first."""
    rows, cliques, sizes = model.class_counts, model.cliques, _class_cliques(model)
    order = np.arange(len(rows)) if len(rows) <= limit else np.argsort(-rows, stable=True)[:limit]
    coverage = _figures(model).get("class_coverage")
    return [
        {
            "code": code,
            "label": model.classes[code].as_py(),
            "rows": int(rows[code]),
            "cliques": int(sizes[code]),
            "rows_per_clique": rows[code] / max(sizes[code], 1),
            "radius": np.median(cliques.radii[cliques.codes == code]) if sizes[code] else 0.0,
            "coverage": coverage[code] if coverage else None,
        }
        for code in order.tolist()
    ]


def _class_cliques(model: Model) -> np.ndarray:
    return np.bincount(model.cliques.codes, minlength=len(model.classes))


def _figures(model: Model) -> dict[str, Any]:
    """What the fit measured. A model made from given cliques has none."""
    return model.provenance.get("figures", {})

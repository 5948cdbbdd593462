"""Small models made by hand, for the tests of storage and scoring."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration, Model
from knc_dask.model.scaling import Scaling
from knc_dask.model.schema import Column, Schema
from knc_dask.model.settings import Rule


def plain_model(classes=None, **changes):
    """Class `i` is one clique of radius 1 at `(10 i, 0)`, on the columns x and y."""
    classes = pa.array(["a", "b", "c"]) if classes is None else classes
    n = len(classes)
    centers = np.column_stack([10.0 * np.arange(n), np.zeros(n)])
    model = Model(
        Cliques(centers, np.ones(n), np.full(n, 5.0), np.arange(n, dtype=np.int32)),
        classes,
        np.full(n, 5),
        Schema((Column("x", "number"), Column("y", "number")), "label", fills=np.zeros(2)),
        Scaling.identity(2),
        Rule("nearest"),
    )
    return replace(model, **changes)


def full_model():
    """A model that uses every field."""
    rng = np.random.default_rng(0)
    columns = (
        Column("size", "number"),
        Column("colour", "category", 2, ("blue", "red")),
        Column("shape", "vector", 2),
    )
    knots, levels = np.sort(rng.normal(size=(2, 5, 4)), axis=2)
    offsets, factors, weights = rng.uniform(0.5, 2, (3, 5))
    return Model(
        Cliques(
            rng.normal(size=(6, 3)) * 3,
            rng.uniform(0, 1, 6),
            np.arange(1.0, 7),
            np.array([0, 0, 1, 1, 2, 2], np.int32),
        ),
        pa.array(["NA", "a/b", "é"]),
        np.array([3, 7, 11]),
        Schema(columns, "kind", ("id",), True, rng.normal(size=5)),
        Scaling("rank", offsets, factors, weights, knots, levels, rng.normal(size=(5, 3))),
        Rule("vote", 3, "count"),
        {Rule("vote", 3, "count"): Calibration(0.3, 0.01), Rule("nearest"): Calibration(2.0, 0.0)},
        {"source": "rows", "files": {"a.parquet": "12"}, "figures": {"outside_share": 0.25}},
    )

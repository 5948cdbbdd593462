"""Exact 1-NN on all training rows, streamed: a task holds the test rows and one training batch."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import Batch, Piece
from knc_dask.io.table.encode import Encoded, encode_features
from knc_dask.io.table.labels import UNKNOWN_LABEL, encode_labels, read_examples
from knc_dask.model.scaling import Scaling
from knc_dask.model.schema import Schema
from knc_dask.model.settings import TableSettings
from knc_dask.pipeline.evaluate import encode_truth
from knc_dask.pipeline.runner import Future, Runner
from knc_dask.pipeline.sweep_splits import Split
from knc_dask.search.index import Index
from knc_dask.search.scale import apply_scaling

Neighbors = tuple[np.ndarray, np.ndarray]  # per test row: the least distance so far, its class


def submit_baseline(split: Split, scale: str, table: TableSettings, runner: Runner) -> Future:
    """The accuracy of 1-NN under the scale "none" or "standard". Ties go to the earlier row.

    A missing value takes its feature's training mean.
    """
    profile = split.profile
    scaling = Scaling.identity(profile.schema.n_features)
    if scale == "standard":
        factors = 1 / np.where(profile.deviations > 0, profile.deviations, 1)
        scaling = replace(scaling, kind=scale, offsets=profile.means, factors=factors)
    schema = replace(profile.schema, fills=profile.means)
    schema, classes, scaling = map(runner.share, (schema, profile.classes, scaling))
    test = runner.submit(_encode, split.test_rows, schema, table.missing)
    found = [
        runner.submit(_search_piece, piece, test, schema, classes, scaling, table)
        for piece in split.training.pieces
    ]
    nearest = runner.reduce(_nearest, found)
    return runner.submit(_accuracy, nearest, split.test_rows, test, classes, table.missing)


def _encode(test_rows: Batch, schema: Schema, missing: str) -> Encoded:
    return encode_features(test_rows, test_rows.table.column_names[:-1], schema, missing)


def _search_piece(
    piece: Piece,
    test: Encoded,
    schema: Schema,
    classes: pa.Array,
    scaling: Scaling,
    table: TableSettings,
) -> Neighbors:
    names = [column.name for column in schema.columns]
    best = np.full(len(test.X), np.inf), np.full(len(test.X), -1, np.int32)
    for batch in piece.batches([*names, schema.label]):
        encoded = encode_features(batch, names, schema)
        examples = read_examples(batch, schema.label, None)
        left_out = encoded.n_missing > 0 if table.missing == "skip" else encoded.unusable
        examples = examples.keep(~left_out[examples.rows])
        if len(examples.rows):
            centers = apply_scaling(scaling, examples.pick(encoded.X))
            distances, rows = Index(centers, scaling=scaling).search(test.X)
            codes = encode_labels(examples.labels, classes)
            best = _nearest([best, (distances[:, 0], codes[rows[:, 0]])])
    return best


def _nearest(found: list[Neighbors]) -> Neighbors:
    distances, codes = map(np.array, zip(*found, strict=True))
    winners = distances.argmin(0), np.arange(distances.shape[1])
    return distances[winners], codes[winners]


def _accuracy(
    nearest: Neighbors, test_rows: Batch, test: Encoded, classes: pa.Array, missing: str
) -> float:
    actual = encode_truth(test_rows, test_rows.table.column_names[-1], classes, test, missing)
    right = (nearest[1] == actual) & (actual >= 0) & ~test.unusable
    return float(right[(actual >= 0) | (actual == UNKNOWN_LABEL)].mean())

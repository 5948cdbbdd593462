"""A sweep's training and test rows: stratified folds, and bounded samples to test on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import Batch, Piece, Source
from knc_dask.io.sources.plan import keep_rows
from knc_dask.io.table.columns import match_columns
from knc_dask.io.table.encode import encode_features
from knc_dask.io.table.labels import encode_labels
from knc_dask.learn.layout import scramble
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.model.schema import Schema
from knc_dask.pipeline.evaluate import find_label
from knc_dask.pipeline.runner import Future, Runner

# The baseline compares every training row with every test row. Bounding the test rows keeps its
# time linear in the table, and lets one task hold them.
BASELINE_WORK = 4 * 10**12  # multiply-adds: a minute or two of one core
LEAST_TEST_ROWS, MOST_TEST_ROWS = 10_000, 200_000
MOST_TEST_VALUES = 2**24


def fold_sources(
    source: Source, profile: Profile, n_folds: int, fold: int, seed: int
) -> tuple[Source, Source]:
    """The labelled rows outside the fold, and those in it. Nothing is read or copied.

    Each class is spread evenly over the folds, whatever way the table is cut into pieces.
    """
    seen = np.zeros(len(profile.classes), np.int64)
    pieces = []
    for piece, (codes, counts) in zip(source.pieces, profile.piece_counts, strict=True):
        classes, label = profile.classes.take(codes), profile.schema.label
        if len(codes):
            pieces.append(
                _FoldPiece(piece, label, classes, codes, seen[codes], n_folds, fold, seed)
            )
        seen[codes] += counts
    return (
        replace(source, pieces=pieces),
        replace(source, pieces=[replace(piece, inside=True) for piece in pieces]),
    )


@dataclass(frozen=True, eq=False)
class _FoldPiece:
    piece: Piece
    label: str
    classes: pa.Array  # those in this piece
    codes: np.ndarray  # their positions among all classes
    first_ranks: np.ndarray  # their rows in earlier pieces
    n_folds: int
    fold: int
    seed: int
    inside: bool = False

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        seen = self.first_ranks.copy()
        for batch in self.piece.batches(list(dict.fromkeys([*columns, self.label]))):
            local = encode_labels(batch.table[self.label], self.classes)
            rows = np.argsort(local, stable=True)[np.count_nonzero(local < 0) :]
            local = local[rows]
            ranks = seen[local] + np.arange(len(rows)) - np.searchsorted(local, local)
            seen += np.bincount(local, minlength=len(seen))
            folds = _assign_folds(self.codes[local], ranks, self.n_folds, self.seed)
            kept = np.zeros(len(batch.table), bool)
            kept[rows] = (folds == self.fold) == self.inside
            if kept.any():
                yield keep_rows(replace(batch, table=batch.table.select(columns)), pa.array(kept))


def _assign_folds(codes: np.ndarray, ranks: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Deal each run of `n_folds` rows of a class one to a fold, from a pseudo-random start."""
    starts = scramble((codes.astype(np.int64) << 40) + ranks // n_folds, seed) % n_folds
    return (ranks + starts.astype(np.int64)) % n_folds


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to fit on, with their profile, and rows to test on."""

    training: Source
    profile: Profile
    test_rows: Future  # one `Batch` of the feature columns and then the label, on a worker
    test_share: float  # of the test table or fold that is in it


def limit_test_rows(profile: Profile, n_splits: int) -> int:
    """The most rows that each split tests on."""
    n_features = profile.schema.n_features
    affordable = BASELINE_WORK // (profile.n_rows * (n_features + 16))
    in_all = min(max(affordable, LEAST_TEST_ROWS), MOST_TEST_ROWS)
    return min(max(in_all // n_splits, 100), MOST_TEST_VALUES // n_features)


def make_split(
    training: Source,
    profile: Profile,
    test: Source,
    limit: int,
    missing: str,
    seed: int,
    runner: Runner,
) -> Split:
    """Load the test rows, or a uniform sample of about `limit` if there are more."""
    columns = [*match_columns(test, profile.schema), find_label(test, profile.schema.label)]
    job = columns, runner.share(profile.schema), missing
    counts = runner.gather([runner.submit(_check_and_count, piece, *job) for piece in test.pieces])
    if not sum(counts):
        raise UserError(f"{test.name} has no rows to test on. Give more rows, or fewer folds.")
    share = min(1.0, limit / sum(counts))
    samples = [
        runner.submit(_sample, piece, columns, share, (seed, i))
        for i, piece in enumerate(test.pieces)
        if counts[i]
    ]
    return Split(training, profile, runner.submit(_join, samples, test.name), share)


def _check_and_count(piece: Piece, columns: list[str], schema: Schema, missing: str) -> int:
    """Encoding reports a bad cell now: before any fit, and while its file and row are known."""
    batches = piece.batches(columns)
    return sum(len(encode_features(batch, columns[:-1], schema, missing).X) for batch in batches)


def _sample(piece: Piece, columns: list[str], share: float, seed: tuple[int, int]) -> pa.Table:
    rng = np.random.default_rng(seed)
    tables = (batch.table for batch in piece.batches(columns))
    return pa.concat_tables(table.filter(rng.random(len(table)) < share) for table in tables)


def _join(tables: list[pa.Table], name: str) -> Batch:
    return Batch(pa.concat_tables(tables).combine_chunks(), name, 0)

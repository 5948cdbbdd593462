"""A sweep's training and test rows: stratified folds, and bounded samples to test on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from knc_dask.io.sources.base import Batch, Piece, Source
from knc_dask.io.table.columns import match_columns
from knc_dask.io.table.labels import encode_labels
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.pipeline.evaluate import find_label
from knc_dask.pipeline.runner import Future, Runner

# The baseline compares every training row with every test row, so these keep its time linear in
# the table, and let one task hold the test rows.
MAX_TEST_ROWS = 200_000
MAX_TEST_VALUES = 2**24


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
            kept = np.sort(rows[(folds == self.fold) == self.inside])
            if len(kept):
                yield Batch(batch.table.select(columns).take(kept), batch.file, batch.first_row)


def _assign_folds(codes: np.ndarray, ranks: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """Deal each run of `n_folds` rows of a class one to a fold, from a pseudo-random start."""
    bits = (codes.astype(np.uint64) << 40) + (ranks // n_folds).astype(np.uint64)
    bits += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return (ranks + (bits >> 33).astype(np.int64)) % n_folds


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to fit on, with their profile, and rows to test on."""

    training: Source
    profile: Profile
    test_rows: Future  # one `Batch` of the feature columns and then the label, on a worker
    test_share: float  # of the test table or fold that is in it


def make_split(
    training: Source, profile: Profile, test: Source, seed: int, runner: Runner
) -> Split:
    """Load the test rows, or a uniform sample of them if they are beyond the limits."""
    columns = [*match_columns(test, profile.schema), find_label(test, profile.schema.label)]
    counts = runner.gather([runner.submit(_count_rows, p, columns[-1]) for p in test.pieces])
    if not sum(counts):
        raise UserError(f"{test.name} has no rows to test on. Give more rows, or fewer folds.")
    limit = min(MAX_TEST_ROWS, MAX_TEST_VALUES // profile.schema.n_features)
    share = min(1.0, limit / sum(counts))
    samples = [
        runner.submit(_sample, piece, columns, share, (seed, i))
        for i, piece in enumerate(test.pieces)
        if counts[i]
    ]
    return Split(training, profile, runner.submit(_join, samples, test.name), share)


def _count_rows(piece: Piece, column: str) -> int:
    return sum(len(batch.table) for batch in piece.batches([column]))


def _sample(piece: Piece, columns: list[str], share: float, seed: tuple[int, int]) -> pa.Table:
    rng = np.random.default_rng(seed)
    tables = (batch.table for batch in piece.batches(columns))
    return pa.concat_tables(table.filter(rng.random(len(table)) < share) for table in tables)


def _join(tables: list[pa.Table], name: str) -> Batch:
    return Batch(pa.concat_tables(tables).combine_chunks(), name, 0)

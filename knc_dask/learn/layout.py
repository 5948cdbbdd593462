"""Which shard and which stripe each training row goes to. It depends on the data alone.

shards    | class 0 | class 0 | class 1, 2, 3 |    for building: whole classes, or runs of one
stripes   every class in its own proportion         for refining: stratified random samples
"""

import math
from dataclasses import dataclass

import numpy as np

from knc_dask.model.rows import Rows

SHARD_CELLS, SHARD_ROWS = 8 * 2**20, 2**18
STRIPE_CELLS, STRIPE_ROWS = 4 * 2**20, 2**16
MAX_STRIPES = 128  # refinement gains nothing from more rows than these hold
_MIN_TASKS, _MIN_TASK_ROWS = 16, 1024  # small classes share shards, but leave work for everyone
_RARE_ROWS = 8  # for each stripe: a class is sampled only down to this


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are numbered by class, then by rank within it; a shard is a run of those positions."""

    class_starts: np.ndarray  # (c + 1,)
    shard_starts: np.ndarray  # (s + 1,)
    n_stripes: int
    spans: np.ndarray  # (c,) stripes that a class is dealt to, of which `n_stripes` are kept

    @staticmethod
    def plan(class_counts: np.ndarray, n_features: int) -> "Layout":
        class_starts = np.concatenate([[0], np.cumsum(class_counts)])
        n_rows = int(class_starts[-1])
        most = min(SHARD_ROWS, SHARD_CELLS // n_features)
        target = min(most, max(n_rows // _MIN_TASKS, _MIN_TASK_ROWS))
        starts = [0]
        for start, count in zip(class_starts.tolist(), class_counts.tolist(), strict=False):
            if start > starts[-1] and start + count - starts[-1] > target:
                starts.append(start)
            if (n_shards := math.ceil(count / most)) > 1:
                starts += [start + count * i // n_shards for i in range(1, n_shards + 1)]
        shard_starts = np.unique([*starts, n_rows])

        needed = math.ceil(n_rows / min(STRIPE_ROWS, STRIPE_CELLS // n_features))
        n_stripes = min(needed, MAX_STRIPES)
        rare_rows = min(_RARE_ROWS * n_stripes, n_rows * n_stripes // needed // len(class_counts))
        spans = np.clip(class_counts * n_stripes // max(rare_rows, 1), n_stripes, needed)
        return Layout(class_starts, shard_starts, n_stripes, spans)

    @property
    def n_shards(self) -> int:
        return len(self.shard_starts) - 1

    def positions(self, rows: Rows) -> np.ndarray:
        return self.class_starts[rows.codes] + rows.ranks

    def shards(self, rows: Rows) -> np.ndarray:
        return np.searchsorted(self.shard_starts, self.positions(rows), "right") - 1

    def classes_in(self, shard: int) -> range:
        """The codes of the classes that have rows in a shard."""
        start, end = self.shard_starts[shard : shard + 2]
        first, last = np.searchsorted(self.class_starts, [start, end - 1], "right") - 1
        return range(first, last + 1)

    def stripes(self, rows: Rows, seed: int) -> tuple[Rows, np.ndarray]:
        """The rows, reweighted for how their class is sampled, and each one's stripe or -1.

        Each run of `span` positions is dealt round, from a random start so that a pattern that
        repeats in the input does not land in one stripe.
        """
        spans = self.spans[rows.codes]
        turns, seats = np.divmod(self.positions(rows), spans)
        stripes = (seats + (scramble(turns, seed) >> np.uint64(1)).astype(np.int64) % spans) % spans
        weights = rows.weights * (spans / self.spans.max())
        reweighted = Rows(rows.X, rows.codes, weights, rows.ranks)
        return reweighted, np.where(stripes < self.n_stripes, stripes, -1)


def scramble(values: np.ndarray, seed: int) -> np.ndarray:
    """A well-mixed uint64 for each integer (the SplitMix64 finaliser)."""
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))

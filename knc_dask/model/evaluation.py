"""How predictions compared with the true labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knc_dask.model.settings import Rule


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A confusion matrix, kept as its non-zero cells, and the figures that follow from it.

    Per-class arrays follow `labels`, and hold NaN where a figure would be 0 / 0. A row whose label
    the model lacks, or that got no prediction, is an error.
    """

    labels: list[Any]  # the model's classes, then as text the labels that it lacks
    n_known: int  # the model's classes
    actual: np.ndarray  # (cells,) positions in `labels`
    predicted: np.ndarray  # (cells,) the same, or -1 for rows with no usable value
    counts: np.ndarray  # (cells,) int64 rows
    rule: Rule
    n_unlabelled: int  # rows left out because they have no label
    n_skipped: int  # rows left out because of a missing value

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def n_unknown(self) -> int:
        """Rows whose label is not one of the model's classes."""
        return int(self.counts[self.actual >= self.n_known].sum())

    @property
    def n_unpredicted(self) -> int:
        return int(self.counts[self.predicted < 0].sum())

    @property
    def accuracy(self) -> float:
        return float(self.class_correct.sum() / self.rows)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have rows."""
        return float(np.nanmean(self.recall))

    @property
    def class_rows(self) -> np.ndarray:
        return self._rows_by(self.actual, slice(None))

    @property
    def class_correct(self) -> np.ndarray:
        return self._rows_by(self.actual, self.actual == self.predicted)

    @property
    def class_predictions(self) -> np.ndarray:
        return self._rows_by(self.predicted, self.predicted >= 0)

    @property
    def recall(self) -> np.ndarray:
        return _share(self.class_correct, self.class_rows)

    @property
    def precision(self) -> np.ndarray:
        return _share(self.class_correct, self.class_predictions)

    @property
    def f1(self) -> np.ndarray:
        return _share(2 * self.class_correct, self.class_rows + self.class_predictions)

    def _rows_by(self, positions: np.ndarray, cells: np.ndarray | slice) -> np.ndarray:
        return np.bincount(positions[cells], self.counts[cells], len(self.labels)).astype(np.int64)


def _share(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return np.divide(parts, wholes, out=np.full(len(parts), np.nan), where=wholes > 0)

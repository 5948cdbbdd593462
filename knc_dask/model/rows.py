"""A bounded set of training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_TILE_CELLS, _TILE_COLUMNS = 2**15, 64


@dataclass(frozen=True, eq=False)
class Rows:
    """`n` encoded, unscaled training rows, as parallel arrays. Treat them as read-only."""

    X: np.ndarray  # (n, d) C-ordered uint8, float32 or float64
    codes: np.ndarray  # (n,) int32 class codes
    weights: np.ndarray  # (n,) float64, positive: sample weight times class weight
    ranks: np.ndarray  # (n,) int64: how many rows of the same class precede it in the input

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def nbytes(self) -> int:
        return self.X.nbytes + self.codes.nbytes + self.weights.nbytes + self.ranks.nbytes

    def take(self, which: np.ndarray | slice) -> "Rows":
        """The rows picked by indices, a mask or a slice."""
        return Rows(self.X[which], self.codes[which], self.weights[which], self.ranks[which])

    @staticmethod
    def concat(groups: Sequence["Rows"]) -> "Rows":
        if len(groups) == 1:
            return groups[0]
        return Rows(
            np.concatenate([group.X for group in groups]),
            np.concatenate([group.codes for group in groups]),
            np.concatenate([group.weights for group in groups]),
            np.concatenate([group.ranks for group in groups]),
        )


def row_major(X: np.ndarray, dtype: np.dtype | type) -> np.ndarray:
    """`X` in C order and that dtype; copied only if it has to be, by tiles that stay in cache."""
    if X.strides[1] <= X.strides[0] or X.flags.c_contiguous:
        return np.ascontiguousarray(X, dtype)
    out, height = np.empty(X.shape, dtype), _TILE_CELLS // min(X.shape[1], _TILE_COLUMNS)
    for i in range(0, len(X), height):
        for j in range(0, X.shape[1], _TILE_COLUMNS):
            tile = slice(i, i + height), slice(j, j + _TILE_COLUMNS)
            out[tile] = X[tile]
    return out

"""A set of labelled balls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Cliques:
    """`m` balls in the scaled feature space, as parallel arrays."""

    centers: np.ndarray  # (m, d) float64
    radii: np.ndarray  # (m,) float64, non-negative
    counts: np.ndarray  # (m,) float64: the rows that each stands for, or their total weight
    codes: np.ndarray  # (m,) int32: positions in the model's classes

    def __len__(self) -> int:
        return len(self.radii)

    @property
    def log_densities(self) -> np.ndarray:
        """Log of count per unit volume, always finite.

        A radius or count of zero is taken as half the smallest positive one, which keeps such
        cliques at the right end of the order.
        """
        d = self.centers.shape[1]
        log_unit_volume = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
        return _log_floored(self.counts) - log_unit_volume - d * _log_floored(self.radii)

    def take(self, which: np.ndarray | slice) -> "Cliques":
        """The cliques picked by indices, a mask or a slice."""
        return Cliques(
            self.centers[which], self.radii[which], self.counts[which], self.codes[which]
        )

    @staticmethod
    def concat(groups: Sequence["Cliques"]) -> "Cliques":
        return Cliques(
            np.concatenate([group.centers for group in groups]),
            np.concatenate([group.radii for group in groups]),
            np.concatenate([group.counts for group in groups]),
            np.concatenate([group.codes for group in groups]),
        )


def _log_floored(values: np.ndarray) -> np.ndarray:
    positive = values[values > 0]
    floor = math.log(positive.min()) - math.log(2) if positive.size else 0.0
    return np.log(values, out=np.full(len(values), floor), where=values > 0)

"""What a builder is given, and what it returns."""

from dataclasses import dataclass

import numpy as np

USUAL_PROPORTION = 0.9


@dataclass(frozen=True, eq=False)
class Job:
    """The rows of one class or shard, and what to make of them."""

    Z: np.ndarray  # (n, d) C-ordered uint8, float32 or float64
    weights: np.ndarray  # (n,) float64, positive
    budget: int  # from 1 to n
    proportion: float | None  # None leaves it to the builder
    rng: np.random.Generator

    @property
    def cover(self) -> float:
        """The share of its own rows' weight that a ball holds, unless the builder sizes it."""
        return self.proportion or USUAL_PROPORTION


@dataclass(frozen=True, eq=False)
class Draft:
    """A builder's proposal: from 1 to `budget` balls. Whatever it leaves out is measured."""

    centers: np.ndarray  # (m, d) float64
    owners: np.ndarray | None = None  # (n,) int32 ball of each row; None is the nearest centre
    radii: np.ndarray | None = None  # (m,); None holds `Job.cover` of each ball's own rows

"""What a builder is given and returns, and the row arithmetic that builders share."""

from dataclasses import dataclass

import numpy as np

from knc_dask.search.index import Index
from knc_dask.search.jit import fast_kernel


@dataclass(frozen=True, eq=False)
class Job:
    """The rows of one class or shard, and what to make of them."""

    Z: np.ndarray  # (n, d) read-only, C-ordered uint8, float32 or float64
    weights: np.ndarray  # (n,) float64, positive
    budget: int
    proportion: float | None  # None leaves it to the builder
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Draft:
    """A builder's proposal: from 1 to `budget` balls."""

    centers: np.ndarray  # (m, d) float64
    owners: np.ndarray | None = None  # (n,) int32 ball of each row; None is the nearest centre


def nearest(centers: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """The int32 index of each row's nearest centre."""
    if len(centers) == 1:
        return np.zeros(len(Z), np.int32)
    return Index(centers).search(Z)[1].ravel()


def distinct_sample(job: Job, size: int) -> np.ndarray:
    """Up to `size` different rows, in float64, drawn by weight. Fewer only if no more exist."""
    order = np.argsort(job.rng.standard_exponential(len(job.Z)) / job.weights)
    drawn = size
    while True:
        rows = job.Z[order[:drawn]] + 0  # the sum turns -0.0 into 0.0
        first = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1]
        if len(first) >= size or drawn >= len(order):
            return rows[np.sort(first)[:size]].astype(np.float64)
        drawn *= 2


@fast_kernel
def own_distances(Z: np.ndarray, centers: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each row's distance to `centers[owners[row]]`."""
    distances = np.empty(len(Z))
    for i in range(len(Z)):
        center, total = centers[owners[i]], 0.0
        for j in range(Z.shape[1]):
            total += (Z[i, j] - center[j]) ** 2
        distances[i] = np.sqrt(total)
    return distances

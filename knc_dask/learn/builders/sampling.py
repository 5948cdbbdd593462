"""Drawing rows at random, by weight."""

import numpy as np

from knc_dask.learn.builders.base import Job
from knc_dask.learn.builders.groups import nearest, own_distances


def distinct_sample(job: Job, size: int, chances: np.ndarray) -> np.ndarray:
    """Up to `size` different rows, in float64. Fewer only if no more have a positive chance."""
    possible = np.flatnonzero(chances)
    arrivals = np.log(job.rng.standard_exponential(len(possible))) - np.log(chances[possible])
    drawn = size
    while True:
        early = np.argpartition(arrivals, min(drawn, len(possible)) - 1)[:drawn]
        rows = job.Z[possible[early[np.argsort(arrivals[early])]]] + 0  # turns -0.0 into 0.0
        first = np.unique(rows.view(f"V{job.Z[0].nbytes}"), return_index=True)[1]
        if len(first) >= size or drawn >= len(possible):
            return rows[np.sort(first)[:size]].astype(np.float64)
        drawn *= 2


def resample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Indices of `min(size, n)` rows that stand for all, each for the same weight.

    One is drawn from each equal stretch of the running weight, so a heavy row may repeat, and
    `n` equal weights give every row once.
    """
    size = min(size, len(weights))
    reached = np.cumsum(weights)
    marks = (np.arange(size) + rng.random(size)) * (reached[-1] / size)
    return np.searchsorted(reached[:-1], marks, "right")


def plant(
    job: Job, slots: np.ndarray, centers: np.ndarray, owners: np.ndarray, distances: np.ndarray
) -> int:
    """Put the unused centres `slots` on rows far from their own, as k-means++ does.

    Updates the three arrays in place, and returns how many slots there were rows for.
    """
    planted = distinct_sample(job, len(slots), job.weights * distances**2)
    if len(planted):
        centers[slots[: len(planted)]] = planted
        rivals = nearest(planted, job.Z)
        to_rivals = own_distances(job.Z, planted, rivals)
        closer = to_rivals < distances
        owners[closer], distances[closer] = slots[rivals[closer]], to_rivals[closer]
    return len(planted)

"""Arithmetic on rows that are grouped by an `owners` array. All sums are in float64."""

import numpy as np

from knc_dask.search.index import Index
from knc_dask.search.jit import fast_kernel, readonly


def nearest(centers: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """The int32 index of each row's nearest centre."""
    if len(centers) == 1:
        return np.zeros(len(Z), np.int32)
    return Index(centers).nearest(Z)


def own_distances(Z: np.ndarray, centers: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each row's distance to `centers[owners[row]]`."""
    return _own_distances(readonly(Z), readonly(centers), readonly(owners))


def distances_to(center: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Each row's distance to one point."""
    return own_distances(Z, center[None], np.zeros(len(Z), np.int32))


def own_means(
    Z: np.ndarray, weights: np.ndarray, centers: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """Each centre moved to the weighted mean of its rows, or left alone if they weigh nothing.

    Sums are of offsets from the old centre, so they stay accurate far from the origin.
    """
    return _own_means(readonly(Z), readonly(weights), readonly(centers), readonly(owners))


def own_quantiles(
    values: np.ndarray, weights: np.ndarray, owners: np.ndarray, m: int, share: float
) -> np.ndarray:
    """For each of `m` groups, the least value with `share` of its weight at or below, or 0."""
    sizes = np.bincount(owners, minlength=m)
    if share >= 1:
        largest = np.full(m, -np.inf)
        np.maximum.at(largest, owners, values)
        return np.where(sizes > 0, largest, 0.0)
    order = np.argsort(values)
    narrow = owners.astype(np.min_scalar_type(m))  # which NumPy sorts in linear time
    order = order[np.argsort(narrow[order], kind="stable")]
    # Every group adds 1 to the running sum, so a light one is not lost behind a heavy one.
    reached = np.cumsum((weights / np.bincount(owners, weights, m)[owners])[order])
    ends = np.cumsum(sizes)
    marks = np.concatenate([[0.0], reached])[ends - sizes] + share * (1 - 1e-9)
    picks = np.clip(np.searchsorted(reached, marks), ends - sizes, ends - 1)
    return np.where(sizes > 0, values[order[picks]], 0.0)


def quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """The least value with `share` of the weight at or below it."""
    return float(own_quantiles(values, weights, np.zeros(len(values), np.int32), 1, share)[0])


@fast_kernel
def _own_distances(Z: np.ndarray, centers: np.ndarray, owners: np.ndarray) -> np.ndarray:
    distances = np.empty(len(Z))
    for i in range(len(Z)):
        c, total = owners[i], 0.0
        for j in range(Z.shape[1]):
            offset = Z[i, j] - centers[c, j]
            total += offset * offset
        distances[i] = np.sqrt(total)
    return distances


@fast_kernel
def _own_means(
    Z: np.ndarray, weights: np.ndarray, centers: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    means, totals = np.zeros(centers.shape), np.zeros(len(centers))
    for i in range(len(Z)):
        c, weight = owners[i], weights[i]
        if weight > 0:
            totals[c] += weight
            for j in range(Z.shape[1]):
                means[c, j] += weight * (Z[i, j] - centers[c, j])
    for c in range(len(centers)):
        total = totals[c] if totals[c] > 0 else 1.0
        for j in range(Z.shape[1]):
            means[c, j] = centers[c, j] + means[c, j] / total
    return means

"""`kmeans`: the means of groups of close rows."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job, distinct_sample, nearest
from knc_dask.search.jit import fast_kernel


def build(job: Job) -> Draft:
    """Lloyd's algorithm from a random sample of the rows."""
    centers = distinct_sample(job, job.budget)
    for _ in range(5 if len(centers) > 1 else 1):
        owners = nearest(centers, job.Z)
        _move_to_means(job.Z, job.weights, owners, centers)
    return Draft(centers, owners)


@fast_kernel
def _move_to_means(
    Z: np.ndarray, weights: np.ndarray, owners: np.ndarray, centers: np.ndarray
) -> None:
    shifts, totals = np.zeros(centers.shape), np.zeros(len(centers))
    for i in range(len(Z)):
        totals[owners[i]] += weights[i]
        shift, center, weight = shifts[owners[i]], centers[owners[i]], weights[i]
        for j in range(Z.shape[1]):
            shift[j] += weight * (Z[i, j] - center[j])
    for c in range(len(centers)):
        if totals[c] > 0:
            for j in range(Z.shape[1]):
                centers[c, j] += shifts[c, j] / totals[c]

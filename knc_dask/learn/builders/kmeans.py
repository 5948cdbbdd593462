"""`kmeans`: the means of groups of close rows."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_distances, own_means
from knc_dask.learn.builders.sampling import distinct_sample, plant
from knc_dask.search.jit import fast_kernel, readonly

_BATCHES = 4  # a pass
_BATCH_CELLS = 2**16  # below this, a batch costs more to set up than to search
_PASSES = (3, 20)  # for large jobs and for small ones
_SMALL_WORK = 2**29  # multiplications in all; passes that fit in this are too cheap to skip
_SETTLED = 0.002  # a pass that moves no more than this share of the rows is the last


def build(job: Job) -> Draft:
    """Lloyd's algorithm, with the means updated after each quarter of the rows.

    Later batches meet centres that have already moved, so three such passes come within about
    1% of the squared error of ten ordinary ones.
    """
    n, d = job.Z.shape
    if job.budget == 1:
        owners = np.zeros(n, np.int32)
        return Draft(own_means(job.Z, job.weights, job.Z[:1].astype(np.float64), owners), owners)
    work = n * (d + 16) * (job.budget + 16)  # few features or centres do not make a row free
    passes = int(np.clip(_SMALL_WORK // work, *_PASSES))
    if passes > _PASSES[0]:
        seeds = _spread_seeds(job)
    else:
        seeds = distinct_sample(job, job.budget, job.weights)

    batches = min(_BATCHES, n, 1 + job.Z.size // _BATCH_CELLS)
    Z, weights = readonly(job.Z), readonly(job.weights)
    centers, owners = seeds.copy(), np.full(n, -1, np.int32)
    sums, totals = np.zeros_like(seeds), np.zeros(len(seeds))
    for _ in range(passes):
        moved = 0
        for first in range(batches):
            found = nearest(centers, Z[first::batches])
            moved += _move(Z, weights, first, batches, found, owners, seeds, sums, totals, centers)
        if moved <= _SETTLED * n:
            break
    # Running sums drift when weights differ greatly, so the last means are taken afresh.
    return Draft(own_means(Z, weights, seeds, owners), owners)


def _spread_seeds(job: Job) -> np.ndarray:
    """k-means++, which gives each separate group a seed. Past 16, several are drawn at a time."""
    seeds = np.repeat(distinct_sample(job, 1, job.weights), job.budget, 0)
    owners = np.zeros(len(job.Z), np.int32)
    distances = own_distances(job.Z, seeds, owners)
    m = 1
    while m < job.budget:
        slots = np.arange(m, min(job.budget, m + 1 + m // 16))
        if not (planted := plant(job, slots, seeds, owners, distances)):
            break
        m += planted
    return seeds[:m]


@fast_kernel
def _move(
    Z: np.ndarray,
    weights: np.ndarray,
    first: int,
    step: int,
    found: np.ndarray,
    owners: np.ndarray,
    seeds: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
    centers: np.ndarray,
) -> int:
    """Give the rows `first::step` the owners `found`, and return how many changed owner.

    `sums` holds each centre's weighted offsets from its seed. Only rows that move are read.
    """
    moved, touched = 0, np.zeros(len(seeds), np.bool_)
    for at in range(len(found)):
        i = first + at * step
        if found[at] == owners[i]:
            continue
        for c, weight in ((owners[i], -weights[i]), (found[at], weights[i])):
            if c >= 0:
                totals[c] += weight
                touched[c] = True
                for j in range(Z.shape[1]):
                    sums[c, j] += weight * (Z[i, j] - seeds[c, j])
        owners[i] = found[at]
        moved += 1
    for c in range(len(seeds)):
        if touched[c] and totals[c] > 0:
            share = 1 / totals[c]
            for j in range(Z.shape[1]):
                centers[c, j] = seeds[c, j] + sums[c, j] * share
    return moved

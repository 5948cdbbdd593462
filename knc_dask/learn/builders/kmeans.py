"""`kmeans`: the means of groups of close rows."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_distances, own_means
from knc_dask.learn.builders.sampling import distinct_sample, plant

_PASSES = (3, 20)  # for large jobs and for small ones
_SMALL_WORK = 2**29  # multiplications in all; passes that fit in this are too cheap to skip
_OVERSHOOT = 0.6  # of a centre's last move, which the next one would largely repeat
_STARVED, _CROWDED = 0.3, 1.2  # of the mean weight
_NUDGE = 0.02  # of the way to one of the crowded centre's rows


def build(job: Job) -> Draft:
    """Lloyd's algorithm.

    A small job starts from k-means++ and runs until it settles. A large one starts from random
    rows and makes three passes, which overshooting and rebalancing bring close to ten plain ones.
    """
    n, d = job.Z.shape
    owners = np.zeros(n, np.int32)
    if job.budget == 1:
        return Draft(own_means(job.Z, job.weights, job.Z[:1].astype(np.float64), owners), owners)
    work = n * (d + 16) * (job.budget + 16)  # few features or centres do not make a row free
    passes = int(np.clip(_SMALL_WORK // work, *_PASSES))
    large = passes == _PASSES[0]
    centers = distinct_sample(job, job.budget, job.weights) if large else _spread_seeds(job)
    for done in range(1, passes + 1):
        before, owners = owners, nearest(centers, job.Z)
        means = own_means(job.Z, job.weights, centers, owners)
        if done == passes or np.array_equal(before, owners):
            break
        centers = means + _OVERSHOOT * (means - centers) if large and done > 1 else means
        if large:
            _rebalance(job, centers, owners)
    return Draft(means, owners)


def _rebalance(job: Job, centers: np.ndarray, owners: np.ndarray) -> None:
    """Move starved centres, in place, beside the most crowded, so that each pair splits its rows.

    With many features, a centre that starts on an unusual row would never get a second one.
    """
    loads = np.bincount(owners, job.weights, len(centers))
    order = np.argsort(loads, kind="stable")
    moves = min((loads < _STARVED * loads.mean()).sum(), (loads > _CROWDED * loads.mean()).sum())
    starved, crowded = order[:moves], order[::-1][:moves]
    members = np.zeros(len(centers), np.intp)
    np.maximum.at(members, owners, np.arange(len(owners)))
    toward = job.Z[members[crowded]]
    centers[starved] = centers[crowded] + _NUDGE * (toward - centers[crowded])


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

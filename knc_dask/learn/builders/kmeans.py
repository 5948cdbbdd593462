"""`kmeans`: the means of groups of close rows."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_means
from knc_dask.learn.builders.sampling import distinct_sample, resample
from knc_dask.search.jit import fast_kernel, readonly

_PASSES = (4, 20)  # for large jobs and for small ones
_SMALL_WORK = 2**28  # multiplications in all; passes that fit in this are too cheap to skip
_SETTLED = 0.01  # of the rows; when no more than that change their centre, passes stop
_SEED_ROWS, _ROWS_PER_SEED = 1024, 32
_OVERSHOOT = 0.6  # of a centre's last move, which the next one would largely repeat
_STARVED, _CROWDED = 0.5, 1.2  # of the mean weight
_NUDGE = 0.02  # of the way to one of the crowded centre's rows


def build(job: Job) -> Draft:
    """Lloyd's algorithm.

    A small job starts from k-means++ and runs until it settles. A large one starts from random
    rows and makes four passes, which overshooting and rebalancing bring close to ten plain ones.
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
        if done == passes or np.count_nonzero(before != owners) <= _SETTLED * n:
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
    """k-means++ on a sample, which gives each separate group a seed."""
    size = max(_SEED_ROWS, _ROWS_PER_SEED * job.budget)
    rows = resample(job.weights, size, job.rng) if size < len(job.Z) else np.arange(len(job.Z))
    weights = np.ones(size) if size < len(job.Z) else job.weights
    points = job.Z[rows].astype(np.float64)
    picks = np.empty(job.budget, np.int64)
    draws = job.rng.random(job.budget)
    n_picked = _pick_apart(points, readonly(weights), draws, np.full(len(rows), np.inf), picks)
    if n_picked < job.budget and size < len(job.Z):  # the sample has too few distinct rows
        return distinct_sample(job, job.budget, job.weights)
    return points[picks[:n_picked]]


@fast_kernel
def _pick_apart(
    points: np.ndarray,
    weights: np.ndarray,
    draws: np.ndarray,
    sq_gaps: np.ndarray,
    picks: np.ndarray,
) -> int:
    """Fill `picks`, each by weight times squared distance from the earlier. Returns how many."""
    total = 0.0
    for i in range(len(points)):
        total += weights[i]
    for m in range(len(picks)):
        left = draws[m] * total
        for i in range(len(points)):
            chance = weights[i]
            if m:
                chance *= sq_gaps[i]
            if chance > 0:
                picks[m], left = i, left - chance
                if left < 0:
                    break
        pick, total = picks[m], 0.0
        for i in range(len(points)):
            square = 0.0
            for j in range(points.shape[1]):
                square += (points[i, j] - points[pick, j]) ** 2
            sq_gaps[i] = min(sq_gaps[i], square)
            total += weights[i] * sq_gaps[i]
        if not total > 0:
            return m + 1
    return len(picks)

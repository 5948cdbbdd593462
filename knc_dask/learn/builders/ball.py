"""`ball`: one clique per class, the smallest that holds a proportion of it."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import distances_to, own_means, quantile
from knc_dask.learn.builders.neighborhoods import densest_balls
from knc_dask.search.jit import kernel

_TOLERANCE = 1e-9  # of the enclosing radius, relative
_ADDED = 128  # farthest rows that join the working set in a round
_MAX_ROUNDS = 200
_MAX_STEPS = 50_000  # of the solver, in a round
_TRIALS = (2, 40)  # of the local search, for large jobs and for small ones
_TRIAL_CELLS = 2**22  # in all


def build(job: Job) -> Draft:
    """The smallest enclosing ball or, for a proportion below 1, the result of a local search."""
    if job.cover == 1:
        return Draft(enclosing_center(job.Z)[None])
    start = densest_balls(job.Z, job.weights, job.cover, 1, job.rng)[0]
    held = job.weights * _nearest_share(job, start[0], job.cover)
    best = own_means(job.Z, held, start, np.zeros(len(job.Z), np.int32))[0]
    radius = _radius(job, best)
    # Rows on the surface pin a ball in place, so trials jump towards a row, less far each time.
    for jump in np.linspace(1, 0, np.clip(_TRIAL_CELLS // job.Z.size, *_TRIALS)):
        row = job.Z[job.rng.choice(np.flatnonzero(held))]
        trial = best + jump * (row - best)
        for share in (0.9 * job.cover, job.cover):
            trial = enclosing_center(job.Z[_nearest_share(job, trial, share)])
            if (trial_radius := _radius(job, trial)) < radius:
                best, radius = trial, trial_radius
    return Draft(best[None])


def enclosing_center(Z: np.ndarray) -> np.ndarray:
    """The centre of the smallest ball that holds every row.

    The problem is solved for a small working set, which the farthest rows join until none is
    outside. That set's radius is a lower bound, so stopping proves the radius to `_TOLERANCE`.
    """
    origin = Z[0].astype(np.float64)
    center, radius = origin, 0.0
    working, shares = np.zeros(1, np.intp), np.ones(1)
    for _ in range(_MAX_ROUNDS):
        distances = distances_to(center, Z)
        distances[working] = 0
        outside = np.flatnonzero(distances > radius * (1 + _TOLERANCE))
        if len(outside) == 0:
            break
        farthest = outside[np.argsort(distances[outside], kind="stable")[-_ADDED:]]
        working = np.concatenate([working[shares > 0], farthest])
        shares = np.concatenate([shares[shares > 0], np.zeros(len(farthest))])
        offsets = Z[working] - origin
        _solve(offsets @ offsets.T, shares)
        shift = shares @ offsets
        center, radius = origin + shift, np.sqrt(shares @ np.square(offsets - shift).sum(1))
    return center


def _radius(job: Job, center: np.ndarray) -> float:
    return quantile(distances_to(center, job.Z), job.weights, job.cover)


def _nearest_share(job: Job, center: np.ndarray, share: float) -> np.ndarray:
    distances = distances_to(center, job.Z)
    return distances <= quantile(distances, job.weights, share)


@kernel
def _solve(products: np.ndarray, shares: np.ndarray) -> None:
    """Make `shares`, in place, the mixture of points that is their enclosing ball's centre.

    Each step moves the best amount from the nearest point that has a share to the farthest.
    """
    m = len(shares)
    squares = np.empty(m)  # of the distance to the centre, less a term that all points share
    for a in range(m):
        squares[a] = products[a, a]
        for b in range(m):
            squares[a] -= 2 * products[a, b] * shares[b]
    for _ in range(_MAX_STEPS):
        far, near = 0, -1
        for a in range(m):
            if squares[a] > squares[far]:
                far = a
            if shares[a] > 0 and (near < 0 or squares[a] < squares[near]):
                near = a
        apart = products[far, far] + products[near, near] - 2 * products[far, near]
        excess = squares[far] - squares[near]
        if apart <= 0 or excess <= _TOLERANCE / 4 * apart:
            return
        step = min(shares[near], excess / (2 * apart))
        shares[far] += step
        shares[near] -= step
        for a in range(m):
            squares[a] -= 2 * step * (products[far, a] - products[near, a])

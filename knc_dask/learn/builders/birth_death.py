"""`birth-death`: random balls that grow denser, while poor ones give way to new ones."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_distances, own_means, own_quantiles
from knc_dask.learn.builders.sampling import distinct_sample
from knc_dask.search.index import Index

_TURNOVERS = (0.2, 0.15, 0.1, 0.05)  # the most balls replaced in each round, as a share
_SETTLING = 2  # further rounds, in which none is


def build(job: Job) -> Draft:
    """Rounds of raising each ball's density, then replacing those that add the least cover."""
    centers = distinct_sample(job, job.budget, job.weights)
    for turnover in _TURNOVERS if len(centers) > 1 else ():
        distances, found = Index(centers).search(job.Z, 2)
        owners, rivals = found[:, 0], found[:, 1]
        radii, own = _tighten(job, centers, owners)
        inside, in_rival = own <= radii[owners], distances[:, 1] <= radii[rivals]
        worths = np.bincount(owners, job.weights * (inside & ~in_rival), len(centers))
        poor = np.argsort(worths, kind="stable")[: int(turnover * len(centers))]
        poor = poor[worths[poor] < 0.5 * worths.mean()]
        if len(poor):
            born = distinct_sample(job, len(poor), job.weights * ~(inside | in_rival))
            centers[poor[: len(born)]] = born
    for _ in range(_SETTLING):
        _tighten(job, centers, nearest(centers, job.Z))
    return Draft(centers)


def _tighten(job: Job, centers: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move each centre, in place, to the mean of the rows it holds if that raises its density.

    A ball always holds `job.cover` of its own rows, so it is denser when its radius is smaller.
    No two own the same row, so moving all at once is the same as moving them one at a time.
    Returns the radii, and each row's distance to its centre.
    """
    m = len(centers)
    distances = own_distances(job.Z, centers, owners)
    radii = own_quantiles(distances, job.weights, owners, m, job.cover)
    trials = own_means(job.Z, job.weights * (distances <= radii[owners]), centers, owners)
    to_trials = own_distances(job.Z, trials, owners)
    trial_radii = own_quantiles(to_trials, job.weights, owners, m, job.cover)
    denser = trial_radii < radii
    centers[denser] = trials[denser]
    return np.minimum(radii, trial_radii), np.where(denser[owners], to_trials, distances)

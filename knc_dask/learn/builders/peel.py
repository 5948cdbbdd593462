"""`peel`: the densest ball, then the densest ball of the rows that are left, and so on."""

import numpy as np

from knc_dask.learn.builders.base import USUAL_PROPORTION, Draft, Job
from knc_dask.learn.builders.groups import nearest, own_distances, own_quantiles, quantile
from knc_dask.learn.builders.neighborhoods import densest_balls
from knc_dask.search.index import Index

_WAVE = 0.25  # small balls that lie apart are peeled together, up to this share of what is left


def build(job: Job) -> Draft:
    """Peel balls that each hold `proportion` of the remaining weight.

    By default they hold equal weights, such that the budget runs out with only stragglers left.
    Those count in the nearest ball, without widening it.
    """
    owners = np.empty(len(job.Z), np.int32)
    left = np.arange(len(job.Z))
    spare = job.budget * (1 / USUAL_PROPORTION - 1)
    centers, radii, m = [], [], 0
    while m < job.budget and len(left):
        Z, weights = job.Z[left], job.weights[left]
        share = job.proportion or 1 / (job.budget - m + spare)
        wanted = int(np.clip(_WAVE / share, 1, job.budget - m))
        balls, reaches = densest_balls(Z, weights, share, wanted, job.rng)
        gaps, found = (column.ravel() for column in Index(balls, reaches).search(Z))
        held = gaps <= quantile(gaps, weights, share * len(balls))
        used, found = np.unique(found[held], return_inverse=True)
        balls, found = balls[used], found.astype(np.int32)
        distances = own_distances(Z[held], balls, found)
        centers.append(balls)
        radii.append(own_quantiles(distances, weights[held], found, len(balls), 1))
        owners[left[held]] = m + found
        left, m = left[~held], m + len(balls)
    if len(left):
        owners[left] = nearest(np.concatenate(centers), job.Z[left])
    return Draft(np.concatenate(centers), owners, np.concatenate(radii))

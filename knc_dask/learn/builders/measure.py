"""From a builder's draft to cliques: counts and radii."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job, nearest, own_distances
from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import FitSettings


def measure(job: Job, draft: Draft, code: int, settings: FitSettings) -> Cliques:
    """Give each row to one ball, and each ball its rows' weight and mean distance."""
    centers, m = draft.centers, len(draft.centers)
    owners = nearest(centers, job.Z) if draft.owners is None else draft.owners
    counts = np.bincount(owners, job.weights, m)
    sums = np.bincount(owners, job.weights * own_distances(job.Z, centers, owners), m)
    radii = sums / np.where(counts > 0, counts, 1)
    return Cliques(centers, radii, counts, np.full(m, code, np.int32)).take(counts > 0)

"""`neighbors`: each clique is a row with its closest neighbours."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.neighborhoods import member_means
from knc_dask.learn.builders.sampling import resample
from knc_dask.search.index import Index

_NEIGHBORS = 16  # at most; where a clique stands for more rows, they are found in a sample
_WAVES = 8


def build(job: Job) -> Draft:
    """Rows that few cliques include yet gather their neighbours, and the mean is the centre."""
    sample = job.Z[resample(job.weights, _NEIGHBORS * job.budget, job.rng)]
    index, k = Index(sample), len(sample) // job.budget
    included = job.rng.random(len(sample))  # the fraction breaks ties
    centers = []
    for wave in np.array_split(np.arange(job.budget), min(_WAVES, job.budget)):
        seeds = np.argsort(included)[: len(wave)]
        members = index.search(sample[seeds], k)[1]
        included[seeds] = np.inf
        included += np.bincount(members.ravel(), minlength=len(sample))
        centers.append(member_means(sample, members))
    return Draft(np.concatenate(centers))

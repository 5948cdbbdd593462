"""`random`: a sample of the rows, the baseline for every other builder."""

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.sampling import distinct_sample


def build(job: Job) -> Draft:
    """Different rows, each drawn with a chance in proportion to its weight."""
    return Draft(distinct_sample(job, job.budget, job.weights))

"""Predicting what a fit needs, so that one that cannot finish is refused at the start."""

from knc_dask.io.scratch import row_bytes
from knc_dask.model.profile import Profile
from knc_dask.pipeline.runner import Runner

MIB = 2**20
_PROCESS_BYTES = 300 * MIB  # a worker with its libraries loaded and no data


def fits_in_memory(profile: Profile, runner: Runner) -> bool:
    """Whether shards, stripes and a copy in transit stay below the level where Dask spills."""
    n_bytes = profile.n_rows * row_bytes(profile.dtype, profile.schema.n_features)
    spare = 0.6 * runner.memory_bytes - runner.n_threads * _PROCESS_BYTES
    return 3 * n_bytes <= max(spare, 48 * MIB)

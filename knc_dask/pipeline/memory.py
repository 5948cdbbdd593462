"""Predicting what a fit needs, so that one that cannot finish is refused at the start."""

import math

import numpy as np

from knc_dask.io.scratch import row_bytes
from knc_dask.io.sources.base import BATCH_BYTES
from knc_dask.learn.budget import total_budget
from knc_dask.learn.layout import STRIPE_CELLS, Layout
from knc_dask.model.errors import UserError
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings
from knc_dask.pipeline.exchange import FILE_BYTES
from knc_dask.pipeline.runner import Runner

MIB = 2**20
_PROCESS_BYTES = 280 * MIB  # a worker with its libraries loaded and no data
_MOST_BUSY = 8  # threads of one worker that hold a copy of the model at the same moment


def fits_in_memory(profile: Profile, runner: Runner) -> bool:
    """Whether shards, stripes and a copy in transit stay below the level where Dask spills."""
    n_bytes = profile.n_rows * row_bytes(profile.dtype, profile.schema.n_features)
    n_processes = math.ceil(runner.n_threads / runner.worker_threads)
    return 3 * n_bytes <= max(0.6 * runner.memory_bytes - n_processes * _PROCESS_BYTES, 48 * MIB)


def predict_task_bytes(profile: Profile, settings: FitSettings) -> dict[str, int]:
    """The peak of one task in each stage, beyond the process itself and rows kept in memory."""
    d, n_rows = profile.schema.n_features, profile.n_rows
    n_cliques = min(total_budget(settings.budget, n_rows, len(profile.classes)), n_rows)
    size, model_cells = row_bytes(profile.dtype, d), n_cliques * (d + 8)
    shard_rows = int(np.diff(Layout.plan(profile.class_counts, d).shard_starts).max())
    shard = shard_rows * (2 * size + 64)  # as it arrives, and joined
    scaled = shard_rows * d * 8 * (settings.scale != "none")
    stripe = min(STRIPE_CELLS, n_rows * d) * 4
    return {
        "partition": min(3 * BATCH_BYTES + 2 * FILE_BYTES, 4 * n_rows * max(size, 8 * d)),
        "build": shard + scaled + 16 * model_cells,
        "refine": (6 * stripe + 60 * model_cells) * settings.refine,
        "finish": shard + 32 * model_cells,
    }


def check_memory(profile: Profile, settings: FitSettings, runner: Runner) -> None:
    """Refuse a fit whose largest stage is beyond the smallest worker, or an impossible budget."""
    stage, task = max(predict_task_bytes(profile, settings).items(), key=lambda item: item[1])
    needed = _PROCESS_BYTES + task * min(runner.worker_threads, _MOST_BUSY)
    limit = runner.task_memory_bytes * runner.worker_threads
    if needed > limit:
        raise UserError(
            f"The {stage} stage needs about {needed / MIB:,.0f} MiB in a worker, but the smallest "
            f"has {limit / MIB:,.0f} MiB. Raise --memory-limit, give workers fewer threads, or "
            "lower --budget."
        )

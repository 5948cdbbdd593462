"""Turning the rows of one class into cliques.

A builder proposes balls. Counting, sizing and pruning them is shared, in `measure`.
"""

import math
from collections.abc import Callable

import numpy as np

from knc_dask.learn.builders import kmeans, random
from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.measure import measure
from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import FitSettings
from knc_dask.search.jit import readonly

_BUILDERS: dict[str, Callable[[Job], Draft]] = {
    "kmeans": kmeans.build,
    "random": random.build,
}


def build_cliques(
    Z: np.ndarray,
    weights: np.ndarray,
    budget: int,
    code: int,
    settings: FitSettings,
    rng: np.random.Generator,
) -> Cliques:
    """From 1 to `budget` cliques for the scaled rows `Z` of one class, or of one shard of it."""
    job = Job(readonly(Z), readonly(weights), budget, settings.proportion, rng)
    return measure(job, _BUILDERS[settings.builder](job), code, settings)


def shard_budget(class_budget: int, shard_rows: int, class_rows: int) -> int:
    """How many cliques to build on one shard: more than its share, so that merging can choose."""
    return min(class_budget, math.ceil(4 * class_budget * shard_rows / class_rows))


def merge_shards(
    groups: list[Cliques], budget: int, settings: FitSettings, rng: np.random.Generator
) -> Cliques:
    """At most `budget` cliques from those of the shards of one class."""
    parts = Cliques.concat(groups)
    if len(groups) == 1 and len(parts) <= budget:
        return parts
    return build_cliques(parts.centers, parts.counts, budget, parts.codes[0], settings, rng)

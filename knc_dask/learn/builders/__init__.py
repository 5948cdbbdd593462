"""Turning the rows of one class into cliques.

A builder proposes balls. Counting, sizing and pruning them is shared, in `measure`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knc_dask.learn.builders import ball, birth_death, kmeans, merge, neighbors, peel, random
from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.measure import measure
from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import FitSettings

# Each builder, and its proportion when the user gives none.
_BUILDERS: dict[str, tuple[Callable[[Job], Draft], float | None]] = {
    "kmeans": (kmeans.build, None),
    "random": (random.build, None),
    "ball": (ball.build, 1.0),
    "peel": (peel.build, None),
    "merge": (merge.build, None),
    "birth-death": (birth_death.build, None),
    "neighbors": (neighbors.build, None),
}
_OVERSAMPLING = 4


def build_cliques(
    Z: np.ndarray,
    weights: np.ndarray,
    budget: int,
    code: int,
    settings: FitSettings,
    rng: np.random.Generator,
    extents: np.ndarray | None = None,
) -> Cliques:
    """From 1 to `budget` cliques for the scaled rows `Z` of one class, or of one shard of it.

    `Z` is `(n, d)` uint8, float32 or float64, and `weights` are positive. There are never more
    cliques than distinct rows, and unless rows are shared the counts add up to the weights.
    Rows that stand for earlier cliques bring those cliques' radii as `extents`.
    """
    build, proportion = _BUILDERS[settings.builder]
    fitting = len(Z) // settings.min_size if settings.min_size >= 1 else 1 / settings.min_size
    budget = max(1, int(min(budget, len(Z), fitting)))
    job = Job(np.ascontiguousarray(Z), weights, budget, settings.proportion or proportion, rng)
    return measure(job, build(job), code, settings, extents)


def shard_budget(class_budget: int, shard_rows: int, class_rows: int) -> int:
    """How many cliques to build on one shard of a class.

    Each gets more than its share, so that merging has finer parts than it must produce. Together
    they get a shard's worth of cliques, or four times the class's budget if that is more.
    """
    pooled = max(_OVERSAMPLING * class_budget, shard_rows)
    return min(class_budget, -(-pooled * shard_rows // class_rows))


def merge_shards(
    groups: list[Cliques], budget: int, settings: FitSettings, rng: np.random.Generator
) -> Cliques:
    """At most `budget` cliques from groups of cliques of one class, such as its shards'.

    The builder runs again, on the centres weighted by their counts.
    """
    parts = Cliques.concat(groups)
    if len(groups) == 1 and len(parts) <= budget:
        return parts
    if settings.min_size > 1:  # every part has that many rows already
        settings = replace(settings, min_size=1)
    code = int(parts.codes[0])
    return build_cliques(parts.centers, parts.counts, budget, code, settings, rng, parts.radii)

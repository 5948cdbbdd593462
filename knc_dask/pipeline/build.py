"""Stages 3 and 4: cliques for each shard in parallel, then one set for all classes."""

import numpy as np

from knc_dask.learn.builders import build_cliques, merge_shards, shard_budget
from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.settings import FitSettings
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan
from knc_dask.search.scale import apply_scaling

_FAN_IN = 8  # shards merged by one task, which bounds its memory whatever the class's size


def build_shards(training: Training, plan: Plan) -> list[Future]:
    """Each shard's cliques, left on the workers."""
    runner, sizes = training.runner, training.shards.sizes
    shared = runner.share(plan), runner.share(training.profile.class_counts), training.settings
    tasks = {  # largest first, so that no worker is left with a long task at the end
        shard: training.shards.submit(shard, _build, *shared)
        for shard in np.argsort(-sizes, kind="stable")
    }
    runner.wait(list(tasks.values()), "Folds" if plan.fold else "Build")
    return [tasks[shard] for shard in range(len(sizes))]


def merge_classes(training: Training, plan: Plan, built: list[Future]) -> Cliques:
    """All classes' cliques in order of code, each class within its budget."""
    runner, by_class = training.runner, dict[int, list[int]]()
    for shard in range(len(built)):
        by_class.setdefault(training.layout.classes_in(shard)[0], []).append(shard)

    merged = []
    for code, shards in by_class.items():
        budget, class_rows = int(plan.budgets[code]), int(training.profile.class_counts[code])
        level = [(built[shard], int(training.shards.sizes[shard])) for shard in shards]
        while len(level) > 1:
            groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = []
            for group in groups:
                n_rows = sum(size for _, size in group)
                share = shard_budget(budget, n_rows, class_rows)
                args = [task for task, _ in group], share, training.settings, code, len(level)
                level.append((runner.submit(_merge, *args), n_rows))
        merged.append(level[0][0])
    return Cliques.concat(runner.gather(merged, None if plan.fold else "Merge"))


def _build(rows: Rows, plan: Plan, class_counts: np.ndarray, settings: FitSettings) -> Cliques:
    held_out, as_given, groups = plan.held_out(rows), plan.scaling.is_identity, []
    starts = np.flatnonzero(np.diff(rows.codes, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        own, code = rows.take(slice(start, end)), int(rows.codes[start])
        budget = shard_budget(int(plan.budgets[code]), len(own), int(class_counts[code]))
        rng = np.random.default_rng([settings.seed, code, int(own.ranks[0])])
        if held_out[start:end].any():
            own = own.take(~held_out[start:end])
        Z = own.X if as_given else apply_scaling(plan.scaling, own.X)
        groups.append(build_cliques(Z, own.weights, budget, code, settings, rng))
    return Cliques.concat(groups)


def _merge(
    groups: list[Cliques], budget: int, settings: FitSettings, code: int, place: int
) -> Cliques:
    rng = np.random.default_rng([settings.seed, code, place, 1])
    return merge_shards(groups, budget, settings, rng)

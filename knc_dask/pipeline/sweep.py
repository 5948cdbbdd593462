"""Fitting many models and testing each under several rules, beside 1-NN on all rows."""

import math
import statistics
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import stdtrit

from knc_dask.io.sources.base import Batch, Source
from knc_dask.io.workspace import Workspace
from knc_dask.model.model import Model
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings, Rule, TableSettings
from knc_dask.model.sweep import Baseline, Estimate, Result, Sweep, SweepSettings
from knc_dask.pipeline.evaluate import summarise, tally_batches
from knc_dask.pipeline.fit import fit_model
from knc_dask.pipeline.profile import profile_source
from knc_dask.pipeline.runner import Future, Runner, ThreadRunner
from knc_dask.pipeline.sweep_baseline import submit_baseline
from knc_dask.pipeline.sweep_splits import Split, fold_sources, limit_test_rows, make_split
from knc_dask.search.scorer import Scorer

COPIES_PER_FIT = 8  # of the table: what a task's memory must hold for a fit to run inside it


@dataclass(frozen=True)
class _Run:
    """One model under one rule."""

    rule: Rule
    rows: int
    accuracy: float
    balanced_accuracy: float
    cliques: int
    model_bytes: int
    fit_seconds: float
    score_seconds: float


def run_sweep(
    source: Source,
    test: Source | None,
    table: TableSettings,
    recipes: Sequence[FitSettings],
    settings: SweepSettings,
    runner: Runner,
    scratch: str,
) -> Sweep:
    """Fit each recipe at each budget, and test it on `test` or else by cross-validation.

    Trial `t` adds `t` to the recipe's seed. Where a task has room for the table, each fit is one
    task; otherwise the fits take turns on all the workers, and may spill into `scratch`.
    """
    profile = profile_source(source, table, runner)
    splits = _split(source, profile, test, table, settings.folds, recipes[0].seed, runner)
    n_trials = settings.trials or (5 if test else 1)
    budgets = settings.budgets or suggest_budgets(splits[0].profile)
    fits = [replace(recipe, budget=budget) for recipe in recipes for budget in budgets]
    jobs = [
        (split, replace(fit, seed=fit.seed + trial))
        for fit, split, trial in product(fits, range(len(splits)), range(n_trials))
    ]
    has_room = COPIES_PER_FIT * source.n_bytes <= runner.task_memory_bytes
    side_by_side = has_room and len(jobs) >= runner.n_threads
    if side_by_side:
        tasks = _fit_side_by_side(jobs, splits, table, settings.rules, runner)
    else:
        tasks = _fit_in_turn(jobs, splits, table, settings.rules, runner, scratch)
    runs = np.array(runner.gather(tasks, "Sweep"), object)
    runs = runs.reshape(len(fits), len(splits), n_trials, len(settings.rules))

    scales = ["none"] if all(fit.scale == "none" for fit in fits) else ["none", "standard"]
    tasks = [submit_baseline(split, scale, table, runner) for scale in scales for split in splits]
    accuracies = np.reshape(runner.gather(tasks, "1-NN on all rows"), (len(scales), len(splits)))

    share = splits[0].test_share
    sampled = [f"Tested on a uniform sample of {share:.1%} of the test rows."] if share < 1 else []
    return Sweep(
        results=tuple(
            _summarise(fit, rule, runs[i, :, :, j])
            for (i, fit), (j, rule) in product(enumerate(fits), enumerate(settings.rules))
        ),
        baselines=tuple(map(Baseline, scales, map(estimate, accuracies))),
        tolerance=settings.tolerance,
        data=source.name,
        test=test.name if test else None,
        folds=len(splits),
        trials=n_trials,
        training_rows=round(statistics.mean(split.profile.n_rows for split in splits)),
        test_rows=round(statistics.mean(run.rows for run in runs.flat)),
        fit_threads=1 if side_by_side else runner.n_threads,
        notes=(*source.notes, *profile.notes, *sampled),
    )


def suggest_budgets(profile: Profile) -> list[int]:
    """Up to four budgets, evenly spaced on a log scale up to 5% of the rows, or more of a few."""
    n_classes, n_rows = len(profile.classes), profile.n_rows
    most = max(min(n_rows // 20, 20_000), min(30 * n_classes, n_rows // 3), n_classes)
    steps = np.geomspace(max(most / 30, n_classes), most, 4)
    return sorted({max(int(float(f"{step:.2g}")), n_classes) for step in steps})


def estimate(values: np.ndarray) -> Estimate:
    if len(values) < 2:
        return Estimate(float(values[0]))
    error = statistics.stdev(values.tolist()) / math.sqrt(len(values))
    return Estimate(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error))


def _split(
    source: Source,
    profile: Profile,
    test: Source | None,
    table: TableSettings,
    n_folds: int,
    seed: int,
    runner: Runner,
) -> list[Split]:
    limit = limit_test_rows(profile, 1 if test else n_folds)
    if test:
        return [make_split(source, profile, test, limit, table.missing, seed, runner)]
    folds = (fold_sources(source, profile, n_folds, fold, seed) for fold in range(n_folds))
    return [
        make_split(
            rest, profile_source(rest, table, runner), fold, limit, table.missing, seed, runner
        )
        for rest, fold in folds
    ]


def _fit_side_by_side(
    jobs: list[tuple[int, FitSettings]],
    splits: list[Split],
    table: TableSettings,
    rules: Sequence[str],
    runner: Runner,
) -> list[Future]:
    sources = [runner.share(split.training) for split in splits]
    room = runner.task_memory_bytes
    return [
        runner.submit(_fit_alone, sources[i], splits[i].test_rows, table, fit, rules, room)
        for i, fit in jobs
    ]


def _fit_alone(
    source: Source,
    test_rows: Batch,
    table: TableSettings,
    fit: FitSettings,
    rules: Sequence[str],
    memory_bytes: int,
) -> list[_Run]:
    with ThreadRunner(1) as runner:
        runner.memory_bytes = runner.task_memory_bytes = memory_bytes
        start = time.perf_counter()
        model = fit_model(source, table, fit, runner)
    return _test(model, time.perf_counter() - start, test_rows, table, fit, rules)


def _fit_in_turn(
    jobs: list[tuple[int, FitSettings]],
    splits: list[Split],
    table: TableSettings,
    rules: Sequence[str],
    runner: Runner,
    scratch: str,
) -> list[Future]:
    tasks: list[Future] = []
    for i, fit in jobs:
        runner.progress("Sweep", len(tasks), len(jobs))
        with Workspace(scratch, uuid.uuid4().hex) as workspace:
            start = time.perf_counter()
            model = fit_model(splits[i].training, table, fit, runner, workspace)
            seconds = time.perf_counter() - start
        tasks.append(runner.submit(_test, model, seconds, splits[i].test_rows, table, fit, rules))
        runner.wait(tasks[-1:])  # or it would be timed against the next fit
    return tasks


def _test(
    model: Model,
    fit_seconds: float,
    test_rows: Batch,
    table: TableSettings,
    fit: FitSettings,
    rules: Sequence[str],
) -> list[_Run]:
    *names, label = test_rows.table.column_names
    arrays = [*vars(model.cliques).values(), *vars(model.scaling).values()]
    size = len(model.cliques), sum(a.nbytes for a in arrays if isinstance(a, np.ndarray))
    runs = []
    for name in rules:
        rule = model.rule if name == "auto" else Rule(name, fit.k, fit.weighting)
        start = time.perf_counter()
        scorer = Scorer.for_model(model, rule)
        tally = tally_batches([test_rows], model, scorer, names, label, table.missing)
        seconds = time.perf_counter() - start
        found = summarise(tally, model, rule, test_rows.file)
        scores = found.rows, found.accuracy, found.balanced_accuracy
        runs.append(_Run(rule, *scores, *size, fit_seconds, seconds))
    return runs


def _summarise(fit: FitSettings, rule: str, runs: np.ndarray) -> Result:
    """`runs` is (splits, trials). Trials on one fold share its test rows, so they count as one."""
    accuracies = np.reshape([run.accuracy for run in runs.flat], runs.shape)
    return Result(
        fit=fit,
        rule=fit.rule if rule == "auto" else rule,
        used_rule=statistics.mode(run.rule for run in runs.flat),
        accuracy=estimate(accuracies.mean(1) if len(runs) > 1 else accuracies[0]),
        balanced_accuracy=statistics.mean(run.balanced_accuracy for run in runs.flat),
        cliques=round(statistics.mean(run.cliques for run in runs.flat)),
        model_bytes=round(statistics.mean(run.model_bytes for run in runs.flat)),
        fit_seconds=statistics.median(run.fit_seconds for run in runs.flat),
        score_seconds=statistics.median(run.score_seconds for run in runs.flat),
        runs=runs.size,
    )

"""Refining centres, radii and the scaling across classes, on the workers.

Recipes are tried side by side and judged on held-out rows, in several folds if those are few. The
best goes on, and last of all learns from the held-out rows too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from knc_dask.learn.descent import Recipe
from knc_dask.learn.verdict import Verdict
from knc_dask.model.cliques import Cliques
from knc_dask.model.scaling import Scaling
from knc_dask.pipeline.build import build_shards, merge_classes
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.rounds import Rounds, Scaled
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan
from knc_dask.search.scale import apply_scaling, invert_scaling


@dataclass(frozen=True, eq=False)
class Refined:
    """The cliques to keep, and their forerunners that never saw the held-out rows."""

    cliques: Cliques
    scaling: Scaling
    blind_cliques: Cliques
    blind_scaling: Scaling
    recipe: Recipe | None  # None if the builder's cliques stand
    rounds: int = 0


class _Trial(NamedTuple):
    rounds: Rounds
    recipe: Recipe
    state: Future
    model: Future


def refine(training: Training, plan: Plan, cliques: Cliques) -> Refined:
    """Refine, unless told not to. What is worse on held-out rows than `cliques` is discarded.

    Where no rows could be spared, one recipe runs, and is judged on a sample of its own rows.
    """
    profile, runner = training.profile, training.runner
    unchanged = Refined(cliques, plan.scaling, cliques, plan.scaling, None)
    if not training.settings.refine or len(profile.classes) == 1 or len(cliques) == profile.n_rows:
        return unchanged
    trials, before, scores = _compete(training, plan, cliques)
    for fold in range(1, plan.folds):
        turned = replace(plan, fold=fold)
        rebuilt = merge_classes(training, turned, build_shards(training, turned))
        scores += _compete(training, turned, rebuilt)[2]
    ranks = [(gain >= 0, merit) for gain, merit in scores]
    rounds, recipe, state, blind = trials[ranks.index(max(ranks))]
    schedule, states = rounds.schedule, [state]
    if schedule.main_rounds:
        states = rounds.run("main", states, [recipe], schedule.main_rounds)
        blind = rounds.export(states[0])
    last = rounds.export(rounds.run("last", states, [recipe], schedule.last_rounds)[0])

    verdicts = runner.gather([rounds.judge(blind), rounds.judge(last)])
    if min(verdict.accuracy for verdict in verdicts) < before.accuracy:
        return unchanged
    n_rounds = schedule.trial_rounds + schedule.main_rounds + schedule.last_rounds
    (cliques, scaling), (blind_cliques, blind_scaling) = last.result(), blind.result()
    return Refined(cliques, scaling, blind_cliques, blind_scaling, recipe, n_rounds)


def _compete(
    training: Training, plan: Plan, cliques: Cliques
) -> tuple[list[_Trial], Verdict, np.ndarray]:
    """The trials, the verdict on `cliques`, and each trial's gain in accuracy and its merit."""
    runner, rounds = training.runner, Rounds(training, plan, cliques)
    recipes = rounds.schedule.recipes
    trials = _try(rounds, recipes if plan.held_shares.any() else recipes[:1])
    if plan.rival:
        centers = apply_scaling(plan.rival, invert_scaling(plan.scaling, cliques.centers))
        other = Rounds(
            training, replace(plan, scaling=plan.rival), replace(cliques, centers=centers)
        )
        trials += _try(other, [replace(recipe, stretch="weights") for recipe in recipes[:2]])
    models = [rounds.built, *(trial.model for trial in trials)]
    before, *verdicts = runner.gather([rounds.judge(model) for model in models])
    tolls = runner.gather([runner.submit(_toll, model) for model in models[1:]])
    scores = [
        (verdict.accuracy - before.accuracy, verdict.merit - toll)
        for verdict, toll in zip(verdicts, tolls, strict=True)
    ]
    return trials, before, np.array(scores)


def _try(rounds: Rounds, recipes: list[Recipe]) -> list[_Trial]:
    starts = [rounds.start] * len(recipes)
    states = rounds.run("trial", starts, recipes, rounds.schedule.trial_rounds)
    return [
        _Trial(rounds, recipe, state, rounds.export(state))
        for recipe, state in zip(recipes, states, strict=True)
    ]


def _toll(model: Scaled) -> float:
    """The merit by which a metric must win, for the time that it adds to scoring a row."""
    cliques, scaling = model
    if scaling.metric is None:
        return 0.0
    return 0.001 * min(1, scaling.metric.size / (len(cliques) * len(scaling.metric)))

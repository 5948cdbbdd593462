"""Refining centres, radii and the scaling across classes, on the workers.

Recipes are tried side by side and judged on held-out rows. The best goes on, and last of all
learns from the held-out rows too. The cliques stay on the workers from round to round.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.descent import Recipe, Round, Terms, Visit, merge, visit
from knc_dask.learn.frame import Frame, State, fit_frame
from knc_dask.learn.schedule import recipes, schedule
from knc_dask.learn.verdict import Verdict, judge
from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import Rule
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan, head, held_out_rows


@dataclass(frozen=True, eq=False)
class Refined:
    """The cliques to keep, and their forerunners that never saw the held-out rows."""

    cliques: Cliques
    scaling: Scaling
    blind_cliques: Cliques
    blind_scaling: Scaling
    recipe: Recipe | None  # None if the builder's cliques stand
    rounds: int = 0


def refine(training: Training, plan: Plan, cliques: Cliques) -> Refined:
    """Refine, unless told not to. What is worse on held-out rows than `cliques` is discarded."""
    settings, profile = training.settings, training.profile
    unchanged = Refined(cliques, plan.scaling, cliques, plan.scaling, None)
    if not settings.refine or len(profile.classes) == 1:
        return unchanged
    runs = _Runs(training, plan, cliques)
    times, options = runs.schedule, recipes(len(profile.means), settings.scale == "auto")
    if not plan.held_shares.any():
        rounds = times.trial_rounds + times.main_rounds
        model = runs.export(runs.run(runs.start, options[0], rounds, 0)).result()
        return Refined(*model, *model, options[0], rounds)

    states = [runs.run(runs.start, recipe, times.trial_rounds, 0) for recipe in options]
    judged = [runs.judge(runs.export(state)) for state in states]
    before, *verdicts = training.runner.gather([runs.judge(runs.built), *judged], "Trials")
    best = int(np.argmax([verdict.merit for verdict in verdicts]))
    recipe, state, verdict = options[best], states[best], verdicts[best]
    del states
    if times.main_rounds:
        state = runs.run(state, recipe, times.main_rounds, 1)
        verdict = runs.judge(runs.export(state)).result()
    if verdict.accuracy < before.accuracy:
        return unchanged
    last = runs.export(runs.run(state, recipe, times.last_rounds, 2))
    model, blind = training.runner.gather([last, runs.export(state)], "Refining")
    rounds = times.trial_rounds + times.main_rounds + times.last_rounds
    return Refined(*model, *blind, recipe, rounds)


class _Runs:
    """Submits the tasks of runs. Its attributes are futures, where they are large."""

    def __init__(self, training: Training, plan: Plan, cliques: Cliques) -> None:
        self._training, self._runner = training, training.runner
        settings, profile, stripes = training.settings, training.profile, training.stripes
        self.schedule = schedule(list(stripes.sizes), len(profile.means), len(cliques))
        self.built = self._runner.share((cliques, plan.scaling))
        self._plan = self._runner.share(plan)
        self._held = held_out_rows(training, self._plan)
        self._frame = stripes.submit(0, _fit_frame, self.built)
        self.start = self._runner.submit(_start, self._frame, self.built)
        self._rule = Rule("nearest" if settings.rule == "auto" else settings.rule, settings.k)
        sizes = np.bincount(cliques.codes)
        fixed = isinstance(settings.budget, dict)
        least, most = (sizes, sizes) if fixed else (np.ones_like(sizes), sizes * 2)
        self._terms = Terms(np.ones(len(sizes)), least, most, settings.rule == "center")

    def run(self, state: Future, recipe: Recipe, rounds: int, phase: int) -> Future:
        stripes, lanes = self._training.stripes, self.schedule.lanes
        for number in range(rounds):
            seed = self._training.settings.seed, phase
            now = Round(number, rounds, 2.0 if phase == 0 else 1.0, False, seed)
            plan = self._plan if phase < 2 else None
            visits = [
                stripes.submit(
                    (number * lanes + lane) % len(stripes),
                    *(_visit, plan, self._frame, state, recipe, self._terms, now, lane),
                )
                for lane in range(lanes)
            ]
            state = self._runner.submit(merge, visits, state, self._terms, now)
        return state

    def export(self, state: Future) -> Future:
        return self._runner.submit(Frame.cliques, self._frame, state)

    def judge(self, model: Future) -> Future:
        n_classes = len(self._training.profile.classes)
        return self._runner.submit(_judge, self._held, model, self._rule, n_classes)


def _fit_frame(rows: Rows, built: tuple[Cliques, Scaling]) -> Frame:
    return fit_frame(head(rows, 1000), *built)


def _start(frame: Frame, built: tuple[Cliques, Scaling]) -> State:
    return frame.state(built[0])


def _visit(rows: Rows, plan: Plan | None, frame: Frame, *args) -> Visit:
    return visit(frame.rows(rows.take(~plan.held_out(rows)) if plan else rows), *args)


def _judge(rows: Rows, model: tuple[Cliques, Scaling], rule: Rule, n_classes: int) -> Verdict:
    cliques = dataclasses.replace(model[0], radii=model[0].radii)
    return judge(rows, cliques, model[1], rule, n_classes)

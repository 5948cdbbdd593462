"""The tasks of refinement. Rows and cliques stay on the workers from round to round."""

from dataclasses import replace
from typing import Any

import numpy as np

from knc_dask.learn.coverage import cover, row_gaps
from knc_dask.learn.descent import Recipe, Round, Visit, merge, visit
from knc_dask.learn.frame import Frame, State, fit_frame
from knc_dask.learn.schedule import plan_schedule, plan_terms
from knc_dask.learn.verdict import Verdict, judge
from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import Rule
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan, held_out_rows, sample_rows

Scaled = tuple[Cliques, Scaling]

# Each phase's name in progress reports, and the multiples of temperature and step it starts at.
_PHASES = {
    "trial": ("Trials", 2.0, 1.0),
    "main": ("Refine", 2.5, 1.0),
    "last": ("Polish", 1.0, 0.5),
}


class Rounds:
    """Runs recipes on the stripes. `built` and `start` are futures of the builder's cliques."""

    def __init__(self, training: Training, plan: Plan, cliques: Cliques) -> None:
        self._training, self._runner = training, training.runner
        runner, settings, stripes = training.runner, training.settings, training.stripes
        cliques = replace(cliques, radii=np.zeros(len(cliques)))  # geometric radii classify badly
        self.built, self._plan = runner.share((cliques, plan.scaling)), runner.share(plan)
        self._frame = stripes.submit(0, _fit_frame, self.built)
        self.start = runner.submit(_start, self._frame, self.built)
        holds = plan.held_shares.any()
        self._judged = held_out_rows(training, self._plan) if holds else sample_rows(training, 2000)
        self._terms = runner.share(plan_terms(training.profile, cliques.codes, settings))
        frame = self._frame.result()
        self.schedule = plan_schedule(stripes.sizes, frame, len(cliques), settings)
        # Any worker may come to hold every batch. Keeping them changes only the time.
        self._keeps = 4 * frame.width * stripes.sizes.sum() <= runner.task_memory_bytes / 8
        self._batches: dict[int, Future] = {}
        self._done = 0

    def run(
        self, phase: str, states: list[Future], recipes: list[Recipe], total: int
    ) -> list[Future]:
        """Take each state through `total` rounds of its recipe, side by side."""
        runner, (stage, heat, vigor), last = self._runner, _PHASES[phase], phase == "last"
        seed, lanes = (self._training.settings.seed, self._done), self.schedule.lanes
        # The last run keeps each clique's class, so that its forerunner's cliques match its own.
        for number in range(total):
            now = Round(number, total, heat, not last, seed, lanes, self.schedule.listed, vigor)
            batch, before, states = self._next_batch(), states, []
            for state, recipe in zip(before, recipes, strict=True):
                args = state, recipe, self._terms, now
                visits = [runner.submit(_visit, batch, last, *args, lane) for lane in range(lanes)]
                states.append(runner.submit(merge, visits, *args))
            # One round ahead keeps the workers busy, and no more bounds the batches they hold.
            runner.wait(before)
            runner.progress(stage, number + 1, total)
        return states

    def export(self, state: Future) -> Future:
        """The state's cliques and their scaling."""
        return self._runner.submit(Frame.cliques, self._frame, state)

    def judge(self, model: Future) -> Future:
        """The `Verdict` on exported cliques, under the rule asked for."""
        settings, n_classes = self._training.settings, len(self._training.profile.classes)
        rule = Rule("nearest" if settings.rule == "auto" else settings.rule, settings.k)
        return self._runner.submit(_judge, self._judged, model, rule, n_classes)

    def _next_batch(self) -> Future:
        number = self._done % len(self.schedule.batches)
        self._done += 1
        if number in self._batches:
            return self._batches[number]
        stripes, args = self._training.stripes, (self._frame, self._plan)
        parts = [stripes.submit(i, _framed, *args) for i in self.schedule.batches[number]]
        batch = self._runner.submit(_join, parts)
        if self._keeps:
            self._batches[number] = batch
        return batch


def _fit_frame(rows: Rows, built: Scaled) -> Frame:
    return fit_frame(rows, *built)


def _start(frame: Frame, built: Scaled) -> State:
    return frame.state(built[0])


def _framed(rows: Rows, frame: Frame, plan: Plan) -> tuple[Rows, Rows]:
    held = plan.held_out(rows)
    return frame.rows(rows.take(~held)), frame.rows(rows.take(held))


def _join(parts: list[tuple[Rows, Rows]]) -> tuple[Rows, int]:
    """The rows, with the held-out ones last, and how many come before those."""
    fitted, held = zip(*parts, strict=True)
    return Rows.concat(fitted + held), sum(map(len, fitted))


def _visit(batch: tuple[Rows, int], with_held_out: bool, *args: Any) -> Visit:
    rows, n_fitted = batch
    return visit(rows if with_held_out else rows.take(slice(n_fitted)), *args)


def _judge(rows: Rows, model: Scaled, rule: Rule, n_classes: int) -> Verdict:
    cliques, scaling = model
    if rule.name == "potential":  # the only rule that a constant added to the radii changes
        cliques = cover(cliques, row_gaps(rows, cliques, scaling))[0]
    return judge(rows, cliques, scaling, rule, n_classes)

"""The last stage of a fit: radii, counts, the rule, calibrations and the summary's figures."""

import itertools
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from knc_dask.learn.builders.measure import has_radii
from knc_dask.learn.coverage import Tally, add_tallies, cover, large_enough, row_gaps, tally
from knc_dask.learn.verdict import Verdict, clearly_better, judge, shares
from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import FitSettings, Rule
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.refine import Refined
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan, held_out_rows, sample_rows
from knc_dask.search.scale import apply_scaling

_SAMPLE_ROWS = 2000
_QUICK_SAMPLE_ROWS = 500
_GENTLE_ATTEMPTS = 3


@dataclass(frozen=True, eq=False)
class Fitted:
    """The learned parts of a model."""

    cliques: Cliques
    scaling: Scaling
    rule: Rule
    calibrations: dict[Rule, Calibration]
    figures: dict[str, Any]  # JSON; those named `class_*` are lists by class code


def finish(training: Training, plan: Plan, refined: Refined) -> Fitted:
    """Measure the cliques. Without held-out rows, a sample of training rows judges the rules."""
    settings, runner, n_classes = training.settings, training.runner, len(training.profile.classes)
    quick = not settings.refine and settings.rule != "auto"
    sample = sample_rows(training, _QUICK_SAMPLE_ROWS if quick else _SAMPLE_ROWS)
    set_radii, scaling = partial(_set_radii, training, refined), runner.share(refined.scaling)
    cliques, outside = set_radii(refined.cliques, scaling, sample)

    judged, judged_scaling, rows = cliques, scaling, sample
    if held := bool(plan.held_shares.any()):
        rows = held_out_rows(training, runner.share(plan))
        judged_scaling = runner.share(refined.blind_scaling)
        judged, held_outside = set_radii(refined.blind_cliques, judged_scaling, rows)
        # New rows lie further out than fitted ones, and the held-out rows show by how much.
        seen = set_radii(refined.blind_cliques, judged_scaling, sample)[0]
        if (further := judged.radii[0] - seen.radii[0]) > 0:
            cliques, outside = replace(cliques, radii=cliques.radii + further), held_outside
    if settings.refine:
        cliques, kept, counting = _recount(training, cliques, scaling)
        judged = replace(judged.take(kept), counts=cliques.counts)
    else:  # the builder's counts stand
        counting = runner.submit(tally, sample, cliques, scaling, n_classes, False)

    rules, shared = _rules(settings)[: 1 if quick else None], runner.share(judged)
    rows = runner.submit(_scaled, rows, judged_scaling)
    tasks = [runner.submit(judge, rows, shared, None, rule, n_classes) for rule in rules]
    verdicts = dict(zip(rules, runner.gather(tasks, "Calibrate"), strict=True))
    rule = _best_rule(verdicts) if settings.rule == "auto" else rules[0]
    calibrations = {known: verdict.calibration for known, verdict in verdicts.items()}
    figures = _figures(refined, verdicts[rule] if held else None, counting.result(), outside)
    return Fitted(cliques, refined.scaling, rule, calibrations, figures)


def _figures(refined: Refined, held: Verdict | None, counted: Tally, outside: float) -> dict:
    n_classes, recipe = len(counted.totals), refined.recipe
    return {
        "held_out_accuracy": held.accuracy if held else None,
        "held_out_rows": len(held.hits) if held else 0,
        "class_accuracy": held.class_accuracy(n_classes) if held else [None] * n_classes,
        "outside_share": outside,
        "coverage": 1 - outside,
        "class_coverage": shares(counted.inside, counted.totals),
        "refinement": recipe and {**asdict(recipe), "rounds": refined.rounds},
    }


def _scaled(rows: Rows, scaling: Scaling) -> Rows:
    return rows if scaling.is_identity else replace(rows, X=apply_scaling(scaling, rows.X))


def _set_radii(
    training: Training, refined: Refined, cliques: Cliques, scaling: Future, rows: Future
) -> tuple[Cliques, float]:
    """The cliques with radii that cover `rows`, and the share left outside.

    Unrefined cliques keep the builder's radii where those are its point, and else get equal ones.
    """
    geometric = refined.recipe is None and has_radii(training.settings)
    gaps = training.runner.submit(row_gaps, rows, cliques, scaling).result()
    return (cliques, float((gaps > 0).mean())) if geometric else cover(cliques, gaps)


def _recount(
    training: Training, cliques: Cliques, scaling: Future
) -> tuple[Cliques, np.ndarray, Future]:
    """Count all rows, and drop cliques below the least size. Also gives the indices of those
    kept, and the last `Tally`.
    """
    size, class_rows = training.settings.min_size, training.profile.class_counts
    least = size * class_rows if size < 1 else np.full(len(class_rows), size)
    if size == 1 and training.settings.rule in ("vote", "potential"):
        least = np.zeros(len(class_rows))  # a clique that is no row's nearest still votes
    kept = np.arange(len(cliques))
    for attempt in itertools.count():
        counting = _count(training, cliques, scaling)
        counted = counting.result()
        keep = large_enough(cliques, counted.sizes, least)
        orphans = counted.sizes[~keep].any()
        if orphans and attempt < _GENTLE_ATTEMPTS:
            # The smallest go first, since their rows may be enough for the others.
            keep |= counted.sizes > np.median(counted.sizes[~keep])
        cliques, kept = replace(cliques, counts=counted.counts).take(keep), kept[keep]
        if not orphans:
            break
    return cliques, kept, counting


def _count(training: Training, cliques: Cliques, scaling: Future) -> Future:
    runner, shards = training.runner, training.shards
    shared = training.settings.shared_rows
    args = runner.share(cliques), scaling, len(training.profile.classes), shared
    tasks = [shards.submit(shard, tally, *args) for shard in range(len(shards))]
    total = runner.reduce(add_tallies, tasks)
    runner.wait(tasks, "Counting")
    return total


def _rules(settings: FitSettings) -> list[Rule]:
    """The rules to calibrate: first the one asked for, or the cheapest; then the common ones."""
    k, weighting = settings.k, settings.weighting
    first = Rule("nearest" if settings.rule == "auto" else settings.rule, k, weighting)
    common = [("nearest", 1), ("center", 1), ("vote", k or 5), ("potential", k), ("vote", 3)]
    return list(dict.fromkeys([first, *(Rule(*rule, weighting) for rule in common)]))


def _best_rule(verdicts: dict[Rule, Verdict]) -> Rule:
    """The first rule, unless a later one is clearly better."""
    best = next(iter(verdicts))
    for rule, verdict in verdicts.items():
        if clearly_better(verdict.hits, verdicts[best].hits, verdict.weights):
            best = rule
    return best

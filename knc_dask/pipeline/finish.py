"""The last stage of a fit: radii, counts, the rule, calibrations and the summary's figures."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from knc_dask.learn.coverage import Tally, add_tallies, cover, large_enough, row_gaps, tally
from knc_dask.learn.verdict import Verdict, class_means, clearly_better, judge, shares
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
_POINT_BUILDERS = ("kmeans", "random")  # their radii are no part of what they propose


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
    scaling = runner.share(refined.scaling)
    cliques, outside = _set_radii(training, sample, refined.cliques, scaling, refined)
    if settings.refine:
        cliques, kept, counted = _recount(training, cliques, scaling)
    else:
        counted = runner.submit(tally, sample, cliques, scaling, n_classes, False).result()

    rows, judged, held = sample, cliques, bool(plan.held_shares.any())
    if held:
        rows, scaling = held_out_rows(training, runner.share(plan)), refined.blind_scaling
        blind = _set_radii(training, sample, refined.blind_cliques, scaling, refined)[0]
        judged = dataclasses.replace(blind.take(kept), counts=cliques.counts)
    rules, shared = _rules(settings)[: 1 if quick else None], runner.share(judged)
    rows = runner.submit(_scaled, rows, scaling)
    tasks = [runner.submit(judge, rows, shared, None, rule, n_classes) for rule in rules]
    verdicts = dict(zip(rules, runner.gather(tasks, "Calibrating"), strict=True))
    rule = _best_rule(verdicts) if settings.rule == "auto" else rules[0]
    chosen = verdicts[rule]
    by_class = class_means(chosen.hits, chosen.codes, chosen.weights, n_classes)
    recipe = refined.recipe
    figures = {
        "held_out_accuracy": chosen.accuracy if held else None,
        "held_out_rows": len(chosen.hits) if held else 0,
        "class_accuracy": by_class if held else [None] * n_classes,
        "outside_share": outside,
        "coverage": 1 - outside,
        "class_coverage": shares(counted.inside, counted.totals),
        "refinement": recipe and {**dataclasses.asdict(recipe), "rounds": refined.rounds},
    }
    calibrations = {known: verdict.calibration for known, verdict in verdicts.items()}
    return Fitted(cliques, refined.scaling, rule, calibrations, figures)


def _scaled(rows: Rows, scaling: Scaling) -> Rows:
    return (
        rows if scaling.is_identity else dataclasses.replace(rows, X=apply_scaling(scaling, rows.X))
    )


def _set_radii(
    training: Training, sample: Future, cliques: Cliques, scaling: Future, refined: Refined
) -> tuple[Cliques, float]:
    """The cliques with their final radii, and the share of the sample outside them all."""
    settings = training.settings
    asked = settings.proportion is not None or settings.reduce_overlap or settings.shared_rows
    geometric = refined.recipe is None and (asked or settings.builder not in _POINT_BUILDERS)
    if refined.recipe is None and not geometric:
        cliques = dataclasses.replace(cliques, radii=np.zeros(len(cliques)))
    gaps = training.runner.submit(row_gaps, sample, cliques, scaling).result()
    return (cliques, float((gaps > 0).mean())) if geometric else cover(cliques, gaps)


def _recount(
    training: Training, cliques: Cliques, scaling: Future
) -> tuple[Cliques, np.ndarray, Tally]:
    """Count all rows, and drop cliques below the least size. Also returns the indices kept."""
    size, class_rows = training.settings.min_size, training.profile.class_counts
    least = size * class_rows if size < 1 else np.full(len(class_rows), size)
    if size == 1 and training.settings.rule in ("vote", "potential"):
        least = np.zeros(len(class_rows))  # a clique that is no row's nearest still votes
    kept = np.arange(len(cliques))
    for attempt in itertools.count():
        counted = _count(training, cliques, scaling)
        cliques = dataclasses.replace(cliques, counts=counted.counts)
        keep = passed = large_enough(cliques, counted.sizes, least)
        if counted.sizes[~keep].any() and attempt < _GENTLE_ATTEMPTS:
            # The smallest go first, since their rows may be enough for the others.
            keep = passed | (counted.sizes > np.median(counted.sizes[~passed]))
        orphans = counted.sizes[~keep].any()
        cliques, kept = cliques.take(keep), kept[keep]
        if not orphans and (keep == passed).all():
            break
    return cliques, kept, counted


def _count(training: Training, cliques: Cliques, scaling: Future) -> Tally:
    runner, shards = training.runner, training.shards
    shared = training.settings.shared_rows
    args = runner.share(cliques), scaling, len(training.profile.classes), shared
    tasks = [shards.submit(shard, tally, *args) for shard in range(len(shards))]
    return runner.gather([runner.reduce(add_tallies, tasks)], "Counting")[0]


def _rules(settings: FitSettings) -> list[Rule]:
    """The rules to calibrate: first the one asked for, or the cheapest; then the common ones."""
    k, weighting = settings.k, settings.weighting
    first = Rule("nearest" if settings.rule == "auto" else settings.rule, k, weighting)
    common = [Rule(name, k or 5, weighting) for name in ("nearest", "center", "vote", "potential")]
    return list(dict.fromkeys([first, *common, Rule("vote", 3, weighting)]))


def _best_rule(verdicts: dict[Rule, Verdict]) -> Rule:
    """The first rule, unless a later one is clearly better."""
    best = next(iter(verdicts))
    for rule, verdict in verdicts.items():
        if clearly_better(verdict.hits, verdicts[best].hits, verdict.weights):
            best = rule
    return best

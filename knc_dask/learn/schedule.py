"""Which recipes refinement tries, and for how long. It depends on the data, never the cluster."""

import math
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.descent import Recipe, Terms
from knc_dask.learn.frame import Frame
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings

_STEP = 0.4
_NARROW, _METRIC_WIDTH = 64, 256  # features
_FEW_ROWS, _MANY_CLIQUES = 1000, 2000
_BATCH_ROWS, _BATCH_ROWS_PER_CLIQUE, _BATCH_CELLS = 10_000, 15, 2**22
_VISITS_PER_CLIQUE = 4000  # rows; more teach a clique nothing
_LEAST_ROUNDS, _ROUNDS = 8, 20
# Work is counted in multiply-adds of the search, of which a core does some 4e10 a second.
_LANE_WORK, _SHORT_TRIAL_WORK, _FULL_TRIAL_WORK, _MOST_WORK = 2e9, 1e11, 2.5e11, 1e13


@dataclass(frozen=True)
class Schedule:
    """A round works on one batch. Round `r` takes batch `r % len(batches)`."""

    batches: list[range]  # of stripes
    lanes: int
    listed: int  # cliques a row
    recipes: list[Recipe]  # the first is used when no rows are held out
    trial_rounds: int  # for each recipe
    main_rounds: int  # for the best, if its trial was too short to be final
    last_rounds: int  # with the held-out rows as well


def plan_schedule(
    sizes: np.ndarray, frame: Frame, n_cliques: int, settings: FitSettings
) -> Schedule:
    """For stripes of those sizes."""
    width, n_rows = frame.width, int(sizes.sum())
    wanted = min(max(_BATCH_ROWS, _BATCH_ROWS_PER_CLIQUE * n_cliques), _BATCH_CELLS // width)
    n_batches = math.ceil(len(sizes) / max(1, round(wanted / sizes.mean())))
    batches = [range(first, len(sizes), n_batches) for first in range(n_batches)]
    batch_rows = n_rows / n_batches
    work = batch_rows * (n_cliques * (width + 16) + 900 * width + 100_000)  # of one round
    lanes = 2 ** int(np.clip(math.log(work / _LANE_WORK, 3) + 1, 0, 3))
    # Longer lists are better but slow the search of a large model, which also settles later.
    listed, sweeps = (14, 5) if n_cliques < _MANY_CLIQUES else (8, 10)
    shape, recipes = (batches, lanes, listed), _recipes(frame, n_rows, settings)
    if n_rows < _FEW_ROWS:
        return Schedule(*shape, recipes[::2], 6, 0, 6)
    useful = max(min(sweeps * n_batches, _VISITS_PER_CLIQUE * n_cliques / batch_rows), _ROUNDS)
    rounds = int(np.clip(_MOST_WORK / work, _LEAST_ROUNDS, useful))
    if work * rounds * len(recipes) <= _FULL_TRIAL_WORK:
        return Schedule(*shape, recipes, rounds, 0, rounds)
    spare = round(_SHORT_TRIAL_WORK / work)
    recipes = recipes[: max(spare // 5, 3)]
    trial = int(np.clip(spare // len(recipes), min(4, rounds // 4), rounds // 2))
    return Schedule(*shape, recipes, trial, rounds, max(rounds // 6, min(n_batches, 6)))


def plan_terms(profile: Profile, codes: np.ndarray, settings: FitSettings) -> Terms:
    """For cliques of those classes, as they come from the builder."""
    sizes, totals = np.bincount(codes), profile.class_weights
    rarity = np.clip(totals.mean() / totals / 10, 1, 100)
    boosts = np.ones(len(sizes)) if settings.class_weight else np.sqrt(rarity)
    if settings.rule in ("vote", "potential"):
        return Terms(boosts, sizes, sizes, False, min(((settings.k or 5) + 1) // 2, 13))
    respawns = settings.min_size == 1  # a new clique starts small
    if isinstance(settings.budget, dict):
        return Terms(boosts, sizes, sizes, respawns)
    return Terms(boosts, (sizes + 3) // 4, profile.class_counts, respawns)


def _recipes(frame: Frame, n_rows: int, settings: FitSettings) -> list[Recipe]:
    """A middling recipe, then sharper and softer ones; a large fit tries only the first few."""
    compact = frame.basis is not None or frame.width <= _NARROW
    table = [
        (0.055, 0.07, 0.35, "metric" if compact else "weights"),
        (0.028, 0.04, 0.22, "metric" if frame.width <= _METRIC_WIDTH else "none"),
        (0.08, 0.25, 0.4, "weights"),
        (0.05, 0.1, 0.35, "weights"),
        (0.04, 0.06, 0.35, "weights" if frame.width <= _NARROW else "none"),
    ]
    # Stretching principal axes is a small gain, which few rows turn into a loss.
    too_few = frame.basis is not None and n_rows < 100 * frame.width
    recipes = []
    for temperature, margin, noise, stretch in table:
        if settings.scale != "auto" or too_few:
            stretch = "none"
        # Radii found in a subspace hold only if the model keeps the projection, as its metric.
        equal = settings.rule == "center" or (frame.basis is not None and stretch == "none")
        recipes.append(Recipe(temperature, margin, noise, _STEP, stretch, equal))
    return recipes

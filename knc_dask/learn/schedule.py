"""Which recipes refinement tries, and for how long. It depends on the data, never the cluster."""

import math
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.descent import Recipe, Terms
from knc_dask.learn.frame import Frame
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings

_STEP = 0.4
_NARROW, _METRIC_WIDTH = 128, 256
_FEW_ROWS = 1000
_BATCH_ROWS, _ROWS_PER_CLIQUE, _BATCH_CELLS = 10_000, 15, 2**22
# Work is counted in multiply-adds of the search, of which a core does some 4e10 a second.
_LANE_WORK = 1e9
_TRIAL_WORK = 1.5e11
_MOST_WORK = 2e13
_SWEEPS, _ROUNDS, _LEAST_ROUNDS = 8, 20, 8


@dataclass(frozen=True)
class Schedule:
    """A round works on one batch. Round `r` takes batch `r % len(batches)`."""

    batches: list[range]  # of stripes
    lanes: int
    listed: int  # cliques a row: more are better, but slow the search of a large model
    recipes: list[Recipe]  # the first is used when no rows are held out
    trial_rounds: int  # for each recipe
    main_rounds: int  # for the best, if its trial was too short to be final
    last_rounds: int  # with the held-out rows as well


def plan_schedule(
    sizes: np.ndarray, frame: Frame, n_cliques: int, settings: FitSettings
) -> Schedule:
    """For stripes of those sizes."""
    wanted = min(max(_BATCH_ROWS, _ROWS_PER_CLIQUE * n_cliques), _BATCH_CELLS // frame.width)
    n_batches = math.ceil(len(sizes) / max(1, round(wanted / sizes.mean())))
    batches = [range(first, len(sizes), n_batches) for first in range(n_batches)]
    work = sizes.sum() / n_batches * (n_cliques * (frame.width + 16) + 300 * frame.width + 50_000)
    lanes = 2 ** int(np.clip(np.log(work / _LANE_WORK) / np.log(4) + 1, 0, 3))
    recipes, shape = (
        _recipes(frame, sizes.sum(), settings),
        (batches, lanes, 14 if n_cliques < 2000 else 8),
    )
    if sizes.sum() < _FEW_ROWS:
        return Schedule(*shape, recipes[::2], 6, 0, 6)
    rounds = int(np.clip(_MOST_WORK / work, _LEAST_ROUNDS, max(_SWEEPS * n_batches, _ROUNDS)))
    spare = int(_TRIAL_WORK / work)
    if spare >= rounds * len(recipes):
        return Schedule(*shape, recipes, rounds, 0, rounds)
    recipes = recipes[: max(spare // 8, 3)]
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
    table = [
        (0.055, 0.07, 0.35, "metric"),
        (0.028, 0.04, 0.22, "metric"),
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
        elif stretch == "metric" and frame.width > _METRIC_WIDTH:
            stretch = "weights"
        # Radii found in a subspace hold only if the model keeps the projection, as its metric.
        equal = settings.rule == "center" or (frame.basis is not None and stretch == "none")
        recipes.append(Recipe(temperature, margin, noise, _STEP, stretch, equal))
    return recipes

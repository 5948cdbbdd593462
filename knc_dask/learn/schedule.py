"""Which recipes refinement tries, and for how long. It depends on the data, never the cluster."""

import math
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.descent import Recipe, Terms
from knc_dask.learn.frame import Frame
from knc_dask.model.profile import Profile
from knc_dask.model.settings import FitSettings

_METRIC_WIDTH = 64
_BATCH_ROWS, _ROWS_PER_CLIQUE, _BATCH_CELLS = 10_000, 15, 2**22
# Work is counted in multiply-adds of the search, of which a core does some 4e10 a second.
_LANE_WORK = 1e9
_EASY_WORK = 1.2e11  # spent on more trials and longer runs, where the data is small enough
_MOST_WORK = 2e13
_SWEEPS, _ROUNDS, _LEAST_ROUNDS = 7, 32, 8


@dataclass(frozen=True)
class Schedule:
    """A round works on one batch. Round `r` takes batch `r % len(batches)`."""

    batches: list[range]  # of stripes
    lanes: int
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
    recipes = _recipes(frame, settings)
    if sizes.sum() < 1000:
        return Schedule(batches, lanes, recipes[:3], 6, 0, 6)
    if (easy := int(_EASY_WORK / work / (len(recipes) + 1))) >= 12 and n_batches == 1:
        return Schedule(batches, lanes, recipes, min(easy, 24), 0, 32)
    rounds = int(max(min(max(_SWEEPS * n_batches, _ROUNDS), _MOST_WORK / work), _LEAST_ROUNDS))
    return Schedule(batches, lanes, recipes[:3], min(rounds // 5, 8), rounds, max(rounds // 4, 1))


def plan_terms(profile: Profile, codes: np.ndarray, settings: FitSettings) -> Terms:
    """For cliques of those classes, as they come from the builder."""
    sizes, totals = np.bincount(codes), profile.class_weights
    rarity = np.clip(totals.mean() / totals / 10, 1, 100)
    boosts = np.ones(len(sizes)) if settings.class_weight else np.sqrt(rarity)
    if settings.rule in ("vote", "potential"):
        return Terms(boosts, sizes, sizes, min(((settings.k or 5) + 1) // 2, 13))
    if isinstance(settings.budget, dict):
        return Terms(boosts, sizes, sizes)
    return Terms(boosts, (sizes + 3) // 4, profile.class_counts)


def _recipes(frame: Frame, settings: FitSettings) -> list[Recipe]:
    weights = "weights" if settings.scale == "auto" else "none"
    metric = "metric" if settings.scale == "auto" and frame.width <= _METRIC_WIDTH else weights
    table = [
        (0.06, 0.1, 0.3, metric),
        (0.04, 0.03, 0.0, weights),
        (0.1, 0.3, 0.6, weights),
        (0.1, 0.15, 0.4, metric),
    ]
    # Radii found in a subspace hold only if the model keeps the projection, as its metric.
    equal = settings.rule == "center" or (frame.basis is not None and weights == "none")
    return [Recipe(*lengths, 0.4, stretch, equal) for *lengths, stretch in table]

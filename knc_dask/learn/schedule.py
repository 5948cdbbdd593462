"""Which recipes refinement tries, and for how long. It depends on the data, never the cluster."""

import math
from dataclasses import dataclass

from knc_dask.learn.descent import Recipe

_METRIC_FEATURES = 64


@dataclass(frozen=True)
class Schedule:
    """Rounds of each phase. In a round, each of `lanes` visits one stripe."""

    lanes: int
    trial_rounds: int  # for each recipe
    main_rounds: int  # for the best, if its trial was too short to be final
    last_rounds: int  # with the held-out rows as well


def recipes(n_features: int, learn_scale: bool) -> list[Recipe]:
    """From the default, which is used when nothing is held out, to sharper and softer ones."""
    stretch = "weights" if learn_scale else "none"
    wide = "metric" if learn_scale and n_features <= _METRIC_FEATURES else stretch
    return [
        Recipe(0.07, 0.1, 0.3, 0.25, wide),
        Recipe(0.035, 0.05, 0.0, 0.25, stretch),
        Recipe(0.1, 0.25, 0.5, 0.25, stretch),
    ]


def schedule(sizes: list[int], n_features: int, n_cliques: int) -> Schedule:
    """For stripes of those sizes."""
    if sum(sizes) < 1000:
        return Schedule(1, 6, 0, 6)
    if len(sizes) == 1:
        return Schedule(1, 24, 0, 16)
    lanes = min(max(len(sizes) // 8 * 2, 2), 8)
    sweep = math.ceil(len(sizes) / lanes)
    return Schedule(lanes, max(sweep, 4), min(max(5 * sweep, 20), 40), max(sweep, 4))

"""One more run of refinement, from a model's cliques and in its finished scaling."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from knc_dask.learn.descent import Recipe
from knc_dask.learn.frame import Frame, State
from knc_dask.model.cliques import Cliques
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.pipeline.exchange import Parts
from knc_dask.pipeline.partition import Training
from knc_dask.pipeline.rounds import Rounds
from knc_dask.pipeline.runner import Future
from knc_dask.pipeline.tune import Plan
from knc_dask.search.scale import apply_scaling

_ROUNDS, _SWEEPS = 10, 4  # at least
_NOISE = 1.5  # times the recipe's: the cliques stand for more rows than the run sees


def resume(
    training: Training, cliques: Cliques, scaling: Scaling, recorded: Mapping[str, Any]
) -> tuple[Cliques, Recipe]:
    """The same cliques in the same order, refined, and the recipe: `recorded`, or the default.

    Radii start as they are, and come back shifted by a constant.
    """
    # Refinement sees rows that are already scaled, so it leaves the scaling alone.
    scaled, stripes = copy.copy(training), training.stripes
    scaled.stripes = _ScaledParts(**vars(stripes), scaling=training.runner.share(scaling))
    scaled.settings = replace(training.settings, scale="none")
    sizes = np.bincount(cliques.codes)
    plan = Plan(Scaling.identity(cliques.centers.shape[1]), sizes, np.zeros(len(sizes)))
    return _WarmRounds(scaled, plan, cliques).resume(cliques.radii, recorded)


class _WarmRounds(Rounds):
    def resume(self, radii: np.ndarray, recorded: Mapping[str, Any]) -> tuple[Cliques, Recipe]:
        default = asdict(self.schedule.recipes[0])
        recipe = Recipe(**{name: recorded.get(name, value) for name, value in default.items()})
        start = self._runner.submit(_with_radii, self.start, self._frame, radii)
        total = max(_ROUNDS, _SWEEPS * len(self.schedule.batches))
        # The recipe was chosen for fewer rows, so its lengths are drawn towards the default's.
        used = replace(
            recipe,
            temperature=math.sqrt(recipe.temperature * default["temperature"]),
            margin=math.sqrt(recipe.margin * default["margin"]),
            noise=recipe.noise * _NOISE,
            stretch="none",
        )
        (state,) = self.run("last", [start], [used], total)
        return self.export(state).result()[0], recipe


@dataclass(frozen=True, eq=False)
class _ScaledParts(Parts):
    scaling: Future = None

    def submit(
        self, which: int | Sequence[int], function: Callable[..., Any], *args: Any
    ) -> Future:
        return super().submit(which, _on_scaled, self.scaling, function, *args)


def _on_scaled(rows: Rows, scaling: Scaling, function: Callable[..., Any], *args: Any) -> Any:
    return function(replace(rows, X=apply_scaling(scaling, rows.X)), *args)


def _with_radii(state: State, frame: Frame, radii: np.ndarray) -> State:
    return replace(state, radii=((radii - np.median(radii)) / frame.unit).astype(np.float32))

"""One round of refinement: lanes visit a stripe each from the same state, and are then merged."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.frame import State, stretched
from knc_dask.learn.metric import scatters, stretch_step
from knc_dask.learn.respawn import Needs, find_needs, respawn
from knc_dask.learn.shortlist import shortlist
from knc_dask.learn.steps import descend
from knc_dask.model.rows import Rows
from knc_dask.search.jit import readonly

LISTED = 10  # cliques a row
PASSES = 4  # over a stripe, for each search of it
_RADIUS_STEP = 0.07  # relative to a centre's
_DOUBT = 1e-3
_RESPAWN_UNTIL = 0.6  # of a run
_JITTER = 2**16


@dataclass(frozen=True)
class Recipe:
    """The settings of a run. Lengths are in the frame's unit."""

    temperature: float
    margin: float
    noise: float  # the length of the jitter that is added to each row
    step: float
    stretch: str  # what is learned beside the cliques: "none", "weights" or "metric"


@dataclass(frozen=True, eq=False)
class Terms:
    """What all runs of one fit share."""

    boosts: np.ndarray  # (c,) extra weight for rare classes
    least: np.ndarray  # (c,) cliques that a class keeps
    most: np.ndarray  # (c,) cliques that it may reach
    equal_radii: bool


@dataclass(frozen=True)
class Round:
    """Round `number` of a run's `total`."""

    number: int
    total: int
    heat: float  # the run starts at this multiple of the recipe's temperature
    respawns: bool
    seed: tuple[int, ...]

    def pace(self, part: float) -> float:
        """The share of the full step, `part` of the way through this round."""
        return (1 + math.cos(math.pi * (self.number + part) / self.total)) / 2


@dataclass(frozen=True, eq=False)
class Visit:
    """Where one lane has taken the cliques, and what else it saw."""

    centers: np.ndarray
    radii: np.ndarray
    energies: np.ndarray
    scatters: np.ndarray | None
    needs: Needs | None


def visit(rows: Rows, state: State, recipe: Recipe, terms: Terms, now: Round, lane: int) -> Visit:
    """Search once for the framed `rows`, then pass over those that are not yet certain."""
    rng = np.random.default_rng([*now.seed, now.number, lane])
    Z, codes = readonly(stretched(rows.X, state.stretch)), readonly(rows.codes)
    weights = rows.weights * terms.boosts[codes]
    weights = (weights / weights.mean()).astype(np.float32)
    temperature = recipe.temperature * now.heat ** (1 - now.number / now.total)
    found = shortlist(Z, codes, state, LISTED)
    active = np.flatnonzero(
        found.rival_gaps - found.own_gaps < recipe.margin + 6 * temperature + 0.05
    )
    centers, radii, energies = state.centers.copy(), state.radii.copy(), state.energies.copy()
    pulls = np.zeros(found.lists.shape, np.float32)
    jitter = _normals(Z.shape[1]) * np.float32(recipe.noise / Z.shape[1] ** 0.5)
    for done in range(PASSES):
        step = recipe.step * now.pace((done + 0.5) / PASSES)
        energies /= 2
        descend(
            *(Z, codes, weights, found.lists, rng.permutation(active)),
            *(jitter, rng.integers(_JITTER, size=len(active))),
            *(centers, radii, readonly(state.codes), energies, pulls),
            *(temperature, recipe.margin, _DOUBT, step),
            0.0 if terms.equal_radii else step * _RADIUS_STEP,
        )
    spread = needs = None
    if recipe.stretch != "none":
        spread = scatters(Z, centers, found.lists, pulls, recipe.stretch == "metric")
    if now.respawns and 0 < now.number < _RESPAWN_UNTIL * now.total:
        needs = find_needs(Z, codes, weights, found, state, temperature)
    return Visit(centers, radii, energies, spread, needs)


def merge(visits: list[Visit], state: State, terms: Terms, now: Round) -> State:
    """Average the lanes, respawn idle cliques and take a step of the stretch."""
    centers, radii, energies = (
        sum(getattr(lane, name) for lane in visits) / np.float32(len(visits))
        for name in ("centers", "radii", "energies")
    )
    merged = State(centers, radii, state.codes.copy(), energies, state.stretch)
    if needs := [lane.needs for lane in visits if lane.needs]:
        respawn(merged, needs, terms.least, terms.most)
        if terms.equal_radii:
            radii[:] = 0
    spreads = [lane.scatters for lane in visits if lane.scatters is not None]
    if not spreads:
        return merged
    pulled, pushed = np.sum(spreads, axis=0)
    step = stretch_step(pulled, pushed, now.pace(0.5))
    stretch = step if state.stretch is None else stretched(state.stretch, step)
    return State(stretched(centers, step), radii, merged.codes, energies, stretch)


@functools.lru_cache(maxsize=2)
def _normals(n_features: int) -> np.ndarray:
    """A table to cut each row's jitter from, which is far cheaper than drawing it."""
    return np.random.default_rng(0).standard_normal(_JITTER + n_features, np.float32)

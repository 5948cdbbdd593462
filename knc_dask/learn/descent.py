"""One round of refinement: lanes work on one batch of rows from the same state, and are merged.

Each lane takes a slab of the space, so most cliques hear from one lane only and get its whole
step. That makes lanes nearly as good as one long pass, which averaging random halves is not.
"""

import math
from dataclasses import dataclass

import numpy as np

from knc_dask.learn.frame import State, stretched
from knc_dask.learn.metric import scatters, stretch_step
from knc_dask.learn.respawn import Needs, find_needs, respawn
from knc_dask.learn.shortlist import Shortlist, shortlist
from knc_dask.learn.steps import HORIZON, descend
from knc_dask.model.rows import Rows
from knc_dask.search.jit import readonly

PASSES = 5  # over a batch, for each search of it
_RADIUS_STEP = 0.1  # relative to a centre's
_RADIUS_LIMIT = 0.5  # either way, so that radii can later be made non-negative without swelling
_TRUST = 1.5  # a round's longest move, over the typical spread of gaps on a list
_DOUBT = 0.02
_RESPAWN_UNTIL = 0.6  # of a run
_SLAB_REACH, _SLAB_CLIQUES = 0.5, 256  # a lane searches cliques that near, and at least that many


@dataclass(frozen=True)
class Recipe:
    """The settings of a run. Lengths are in the frame's unit."""

    temperature: float
    margin: float
    noise: float  # the share of the difference between two like rows that is added to each
    step: float
    stretch: str  # what is learned beside the cliques: "none", "weights" or "metric"
    equal_radii: bool = False


@dataclass(frozen=True, eq=False)
class Terms:
    """What all runs of one fit share."""

    boosts: np.ndarray  # (c,) extra weight for rare classes
    least: np.ndarray  # (c,) cliques that a class keeps
    most: np.ndarray  # (c,) cliques that it may reach
    respawns: bool = True
    majority: int = 1  # of a row's nearest cliques, how many should be of its class


@dataclass(frozen=True)
class Round:
    """Round `number` of a run's `total`."""

    number: int
    total: int
    heat: float  # the run starts at this multiple of the recipe's temperature
    respawns: bool
    seed: tuple[int, ...]
    lanes: int
    listed: int  # cliques a row
    vigor: float  # the share of the recipe's step that the run starts with

    def pace(self, part: float) -> float:
        """The share of the full step, `part` of the way through this round."""
        return self.vigor * (1 + math.cos(math.pi * (self.number + part) / self.total)) / 2


@dataclass(frozen=True, eq=False)
class Visit:
    """How one lane moved the `t` cliques that it touched, and what else it saw."""

    touched: np.ndarray  # (t,) indices
    moves: np.ndarray  # (t, d)
    growth: np.ndarray  # (t,) of the radii
    efforts: np.ndarray  # (t,) the energy that its rows added
    scatters: np.ndarray | None
    needs: Needs | None


def visit(rows: Rows, state: State, recipe: Recipe, terms: Terms, now: Round, lane: int) -> Visit:
    """Search once for the lane's framed `rows`, then pass over those that are not yet certain."""
    rng = np.random.default_rng([*now.seed, now.number, lane])
    mean_weight = rows.weights @ terms.boosts[rows.codes] / len(rows)
    nearby = np.arange(len(state.codes))
    if now.lanes > 1:
        chosen, nearby = _slab(rows.X, state, now, lane)
        rows = rows.take(chosen)
    Z = readonly(stretched(rows.X, state.stretch))
    weights = (rows.weights * terms.boosts[rows.codes] / mean_weight).astype(np.float32)
    temperature = recipe.temperature * now.heat ** (1 - now.number / now.total)
    listed = now.listed + 2 * (terms.majority - 1)
    found = shortlist(Z, rows.codes, state, nearby, listed, terms.majority)
    active, depths = _uncertain(found, recipe.margin + (HORIZON + 2) * temperature, terms.majority)

    centers, radii, energies = state.centers.copy(), state.radii.copy(), state.energies.copy()
    pulls = np.zeros(found.lists.shape, np.float32)
    peers, firsts, n_peers = _peers(found, active)
    for done in range(PASSES):
        step = recipe.step * now.pace((done + 0.5) / PASSES)
        pairs = peers[firsts + (rng.random((2, len(active))) * n_peers).astype(int)]
        turns = np.vstack([active, pairs, depths]).take(rng.permutation(len(active)), axis=1)
        if terms.majority > 1:
            turns[3] = rng.integers(turns[3] + 1)
        energies /= 2
        descend(
            *(Z, weights, found.lists, found.own, turns, centers, radii, energies, pulls),
            *(temperature, recipe.margin, recipe.noise, _DOUBT, step),
            0.0 if recipe.equal_radii else step * _RADIUS_STEP,
        )

    spread = needs = None
    if recipe.stretch != "none":
        spread = scatters(Z, centers, found.lists, pulls, recipe.stretch == "metric")
    if terms.respawns and now.respawns and 0 < now.number < _RESPAWN_UNTIL * now.total:
        needs = find_needs(Z, rows.codes, weights, found, state, temperature, now.lanes)
    efforts = energies - state.energies / 2**PASSES
    touched = np.flatnonzero(efforts > 0)
    moves, growth = centers[touched] - state.centers[touched], (radii - state.radii)[touched]
    # The lists hold only near where they were made: a clique that strays swallows unseen rows.
    lengths = np.sqrt(np.einsum("ij,ij->i", moves, moves)) + 2 * np.abs(growth)
    trust = np.float32(_TRUST * np.median(np.ptp(found.gaps, axis=1)) + 0.01)
    allowed = trust / np.maximum(lengths, trust)
    moves, growth = moves * allowed[:, None], growth * allowed
    return Visit(touched, moves, growth, efforts[touched], spread, needs)


def merge(visits: list[Visit], state: State, recipe: Recipe, terms: Terms, now: Round) -> State:
    """Join the lanes' moves by their efforts, respawn idle cliques and step the stretch."""
    centers, radii, total = state.centers.copy(), state.radii.copy(), np.zeros_like(state.energies)
    for lane in visits:
        total[lane.touched] += lane.efforts
    for lane in visits:
        say = lane.efforts / total[lane.touched]
        centers[lane.touched] += say[:, None] * lane.moves
        radii[lane.touched] += say * lane.growth
    energies = state.energies / 2**PASSES + total
    merged = State(centers, radii, state.codes.copy(), energies, state.stretch)
    if needs := [lane.needs for lane in visits if lane.needs]:
        respawn(merged, needs, terms.least, terms.most)
    limit = 0 if recipe.equal_radii else _RADIUS_LIMIT
    radii -= np.median(radii)
    radii.clip(-limit, limit, out=radii)
    if recipe.stretch == "none":
        return merged
    pulled, pushed = np.sum([lane.scatters for lane in visits if lane.scatters is not None], axis=0)
    step = stretch_step(pulled, pushed, now.pace(0.5))
    stretch = step if state.stretch is None else stretched(state.stretch, step)
    return State(stretched(centers, step), radii, merged.codes, energies, stretch)


def _uncertain(found: Shortlist, reach: float, majority: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to work on, and for each the most cliques of either side to look past.

    A vote is won when the row's `majority`-th own clique is nearer than its `majority`-th rival.
    Looking past fewer at times serves tied votes and potentials too.
    """
    if majority == 1:
        active = np.flatnonzero(found.rival_gaps - found.own_gaps < reach)
        return active, np.zeros_like(active)
    depths = np.minimum(np.minimum(found.own.sum(1), (~found.own).sum(1)), majority) - 1
    active = np.flatnonzero(depths >= 0)
    return active, depths[active]


def _peers(found: Shortlist, active: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All rows in groups, and where the group of each active row starts and how long it is.

    A group shares its nearest clique, so the differences within it are the ways in which such rows
    really vary. They make better noise than a Gaussian. Misclassified rows are kept apart.
    """
    keys = 2 * found.lists[:, 0] + found.own[:, 0]
    sizes = np.bincount(keys)
    starts = sizes.cumsum() - sizes
    return np.argsort(keys, kind="stable"), starts[keys[active]], sizes[keys[active]]


def _slab(Z: np.ndarray, state: State, now: Round, lane: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of one lane, and the cliques near them, as indices.

    The slabs hold equally many rows, and lie across a direction in which the centres spread widely.
    """
    sample = state.centers[:: len(state.codes) // 512 + 1].astype(np.float64)
    sample -= sample.mean(0)
    direction = np.random.default_rng([*now.seed, now.number]).standard_normal(len(sample)) @ sample
    direction = sample @ direction @ sample
    direction = (direction / (np.linalg.norm(direction) + 1e-300)).astype(np.float32)
    heights = Z @ stretched(direction, None if state.stretch is None else state.stretch.T)
    start, stop = len(Z) * lane // now.lanes, len(Z) * (lane + 1) // now.lanes
    low, high = np.sort(heights)[[start, stop - 1]]
    apart = np.abs(state.centers @ direction - (low + high) / 2) - (high - low) / 2
    reach = max(_SLAB_REACH, np.sort(apart)[min(_SLAB_CLIQUES, len(apart) - 1)])
    return np.flatnonzero((low <= heights) & (heights <= high)), np.flatnonzero(apart <= reach)

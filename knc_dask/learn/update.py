"""Folding new rows into cliques whose own rows are gone. Their counts speak for those."""

from dataclasses import dataclass, replace

import numpy as np

from knc_dask.learn.budget import places
from knc_dask.learn.builders import merge_shards
from knc_dask.model.cliques import Cliques
from knc_dask.model.model import Calibration
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.model.settings import FitSettings
from knc_dask.search.index import Index

_INCUMBENCY = 0.8  # makes a clique that exists outrank a slightly more deserving new one
_SURPRISE = 0.3  # of a class's new rows are missed, beyond the usual share
_OUTNUMBERED = 0.75  # of a class's rows are new
_HANDICAP = 3  # plain centres miss about this many times as many rows as refined ones
_TWIN_OFFSET = 0.02  # of the way to the nearest clique of the new rows


@dataclass(frozen=True, eq=False)
class Change:
    """What an update does to each of the `c` classes, old and new."""

    budgets: np.ndarray  # (c,) cliques afterwards, at most
    shares: np.ndarray  # (c,) of the class's rows that are new
    rebuilt: np.ndarray  # (c,) bool: merged with cliques of its new rows, rather than only tuned
    presence: float  # see `presence`

    @property
    def trust(self) -> np.ndarray:
        """How far, from 0 to 1, each class's cliques may follow a refinement on the new rows.

        Without rows of the other classes nothing pushes back, and they would be forgotten.
        """
        return self.presence * np.where(self.rebuilt, 1.0, np.sqrt(self.shares))


def presence(old_rows: np.ndarray, new_rows: np.ndarray) -> float:
    """The share of the old classes that the new rows speak for, given the rows of each.

    A class counts in full if it is at least half as common among them as it was before.
    """
    old, new = old_rows[old_rows > 0], new_rows[old_rows > 0]
    return float(np.minimum(2 * (new / max(new.sum(), 1)) / (old / old.sum()), 1).mean())


def settle_budgets(wanted: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Cliques per class, as many as `wanted` in all, sparing small changes to present `sizes`."""
    codes = np.repeat(np.arange(len(wanted)), np.maximum(wanted, sizes))
    ranks = places(codes)
    claims = ranks / wanted[codes] * np.where(ranks < sizes[codes], _INCUMBENCY, 1)
    return np.bincount(codes[np.argsort(claims, kind="stable")[: wanted.sum()]])


def outgrown(
    sample: Rows, old: Cliques, scaling: Scaling, shares: np.ndarray, usual: float
) -> np.ndarray:
    """A mask of the classes whose new rows are too many, or too unlike the old, for tuning.

    `usual` is the model's accuracy so far.
    """
    hits = (
        old.codes[Index(old.centers, old.radii, scaling=scaling).nearest(sample.X)] == sample.codes
    )
    rows = np.bincount(sample.codes, minlength=len(shares))
    unexpected = usual * rows - np.bincount(sample.codes, hits, len(shares))
    return (shares > _OUTNUMBERED) | (unexpected > _SURPRISE * rows + 2 * np.sqrt(rows))


def fold(
    old: Cliques, fresh: Cliques, change: Change, settings: FitSettings, refined: bool
) -> Cliques:
    """Each class's cliques within its budget. The counts of rebuilt classes include new rows."""
    c, groups = len(change.budgets), []
    for code, (own, new) in enumerate(zip(_by_class(old, c), _by_class(fresh, c), strict=True)):
        budget, rng = int(change.budgets[code]), np.random.default_rng([settings.seed, code])
        if change.rebuilt[code]:
            groups.append(_merge(Cliques.concat([own, new]), budget, settings, rng))
        elif refined:
            grows = len(new) and settings.min_size == 1  # a split halves a clique
            groups.append(_resize(own, new, budget if grows else min(budget, len(own))))
        else:
            groups.append(own if len(own) <= budget else _merge(own, budget, settings, rng))
    return Cliques.concat(groups)


def admit(
    sample: Rows, cliques: Cliques, scaling: Scaling, rebuilt: np.ndarray, usual: float
) -> Cliques:
    """Radii for the rebuilt classes, on a par with the others' refined ones.

    Refinement draws centres away from their rows and makes up for it with radius, so a plain
    centre of the same radius would take its neighbours' rows. It gets only what it needs to win
    as many of its own rows as plain centres would among their like.
    """
    kept = cliques.take(~rebuilt[cliques.codes])
    most = float(np.median(kept.radii))
    gaps = Index(kept.centers, kept.radii, scaling=scaling).search(sample.X)[0][:, 0]
    radii = cliques.radii.copy()
    for code in np.flatnonzero(rebuilt):
        own, rows = cliques.codes == code, sample.codes == code
        radii[own] = most
        if rows.any():
            reach = Index(cliques.centers[own], scaling=scaling).search(sample.X[rows])[0][:, 0]
            needed = max(np.quantile(reach - gaps[rows], usual**_HANDICAP), np.median(reach))
            radii[own] = min(most, needed)
    return replace(cliques, radii=radii)


def anchor(start: Cliques, tuned: Cliques, trust: np.ndarray) -> Cliques:
    """`start` moved towards `tuned`, the same cliques refined, by each class's trust."""
    pull = trust[start.codes]
    growth = tuned.radii - start.radii
    radii = start.radii + pull * (growth - np.median(growth))  # a common shift means nothing
    centers = start.centers + pull[:, None] * (tuned.centers - start.centers)
    return replace(start, centers=centers, radii=radii - min(radii.min(), 0))


def blend(old: Calibration, new: Calibration, share: float) -> Calibration:
    """The calibration `share` of the way from `old` to `new`."""
    temperature = old.temperature ** (1 - share) * new.temperature**share
    return Calibration(temperature, old.floor + share * (new.floor - old.floor))


def _merge(parts: Cliques, budget: int, settings: FitSettings, rng: np.random.Generator) -> Cliques:
    """Merged even when few enough, as old and new cliques may coincide. Idle ones go."""
    if not parts.counts.any():
        return parts.take(slice(budget))
    parts = parts.take(parts.counts > 0)
    return merge_shards([parts.take(slice(1)), parts.take(slice(1, None))], budget, settings, rng)


def _resize(own: Cliques, new: Cliques, budget: int) -> Cliques:
    """Refined cliques without the lightest, or with the heaviest split into near twins.

    Unlike merging or adding, neither moves the boundaries that refinement has found by much.
    """
    heaviest = np.argsort(-own.counts, kind="stable")
    if budget < len(own):
        kept, dropped = own.take(np.sort(heaviest[:budget])), own.take(heaviest[budget:])
        heirs = Index(kept.centers, kept.radii).nearest(dropped.centers)
        return replace(kept, counts=kept.counts + np.bincount(heirs, dropped.counts, budget))
    if budget == len(own):
        return own
    ways = new.centers[Index(new.centers).nearest(own.centers)] - own.centers
    split = heaviest[ways[heaviest].any(1)][: budget - len(own)]
    counts = own.counts.copy()
    counts[split] /= 2
    own = replace(own, counts=counts)
    twins, ways = own.take(split), ways[split]
    moved = twins.centers + _TWIN_OFFSET * ways
    radii = np.maximum(twins.radii - _TWIN_OFFSET * np.linalg.norm(ways, axis=1) / 2, 0)
    return Cliques.concat([own, replace(twins, centers=moved, radii=radii)])


def _by_class(cliques: Cliques, n_classes: int) -> list[Cliques]:
    order = np.argsort(cliques.codes, kind="stable")
    ends = np.cumsum(np.bincount(cliques.codes, minlength=n_classes))
    return [cliques.take(own) for own in np.split(order, ends[:-1])]

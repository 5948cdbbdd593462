"""From a row's nearest cliques to the evidence for each class, and on to probabilities."""

from dataclasses import dataclass

import numpy as np

from knc_dask.model.cliques import Cliques
from knc_dask.model.settings import Rule
from knc_dask.search.index import Index
from knc_dask.search.jit import kernel

# Two balls overlap heavily when neither reaches beyond the other by more than this share of the
# larger radius.
HEAVY_OVERLAP = 0.25


@dataclass(frozen=True, eq=False)
class Evidence:
    """For each of `n` rows, the few classes in the running, the winner first."""

    codes: np.ndarray  # (n, r) int32, padded with -1
    deficits: np.ndarray  # (n, r) how far each trails the winner, padded with infinity
    distance: np.ndarray  # (n,) to the nearest clique; zero inside it
    clique: np.ndarray  # (n,) that clique's index


class Ballot:
    """Counts the `vote` or `potential` of each row's nearest cliques."""

    def __init__(self, cliques: Cliques, n_classes: int, rule: Rule) -> None:
        self._codes = np.array(cliques.codes, np.int32)
        self._n_classes = n_classes
        self._by_distance = rule.name == "potential"
        # Densities overflow, so they stay logarithms until a row's largest is known.
        self._weights, self._log_weights = np.ones(len(cliques)), np.zeros(len(cliques))
        if rule.weighting == "count":
            self._weights *= cliques.counts
        elif rule.weighting == "density":
            self._log_weights += cliques.log_densities
        if self._by_distance:
            self._weights /= _count_twins(cliques)

    def count(self, gaps: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Codes and deficits, as in `Evidence`. A deficit is the log of a ratio of totals.

        A vote does not look at `gaps`.
        """
        shape = len(indices), min(indices.shape[1], self._n_classes)
        codes, deficits = np.empty(shape, np.int32), np.empty(shape)
        weighing = self._codes, self._weights, self._log_weights, self._by_distance
        _tally(gaps, indices, *weighing, np.full(self._n_classes, -1), codes, deficits)
        return codes, deficits


def _count_twins(cliques: Cliques) -> np.ndarray:
    """For each clique, the cliques of its class that overlap it heavily, itself included."""
    twins = np.ones(len(cliques))
    order = np.argsort(cliques.codes, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(cliques.codes[order])) + 1):
        centers, radii = cliques.centers[members], cliques.radii[members]
        index, open_, k = Index(centers), np.arange(len(members)), 1
        while len(open_) and k < len(members):
            k *= 8
            apart, others = index.search(centers[open_], k)
            own, theirs = radii[open_, None], radii[others]
            heavy = apart + np.abs(own - theirs) <= HEAVY_OVERLAP * np.maximum(own, theirs)
            twins[members[open_]] = np.maximum(heavy.sum(axis=1), 1)
            open_ = open_[apart[:, -1] <= HEAVY_OVERLAP * radii[open_]]
    return twins


@kernel
def _tally(
    gaps: np.ndarray,
    indices: np.ndarray,
    clique_codes: np.ndarray,
    weights: np.ndarray,
    log_weights: np.ndarray,
    by_distance: bool,
    slots: np.ndarray,
    codes: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill `codes`, and `totals` with deficits. `slots` is -1 for each class, and is left so."""
    for i in range(len(indices)):
        inside = by_distance and gaps[i, 0] <= 0
        n_voters, peak = 0, -np.inf
        while n_voters < indices.shape[1] and not (inside and gaps[i, n_voters] > 0):
            peak = max(peak, log_weights[indices[i, n_voters]])
            n_voters += 1

        # Classes take slots nearest first, so the first of equal totals wins a tie.
        n_slots = 0
        for j in range(n_voters):
            clique = indices[i, j]
            code, weight = clique_codes[clique], weights[clique]
            if log_weights[clique] != peak:
                weight *= np.exp(log_weights[clique] - peak)
            if by_distance and not inside:
                ratio = gaps[i, 0] / gaps[i, j]
                weight *= ratio * ratio
            if slots[code] < 0:
                slots[code], codes[i, n_slots], totals[i, n_slots] = n_slots, code, 0.0
                n_slots += 1
            totals[i, slots[code]] += weight

        best = 0
        for j in range(n_slots):
            slots[codes[i, j]] = -1
            best = j if totals[i, j] > totals[i, best] else best
        top = totals[i, best]
        codes[i, 0], codes[i, best] = codes[i, best], codes[i, 0]
        totals[i, 0], totals[i, best] = top, totals[i, 0]
        for j in range(n_slots):
            totals[i, j] = 0.0 if totals[i, j] == top else np.log(top / totals[i, j])
        for j in range(n_slots, codes.shape[1]):
            codes[i, j], totals[i, j] = -1, np.inf


@kernel
def fill_probabilities(
    codes: np.ndarray,
    deficits: np.ndarray,
    temperature: float,
    floor: float,
    n_classes: int,
    confidence: np.ndarray,
    proba: np.ndarray,
) -> None:
    """Fill `confidence` `(n,)`, and `proba` if it is `(n, n_classes)` rather than `(n, 0)`."""
    base = floor / n_classes
    for i in range(len(codes)):
        for code in range(proba.shape[1]):
            proba[i, code] = base
        total, n_listed = 1.0, 1
        while n_listed < codes.shape[1] and codes[i, n_listed] >= 0:
            # A tied class stays just behind, so that the likeliest class is the predicted one.
            odds = min(np.exp(-deficits[i, n_listed] / temperature), 1 - 1e-9)
            if proba.shape[1]:
                proba[i, codes[i, n_listed]] = odds
            total += odds
            n_listed += 1
        unit = (1 - floor) / total
        confidence[i] = base + unit
        if proba.shape[1]:
            proba[i, codes[i, 0]] = base + unit
            for j in range(1, n_listed):
                proba[i, codes[i, j]] = base + unit * proba[i, codes[i, j]]

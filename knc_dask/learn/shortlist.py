"""The few cliques that can matter to each row."""

from dataclasses import dataclass

import numpy as np

from knc_dask.learn.frame import State
from knc_dask.learn.steps import add_own
from knc_dask.search.index import Index
from knc_dask.search.jit import readonly


@dataclass(frozen=True, eq=False)
class Shortlist:
    """For each of `n` rows its `k` nearest cliques, always with some of its own class."""

    lists: np.ndarray  # (n, k) int32, nearest first
    gaps: np.ndarray  # (n, k)
    own: np.ndarray  # (n, k) whether the clique is of the row's class
    own_gaps: np.ndarray  # (n,) the smallest of its class
    rival_gaps: np.ndarray  # (n,) the smallest of any other class; infinite if none is listed


def shortlist(
    Z: np.ndarray, codes: np.ndarray, state: State, nearby: np.ndarray, k: int, n_own: int
) -> Shortlist:
    """Search the cliques `nearby` for the stretched rows `Z`.

    Lists with fewer than `n_own` of the row's class give up their last rivals for the nearest.
    """
    least = state.radii.min()
    gaps, lists = Index(state.centers[nearby], state.radii[nearby] - least).search(Z, k)
    gaps, lists = gaps - least, nearby.astype(np.int32)[lists]
    own = state.codes[lists] == codes[:, None]
    members, sizes = np.argsort(state.codes, kind="stable"), np.bincount(state.codes)
    short = np.minimum(sizes[codes], n_own) - own.sum(1)
    for added in range(short.max(initial=0)):
        rows = np.flatnonzero(short > added)
        spans = np.searchsorted(state.codes[members], [codes[rows], codes[rows] + 1])
        cliques = (
            state.centers.copy(),
            state.radii.copy(),
        )  # writable, so that one compilation serves
        add_own(readonly(Z), rows, spans, members, *cliques, own, gaps, lists)
    own_gaps, rival_gaps = np.where(own, gaps, np.inf).min(1), np.where(own, np.inf, gaps).min(1)
    return Shortlist(lists, gaps, own, own_gaps, rival_gaps)

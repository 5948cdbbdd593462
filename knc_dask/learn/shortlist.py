"""The few cliques that can matter to each row."""

from dataclasses import dataclass

import numpy as np

from knc_dask.learn.frame import State
from knc_dask.learn.steps import add_own
from knc_dask.search.index import Index
from knc_dask.search.jit import readonly


@dataclass(frozen=True, eq=False)
class Shortlist:
    """For each of `n` rows its `k` nearest cliques, of which at least one is of its class."""

    lists: np.ndarray  # (n, k) int32, nearest first
    gaps: np.ndarray  # (n, k)
    own: np.ndarray  # (n, k) whether the clique is of the row's class
    own_gaps: np.ndarray  # (n,) the smallest of its class
    rival_gaps: np.ndarray  # (n,) the smallest of any other class; infinite if none is listed


def shortlist(Z: np.ndarray, codes: np.ndarray, state: State, k: int) -> Shortlist:
    """Search for the stretched rows `Z`. A list without the row's class gives up its last place."""
    index = Index(state.centers, state.radii.astype(np.float64) - state.radii.min())
    gaps, lists = index.search(Z, k)
    gaps -= state.radii.min()
    own = state.codes[lists] == codes[:, None]
    lacking = np.flatnonzero(~own.any(1))
    members = np.argsort(state.codes, kind="stable")
    starts, stops = np.searchsorted(state.codes[members], [codes[lacking], codes[lacking] + 1])
    cliques = readonly(state.centers), readonly(state.radii)
    add_own(readonly(Z), lacking, starts, stops, members, *cliques, gaps, lists)
    own[lacking, -1] = True
    own_gaps, rival_gaps = np.where(own, gaps, np.inf).min(1), np.where(own, np.inf, gaps).min(1)
    return Shortlist(lists, gaps, own, own_gaps, rival_gaps)

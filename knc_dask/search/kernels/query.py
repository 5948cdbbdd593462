"""What a search is asked, and the memory that it screens in."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.lanes import (
    ROWS,
)
from knc_dask.search.kernels.layout import CENTERS, LARGEST_LEAF

MOST_BUCKETS = 1024  # a power of two
MOST_K = MOST_BUCKETS // 2
STRIPS, PANELS, PACKINGS, BOXES, HITS, RECHECKS, ESTIMATES = range(7)  # places in `counts`


class Query(NamedTuple):
    k: int
    n_classes: int  # zero to rank cliques, not classes
    reach: float  # how far beyond the smallest gap to look
    wants_gaps: bool


class Scratch(NamedTuple):
    """One thread's memory. That which is as long as the model is touched only as far as needed."""

    strip: np.ndarray  # (width, ROWS)
    words: np.ndarray  # (width, ROWS)
    partials: np.ndarray  # (LARGEST_LEAF, ROWS): `S` less the rows' part
    panel_keys: np.ndarray  # (panels, ROWS): each panel's key
    buckets: np.ndarray  # (MOST_BUCKETS, ROWS): least upper bounds of disjoint sets of cliques
    lows: np.ndarray  # (m, ROWS): the hits' lower bounds
    hits: np.ndarray  # (m,) int64: their places
    panels: np.ndarray  # (panels,) int64
    stack: np.ndarray  # (m,) int64: nodes still to visit


def new_scratch(n_cliques: int, width: int) -> Scratch:
    n_panels = LARGEST_LEAF // CENTERS
    sizes = [width, width, LARGEST_LEAF, n_panels, MOST_BUCKETS, n_cliques + CENTERS]
    memory = np.empty(sum(sizes) * ROWS + 16, np.float32)  # with room to align it to 64 bytes
    lines = memory[-memory.ctypes.data % 64 // 4 :][: sum(sizes) * ROWS].reshape(-1, ROWS)
    lines[:width] = 0
    lists = [np.empty(size + CENTERS, np.int64) for size in (n_cliques, n_panels, n_cliques)]
    return Scratch(*np.split(lines, np.cumsum(sizes[:-1])), *lists)

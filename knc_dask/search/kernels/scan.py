"""The search kernel: strip by strip, read the rows, screen them, and settle what is left."""

import numpy as np

from knc_dask.search.kernels.bounds import NO_LIMIT, ROUNDING
from knc_dask.search.kernels.estimates import Shorts
from knc_dask.search.kernels.exact import Balls
from knc_dask.search.kernels.lanes import ROWS, entry, first_lane, store
from knc_dask.search.kernels.layout import Layout
from knc_dask.search.kernels.query import RECHECKS, STRIPS, Query, Scratch
from knc_dask.search.kernels.rows import Rows, look_ahead, read_strip, scale
from knc_dask.search.kernels.screen import screen_strip
from knc_dask.search.kernels.settle import (
    Tally,
    deal_candidates,
    mark_candidates,
    measure_all,
    settle,
)


@entry
def scan(
    rows: Rows,
    order: np.ndarray,
    balls: Balls,
    shorts: Shorts,
    layout: Layout,
    query: Query,
    scratch: Scratch,
    tally: Tally,
    gaps: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
) -> bool:
    """Answer for the rows that `order` lists, and count the work. False if one is not finite."""
    n_features = len(tally.z)
    reach = 0.0 if query.k == 1 else min(query.reach * balls.unit * (1 + ROUNDING), NO_LIMIT)
    for first in range(0, len(order), ROWS):
        counts[STRIPS] += 1
        n_lanes = min(ROWS, len(order) - first)
        for at in range(ROWS):
            tally.starts[at] = order[np.uint64(first + min(at, n_lanes - 1))] * n_features
        errors, wild = read_strip(rows, tally.starts, scratch.strip)
        store(tally.errors, 0, errors)
        upcoming = look_ahead(rows, order, first + ROWS, len(layout.tree.lows) > 0)
        n_hits, limits = screen_strip(
            layout, balls.codes, n_features, query, reach, errors, upcoming, scratch, counts
        )
        contested = mark_candidates(layout, balls, query, n_hits, limits, scratch, tally)
        pending = (1 << n_lanes) - 1
        if not query.wants_gaps:
            for at in range(n_lanes):
                indices[np.uint32(order[np.uint64(first + at)]), 0] = tally.winners[0, at]
            pending &= contested | wild
        if pending:
            deal_candidates(n_hits, pending, tally)
        while pending:
            lane = np.uint64(first_lane(pending))
            is_wild = wild & pending & -pending != 0
            pending &= pending - 1
            i = np.uint32(order[np.uint64(first) + lane])
            row_gaps = gaps[i] if query.wants_gaps else tally.gaps
            may_estimate = len(tally.y) > 0 and not is_wild
            is_simple = tally.n_candidates[lane] <= (4 if query.k == 1 and not may_estimate else 1)
            if is_wild or is_simple:
                scale(rows, i, tally.z)
            if is_wild:
                for value in tally.z:
                    if not abs(value) < np.inf:
                        return False
            if is_simple:
                counts[RECHECKS] += tally.n_candidates[lane] > 1
                for at in range(1, query.k):
                    row_gaps[at], indices[i, at] = np.inf, -1
                row_gaps[0], indices[i, 0] = measure_all(balls, layout, scratch, tally, lane)
            else:
                settle(
                    rows,
                    i,
                    lane,
                    may_estimate,
                    balls,
                    shorts,
                    layout,
                    query,
                    scratch,
                    tally,
                    row_gaps,
                    indices[i],
                    counts,
                )
    return True

"""The search kernel: strip by strip, read the rows, screen them, and settle what is left."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import NO_LIMIT, ROUNDING
from knc_dask.search.kernels.exact import (
    Balls,
    gap_to,
    heap_entry,
    insert,
    rival,
    scale_row,
    sift_down,
)
from knc_dask.search.kernels.frame import UNBOUNDED, WILD, Placing
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    at_most,
    entry,
    first_lane,
    fma,
    inlined,
    least,
    load,
    root,
    spread,
    spread_bits,
    store,
    where_at_most,
)
from knc_dask.search.kernels.layout import Layout
from knc_dask.search.kernels.screen import (
    MOST_BUCKETS,
    RECHECKS,
    STRIPS,
    Query,
    Scratch,
    screen_strip,
)
from knc_dask.search.kernels.strips import fill_strip, sq_norms

_ALL_LANES = 2**ROWS - 1


class Rows(NamedTuple):
    """The input in one of three arrays, the others empty, so that one compilation serves all."""

    bytes: np.ndarray
    floats: np.ndarray
    doubles: np.ndarray
    terms: np.ndarray  # the affine scaling, for `scale_row`
    placing: Placing


class Tally(NamedTuple):
    """One thread's memory for what follows screening."""

    starts: np.ndarray  # (ROWS,) int64
    winners: np.ndarray  # (1, ROWS) int32
    masks: np.ndarray  # (m,) int64: for each hit, the lanes in which it is a candidate
    heap: np.ndarray  # (m + 1,) int64
    low_bits: np.ndarray  # `Scratch.lows` as int32
    z: np.ndarray  # (d,) float64
    gaps: np.ndarray  # (1,) float64, for a query that wants none


def new_tally(scratch: Scratch, n_features: int) -> Tally:
    starts, winners = np.empty(ROWS, np.int64), np.empty((1, ROWS), np.int32)
    masks, heap = np.empty((2, len(scratch.hits)), np.int64)
    low_bits = scratch.lows.view(np.int32)
    return Tally(starts, winners, masks, heap, low_bits, np.empty(n_features), np.empty(1))


@entry
def scan(
    rows: Rows,
    order: np.ndarray,
    balls: Balls,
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
        for lane in range(ROWS):
            tally.starts[lane] = order[np.uint64(first + min(lane, n_lanes - 1))] * n_features
        errors, wild = _read_strip(rows, tally.starts, scratch.strip)
        n_hits, limits = screen_strip(
            layout, balls.codes, n_features, query, reach, errors, scratch, counts
        )
        contested = wild | _mark_candidates(layout, balls, query, n_hits, limits, scratch, tally)
        pending = 2**n_lanes - 1
        if not query.wants_gaps:
            for lane in range(n_lanes):
                indices[np.uint32(order[np.uint64(first + lane)]), 0] = tally.winners[0, lane]
            pending &= contested
        while pending:
            lane = first_lane(pending)
            pending &= pending - 1
            i = order[first + lane]
            _scale(rows, i, tally.z)
            if wild >> lane & 1:
                for value in tally.z:
                    if not abs(value) < np.inf:
                        return False
            row_gaps = gaps[i] if query.wants_gaps else tally.gaps
            for at in range(query.k):
                row_gaps[at], indices[i, at] = np.inf, -1
            if contested >> lane & 1:
                counts[RECHECKS] += _settle(
                    balls, layout, query, scratch, tally, n_hits, lane, row_gaps, indices[i]
                )
            else:
                indices[i, 0] = clique = tally.winners[0, lane]
                row_gaps[0] = gap_to(tally.z, balls, np.int64(clique))
    return True


@inlined
def _read_strip(rows: Rows, starts: np.ndarray, strip: np.ndarray) -> tuple[Lanes, int]:
    """Fill the strip. Returns the errors of placing it, and the lanes too wild to screen."""
    placing = rows.placing
    if len(rows.floats):
        fill_strip(rows.floats, starts, placing.narrow, placing.slots, strip)
    elif len(rows.bytes):
        fill_strip(rows.bytes, starts, placing.narrow, placing.slots, strip)
    else:
        fill_strip(rows.doubles, starts, placing.wide, placing.slots, strip)
    norms = root(sq_norms(strip))
    errors = fma(norms, ROUNDING, placing.wide_error if len(rows.doubles) else placing.narrow_error)
    wild = _ALL_LANES ^ at_most(norms, WILD)  # NaN and infinity too, which spares a pass over X
    if wild:
        for j in range(len(strip)):
            store(strip, j, where_at_most(norms, WILD, load(strip, j), 0.0))
    return where_at_most(norms, WILD, errors, UNBOUNDED), wild


@inlined
def _scale(rows: Rows, i: int, z: np.ndarray) -> None:
    if len(rows.floats):
        scale_row(rows.floats, i, rows.terms, z)
    elif len(rows.bytes):
        scale_row(rows.bytes, i, rows.terms, z)
    else:
        scale_row(rows.doubles, i, rows.terms, z)


@inlined
def _mark_candidates(
    layout: Layout,
    balls: Balls,
    query: Query,
    n_hits: int,
    limits: Lanes,
    scratch: Scratch,
    tally: Tally,
) -> int:
    """Fill in the masks, and the winner of each lane with one candidate. Returns the others."""
    has_class_buckets = query.k > 1 and 0 < query.n_classes <= MOST_BUCKETS
    winners, once, twice = spread(0.0), 0, 0
    for hit in range(n_hits):
        clique, lows = layout.cliques[np.uint64(scratch.hits[hit])], load(scratch.lows, hit)
        own_limits = limits
        if has_class_buckets:
            own_limits = least(limits, load(scratch.buckets, balls.codes[clique]))
        tally.masks[hit] = mask = at_most(lows, own_limits)
        winners = where_at_most(lows, own_limits, spread_bits(clique), winners)
        twice |= once & mask
        once |= mask
    store(tally.winners, 0, winners)
    return twice


@inlined
def _settle(
    balls: Balls,
    layout: Layout,
    query: Query,
    scratch: Scratch,
    tally: Tally,
    n_hits: int,
    lane: int,
    gaps: np.ndarray,
    indices: np.ndarray,
) -> int:
    """Measure a row's candidates, least lower bound first. Returns how many that took.

    Exact gaps are tighter limits than upper bounds were, so most candidates are never reached.
    """
    heap, size = tally.heap, 0
    for hit in range(n_hits):
        heap[np.uint64(size)] = hit
        size += tally.masks[hit] >> lane & 1
    for at in range(size):
        heap[at] = heap_entry(tally.low_bits[heap[at], lane], heap[at])
    for at in range(size // 2 - 1, -1, -1):
        sift_down(heap, size, at)
    n_found = n_measured = 0
    while size:
        hit = np.uint32(heap[0])
        low, clique = scratch.lows[hit, lane], np.int64(layout.cliques[scratch.hits[hit]])
        if low > (min(gaps[-1], gaps[0] + query.reach) + balls.least_radius) * balls.unit:
            break
        at = rival(balls, query, indices, n_found, clique)
        if low <= (gaps[at] + balls.least_radius) * balls.unit:
            insert(gaps, indices, at, gap_to(tally.z, balls, clique), clique)
            n_found = max(n_found, at + 1)
            n_measured += 1
        size -= 1
        heap[0] = heap[size]
        sift_down(heap, size, np.int64(0))
    for at in range(1, n_found):
        if gaps[at] > gaps[0] + query.reach:
            gaps[at], indices[at] = np.inf, -1
    return n_measured

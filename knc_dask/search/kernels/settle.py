"""From a strip's hits to each row's exact answer."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.estimates import Shorts, estimate
from knc_dask.search.kernels.exact import DISORDER, SLAB, Balls, gap_to, insert, rival, rough_ranks
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    at_most,
    first_lane,
    inlined,
    least,
    load,
    spread,
    spread_bits,
    store,
    where_at_most,
)
from knc_dask.search.kernels.layout import Layout
from knc_dask.search.kernels.query import ESTIMATES, MOST_BUCKETS, MOST_K, RECHECKS, Query, Scratch
from knc_dask.search.kernels.rows import ALL_LANES, Rows, place, scale


class Tally(NamedTuple):
    """One thread's memory for what follows screening."""

    starts: np.ndarray  # (ROWS,) int64: where in the input each row of the strip begins
    errors: np.ndarray  # (1, ROWS) float32: those of placing the rows
    winners: np.ndarray  # (1, ROWS) int32
    masks: np.ndarray  # (m,) int64: for each hit, the lanes in which it is a candidate
    candidates: np.ndarray  # (m, ROWS) int32: each lane's hits
    n_candidates: np.ndarray  # (ROWS,) int64
    slab: np.ndarray  # (SLAB,) float32: the lower bounds of some of a lane's candidates
    slab_bits: np.ndarray  # the same memory as int32
    ranks: np.ndarray  # (SLAB,) uint32
    queue: np.ndarray  # (SLAB + 1,) uint32: those candidates, in order
    y: np.ndarray  # a row in the frame, as long as those of `Shorts`
    z: np.ndarray  # (d,) float64: a row, scaled
    gaps: np.ndarray  # (MOST_K,) float64, for a query that wants none


def new_tally(balls: Balls, shorts: Shorts) -> Tally:
    n_cliques, n_features = balls.centers.shape
    slab = np.empty(SLAB, np.float32)
    return Tally(
        starts=np.empty(ROWS, np.int64),
        errors=np.empty((1, ROWS), np.float32),
        winners=np.empty((1, ROWS), np.int32),
        masks=np.empty(n_cliques + 1, np.int64),
        candidates=np.empty((n_cliques, ROWS), np.int32),
        n_candidates=np.empty(ROWS, np.int64),
        slab=slab,
        slab_bits=slab.view(np.int32),
        ranks=np.empty(SLAB, np.uint32),
        queue=np.empty(SLAB + 1, np.uint32),
        y=np.zeros(shorts.values.shape[1], np.float32),
        z=np.empty(n_features),
        gaps=np.empty(MOST_K),
    )


@inlined
def mark_candidates(
    layout: Layout,
    balls: Balls,
    query: Query,
    n_hits: int,
    limits: Lanes,
    scratch: Scratch,
    tally: Tally,
) -> int:
    """Fill in the masks, and the winners of lanes with one candidate. Returns the other lanes."""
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
def deal_candidates(n_hits: int, lanes: int, tally: Tally) -> None:
    """Sort the hits into lists for `lanes`, taking one lane from every mask in each round."""
    masks, n_left = tally.masks, np.uint64(0)
    for lane in range(ROWS):
        tally.n_candidates[lane] = 0
    for hit in range(n_hits):
        mask = masks[hit] & lanes
        masks[n_left] = hit << 32 | mask
        n_left += np.uint64(mask != 0)
    while n_left:
        size, n_left = n_left, np.uint64(0)
        for at in range(size):
            mask = masks[at]
            column = np.uint64(first_lane(mask))
            tally.candidates[np.uint64(tally.n_candidates[column]), column] = mask >> 32
            tally.n_candidates[column] += 1
            masks[n_left] = mask = mask & (mask - 1)
            n_left += np.uint64(mask & ALL_LANES != 0)


@inlined
def measure_all(
    balls: Balls, layout: Layout, scratch: Scratch, tally: Tally, lane: int
) -> tuple[float, int]:
    """The nearest of a lane's candidates to `tally.z`. With few, ordering them would not pay."""
    best, nearest = np.inf, len(balls.radii)
    for at in range(tally.n_candidates[lane]):
        place = np.uint64(scratch.hits[np.uint32(tally.candidates[at, lane])])
        clique = np.int64(layout.cliques[place])
        gap = gap_to(tally.z, balls, clique, clique)
        is_nearer = (gap < best) | ((gap == best) & (clique < nearest))
        best, nearest = min(best, gap), nearest + is_nearer * (clique - nearest)
    return best, nearest


@inlined
def _queue(scratch: Scratch, tally: Tally, lane: int, start: int, size: int) -> None:
    """Queue some of a lane's candidates by their lower bounds, the last of them twice."""
    hits = tally.candidates[start:]
    for at in range(size):
        tally.slab[at] = scratch.lows[np.uint32(hits[at, lane]), lane]
    rough_ranks(tally.slab_bits, size, tally.ranks)
    for at in range(size):
        tally.queue[tally.ranks[at]] = hits[at, lane]
    tally.queue[size] = tally.queue[size - 1]


@inlined
def settle(
    rows: Rows,
    i: int,
    lane: int,
    may_estimate: bool,
    balls: Balls,
    shorts: Shorts,
    layout: Layout,
    query: Query,
    scratch: Scratch,
    tally: Tally,
    gaps: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Rank the candidates of row `i`, least lower bound first.

    Each one measured may lower the limit, so many are never measured. A first round may use
    estimates, and leave a shorter list with tighter bounds. If only the order is wanted, a clique
    whose bounds then overlap no other's needs no float64 gap.
    """
    n_candidates, k, grain = tally.n_candidates[lane], query.k, 1 / balls.unit
    is_estimating = may_estimate and (n_candidates > 3 * k or not query.wants_gaps)
    limit, band, is_scaled = np.inf, np.inf, False  # no estimate's bounds are over `band` apart
    if is_estimating:
        place(rows, i, tally.y)
        band = 0.0
    while True:
        for at in range(k):
            gaps[at], indices[at] = np.inf, -1
        n_found = n_kept = 0
        may_skip = not (is_estimating or query.wants_gaps) and n_candidates <= SLAB
        for start in range(0, n_candidates, SLAB):
            size, previous = min(SLAB, n_candidates - start), -np.inf
            _queue(scratch, tally, lane, start, size)
            for rank in range(size):
                hit, following = tally.queue[rank], tally.queue[rank + 1]
                low, before = np.float64(scratch.lows[hit, lane]), previous
                previous = low
                if low > limit:
                    continue
                clique = np.int64(layout.cliques[np.uint64(scratch.hits[hit])])
                at = rival(balls, query, indices, np.int64(n_found), clique)
                if low > (gaps[at] + balls.least_radius) * balls.unit:
                    continue
                upcoming = np.int64(layout.cliques[np.uint64(scratch.hits[following])])
                after = np.inf if hit == following else scratch.lows[following, lane]
                if is_estimating:
                    counts[ESTIMATES] += 1
                    gap, error = estimate(tally.y, shorts, clique, upcoming)
                    error += tally.errors[0, lane]
                    scratch.lows[hit, lane], band = gap - error, max(band, 2 * error)
                    tally.candidates[n_kept, lane] = hit
                    n_kept += gap - error <= limit
                    gap = (gap + error) * grain - balls.least_radius
                elif may_skip and min(low - before, after - low) > band + abs(low) * DISORDER:
                    gap = (low + band) * grain - balls.least_radius
                else:
                    if not is_scaled:
                        scale(rows, i, tally.z)
                        is_scaled = True
                    counts[RECHECKS] += 1
                    gap = gap_to(tally.z, balls, clique, upcoming)
                insert(gaps, indices, at, gap, clique)
                n_found = max(n_found, at + 1)
                worst = min(gaps[k - 1], gaps[0] + query.reach)
                limit = min(limit, (worst + balls.least_radius) * balls.unit)
        if not is_estimating:
            break
        is_estimating, n_candidates = False, n_kept
    for at in range(1, n_found):
        if gaps[at] > gaps[0] + query.reach:
            gaps[at], indices[at] = np.inf, -1

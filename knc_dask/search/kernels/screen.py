"""Screening a strip of rows: which cliques might be among the nearest? See `bounds.py`.

A *hit* is a place whose lower bound was within the limit for some row of the strip when its leaf
was screened. The limits only fall, so the hits include every clique that can matter.
"""

import numpy as np

from knc_dask.search.kernels.bounds import NO_LIMIT, ROUNDING, tolerances
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    fma,
    greatest,
    inlined,
    least,
    load,
    spread,
    store,
    where_at_most,
)
from knc_dask.search.kernels.layout import CENTERS, Layout
from knc_dask.search.kernels.leaves import (
    HAS_BYTES,
    Leaf,
    byte_panels,
    float_panels,
    gap_bounds,
    key_panels,
    list_hits,
    list_panels,
)
from knc_dask.search.kernels.query import (
    BOXES,
    HITS,
    MOST_BUCKETS,
    PACKINGS,
    PANELS,
    Query,
    Scratch,
)
from knc_dask.search.kernels.strips import ROW_PEAK, ROW_SIGNS, TINY, quantise, recenter
from knc_dask.search.kernels.tiles import rough_root
from knc_dask.search.kernels.tree import may_hold

_PANELS_AT_ONCE = 32  # between which the limits fall


@inlined
def screen_strip(
    layout: Layout,
    codes: np.ndarray,
    n_features: int,
    query: Query,
    reach: float,
    errors: Lanes,
    upcoming: tuple[int, int],
    scratch: Scratch,
    counts: np.ndarray,
) -> tuple[np.int64, Lanes]:
    """List the hits of `scratch.strip`. Returns their number, and each row's final limit.

    `reach` is in the frame's units, and `errors` are those of placing the rows. `upcoming` is
    the address and size of memory to fetch meanwhile.
    """
    tree, strip, stack = layout.tree, scratch.strip, scratch.stack
    quantised, has_boxes = HAS_BYTES and layout.quantised, len(tree.lows) > 0
    gamma, eps, inflation = tolerances(n_features, quantised)
    n_words = len(strip) // 4 - layout.first_word if quantised else n_features
    n_buckets = 0 if query.k == 1 else min(query.n_classes or 4 * query.k, MOST_BUCKETS)
    n_buckets += n_buckets & 1  # they are counted in pairs
    for bucket in range(n_buckets):
        store(scratch.buckets, bucket, NO_LIMIT)
    limits = scales = sq_norms = pads = row_errors = spread(NO_LIMIT)
    # Typed, since Numba would compile each callee a second time for a literal.
    n_hits = n_ranked = next_bucket = np.int64(0)
    signs = np.int64(ROW_SIGNS)
    for depth in range(tree.n_roots):
        stack[depth] = depth
    depth = tree.n_roots
    while depth:
        depth -= 1
        node = stack[depth]
        if has_boxes and n_hits:
            counts[BOXES] += 1
            if not may_hold(tree, node, strip, n_features, limits + errors, inflation):
                continue
        child = tree.children[node]
        if child != node:
            is_above = strip[tree.axes[node], ROWS // 2] > tree.cuts[node]
            stack[depth], stack[depth + 1] = child + 1 - is_above, child + is_above
            depth += 2
            continue

        if has_boxes or not n_hits:
            counts[PACKINGS] += 1
            origin = tree.origins[node if has_boxes else 0]
            if quantised:
                scales, sq_norms, lost = quantise(strip, origin, ROW_PEAK, signs, scratch.words)
            else:
                sq_norms, lost = recenter(strip, origin, n_features, scratch.words), spread(0.0)
            row_errors = fma(rough_root(sq_norms + TINY), ROUNDING, errors + lost)
            pads = fma(sq_norms, 6 * gamma, TINY)
        first = layout.first_panels[node]
        n_panels = (tree.spans[node, 1] - tree.spans[node, 0] + CENTERS - 1) // CENTERS
        counts[PANELS] += n_panels
        panels = first, n_panels, n_words, upcoming[0], 0 if n_hits else upcoming[1]
        if quantised:
            byte_panels(layout, panels, scales * -2.0, scratch)
        else:
            float_panels(layout, panels, spread(-2.0), scratch)
        padded = sq_norms + pads
        best, closest = key_panels(layout, first, n_panels, padded, eps, scratch)
        cancelled = 2.0 * pads * (1 / (1 - eps)) / rough_root(greatest(closest, 2.0 * pads))
        leaf = Leaf(first, sq_norms, padded, (row_errors + cancelled) * inflation, eps)
        limits = least(limits, best + leaf.errors + reach)
        n_near = list_panels(leaf, n_panels, limits, scratch)
        if not n_near:
            continue
        if n_buckets and not query.n_classes:
            whole = n_panels >= 2 * query.k
            next_bucket = _fill_buckets(
                layout, leaf, n_near, whole, scratch, n_buckets, next_bucket
            )
            limits = _kth_bucket(scratch, n_buckets, query.k, limits)
            n_near = list_panels(leaf, n_panels, limits, scratch)
        for start in range(0, n_near, _PANELS_AT_ONCE):
            near, n_before = scratch.panels[start : min(start + _PANELS_AT_ONCE, n_near)], n_hits
            n_hits = list_hits(layout, leaf, near, limits, scratch, n_hits)
            for hit in range(n_before, n_hits):
                place = np.uint64(scratch.hits[np.uint64(hit)])
                lows, highs = gap_bounds(layout, leaf, place, scratch)
                store(scratch.lows, hit, lows)
                limits = least(limits, highs + reach)
                if n_buckets and query.n_classes:
                    bucket = codes[np.uint32(layout.cliques[place])] & (MOST_BUCKETS - 1)
                    store(scratch.buckets, bucket, least(load(scratch.buckets, bucket), highs))
            if query.n_classes >= query.k > 1 and n_hits > n_ranked + 2 * n_buckets:
                limits, n_ranked = _kth_bucket(scratch, n_buckets, query.k, limits), n_hits
    counts[HITS] += n_hits
    return n_hits, limits


@inlined
def _fill_buckets(
    layout: Layout,
    leaf: Leaf,
    n_near: int,
    whole_panels: bool,
    scratch: Scratch,
    n_buckets: int,
    bucket: int,
) -> int:
    """Deal the listed panels' upper bounds, or their cliques', round the buckets.

    Starts at `bucket`, and returns the next in turn.
    """
    for near in range(n_near):
        panel = scratch.panels[near]
        at = np.uint64(leaf.first_panel + panel)
        highs = fma(load(scratch.panel_keys, panel), 1 + leaf.eps, leaf.errors + layout.widths[at])
        for center in range(1 if whole_panels else CENTERS):
            if not whole_panels:
                place = np.uint64((leaf.first_panel + panel) * CENTERS + center)
                highs = gap_bounds(layout, leaf, place, scratch)[1]
            store(scratch.buckets, bucket, least(load(scratch.buckets, bucket), highs))
            bucket = bucket + 1 if bucket + 1 < n_buckets else 0
    return bucket


@inlined
def _kth_bucket(scratch: Scratch, n_buckets: int, k: int, limits: Lanes) -> Lanes:
    """Lower `limits` towards each row's `k`-th smallest bucket, by bisection."""
    low, high = limits, spread(-NO_LIMIT)
    for bucket in range(n_buckets):
        values = load(scratch.buckets, bucket)
        low = least(low, values)
        high = greatest(high, where_at_most(values, 0.5 * NO_LIMIT, values, high))
    middle = high = least(high, limits)
    for _ in range(9):
        even = odd = spread(0.0)
        for bucket in range(0, n_buckets, 2):
            even = even + where_at_most(load(scratch.buckets, bucket), middle, 1.0, 0.0)
            odd = odd + where_at_most(load(scratch.buckets, bucket + 1), middle, 1.0, 0.0)
        within = even + odd
        limits = where_at_most(float(k), within, middle, limits)
        high = where_at_most(float(k), within, middle, high)
        low = where_at_most(float(k), within, low, middle)
        middle = (low + high) * 0.5
    return limits

"""Screening a strip of rows: which cliques might be among the nearest? See `bounds.py`.

A *hit* is a place whose lower bound was within the limit for some row of the strip when its leaf
was screened. The limits only fall, so the hits include every clique that can matter.
"""

from typing import Any, NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import FARTHEST, NO_LIMIT, PADDING, ROUNDING, tolerances
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    address_of,
    at_most,
    fma,
    greatest,
    inlined,
    least,
    load,
    spread,
    store,
    where_at_most,
)
from knc_dask.search.kernels.layout import (
    CENTERS,
    LARGEST_LEAF,
    Layout,
)
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.strips import ROW_PEAK, ROW_SIGNS, TINY, quantise, recenter
from knc_dask.search.kernels.tiles import LEAD, WIDTH, byte_tile, float_tile, rough_root
from knc_dask.search.kernels.tree import may_hold

HAS_BYTES = bool(PATH.dot)
MOST_BUCKETS = 1024  # a power of two
_PANELS_AT_ONCE = 32  # between which the limits fall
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


class Leaf(NamedTuple):
    """A strip as one leaf sees it."""

    first_panel: int
    sq_norms: Lanes
    padded: Lanes  # the same plus `pad`
    errors: Lanes  # `e_row`
    eps: float


def new_scratch(n_cliques: int, width: int) -> Scratch:
    n_panels = LARGEST_LEAF // CENTERS
    sizes = [width, width, LARGEST_LEAF, n_panels, MOST_BUCKETS, n_cliques + CENTERS]
    memory = np.empty((sum(sizes) + 1) * ROWS, np.float32)
    lines = memory[-memory.ctypes.data % 64 // 4 :][: sum(sizes) * ROWS].reshape(-1, ROWS)
    lines[:width] = 0
    lists = [np.empty(size + CENTERS, np.int64) for size in (n_cliques, n_panels, n_cliques)]
    return Scratch(*np.split(lines, np.cumsum(sizes[:-1])), *lists)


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
) -> tuple[int, Lanes]:
    """List the hits of `scratch.strip`. Returns their number, and each row's final limit.

    `reach` is in the frame's units, and `errors` are those of placing the rows. `upcoming` is
    the address and size of memory to fetch meanwhile.
    """
    tree, strip, stack = layout.tree, scratch.strip, scratch.stack
    quantised, has_boxes = HAS_BYTES and layout.quantised, len(tree.lows) > 0
    gamma, eps, inflation = tolerances(n_features, quantised)
    n_words = len(strip) // 4 if quantised else n_features
    n_buckets = 0 if query.k == 1 else min(query.n_classes or 4 * query.k, MOST_BUCKETS)
    n_buckets += n_buckets & 1  # they are counted in pairs
    for bucket in range(n_buckets):
        store(scratch.buckets, bucket, NO_LIMIT)
    limits = scales = sq_norms = pads = row_errors = spread(NO_LIMIT)
    n_hits = n_ranked = next_bucket = 0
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
                scales, sq_norms, lost = quantise(strip, origin, ROW_PEAK, ROW_SIGNS, scratch.words)
            else:
                sq_norms, lost = recenter(strip, origin, n_features, scratch.words), spread(0.0)
            row_errors = fma(rough_root(sq_norms + TINY), ROUNDING, errors + lost)
            pads = fma(sq_norms, 6 * gamma, TINY)
        first = layout.first_panels[node]
        n_panels = (tree.spans[node, 1] - tree.spans[node, 0] + CENTERS - 1) // CENTERS
        counts[PANELS] += n_panels
        panels = first, n_panels, n_words, upcoming[0], 0 if n_hits else upcoming[1]
        if quantised:
            _byte_panels(layout, panels, scales * -2.0, scratch)
        else:
            _float_panels(layout, panels, spread(-2.0), scratch)
        padded = sq_norms + pads
        best, closest = _key_panels(layout, first, n_panels, padded, eps, scratch)
        cancelled = 2.0 * pads * (1 / (1 - eps)) / rough_root(greatest(closest, 2.0 * pads))
        leaf = Leaf(first, sq_norms, padded, (row_errors + cancelled) * inflation, eps)
        limits = least(limits, best + leaf.errors + reach)
        n_near = _list_panels(leaf, n_panels, limits, scratch)
        if not n_near:
            continue
        if n_buckets and not query.n_classes:
            whole = n_panels >= 2 * query.k
            next_bucket = _fill_buckets(
                layout, leaf, n_near, whole, scratch, n_buckets, next_bucket
            )
            limits = _kth_bucket(scratch, n_buckets, query.k, limits)
            n_near = _list_panels(leaf, n_panels, limits, scratch)
        for start in range(0, n_near, _PANELS_AT_ONCE):
            near, n_before = scratch.panels[start : min(start + _PANELS_AT_ONCE, n_near)], n_hits
            n_hits = _list_hits(layout, leaf, near, limits, scratch, n_hits)
            for hit in range(n_before, n_hits):
                place = np.uint64(scratch.hits[np.uint64(hit)])
                lows, highs = _bounds(layout, leaf, place, scratch)
                store(scratch.lows, hit, lows)
                limits = least(limits, highs + reach)
                if n_buckets and query.n_classes:
                    bucket = codes[np.uint32(layout.cliques[place])] & (MOST_BUCKETS - 1)
                    store(scratch.buckets, bucket, least(load(scratch.buckets, bucket), highs))
            if query.n_classes >= query.k > 1 and n_hits > n_ranked + 2 * n_buckets:
                limits, n_ranked = _kth_bucket(scratch, n_buckets, query.k, limits), n_hits
    counts[HITS] += n_hits
    return n_hits, limits


def _panels_by(tile: Any) -> Any:
    @inlined
    def multiply(layout: Layout, panels: tuple[int, ...], factors: Lanes, scratch: Scratch) -> None:
        """Store a leaf's partials, and each panel's least in place of its key."""
        first, n_panels, n_words, ahead, n_bytes = panels
        stride = min(64, n_bytes // (n_panels * n_words) + 1) if n_bytes else 4 * CENTERS
        for panel in range(n_panels):
            at = np.uint64(first + panel)
            words, terms = layout.panels[at], layout.terms[at * np.uint64(CENTERS)]
            if not n_bytes:  # with no rows to fetch, fetch the panels, which may be far out
                ahead = address_of(words, 512)
            out = scratch.partials[np.uint64(panel * CENTERS)]
            smallest = tile(scratch.words, words, n_words, ahead, stride, terms, factors, out)
            store(scratch.panel_keys, panel, smallest)
            ahead += n_words * stride

    return multiply


_float_panels = _panels_by(float_tile)
_byte_panels = _panels_by(byte_tile) if HAS_BYTES else _float_panels


@inlined
def _key_panels(
    layout: Layout, first: int, n_panels: int, padded: Lanes, eps: float, scratch: Scratch
) -> tuple[Lanes, Lanes]:
    """Finish the panels' keys. Returns the least upper bound less `e_row`, and the least `S`."""
    best, closest = spread(NO_LIMIT), spread(PADDING)
    for panel in range(n_panels):
        at, squares = np.uint64(first + panel), load(scratch.panel_keys, panel) + padded
        keys = rough_root(squares) - layout.leads[at]
        store(scratch.panel_keys, panel, keys)
        best, closest = least(best, fma(keys, 1 + eps, layout.widths[at])), least(closest, squares)
    return best, closest


@inlined
def _bounds(layout: Layout, leaf: Leaf, place: int, scratch: Scratch) -> tuple[Lanes, Lanes]:
    """Lower and upper bounds on the gaps to one clique."""
    partials = load(scratch.partials, np.int64(place) - leaf.first_panel * CENTERS)
    keys = rough_root(partials + leaf.padded) - layout.terms[place, LEAD]
    highs = fma(keys, 1 + leaf.eps, leaf.errors + layout.terms[place, WIDTH])
    return keys * (1 - leaf.eps) - leaf.errors, highs


@inlined
def _list_panels(leaf: Leaf, n_panels: int, limits: Lanes, scratch: Scratch) -> int:
    """List the panels that may hold a hit. Writing all and counting some leaves no branches."""
    n_near, key_limits = 0, (limits + leaf.errors) * (1 / (1 - leaf.eps))
    for panel in range(n_panels):
        scratch.panels[np.uint64(n_near)] = panel
        n_near += at_most(load(scratch.panel_keys, panel), key_limits) != 0
    return n_near


@inlined
def _list_hits(
    layout: Layout, leaf: Leaf, near: np.ndarray, limits: Lanes, scratch: Scratch, n_hits: int
) -> int:
    """Append the hits in the `near` panels. The limits are squared to match."""
    key_limits = (limits + leaf.errors) * (1 / (1 - leaf.eps))
    for panel in near:
        roots = key_limits + layout.leads[np.uint64(leaf.first_panel + panel)]
        roots = least(greatest(roots * (1 / (1 - leaf.eps)), 0.0), FARTHEST)
        partial_limits = roots * roots - leaf.sq_norms
        for center in range(CENTERS):
            partials = load(scratch.partials, panel * CENTERS + center)
            scratch.hits[np.uint64(n_hits)] = (leaf.first_panel + panel) * CENTERS + center
            n_hits += at_most(partials, partial_limits) != 0
    return n_hits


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
                highs = _bounds(layout, leaf, place, scratch)[1]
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

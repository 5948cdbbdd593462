"""Screening a strip of rows: which cliques might be among the nearest? See `bounds.py`.

A *hit* is a place whose lower bound was within the limit for some row of the strip when its leaf
was screened. The limits only fall, so the hits include every clique that can matter.
"""

from typing import Any, NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import NO_LIMIT, PADDING, ROUNDING, tolerances
from knc_dask.search.kernels.lanes import (
    ROWS,
    Lanes,
    at_most,
    fma,
    greatest,
    inlined,
    least,
    load,
    root,
    spread,
    store,
)
from knc_dask.search.kernels.layout import (
    CENTERS,
    LARGEST_LEAF,
    LEAD,
    SCALE,
    SQ_NORM,
    WIDTH,
    Layout,
)
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.strips import ROW_PEAK, ROW_SIGNS, TINY, quantise, recenter
from knc_dask.search.kernels.tiles import byte_dots, float_dots, rough_root
from knc_dask.search.kernels.tree import Tree

HAS_BYTES = bool(PATH.dot)
MOST_K = 256
MOST_BUCKETS = 3 * MOST_K
STRIPS, PANELS, PACKINGS, BOXES, HITS, RECHECKS = range(6)


class Query(NamedTuple):
    k: int
    n_classes: int  # zero to rank cliques, not classes
    reach: float  # how far beyond the smallest gap to look
    wants_gaps: bool


class Scratch(NamedTuple):
    """One thread's memory. That which is as long as the model is touched only as far as needed."""

    strip: np.ndarray  # (width, ROWS)
    words: np.ndarray  # (width, ROWS)
    keys: np.ndarray  # (LARGEST_LEAF, ROWS)
    panel_keys: np.ndarray  # (panels, ROWS): the least key in each panel
    buckets: np.ndarray  # (MOST_BUCKETS, ROWS): least upper bounds of disjoint sets of cliques
    ranked: np.ndarray  # (MOST_K, ROWS)
    lows: np.ndarray  # (m, ROWS): the hits' lower bounds
    hits: np.ndarray  # (m,) int64: their places
    panels: np.ndarray  # (panels,) int64
    stack: np.ndarray  # (m,) int64: nodes still to visit


def new_scratch(n_cliques: int, width: int) -> Scratch:
    n_panels = LARGEST_LEAF // CENTERS
    sizes = [width, width, LARGEST_LEAF, n_panels, MOST_BUCKETS, MOST_K, n_cliques + CENTERS]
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
    scratch: Scratch,
    counts: np.ndarray,
) -> tuple[int, Lanes]:
    """List the hits of `scratch.strip`. Returns their number, and each row's final limit.

    `reach` is in the frame's units, and `errors` are those of placing the rows.
    """
    tree, strip, stack = layout.tree, scratch.strip, scratch.stack
    quantised, has_boxes = HAS_BYTES and layout.quantised, len(tree.lows) > 0
    gamma, eps, inflation = tolerances(n_features, quantised)
    n_buckets = 0 if query.k == 1 else min(query.n_classes or 3 * query.k, MOST_BUCKETS)
    can_rank = query.k <= min(n_buckets, MOST_K)
    for bucket in range(n_buckets):
        store(scratch.buckets, bucket, NO_LIMIT)
    limits = scales = sq_norms = pads = row_errors = spread(NO_LIMIT)
    n_hits = n_ranked = 0
    for depth in range(tree.n_roots):
        stack[depth] = depth
    depth = tree.n_roots
    while depth:
        depth -= 1
        node = stack[depth]
        if has_boxes and n_hits:
            counts[BOXES] += 1
            if not at_most(_box_bounds(strip, tree, node, inflation) - errors, limits):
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
                sq_norms, lost = recenter(strip, origin, scratch.words), spread(0.0)
            row_errors = fma(root(sq_norms), ROUNDING, errors + lost)
            pads = fma(sq_norms, 6 * gamma, TINY)
        first = layout.first_panels[node]
        n_panels = (tree.spans[node, 1] - tree.spans[node, 0] + CENTERS - 1) // CENTERS
        counts[PANELS] += n_panels
        if quantised:
            best, closest = _byte_keys(
                layout, first, n_panels, len(strip) // 4, scales, sq_norms + pads, eps, scratch
            )
        else:
            best, closest = _float_keys(
                layout, first, n_panels, n_features, scales, sq_norms + pads, eps, scratch
            )
        cancelled = 2.0 * pads / root(greatest(closest, 2.0 * pads))
        leaf_errors = (row_errors + cancelled) * inflation
        limits = least(limits, best + leaf_errors + reach)
        n_before = n_hits
        n_hits = _list_hits(first, n_panels, limits, leaf_errors, eps, scratch, n_hits)
        for hit in range(n_before, n_hits):
            place, keys = scratch.hits[hit], load(scratch.lows, hit)
            store(scratch.lows, hit, keys * (1 - eps) - leaf_errors)
            if n_buckets:
                highs = fma(keys, 1 + eps, leaf_errors + layout.terms[place, WIDTH])
                owner = codes[layout.cliques[place]] if query.n_classes else hit
                bucket = np.uint32(owner) % np.uint32(n_buckets)
                store(scratch.buckets, bucket, least(load(scratch.buckets, bucket), highs))
        # Ranking costs as much as many hits, so it is repeated only as they multiply.
        if can_rank and n_hits > n_ranked + n_ranked // 2:
            limits, n_ranked = least(limits, _kth_bucket(scratch, n_buckets, query.k)), n_hits
    if can_rank and n_hits > n_ranked:
        limits = least(limits, _kth_bucket(scratch, n_buckets, query.k))
    counts[HITS] += n_hits
    return n_hits, limits


@inlined
def _box_bounds(strip: np.ndarray, tree: Tree, node: int, inflation: float) -> Lanes:
    """Lower bounds on the gaps to all cliques in the node."""
    lows, highs = tree.lows[node], tree.highs[node]
    even = odd = spread(0.0)
    for pair in range(len(strip) // 2):
        j = 2 * pair
        a, b = load(strip, j), load(strip, j + 1)
        a = a - least(greatest(a, lows[j]), highs[j])
        b = b - least(greatest(b, lows[j + 1]), highs[j + 1])
        even, odd = fma(a, a, even), fma(b, b, odd)
    return root(even + odd) * (1 / inflation) - tree.radii[node] * inflation


def _keys_by(dots: Any, quantised: bool) -> Any:
    @inlined
    def write_keys(
        layout: Layout,
        first: int,
        n_panels: int,
        n_words: int,
        scales: Lanes,
        sq_norms: Lanes,
        eps: float,
        scratch: Scratch,
    ) -> tuple[Lanes, Lanes]:
        """Store a leaf's keys. Returns its least upper bound less `e_row`, and its least `S`."""
        best, closest = spread(NO_LIMIT), spread(0.0 if quantised else PADDING)
        factors = scales * -2.0 if quantised else spread(-2.0)
        panels, widths = layout.panels[first:], layout.widths[first:]
        terms = layout.terms[first * CENTERS :]
        for panel in range(n_panels):
            products = dots(scratch.words, panels[panel], n_words)
            smallest = spread(PADDING)
            for center in range(CENTERS):
                place = np.uint64(panel * CENTERS + center)
                product = products[center] * terms[place, SCALE] if quantised else products[center]
                squares = fma(product, factors, sq_norms + terms[place, SQ_NORM])
                keys = rough_root(squares, -terms[place, LEAD])
                store(scratch.keys, place, keys)
                smallest = least(smallest, keys) if center else keys
                if not quantised:
                    closest = least(closest, squares)
            store(scratch.panel_keys, panel, smallest)
            best = least(best, fma(smallest, 1 + eps, widths[panel]))
        return best, closest

    return write_keys


_float_keys = _keys_by(float_dots, False)
_byte_keys = _keys_by(byte_dots, True) if HAS_BYTES else _float_keys


@inlined
def _list_hits(
    first: int,
    n_panels: int,
    limits: Lanes,
    errors: Lanes,
    eps: float,
    scratch: Scratch,
    n_hits: int,
) -> int:
    """Append a leaf's hits and their keys. Writing all and counting some leaves no branches."""
    key_limits = (limits + errors) * (1 / (1 - eps))
    n_near = np.uint64(0)
    for panel in range(n_panels):
        scratch.panels[n_near] = panel
        n_near += np.uint64(at_most(load(scratch.panel_keys, panel), key_limits) != 0)
    for near in range(n_near):
        for center in range(CENTERS):
            place = scratch.panels[near] * CENTERS + center
            keys = load(scratch.keys, place)
            store(scratch.lows, n_hits, keys)
            scratch.hits[np.uint64(n_hits)] = first * CENTERS + place
            n_hits += at_most(keys, key_limits) != 0
    return n_hits


@inlined
def _kth_bucket(scratch: Scratch, n_buckets: int, k: int) -> Lanes:
    """Each row's `k`-th smallest bucket, by insertion."""
    for rank in range(k):
        store(scratch.ranked, rank, NO_LIMIT)
    for bucket in range(n_buckets):
        carried = load(scratch.buckets, bucket)
        if at_most(carried, load(scratch.ranked, k - 1)):
            for rank in range(min(k, bucket + 1)):
                held = load(scratch.ranked, rank)
                store(scratch.ranked, rank, least(held, carried))
                carried = greatest(held, carried)
    return load(scratch.ranked, k - 1)

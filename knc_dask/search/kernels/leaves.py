"""One leaf against one strip: its tiles, and the bounds of `bounds.py` that follow from them."""

from typing import Any, NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import FARTHEST, NO_LIMIT, PADDING
from knc_dask.search.kernels.lanes import (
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
)
from knc_dask.search.kernels.layout import CENTERS, Layout
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.query import Scratch
from knc_dask.search.kernels.tiles import LEAD, WIDTH, byte_tile, float_tile, rough_root

HAS_BYTES = bool(PATH.dot)


class Leaf(NamedTuple):
    """A strip as one leaf sees it."""

    first_panel: int
    sq_norms: Lanes
    padded: Lanes  # the same plus `pad`
    errors: Lanes  # `e_row`
    eps: float


def _panels_by(tile: Any) -> Any:
    @inlined
    def multiply(layout: Layout, panels: tuple[int, ...], factors: Lanes, scratch: Scratch) -> None:
        """Store a leaf's partials, and each panel's least in place of its key."""
        first, n_panels, n_words, ahead, n_bytes = panels
        rows = scratch.words[layout.first_word]
        stride = min(64, n_bytes // (n_panels * n_words) + 1) if n_bytes else 4 * CENTERS
        for panel in range(n_panels):
            at = np.uint64(first + panel)
            words, terms = layout.panels[at], layout.terms[at * np.uint64(CENTERS)]
            if not n_bytes:  # with no rows to fetch, fetch the panels, which may be far out
                ahead = address_of(words, 512)
            out = scratch.partials[np.uint64(panel * CENTERS)]
            smallest = tile(rows, words, n_words, ahead, stride, terms, factors, out)
            store(scratch.panel_keys, panel, smallest)
            ahead += n_words * stride

    return multiply


float_panels = _panels_by(float_tile)
byte_panels = _panels_by(byte_tile) if HAS_BYTES else float_panels


@inlined
def key_panels(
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
def gap_bounds(layout: Layout, leaf: Leaf, place: int, scratch: Scratch) -> tuple[Lanes, Lanes]:
    """Lower and upper bounds on the gaps to one clique."""
    partials = load(scratch.partials, np.int64(place) - leaf.first_panel * CENTERS)
    keys = rough_root(partials + leaf.padded) - layout.terms[place, LEAD]
    highs = fma(keys, 1 + leaf.eps, leaf.errors + layout.terms[place, WIDTH])
    return keys * (1 - leaf.eps) - leaf.errors, highs


@inlined
def list_panels(leaf: Leaf, n_panels: int, limits: Lanes, scratch: Scratch) -> int:
    """List the panels that may hold a hit. Writing all and counting some leaves no branches."""
    n_near, key_limits = 0, (limits + leaf.errors) * (1 / (1 - leaf.eps))
    for panel in range(n_panels):
        scratch.panels[np.uint64(n_near)] = panel
        n_near += at_most(load(scratch.panel_keys, panel), key_limits) != 0
    return n_near


@inlined
def list_hits(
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

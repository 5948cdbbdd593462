"""Centres packed into panels for one tile, leaf by leaf."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.bounds import PADDING, ROUNDING, tolerances
from knc_dask.search.kernels.frame import Frame
from knc_dask.search.kernels.lanes import ROWS, entry, fma, inlined, load, root, spread, store
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.strips import (
    CENTER_PEAK,
    CHUNK_WORDS,
    ROW_SIGNS,
    SHORT_SUMS,
    SIGNED,
    fill_strip,
    quantise,
    recenter,
)
from knc_dask.search.kernels.tiles import LEAD, SCALE, SQ_NORM, WIDTH
from knc_dask.search.kernels.tree import Tree, grow_tree, plain_list

CENTERS = PATH.centers

LARGEST_LEAF = 1024 // CENTERS * CENTERS  # a strip's keys for one leaf stay near the core


class Layout(NamedTuple):
    """Each leaf has whole panels of `CENTERS` places. `bounds.py` explains the terms."""

    quantised: bool
    first_word: int  # the centres are rounded to zero before it
    tree: Tree
    first_panels: np.ndarray  # (nodes,) int64
    panels: np.ndarray  # (panels, words) int32, or the bits of float32
    terms: np.ndarray  # (places, 4) float32: SCALE, SQ_NORM, LEAD, WIDTH
    leads: np.ndarray  # (panels,) float32: a LEAD and a WIDTH that hold for a whole panel
    widths: np.ndarray
    cliques: np.ndarray  # (places,) int32: the clique in each place


def pack(centers: np.ndarray, frame: Frame, quantised: bool, leaf_size: int | None) -> Layout:
    """Pack as bytes or float32, in a tree's leaves or, with no `leaf_size`, in a plain list.

    Within a leaf the cliques go by radius, so that one radius nearly serves for a whole panel.
    """
    n_cliques, n_features = centers.shape
    if leaf_size is None:
        tree, order = plain_list(n_cliques, frame.width, LARGEST_LEAF), frame.radii.argsort()
    else:
        tree, order = grow_tree(frame.place(centers), frame.radii, leaf_size)
        starts = np.unique(tree.spans[:, 0])
        leaves = starts.searchsorted(np.arange(n_cliques), "right")
        order = order[np.lexsort((frame.radii[order], leaves))]
    is_leaf = tree.children == np.arange(len(tree.children))
    n_panels = -((tree.spans[:, 0] - tree.spans[:, 1]) // CENTERS) * is_leaf
    total = n_panels.sum()
    # What is quiet in the whole model need not be so beside the distances within a leaf.
    first_word = frame.n_quiet_words if quantised and leaf_size is None else 0
    n_words = frame.width // 4 - first_word
    n_lines = n_words + -(-n_words // CHUNK_WORDS) if quantised else n_features
    layout = Layout(
        quantised,
        first_word,
        tree,
        n_panels.cumsum() - n_panels,
        np.zeros((total, n_lines * CENTERS), np.int32),
        np.zeros((total * CENTERS, 4), np.float32),
        np.zeros(total, np.float32),
        np.full(total, -np.inf, np.float32),
        np.zeros(total * CENTERS, np.int32),
    )
    layout.terms[:, SQ_NORM], layout.terms[:, LEAD] = PADDING, -PADDING
    strip, words = np.zeros((2, frame.width, ROWS), np.float32)
    scratch = strip, words, words.view(np.int32), np.empty((3, ROWS), np.float32)
    starts = np.empty(ROWS, np.int64)
    _pack(centers, frame.radii, order, frame.table, frame.slots, layout, starts, *scratch)
    return layout


@entry
def _pack(
    centers: np.ndarray,
    radii: np.ndarray,
    order: np.ndarray,
    table: np.ndarray,
    slots: np.ndarray,
    layout: Layout,
    starts: np.ndarray,
    strip: np.ndarray,
    words: np.ndarray,
    word_bits: np.ndarray,
    measures: np.ndarray,
) -> None:
    tree, n_features = layout.tree, centers.shape[1]
    _, eps, inflation = tolerances(n_features, layout.quantised)
    for node in range(len(tree.children)):
        if tree.children[node] != node:
            continue
        origin = tree.origins[node if len(tree.lows) else 0]
        start, stop = tree.spans[node, 0], tree.spans[node, 1]
        for first in range(start, stop, ROWS):
            for lane in range(ROWS):
                starts[lane] = order[min(first + lane, stop - 1)] * n_features
            fill_strip(centers, starts, table, slots, strip)
            if layout.quantised:
                signs, sq_dropped = np.int64(SIGNED), spread(0.0)
                for j in range(4 * layout.first_word):
                    sq_dropped = fma(load(strip, j), load(strip, j), sq_dropped)
                    store(strip, j, 0.0)
                scales, sq_norms, errors = quantise(strip, origin, CENTER_PEAK, signs, words)
                errors = root(fma(errors, errors, sq_dropped))
            else:
                sq_norms = recenter(strip, origin, n_features, words)
                scales = errors = sq_norms * 0.0
            store(measures, 0, scales)
            store(measures, 1, sq_norms)
            store(measures, 2, errors)
            for lane in range(min(ROWS, stop - first)):
                place = layout.first_panels[node] * CENTERS + first - start + lane
                clique, panel = order[first + lane], place // CENTERS
                column = layout.panels[panel, place % CENTERS :]
                if layout.quantised:
                    _copy_bytes(word_bits[layout.first_word : len(strip) // 4], lane, column)
                else:
                    for j in range(n_features):
                        column[j * CENTERS] = word_bits[j, lane]
                radius, sq_norm = radii[clique], measures[1, lane]
                error = measures[2, lane] * inflation + ROUNDING * (np.sqrt(sq_norm) + radius)
                lead = (radius + error) / (1 - eps)
                terms = layout.terms[place]
                terms[SCALE], terms[SQ_NORM], terms[LEAD] = measures[0, lane], sq_norm, lead
                terms[WIDTH] = (1 + eps) * lead - radius + error
                layout.leads[panel] = max(layout.leads[panel], terms[LEAD])
                layout.widths[panel] = max(layout.widths[panel], error - radius)
                layout.cliques[place] = clique
    for panel in range(len(layout.leads)):
        layout.widths[panel] += (1 + eps + ROUNDING) * layout.leads[panel]


@inlined
def _copy_bytes(words: np.ndarray, lane: int, column: np.ndarray) -> None:
    """Lay one centre's words down its column of a panel, each chunk after its start value."""
    n_words, line = len(words), 0
    for chunk in range(0, n_words, CHUNK_WORDS):
        first_line, low, high = line, 0, 0
        for at in range(chunk, min(chunk + CHUNK_WORDS, n_words)):
            word = words[at, lane]
            line += CENTERS
            column[line] = word
            low += int(np.int8(word)) + int(np.int8(word >> 8))
            high += int(np.int8(word >> 16)) + int(np.int8(word >> 24))
        line += CENTERS
        if SHORT_SUMS:
            column[first_line] = (-128 * low) & 0xFFFF | (-128 * high) << 16
        elif not ROW_SIGNS:
            column[first_line] = -128 * (low + high)

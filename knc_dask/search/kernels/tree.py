"""A k-d tree over the centres, whose boxes let a strip of rows skip whole groups of cliques."""

from typing import NamedTuple

import numpy as np

from knc_dask.search.kernels.lanes import (
    Lanes,
    at_most,
    entry,
    fma,
    greatest,
    inlined,
    least,
    load,
    spread,
)

_SPLIT_SAMPLE = 64
_ROUTE_ROWS = 256


class Tree(NamedTuple):
    """Nodes in the frame. The first `n_roots` hold every clique between them."""

    n_roots: int
    spans: np.ndarray  # (nodes, 2) int64: each node's range in the tree's order of the cliques
    children: np.ndarray  # (nodes,) int32: the lower child, next to the upper; a leaf has itself
    axes: np.ndarray  # (nodes,) int32
    cuts: np.ndarray  # (nodes,) float32: the upper child holds what is above; infinite for a leaf
    origins: np.ndarray  # (nodes, width) float32; one row of zeros if there are no boxes
    lows: np.ndarray  # (nodes, width) float32; empty if there are no boxes
    highs: np.ndarray
    radii: np.ndarray  # (nodes,) float32: the largest in each node


def plain_list(n_cliques: int, width: int, leaf_size: int) -> Tree:
    """Leaves alone, none of which is ever skipped."""
    starts = np.arange(0, n_cliques, leaf_size)
    spans = np.stack([starts, np.minimum(starts + leaf_size, n_cliques)], axis=1)
    leaves, origin = np.arange(len(spans), dtype=np.int32), np.zeros((1, width), np.float32)
    no_boxes, nothing = origin[:0], origin[0, :0]
    return Tree(len(spans), spans, leaves, leaves, nothing, origin, no_boxes, no_boxes, nothing)


def grow_tree(points: np.ndarray, radii: np.ndarray, leaf_size: int) -> tuple[Tree, np.ndarray]:
    """A tree over centres in the frame, and its order of them."""
    order, most = np.arange(len(points)), 2 * len(points)
    spans, cuts = np.empty((most, 2), np.int64), np.empty(most, np.float32)
    children, axes = np.empty((2, most), np.int32)
    moments = np.empty((2, points.shape[1]))
    n_nodes = _split(points, leaf_size, order, moments, spans, children, axes, cuts)
    spans, cuts = spans[:n_nodes].copy(), cuts[:n_nodes].copy()
    children, axes = children[:n_nodes].copy(), axes[:n_nodes].copy()
    origins, lows, highs = np.zeros((3, n_nodes, points.shape[1]), np.float32)
    tree = Tree(1, spans, children, axes, cuts, origins, lows, highs, np.zeros(n_nodes, np.float32))
    _measure(points, radii, order, tree)
    return tree, order


@entry
def _split(
    points: np.ndarray,
    leaf_size: int,
    order: np.ndarray,
    moments: np.ndarray,
    spans: np.ndarray,
    children: np.ndarray,
    axes: np.ndarray,
    cuts: np.ndarray,
) -> int:
    """Cut at the mean of the most varied feature: unlike a median, it parts one-hot columns."""
    spans[0, 0], spans[0, 1] = 0, len(points)
    node, n_nodes = 0, 1
    while node < n_nodes:
        start, stop = spans[node, 0], spans[node, 1]
        children[node], axes[node], cuts[node] = node, 0, np.inf
        if stop - start > leaf_size:
            sample = range(start, stop, (stop - start) // _SPLIT_SAMPLE + 1)
            first, widest, axis = order[start], 0.0, 0
            for j in range(points.shape[1]):
                moments[0, j] = moments[1, j] = 0.0
            for at in sample:
                i = order[at]
                for j in range(points.shape[1]):
                    offset = np.float64(points[i, j] - points[first, j])
                    moments[0, j] += offset
                    moments[1, j] += offset * offset
            for j in range(points.shape[1]):
                variation = moments[1, j] * len(sample) - moments[0, j] * moments[0, j]
                if variation > widest:
                    widest, axis = variation, j
            cut = np.float32(points[first, axis] + moments[0, axis] / len(sample))
            middle = start
            for at in range(start, stop):
                i = order[at]
                order[at] = order[middle]
                order[middle] = i
                middle += points[i, axis] <= cut
            if not start < middle < stop:  # the centres coincide; any halves will do
                middle = (start + stop) // 2
            children[node], axes[node], cuts[node] = n_nodes, axis, cut
            spans[n_nodes, 0], spans[n_nodes, 1] = start, middle
            spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = middle, stop
            n_nodes += 2
        node += 1
    return n_nodes


@entry
def _measure(points: np.ndarray, radii: np.ndarray, order: np.ndarray, tree: Tree) -> None:
    """Fill in the leaves' origins, and every node's box and largest radius."""
    lows, highs = tree.lows, tree.highs
    for node in range(len(lows) - 1, -1, -1):
        child, start, stop = tree.children[node], tree.spans[node, 0], tree.spans[node, 1]
        if child != node:
            tree.radii[node] = max(tree.radii[child], tree.radii[child + 1])
            for j in range(points.shape[1]):
                lows[node, j] = min(lows[child, j], lows[child + 1, j])
                highs[node, j] = max(highs[child, j], highs[child + 1, j])
            continue
        for j in range(points.shape[1]):
            lows[node, j], highs[node, j] = np.inf, -np.inf
        share = np.float32(1 / (stop - start))
        for at in range(start, stop):
            i = order[at]
            tree.radii[node] = max(tree.radii[node], np.float32(radii[i]))
            for j in range(points.shape[1]):
                lows[node, j] = min(lows[node, j], points[i, j])
                highs[node, j] = max(highs[node, j], points[i, j])
                tree.origins[node, j] += points[i, j] * share


@inlined
def may_hold(
    tree: Tree, node: int, strip: np.ndarray, n_features: int, limits: Lanes, inflation: float
) -> bool:
    """Whether a clique in the node could be within the limit of some row of the strip."""
    lows, highs = tree.lows[np.uint64(node)], tree.highs[np.uint64(node)]
    even = odd = spread(0.0)
    for pair in range((n_features + 1) >> 1):
        j = 2 * pair
        a, b = load(strip, j), load(strip, j + 1)
        a = a - least(greatest(a, lows[j]), highs[j])
        b = b - least(greatest(b, lows[j + 1]), highs[j + 1])
        even, odd = fma(a, a, even), fma(b, b, odd)
    reaches = (limits + tree.radii[np.uint64(node)] * inflation) * inflation
    return at_most(even + odd, reaches * greatest(reaches, -1.0 * reaches)) != 0


def sort_rows(tree: Tree, X: np.ndarray, table: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """An order of the rows in which neighbours fall in the same or nearby leaves.

    `table` and `slots` are a `Placing`'s. Only speed depends on the order.
    """
    features = slots.argsort()[np.minimum(tree.axes, len(slots) - 1)].astype(np.uint32)
    with np.errstate(all="ignore"):
        cuts = tree.cuts / table[1, features] + table[0, features]
    cuts[np.isinf(tree.cuts)] = np.inf
    ranks = np.unique(tree.spans[:, 0], return_inverse=True)[1]
    nodes, order = np.zeros(len(X), np.uint32), np.empty(len(X), np.int32)
    _route(X, tree.children.view(np.uint32), features, cuts, nodes)
    _counting_sort(nodes, ranks.astype(np.uint32), np.zeros(len(ranks) + 1, np.uint32), order)
    return order


@entry
def _route(
    X: np.ndarray, children: np.ndarray, features: np.ndarray, cuts: np.ndarray, nodes: np.ndarray
) -> None:
    """Send the rows down a level at a time, which leaves no branch to mispredict."""
    for start in range(0, len(X), _ROUTE_ROWS):
        moved = True
        while moved:
            moved = False
            for i in range(np.uint64(start), np.uint64(min(start + _ROUTE_ROWS, len(X)))):
                node = nodes[i]
                nodes[i] = children[node] + np.uint32(X[i, features[node]] > cuts[node])
                moved |= nodes[i] != node


@entry
def _counting_sort(
    nodes: np.ndarray, ranks: np.ndarray, starts: np.ndarray, order: np.ndarray
) -> None:
    for i in range(len(nodes)):
        starts[ranks[nodes[i]] + 1] += 1
    for rank in range(1, len(starts)):
        starts[rank] += starts[rank - 1]
    for i in range(len(nodes)):
        rank = ranks[nodes[i]]
        order[starts[rank]] = i
        starts[rank] += 1

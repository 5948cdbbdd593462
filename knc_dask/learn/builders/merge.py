"""`merge`: one clique per row, with close pairs merged until the budget is met."""

import numpy as np

from knc_dask.learn.builders.base import Draft, Job
from knc_dask.learn.builders.groups import nearest, own_means
from knc_dask.search.jit import kernel

_BLOCK = 256  # cliques that are compared pair by pair
_SHRINK = 4  # times fewer cliques after each round


def build(job: Job) -> Draft:
    """Ward's method: merge the pair that adds the least squared error. Exact up to 256 rows.

    Beyond that, pairs are sought within blocks of nearby cliques, drawn afresh each round, which
    keeps the time linear in the rows.
    """
    centers, weights = job.Z, job.weights
    while len(centers) > job.budget:
        m = len(centers)
        targets, costs = np.empty(m, np.intp), np.empty(m)
        for block in _blocks(centers, job):
            offsets = centers[block] - centers[block[0]].astype(np.float64)
            into, costs[block] = _ward(offsets @ offsets.T, weights[block])
            targets[block] = block[into]
        kept = np.sort(np.argsort(costs, kind="stable")[-max(job.budget, m // _SHRINK) :])
        targets[kept] = kept
        while (targets != targets[targets]).any():
            targets = targets[targets]
        owners = np.searchsorted(kept, targets).astype(np.int32)
        centers = own_means(centers, weights, centers[kept].astype(np.float64), owners)
        weights = np.bincount(owners, weights)
    return Draft(centers.astype(np.float64))


def _blocks(centers: np.ndarray, job: Job) -> list[np.ndarray]:
    """Indices in blocks of at most `_BLOCK`, with those nearest the same random pivot together."""
    m = len(centers)
    n_blocks = -(-m // _BLOCK)
    pivots = centers[job.rng.choice(m, min(2 * n_blocks - 1, max(job.budget, 16)), replace=False)]
    return np.array_split(np.argsort(nearest(pivots, centers), kind="stable"), n_blocks)


@kernel
def _ward(products: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge points into one, given their dot products, by following chains of nearest neighbours.

    Returns the point that each was merged into and at what cost, which is infinite for the last.
    Uses up `weights`.
    """
    m = len(weights)
    pairs = np.empty((m, m))
    for a in range(m):
        for b in range(m):
            square = max(products[a, a] + products[b, b] - 2 * products[a, b], 0.0)
            pairs[a, b] = square / (1 / weights[a] + 1 / weights[b])
    into, costs = np.empty(m, np.intp), np.empty(m)
    into[0], costs[0] = 0, np.inf
    chain, top = np.zeros(m + 1, np.intp), 0  # point 0 outlives every merge, so chains start there
    for _ in range(m - 1):
        while True:
            a = chain[top]
            b = chain[top - 1] if top else -1
            for c in range(m):
                if c != a and weights[c] > 0 and (b < 0 or pairs[a, c] < pairs[a, b]):
                    b = c
            if top == m or (top and b == chain[top - 1]):
                break
            top += 1
            chain[top] = b
        top = max(top - 2, 0)
        a, b = min(a, b), max(a, b)
        into[b], costs[b] = a, pairs[a, b]
        for c in range(m):
            if c != a and c != b and weights[c] > 0:
                pairs[a, c] = pairs[c, a] = (
                    (weights[a] + weights[c]) * pairs[a, c]
                    + (weights[b] + weights[c]) * pairs[b, c]
                    - weights[c] * costs[b]
                ) / (weights[a] + weights[b] + weights[c])
        weights[a] += weights[b]
        weights[b] = 0
    return into, costs

"""Balls round the nearest rows of a point, which is how builders find dense places."""

import numpy as np

from knc_dask.learn.builders.groups import own_means
from knc_dask.learn.builders.sampling import resample
from knc_dask.search.index import Index

_PROBES = 32  # sampled rows in a ball whose density is being judged
_STARTS = 16  # beyond those for each ball that is wanted


def member_means(Z: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each line of `members`, `(m, k)`, the mean of those rows."""
    owners = np.repeat(np.arange(len(members), dtype=np.int32), members.shape[1])
    firsts = Z[members[:, 0]].astype(np.float64)
    return own_means(Z[members.ravel()], np.ones(members.size), firsts, owners)


def densest_balls(
    Z: np.ndarray, weights: np.ndarray, share: float, wanted: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Centres and radii of up to `wanted` small balls that each hold about `share` of the weight.

    The ball round all rows, and balls round random ones, are shrunk and moved to the mean of
    what they hold. The smallest that have few rows in common are returned, smallest first.
    """
    sample = Z[resample(weights, max(256, int(_PROBES / share)), rng)]
    n = len(sample)
    k = max(1, round(share * n))
    starts = sample[rng.permutation(n)[: 2 * wanted + _STARTS]]
    centers = np.concatenate([member_means(sample, np.arange(n)[None]), starts])
    index = Index(sample)
    for size in (k + k // 2, k):
        centers = member_means(sample, index.search(centers, size)[1])
    distances, members = index.search(centers, k)

    chosen, taken = [], np.zeros(n, bool)
    for ball in np.argsort(distances[:, -1], kind="stable"):
        if taken[members[ball]].mean() <= 0.25:
            chosen.append(ball)
            taken[members[ball]] = True
            if len(chosen) == wanted:
                break
    return centers[chosen], distances[chosen, -1]

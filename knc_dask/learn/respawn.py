"""Moving the cliques that the model would miss least to where it makes mistakes."""

from dataclasses import dataclass

import numpy as np

from knc_dask.learn.budget import places
from knc_dask.learn.frame import State
from knc_dask.learn.shortlist import Shortlist

_TURNOVER = 0.08  # of the cliques, at most, in one round
_REACH = 0.3  # units from the rival, which keeps radii alike
_LEAST_GAIN = 2.0  # rows


@dataclass(frozen=True, eq=False)
class Needs:
    """What some rows say of the `m` cliques, and `p` new ones that they ask for."""

    worth: np.ndarray  # (m,) weight of the rows that would be lost without each
    gains: np.ndarray  # (p,) weight of the mistakes that each new one mends, less those it makes
    rivals: np.ndarray  # (p,) the clique that makes those mistakes
    codes: np.ndarray  # (p,)
    centers: np.ndarray  # (p, d)
    radii: np.ndarray  # (p,)


def find_needs(
    Z: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    found: Shortlist,
    state: State,
    temperature: float,
    lanes: int,
) -> Needs:
    """Group mistakes by true class and winning clique. A new clique starts a little way from that
    clique towards the group's mean, with the radius that gains most among the rows nearby.
    """
    m = len(state.codes)
    wrong = np.flatnonzero(found.own_gaps > found.rival_gaps)
    keys = codes[wrong].astype(np.int64) * m + found.lists[wrong, 0]
    keys, groups = np.unique(keys, return_inverse=True)
    sizes = np.bincount(groups, weights[wrong], len(keys))
    best = np.argsort(-sizes, kind="stable")[: -(-_quota(m) // lanes)]
    keys = keys[best[sizes[best] >= _LEAST_GAIN]]
    new_codes, rivals = np.divmod(keys, m)
    centers, radii, gains = state.centers[rivals], state.radii[rivals], np.zeros(len(keys))
    listers = found.lists[:, :3].ravel()
    order = np.argsort(listers, kind="stable")
    spans = np.searchsorted(listers[order], np.add.outer(rivals, [0, 1]))
    for at, (start, stop) in enumerate(spans):
        near = order[start:stop] // (len(listers) // len(Z))
        points, right, same = Z[near], found.own[near, 0], codes[near] == new_codes[at]
        way = points[same & (found.lists[near, 0] == rivals[at])].mean(0) - centers[at]
        centers[at] += way * min(0.5, _REACH / (np.sqrt(way @ way) + 1e-9))
        points -= centers[at]
        reach = np.sqrt(np.einsum("ij,ij->i", points, points)) - found.gaps[near, 0]
        taken = np.argsort(reach, kind="stable")
        balance = np.cumsum((weights[near] * (same.astype(int) - right))[taken])
        last = balance.argmax()
        radii[at], gains[at] = reach[taken[last]], balance[last]
    return Needs(_worth(found, weights, temperature, m), gains, rivals, new_codes, centers, radii)


def respawn(state: State, needs: list[Needs], least: np.ndarray, most: np.ndarray) -> None:
    """Swap, in place, while a new clique promises twice the worth of the idlest.

    Class `c` keeps from `least[c]` to `most[c]` cliques; where those are equal, it swaps its own.
    """
    worth = np.sum([need.worth for need in needs], axis=0)
    sizes = np.bincount(state.codes, minlength=len(least))
    order = np.argsort(worth, kind="stable")
    idle = order[places(state.codes[order]) < sizes[state.codes[order]] - 1]
    idle = idle[: max(2 * _quota(len(worth)), 256)]
    offers = [(need, at) for need in needs for at in range(len(need.gains))]
    offers.sort(key=lambda offer: -offer[0].gains[offer[1]])
    served = set()
    for need, at in offers[: _quota(len(worth))]:
        code, donors = need.codes[at], state.codes[idle]
        free = (donors == code) | ((sizes[donors] > least[donors]) & (sizes[code] < most[code]))
        free &= 2 * worth[idle] <= need.gains[at]
        if need.gains[at] <= 0 or not free.any() or (code, need.rivals[at]) in served:
            continue
        served.add((code, need.rivals[at]))
        j, idle = idle[free.argmax()], np.delete(idle, free.argmax())
        sizes[state.codes[j]] -= 1
        sizes[code] += 1
        state.centers[j], state.radii[j], state.codes[j] = need.centers[at], need.radii[at], code
        state.energies[j] = state.energies[need.rivals[at]]


def _worth(found: Shortlist, weights: np.ndarray, temperature: float, m: int) -> np.ndarray:
    """How much less surely its rows would be right if each clique left them to the next best."""
    rows, first = np.arange(len(weights)), found.own.argmax(1)
    others = np.where(found.own, found.gaps, np.inf)
    others[rows, first] = np.inf
    fallback = np.minimum(others.min(1), found.gaps[:, -1] + 2 * temperature)
    now, without = np.tanh((found.rival_gaps - [found.own_gaps, fallback]) / temperature / 2)
    return np.bincount(found.lists[rows, first], weights * (now - without) / 2, m)


def _quota(n_cliques: int) -> int:
    return max(1, int(_TURNOVER * n_cliques))

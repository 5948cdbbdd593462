"""The inner loops of refinement: one gradient step for each row, on a short list of cliques."""

import numpy as np

from knc_dask.search.jit import fast_kernel

HORIZON = 5.0  # temperatures: a clique that trails by this has under 1% of the leader's pull


@fast_kernel
def _distance(z: np.ndarray, centers: np.ndarray, j: int) -> float:
    total = np.float32(0)
    for f in range(len(z)):
        step = z[f] - centers[j, f]
        total += step * step
    return np.sqrt(total)


@fast_kernel
def add_own(
    Z: np.ndarray,
    rows: np.ndarray,
    spans: np.ndarray,
    members: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    own: np.ndarray,
    gaps: np.ndarray,
    lists: np.ndarray,
) -> None:
    """For each of `rows`, replace the last rival on its list by the nearest unlisted clique among
    `members[start:stop]`, where `spans` holds the starts and the stops.
    """
    z = np.empty(Z.shape[1], np.float32)
    for at in range(len(rows)):
        i, last = rows[at], lists.shape[1] - 1
        while own[i, last]:
            last -= 1
        for f in range(len(z)):
            z[f] = Z[i, f]
        for place in range(spans[0, at], spans[1, at]):
            j = members[place]
            gap = _distance(z, centers, j) - radii[j]
            if not own[i, last] or gap < gaps[i, last]:
                listed = False
                for s in range(lists.shape[1]):
                    listed |= lists[i, s] == j
                if not listed:
                    own[i, last], gaps[i, last], lists[i, last] = True, gap, j


@fast_kernel
def descend(
    Z: np.ndarray,
    weights: np.ndarray,
    lists: np.ndarray,
    own: np.ndarray,
    turns: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    energies: np.ndarray,
    pulls: np.ndarray,
    temperature: float,
    margin: float,
    noise: float,
    doubt: float,
    step: float,
    radius_step: float,
) -> None:
    """Step `centers`, `radii` and `energies` in place, once for each column of `turns`.

    A turn is a row, two more rows whose difference times `noise` is added to it, and how many of
    the nearest cliques to ignore on each side. Each other clique on the row's list scores
    `-(gap + margin * own) / temperature`. With `mass` the softmax's share on the row's class, the
    loss is `-log(mass + doubt)`, which gives up on rows that are probably mislabelled. A step is
    divided by the root of the clique's energy, its sum of squared gradients, so that busy and quiet
    cliques move alike. `pulls` receives each gradient: positive draws the clique towards the row.
    """
    k = lists.shape[1]
    z = np.empty(Z.shape[1], np.float32)
    distances, scores = np.empty(k, np.float32), np.empty(k, np.float32)
    for at in range(turns.shape[1]):
        i, plus, minus = turns[0, at], turns[1, at], turns[2, at]
        for f in range(len(z)):
            z[f] = Z[i, f] + np.float32(noise) * (Z[plus, f] - Z[minus, f])
        for s in range(k):
            distances[s] = _distance(z, centers, lists[i, s])
            scores[s] = distances[s] - radii[lists[i, s]]
            pulls[i, s] = 0

        best_own = best_rival = np.inf
        first_own = first_rival = 0
        for ignored in range(turns[3, at] + 1):
            if ignored:
                scores[first_own] = scores[first_rival] = np.inf
            best_own = best_rival = np.inf
            for s in range(k):
                if own[i, s] and scores[s] < best_own:
                    best_own, first_own = scores[s], s
                if not own[i, s] and scores[s] < best_rival:
                    best_rival, first_rival = scores[s], s
        lead = (best_rival - best_own - margin) / temperature
        if not lead < HORIZON:
            continue

        own_sum = rival_sum = 0.0
        for s in range(k):
            lag = (scores[s] - (best_own if own[i, s] else best_rival)) / temperature
            scores[s] = np.exp(np.float32(-lag)) if lag < HORIZON else 0
            own_sum += scores[s] if own[i, s] else 0
            rival_sum += 0 if own[i, s] else scores[s]
        mass = own_sum / (own_sum + rival_sum * np.exp(min(-lead, 50.0)))
        force = (1 - mass) * mass / (mass + doubt)
        for s in range(k):
            pull = force * scores[s] / (own_sum if own[i, s] else -rival_sum)
            if abs(pull) < 0.01:
                continue
            j, pull = lists[i, s], pull * weights[i]
            pulls[i, s] = pull
            energies[j] += pull * pull
            move = pull / np.sqrt(energies[j] + 1)
            radii[j] += radius_step * move
            share = np.float32(step * move / max(distances[s], step))
            for f in range(len(z)):
                centers[j, f] += share * (z[f] - centers[j, f])

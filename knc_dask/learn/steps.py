"""The inner loops of refinement: one gradient step for each row, on a short list of cliques."""

import numpy as np

from knc_dask.search.jit import fast_kernel

# A clique that trails by this many temperatures has under 1% of the leader's pull.
_HORIZON = 5.0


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
    starts: np.ndarray,
    stops: np.ndarray,
    members: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    gaps: np.ndarray,
    lists: np.ndarray,
) -> None:
    """End the list of each of `rows` with its nearest clique among `members[start:stop]`."""
    for at in range(len(rows)):
        i = rows[at]
        gaps[i, -1] = np.inf
        for place in range(starts[at], stops[at]):
            j = members[place]
            gap = _distance(Z[i], centers, j) - radii[j]
            if gap <= gaps[i, -1]:
                gaps[i, -1], lists[i, -1] = gap, j


@fast_kernel
def descend(
    Z: np.ndarray,
    row_codes: np.ndarray,
    weights: np.ndarray,
    lists: np.ndarray,
    order: np.ndarray,
    jitter: np.ndarray,
    jitter_at: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    codes: np.ndarray,
    energies: np.ndarray,
    pulls: np.ndarray,
    temperature: float,
    margin: float,
    doubt: float,
    step: float,
    radius_step: float,
) -> None:
    """Step `centers`, `radii` and `energies` in place, once for each row in `order`.

    Each clique on the row's list (which ends at the first -1) scores
    `-(gap + margin * [same class]) / temperature`. With `own` the softmax mass on the row's class,
    the loss is `-log(own + doubt)`, which gives up on rows that are probably mislabelled. A step is
    divided by the root of the clique's energy, its sum of squared gradients, so that busy and quiet
    cliques move alike. `pulls` receives each gradient: positive draws the clique towards the row.
    """
    z = np.empty(Z.shape[1], np.float32)
    distances = np.empty(lists.shape[1], np.float32)
    scores = np.empty(lists.shape[1], np.float32)
    for at in range(len(order)):
        i = order[at]
        noise = jitter[jitter_at[at] :]
        for f in range(len(z)):
            z[f] = Z[i, f] + noise[f]
        size, best_own, best_other = 0, np.inf, np.inf
        while size < lists.shape[1] and lists[i, size] >= 0:
            j = lists[i, size]
            distances[size] = _distance(z, centers, j)
            scores[size] = distances[size] - radii[j]
            if codes[j] == row_codes[i]:
                best_own = min(best_own, scores[size])
            else:
                best_other = min(best_other, scores[size])
            pulls[i, size] = 0
            size += 1
        lead = (best_other - best_own - margin) / temperature
        if not lead < _HORIZON:
            continue
        own, other = 0.0, 0.0
        for s in range(size):
            same = codes[lists[i, s]] == row_codes[i]
            lag = (scores[s] - (best_own if same else best_other)) / temperature
            scores[s] = np.exp(np.float32(-lag)) if lag < _HORIZON else 0
            own += scores[s] if same else 0
            other += 0 if same else scores[s]
        mass = own / (own + other * np.exp(min(-lead, 50.0)))
        force = (1 - mass) * mass / (mass + doubt)
        for s in range(size):
            j = lists[i, s]
            pull = force * scores[s] * (1 / own if codes[j] == row_codes[i] else -1 / other)
            if abs(pull) < 0.01:
                continue
            pull *= weights[i]
            pulls[i, s] = pull
            energies[j] += pull * pull
            move = pull / np.sqrt(energies[j] + 1)
            radii[j] += radius_step * move
            share = np.float32(step * move / max(distances[s], step))
            for f in range(len(z)):
                centers[j, f] += share * (z[f] - centers[j, f])

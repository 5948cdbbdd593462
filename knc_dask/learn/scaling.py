"""Fitting each kind of scaling, and choosing among them."""

import dataclasses

import numpy as np

from knc_dask.learn.verdict import clearly_better
from knc_dask.model.profile import Profile
from knc_dask.model.rows import Rows
from knc_dask.model.scaling import Scaling
from knc_dask.search.index import Index
from knc_dask.search.scale import apply_scaling

KINDS = ("standard", "none", "log", "rank")
_CHEAP_WIDTH = 64
_LONG_TAIL = 15  # deviations from end to end; a billion normal values span about 12
_KNOTS = 256
_KNOT_CELLS = 2**19
_PROBE_WORK = 2**31  # rows x rows x features


def fit_scaling(rows: Rows, kind: str, profile: Profile) -> Scaling:
    """A scaling of that kind, from the statistics of all rows and the quantiles of a sample."""
    means, deviations = profile.means, profile.deviations
    if kind == "none":
        return Scaling.identity(len(means))
    if kind == "standard":
        return Scaling(kind, means, _reciprocal(deviations), np.ones(len(means)))
    columns = np.sort(rows.X.T, kind="stable" if rows.X.dtype == np.uint8 else None)
    if kind == "log":
        return _fit_log(columns.astype(np.float64), deviations)
    return _fit_rank(columns, profile)


def probe_size(n_features: int) -> int:
    """How many rows `probe` should be given."""
    return min(4096, int((_PROBE_WORK / n_features) ** 0.5))


def probe(scaling: Scaling, rows: Rows) -> np.ndarray:
    """For each row, how far its few nearest other rows agree with its label, from 0 to 1."""
    Z = apply_scaling(scaling, rows.X)
    neighbors = Index(Z).search(Z, 4)[1]
    others = neighbors != np.arange(len(Z))[:, None]
    agree = others & (rows.codes[neighbors] == rows.codes[:, None])
    return agree.sum(1) / np.maximum(others.sum(1), 1)


def choose_kind(rows: Rows, agreements: list[np.ndarray], spans: np.ndarray) -> int:
    """The position in `KINDS` of the best, given what `probe` found for each on `rows`.

    Features of like `spans`, such as pixels, are left alone, and others standardised, unless
    another kind is clearly better. A warp slows scoring, so on wide rows it must be much better.
    """
    best = int(not spans.any() or spans.max() <= 4 * np.median(spans[spans > 0]))
    for other in (1 - best, 2, 3):
        errors, rival_errors = (rows.weights @ (1 - agreements[kind]) for kind in (other, best))
        dear = other >= 2 and len(spans) > _CHEAP_WIDTH and errors > 0.8 * rival_errors
        if not dear and clearly_better(agreements[other], agreements[best], rows.weights):
            best = other
    return best


def has_long_tails(profile: Profile) -> bool:
    """Whether narrow rows have values so far out that a logarithm deserves a trial of its own.

    Its gain may show only once feature weights are learned, which `probe` does not do.
    """
    far = profile.maxima - profile.minima > _LONG_TAIL * profile.deviations
    return len(far) <= _CHEAP_WIDTH and bool(far.any())


def _fit_log(columns: np.ndarray, deviations: np.ndarray) -> Scaling:
    """Compress from the minimum where a feature has only an upper tail, else from the median."""
    n = columns.shape[1]
    low, middle, high = columns[:, 0], columns[:, n // 2], columns[:, n - 1 - n // 20]
    offsets = np.where(middle - low <= high - middle, low, middle)
    # The bend is at the lower quartile of the distances from the offset that are not zero.
    spans = np.sort(np.abs(columns - offsets[:, None]))
    zeros = np.minimum((spans == 0).sum(1), n - 1)
    bends = spans[np.arange(len(spans)), zeros + (n - zeros) // 4]
    factors = _reciprocal(np.where(bends > 0, bends, deviations))
    scaling = Scaling("log", offsets, factors, np.ones(len(offsets)))
    spreads = apply_scaling(scaling, columns.T).std(0)
    return dataclasses.replace(scaling, weights=_reciprocal(spreads))


def _fit_rank(columns: np.ndarray, profile: Profile) -> Scaling:
    """Map each feature to its mid-rank, scaled so that one without ties has unit variance."""
    d, n = columns.shape
    q = min(n + 2, _KNOTS, max(16, _KNOT_CELLS // d))
    offsets, factors = columns[:, n // 2].astype(np.float64), _reciprocal(profile.deviations)
    picks = np.linspace(0, n - 1, q - 2).round().astype(int)
    knots, levels = np.empty((d, q)), np.empty((d, q))
    for j in range(d):
        column = (columns[j] - offsets[j]) * factors[j]
        values = np.unique(column[picks])
        # The extremes of all rows are knots too, or a rare value would land far outside.
        low, high = (np.array([profile.minima[j], profile.maxima[j]]) - offsets[j]) * factors[j]
        below, above = [low] * int(low < column[0] - 1e-6), [high] * int(high > column[-1] + 1e-6)
        values = np.concatenate([below, values, above])
        ranks = np.searchsorted(column, values) + np.searchsorted(column, values, "right")
        heights = (ranks / (2 * n) - 0.5) * 12**0.5
        # Ties leave knots over; they continue the line upwards, gently.
        spare = np.arange(1, q - len(values) + 1)
        knots[j] = np.append(values, values[-1] + spare * max(values[-1] - values[0], 1))
        levels[j] = np.append(heights, heights[-1] + spare)
    return Scaling("rank", offsets, factors, np.ones(d), knots, levels)


def _reciprocal(spreads: np.ndarray) -> np.ndarray:
    return 1 / np.where(spreads > 1e-300, spreads, 1)

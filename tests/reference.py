"""The one naive float64 reference: the definitions, written as obviously as possible."""

import numpy as np

from knc_dask.model.scaling import Scaling


def scaled(scaling: Scaling, X: np.ndarray) -> np.ndarray:
    Z = (np.asarray(X, np.float64) - scaling.offsets) * scaling.factors
    if scaling.kind == "log":
        Z = np.sign(Z) * np.log1p(np.abs(Z))
    if scaling.knots is not None and scaling.levels is not None:
        for j, (xs, ys) in enumerate(zip(scaling.knots, scaling.levels, strict=True)):
            at = np.clip(np.searchsorted(xs, Z[:, j], "right") - 1, 0, len(xs) - 2)
            Z[:, j] = ys[at] + (Z[:, j] - xs[at]) * (np.diff(ys) / np.diff(xs))[at]
    Z = Z * scaling.weights
    return Z if scaling.metric is None else Z @ scaling.metric


def gaps(X: np.ndarray, centers: np.ndarray, radii: np.ndarray | float = 0.0) -> np.ndarray:
    """`|x - c| - r` for every row and clique, `(n, m)`."""
    centers = np.ascontiguousarray(centers, np.float64)
    out = np.empty((len(X), len(centers)))
    for i, x in enumerate(np.asarray(X, np.float64)):
        out[i] = np.sqrt(((x - centers) ** 2).sum(axis=1)) - radii
    return out


def top_k(all_gaps: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `min(k, m)` smallest gaps and their indices; ties go to the lower index."""
    indices = np.argsort(all_gaps, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(all_gaps, indices, axis=1), indices


def top_classes(
    all_gaps: np.ndarray, codes: np.ndarray, k: int, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest clique of each of the `k` nearest classes within `reach` of the nearest."""
    found, indices = np.full((len(all_gaps), k), np.inf), np.full((len(all_gaps), k), -1)
    for i, row in enumerate(all_gaps):
        order = np.argsort(row, kind="stable")
        firsts = order[np.sort(np.unique(codes[order], return_index=True)[1])][:k]
        firsts = firsts[row[firsts] <= row.min() + reach]
        found[i, : len(firsts)], indices[i, : len(firsts)] = row[firsts], firsts
    return found, indices


def predict(
    X: np.ndarray,
    centers: np.ndarray,
    radii: np.ndarray,
    codes: np.ndarray,
    rule: str = "nearest",
    k: int = 1,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's class code. `weights` are per clique; `k = 0` lets every clique take part."""
    weights = np.ones(len(codes)) if weights is None else weights
    k = 1 if rule in ("center", "nearest") else k or len(codes)
    predictions = []
    every = gaps(X, centers, 0.0 if rule == "center" else radii)
    for row, near in zip(*top_k(every, k), strict=True):
        votes = weights[near]
        if rule == "potential":
            votes = votes * (row <= 0) if row[0] <= 0 else votes / row**2
        totals: dict[int, float] = {}
        for code, vote in zip(codes[near], votes, strict=True):
            totals[code] = totals.get(code, 0.0) + vote
        # Classes were met nearest first, and `max` keeps the first of equals.
        predictions.append(max(totals, key=totals.__getitem__))
    return np.array(predictions, np.int32)

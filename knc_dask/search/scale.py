"""Applying a scaling, and undoing it."""

import numpy as np

from knc_dask.model.scaling import Scaling


def apply_scaling(scaling: Scaling, X: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Rows in the cliques' space, computed in float64 and stored as `dtype`."""
    Z = (X - scaling.offsets) * scaling.factors
    if scaling.kind == "log":
        Z = np.sign(Z) * np.log1p(np.abs(Z))
    if scaling.knots is not None and scaling.levels is not None:
        Z = _lines(Z, scaling.knots, scaling.levels)
    Z *= scaling.weights
    return (Z if scaling.metric is None else Z @ scaling.metric).astype(dtype, copy=False)


def invert_scaling(scaling: Scaling, Z: np.ndarray) -> np.ndarray:
    """Points in the input's units that `apply_scaling` maps to `Z`."""
    X = (Z if scaling.metric is None else Z @ np.linalg.pinv(scaling.metric)) / scaling.weights
    if scaling.kind == "log":
        X = np.sign(X) * np.expm1(np.abs(X))
    if scaling.knots is not None and scaling.levels is not None:
        X = _lines(X, scaling.levels, scaling.knots)
    return X / scaling.factors + scaling.offsets


def _lines(X: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    out = np.empty_like(X)
    for j, (x, y) in enumerate(zip(xs, ys, strict=True)):
        i = np.clip(np.searchsorted(x, X[:, j], "right") - 1, 0, len(x) - 2)
        out[:, j] = y[i] + (X[:, j] - x[i]) * (np.diff(y) / np.diff(x))[i]
    return out

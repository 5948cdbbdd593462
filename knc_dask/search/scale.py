"""Applying a scaling, and undoing it. A row's result never depends on the rows beside it."""

import math
from collections.abc import Iterator

import numpy as np

from knc_dask.model.scaling import Scaling
from knc_dask.search.jit import readonly
from knc_dask.search.kernels.exact import scale_row
from knc_dask.search.kernels.lanes import entry

NATIVE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))
BLOCK_CELLS = 2**18


def apply_scaling(scaling: Scaling, X: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Rows in the cliques' space, computed in float64 and stored as `dtype`."""
    X = np.asarray(X)
    if X.shape[1:] != scaling.offsets.shape:
        raise ValueError(f"Rows of shape {X.shape} for {len(scaling.offsets)} features.")
    width = X.shape[1] if scaling.metric is None else scaling.metric.shape[1]
    out: np.ndarray = np.empty((len(X), width), dtype)
    for block in blocks(len(X), BLOCK_CELLS // 8 // X.shape[1]):
        out[block] = _scale_block(scaling, X[block])
    return out


def invert_scaling(scaling: Scaling, Z: np.ndarray) -> np.ndarray:
    """Points in the input's units that `apply_scaling` maps to `Z`."""
    X = (Z if scaling.metric is None else Z @ np.linalg.pinv(scaling.metric)) / scaling.weights
    if scaling.kind == "log":
        X = np.sign(X) * np.expm1(np.abs(X))
    if scaling.knots is not None and scaling.levels is not None:
        X = np.ascontiguousarray(X)
        _follow_lines(X, _table(scaling.levels), _table(scaling.knots))
    return X / scaling.factors + scaling.offsets


def is_affine(scaling: Scaling) -> bool:
    """Whether each feature is only shifted and stretched, which the search does as it reads."""
    return scaling.kind != "log" and scaling.knots is None and scaling.metric is None


def affine_terms(scaling: Scaling) -> np.ndarray:
    """The `(3, d)` table that `scale_row` takes."""
    return _table(np.array([scaling.offsets, scaling.factors, scaling.weights]))


def native(X: np.ndarray) -> np.ndarray:
    """`X` as kernels read it, with the same values; copied only if it has to be."""
    if X.dtype not in NATIVE_DTYPES:
        X = X.astype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64, order="C")
    return readonly(X if X.flags.aligned else X.copy())


def blocks(n_rows: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def _table(values: np.ndarray) -> np.ndarray:
    return readonly(np.asarray(values, np.float64))


def _scale_block(scaling: Scaling, X: np.ndarray) -> np.ndarray:
    Z, terms = np.empty(X.shape), affine_terms(scaling)
    if scaling.kind != "log" and scaling.knots is None:
        _scale_rows(native(X), terms, Z)
    else:
        _scale_rows(native(X), _table(np.array([terms[0], terms[1], np.ones(X.shape[1])])), Z)
        if scaling.knots is not None and scaling.levels is not None:
            _follow_lines(Z, _table(scaling.knots), _table(scaling.levels))
        else:
            _signed_logs(Z.reshape(-1))
        Z *= scaling.weights
    if scaling.metric is None:
        return Z
    projected = np.zeros((len(Z), scaling.metric.shape[1]))
    _project(Z, _table(scaling.metric), projected)
    return projected


@entry
def _scale_rows(X: np.ndarray, terms: np.ndarray, Z: np.ndarray) -> None:
    for i in range(len(X)):
        scale_row(X, i, terms, Z[i])


@entry
def _signed_logs(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = math.copysign(math.log1p(abs(values[i])), values[i])


@entry
def _follow_lines(Z: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> None:
    """Map each column in place along the line through its `(xs, ys)`."""
    for j in range(Z.shape[1]):
        x, y = xs[j], ys[j]
        for i in range(len(Z)):
            at, left = 0, len(x) - 1
            while left > 1:
                half = left >> 1
                at += half * (x[at + half] <= Z[i, j])
                left -= half
            Z[i, j] = y[at] + (Z[i, j] - x[at]) * ((y[at + 1] - y[at]) / (x[at + 1] - x[at]))


@entry
def _project(Z: np.ndarray, metric: np.ndarray, out: np.ndarray) -> None:
    """`out += Z @ metric`, summed in order. BLAS rounds a row by its place in the batch."""
    for i in range(len(Z)):
        for j in range(Z.shape[1]):
            value = Z[i, j]
            for column in range(metric.shape[1]):
                out[i, column] += value * metric[j, column]

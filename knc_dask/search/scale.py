"""Applying a scaling, and undoing it. A row's result never depends on the rows beside it."""

from collections.abc import Iterator

import numpy as np

from knc_dask.model.rows import row_major
from knc_dask.model.scaling import Scaling
from knc_dask.search.jit import readonly
from knc_dask.search.kernels.warps import (
    PROJECTED_COLUMNS,
    PROJECTED_ROWS,
    follow_lines,
    project,
    scale_rows,
    signed_logs,
)

NATIVE_DTYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))
_CACHED_CELLS = 2**15


def apply_scaling(scaling: Scaling, X: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Rows in the cliques' space, computed in float64 and stored as `dtype`."""
    X = np.asarray(X)
    if X.shape[1:] != scaling.offsets.shape:
        raise ValueError(f"Rows of shape {X.shape} for {len(scaling.offsets)} features.")
    (n_rows, n_features), terms = X.shape, affine_terms(scaling)
    is_warped = scaling.kind == "log" or scaling.knots is not None
    if is_warped:
        terms = _table(np.array([terms[0], terms[1], np.ones(n_features)]))
    size = _padded(max(1, min(n_rows, _CACHED_CELLS // n_features)), PROJECTED_ROWS)
    scaled = result = np.zeros((size, n_features))
    width = n_features if scaling.metric is None else scaling.metric.shape[1]
    if scaling.metric is not None:
        metric = np.zeros((n_features, _padded(width, PROJECTED_COLUMNS)))
        metric[:, :width], result = scaling.metric, np.empty((size, metric.shape[1]))
    out: np.ndarray = np.empty((n_rows, width), dtype)
    for block in blocks(n_rows, size):
        Z = scaled[: block.stop - block.start]
        scale_rows(native(X[block]), terms, Z)
        if scaling.knots is not None and scaling.levels is not None:
            _follow(Z, scaling.knots, scaling.levels)
        elif scaling.kind == "log":
            signed_logs(Z.reshape(-1))
        if is_warped:
            Z *= scaling.weights
        if scaling.metric is not None:
            project(scaled[: _padded(len(Z), PROJECTED_ROWS)], metric, result)
        out[block] = result[: len(Z), :width]
    return out


def invert_scaling(scaling: Scaling, Z: np.ndarray) -> np.ndarray:
    """Points in the input's units that `apply_scaling` maps to `Z`."""
    X = (Z if scaling.metric is None else Z @ np.linalg.pinv(scaling.metric)) / scaling.weights
    if scaling.kind == "log":
        X = np.sign(X) * np.expm1(np.abs(X))
    if scaling.knots is not None and scaling.levels is not None:
        X = np.ascontiguousarray(X, np.float64)
        _follow(X, scaling.levels, scaling.knots)
    return X / scaling.factors + scaling.offsets


def is_affine(scaling: Scaling) -> bool:
    """Whether each feature is only shifted and stretched, which the search does as it reads."""
    return scaling.kind != "log" and scaling.knots is None and scaling.metric is None


def affine_terms(scaling: Scaling) -> np.ndarray:
    """The `(3, d)` table that `scale_row` takes."""
    return _table(np.array([scaling.offsets, scaling.factors, scaling.weights]))


def native(X: np.ndarray) -> np.ndarray:
    """`X` as kernels read it, with the same values; copied only if it has to be."""
    if X.dtype in NATIVE_DTYPES:
        X = row_major(X, X.dtype)
    else:
        X = row_major(X, np.float32 if np.can_cast(X.dtype, np.float32) else np.float64)
    return readonly(X if X.flags.aligned else X.copy())


def blocks(n_rows: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def _table(values: np.ndarray) -> np.ndarray:
    return readonly(np.asarray(values, np.float64))


def _follow(Z: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> None:
    follow_lines(Z, _table(xs), _table(ys), np.empty(len(Z), np.uint32))


def _padded(size: int, step: int) -> int:
    return -(-size // step) * step

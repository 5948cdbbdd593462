"""The steps of a scaling, in float64. Each row is computed alike, wherever it is in the batch."""

import math

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knc_dask.search.kernels.lanes import (
    F64,
    I64,
    entry,
    inlined,
    instruction,
    multiply_add,
    read,
    splat,
    write,
)
from knc_dask.search.kernels.paths import PATH

PROJECTED_ROWS, PROJECTED_COLUMNS = 6, PATH.lanes  # twelve registers

_LOG_2 = math.log(2)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inlined
def scale_row(X: np.ndarray, i: int, terms: np.ndarray, z: np.ndarray) -> None:
    for j in range(X.shape[1]):
        z[j] = (X[i, j] - terms[0, j]) * terms[1, j] * terms[2, j]


@entry
def scale_rows(X: np.ndarray, terms: np.ndarray, Z: np.ndarray) -> None:
    for i in range(len(X)):
        scale_row(X, i, terms, Z[i])


@entry
def signed_logs(values: np.ndarray) -> None:
    """`sign(t) * log1p(|t|)` in place, to a few roundings. A call to libm would not vectorise."""
    for i in range(len(values)):
        size = abs(values[i])
        total = 1 + size
        bits = np.float64(total).view(np.int64)
        exponent = (bits - _ROOT_HALF_BITS) >> 52
        mantissa = np.int64(bits - (exponent << 52)).view(np.float64)  # within sqrt(2) of 1
        s = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 atanh(s)
        q = s * s
        series = 1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19)))
        series = 1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * series))))
        rounded_off = (size - (total - 1)) / total
        log = np.int32(exponent) * _LOG_2 + (2 * s + (2 * s * q * series + rounded_off))
        values[i] = math.copysign(log, values[i])


@entry
def follow_lines(Z: np.ndarray, xs: np.ndarray, ys: np.ndarray, segments: np.ndarray) -> None:
    """Map each column in place along the line through its `(xs, ys)`.

    All rows bisect in step, in the `(n,)` uint32 `segments`. A sign bit, unlike a comparison,
    is not compiled into a branch that would be mispredicted.
    """
    for j in range(Z.shape[1]):
        x, y, left = xs[j], ys[j], xs.shape[1] - 1
        for i in range(len(Z)):
            segments[i] = 0
        while left > 1:
            half = np.uint32(left >> 1)
            for i in range(len(Z)):
                sign = np.float64(Z[i, j] - x[segments[i] + half]).view(np.int64) >> 63
                segments[i] += half & ~sign
            left -= left >> 1
        for i in range(len(Z)):
            at, to = segments[i], segments[i] + np.uint32(1)
            Z[i, j] = y[at] + (Z[i, j] - x[at]) * ((y[to] - y[at]) / (x[to] - x[at]))


@instruction(types.none)
def _project_tile(
    builder: ir.IRBuilder,
    rows: ir.Value,
    columns: ir.Value,
    out: ir.Value,
    n_features: ir.Value,
    width: ir.Value,
) -> None:
    kind = ir.VectorType(F64, PROJECTED_COLUMNS)
    sums = [cgutils.alloca_once_value(builder, kind(None)) for _ in range(PROJECTED_ROWS)]
    with cgutils.for_range(builder, n_features) as loop:
        line = read(builder, columns, builder.mul(loop.index, width), kind)
        for row, slot in enumerate(sums):
            at = builder.add(builder.mul(n_features, I64(row)), loop.index)
            value = splat(builder, read(builder, rows, at, F64), PROJECTED_COLUMNS)
            builder.store(multiply_add(builder, value, line, builder.load(slot)), slot)
    for row, slot in enumerate(sums):
        write(builder, out, builder.mul(width, I64(row)), builder.load(slot))


@entry
def project(Z: np.ndarray, metric: np.ndarray, out: np.ndarray) -> None:
    """`out = Z @ metric`, padded to whole tiles. BLAS would round a row by its place."""
    n_features, width = metric.shape
    for column in range(0, width, PROJECTED_COLUMNS):
        for i in range(0, len(Z), PROJECTED_ROWS):
            _project_tile(Z[i], metric[0, column:], out[i, column:], n_features, width)

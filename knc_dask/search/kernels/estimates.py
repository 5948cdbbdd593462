"""Estimates of single gaps from 16-bit centres.

With many features, a float64 gap takes as long as its centre takes to fetch. These centres are a
quarter of the size, and are precise enough to settle nearly every contest that bytes leave open.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from knc_dask.search.kernels.bounds import ROUNDING
from knc_dask.search.kernels.frame import Frame
from knc_dask.search.kernels.lanes import (
    FLOATS,
    I16,
    I32,
    I64,
    LANES,
    ROWS,
    address_of,
    entry,
    fma,
    inlined,
    instruction,
    load,
    prefetch,
    read,
    shuffle,
    spread,
)

_FEWEST_FEATURES = 128
_STRIDE = 2 * ROWS


class Shorts(NamedTuple):
    """Centres in the frame, features in their own order. Empty if there are too few features."""

    values: np.ndarray  # (m, d rounded up) int16
    steps: np.ndarray  # (m,) float32: a centre is its values times its step
    radii: np.ndarray  # (m,) float64


def shorten(centers: np.ndarray, frame: Frame) -> Shorts:
    n_cliques, n_features = centers.shape
    width = -(-n_features // _STRIDE) * _STRIDE if n_features >= _FEWEST_FEATURES else 0
    shorts = Shorts(
        np.zeros((n_cliques, width), np.int16), np.empty(n_cliques, np.float32), frame.radii
    )
    if width:
        offsets = np.empty(n_features)
        _shorten(centers, frame.origin, frame.unit, shorts, offsets, offsets.view(np.int64))
    return shorts


@entry
def _shorten(
    centers: np.ndarray,
    origin: np.ndarray,
    unit: float,
    shorts: Shorts,
    offsets: np.ndarray,
    bits: np.ndarray,
) -> None:
    for i in range(len(centers)):
        peak = 0
        for j in range(len(origin)):
            offsets[j] = abs(centers[i, j] - origin[j]) * unit
        for j in range(len(origin)):  # integers, unlike floats, may be compared in any order
            peak = max(peak, bits[j])
        bits[0] = peak
        shorts.steps[i] = offsets[0] / 32766 + 2.0**-100
        inverse = 1 / np.float64(shorts.steps[i])
        for j in range(len(origin)):
            shorts.values[i, j] = np.int32(np.rint((centers[i, j] - origin[j]) * unit * inverse))


@inlined
def place_row(X: np.ndarray, i: int, table: np.ndarray, y: np.ndarray) -> None:
    for j in range(X.shape[1]):
        y[j] = (X[i, j] - table[0, j]) * table[1, j] + table[2, j]


@instruction(LANES)
def _load_shorts(builder: ir.IRBuilder, values: ir.Value, i: ir.Value) -> ir.Value:
    shorts = read(builder, values, builder.mul(i, I64(ROWS)), ir.VectorType(I16, ROWS))
    return builder.sitofp(shorts, FLOATS)


@instruction(types.float32)
def _total(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    while half := values.type.count // 2:
        low, high = (shuffle(builder, values, values, range(at, at + half)) for at in (0, half))
        values = builder.fadd(low, high)
    return builder.extract_element(values, I32(0))


@inlined
def estimate(y: np.ndarray, shorts: Shorts, clique: int, upcoming: int) -> tuple[float, float]:
    """The gap in the frame from `y`, padded with zeros, and its error beyond that of placing `y`.

    Each value is within half a step. Differences do not cancel, so their sum errs relatively.
    """
    at = np.uint64(clique)
    values, step = shorts.values[at], shorts.steps[at]
    ahead = address_of(shorts.values, upcoming * len(y))
    even = odd = spread(0.0)
    for pair in range(len(y) // _STRIDE):
        prefetch(ahead + 2 * _STRIDE * pair)
        a = fma(_load_shorts(values, 2 * pair), -step, load(y, 2 * pair))
        b = fma(_load_shorts(values, 2 * pair + 1), -step, load(y, 2 * pair + 1))
        even, odd = fma(a, a, even), fma(b, b, odd)
    distance, radius = math.sqrt(_total(even + odd)), shorts.radii[at]
    rounding = (ROUNDING + len(y) // _STRIDE * 2.0**-24) * (distance + radius)
    return distance - radius, 0.501 * step * math.sqrt(len(y)) + rounding

"""Gaps in float64, which define the answer, and the ranking of a row's last few candidates."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knc_dask.search.kernels.lanes import F64, I32, I64, entry, inlined, instruction, read
from knc_dask.search.kernels.screen import Query


class Balls(NamedTuple):
    centers: np.ndarray  # (m, d) float64
    radii: np.ndarray  # (m,) float64
    codes: np.ndarray  # (m,) int32
    least_radius: float  # a gap `g` is `(g + least_radius) * unit` in the frame
    unit: float


@inlined
def scale_row(X: np.ndarray, i: int, terms: np.ndarray, z: np.ndarray) -> None:
    for j in range(X.shape[1]):
        z[j] = (X[i, j] - terms[0, j]) * terms[1, j] * terms[2, j]


@instruction(types.float64)
def _sum_eights(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, n_eights: ir.Value) -> ir.Value:
    """Squared differences in eight running sums: NumPy's order, and the same on every CPU."""
    eight = ir.VectorType(F64, 8)
    slot = cgutils.alloca_once_value(builder, eight(None))
    with cgutils.for_range(builder, n_eights) as loop:
        at = builder.mul(loop.index, I64(8))
        step = builder.fsub(read(builder, a, at, eight), read(builder, b, at, eight))
        builder.store(builder.fadd(builder.load(slot), builder.fmul(step, step)), slot)
    sums = [builder.extract_element(builder.load(slot), I32(i)) for i in range(8)]
    while len(sums) > 1:
        sums = [builder.fadd(*sums[i : i + 2]) for i in range(0, len(sums), 2)]
    return sums[0]


@inlined
def gap_to(z: np.ndarray, balls: Balls, clique: int) -> float:
    center = balls.centers[clique]
    total = _sum_eights(z, center, len(z) >> 3)
    for j in range(np.uint64(len(z) & ~7), np.uint64(len(z))):
        total += (z[j] - center[j]) * (z[j] - center[j])
    if 2.0**-900 < total < 2.0**1000:
        return math.sqrt(total) - balls.radii[clique]
    # The squares overflowed or may have vanished. A power of two rescales without rounding.
    factor, total = 2.0**-600 if total > 1 else 2.0**600, 0.0
    for j in range(len(z)):
        step = (z[j] - center[j]) * factor
        total += step * step
    return math.sqrt(total) / factor - balls.radii[clique]


@entry
def all_gaps(Z: np.ndarray, balls: Balls, gaps: np.ndarray) -> None:
    """Fill `(n, m)` gaps. Rows go in eights, so that each centre is fetched once for all."""
    for start in range(0, len(Z), 8):
        for clique in range(len(balls.radii)):
            for i in range(start, min(start + 8, len(Z))):
                gaps[i, clique] = gap_to(Z[i], balls, clique)


@inlined
def heap_entry(low_bits: int, hit: int) -> int:
    """An integer that sorts as the float32 with those bits does, and carries the hit."""
    return (low_bits ^ (low_bits >> 31 & 0x7FFFFFFF)) << 32 | hit


@inlined
def sift_down(heap: np.ndarray, size: int, at: int) -> None:
    moving = heap[at]
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + (heap[np.uint64(right)] < heap[np.uint64(left)])
        if moving < heap[np.uint64(child)]:
            break
        heap[np.uint64(at)], at = heap[np.uint64(child)], child
    heap[np.uint64(at)] = moving


@inlined
def insert(gaps: np.ndarray, indices: np.ndarray, at: int, gap: float, clique: int) -> None:
    """Put a clique in order, in place of the entry `at`, unless that one comes before it."""
    if gaps[at] < gap or (gaps[at] == gap and 0 <= indices[at] < clique):
        return
    while at and (gap < gaps[at - 1] or (gap == gaps[at - 1] and clique < indices[at - 1])):
        gaps[at], indices[at] = gaps[at - 1], indices[at - 1]
        at -= 1
    gaps[at], indices[at] = gap, clique


@inlined
def rival(balls: Balls, query: Query, indices: np.ndarray, n_found: int, clique: int) -> int:
    """The entry that a clique has to beat: its class's, or else the next free or the last one."""
    if query.n_classes:
        for at in range(n_found):
            if balls.codes[indices[at]] == balls.codes[clique]:
                return at
    return min(n_found, query.k - 1)

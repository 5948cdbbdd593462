"""Gaps in float64, which define the answer, and the ranking of a row's last few candidates."""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from knc_dask.search.kernels.lanes import (
    F64,
    I32,
    I64,
    ROWS,
    WORDS,
    add_pairs,
    address_of,
    emit_prefetch,
    entry,
    inlined,
    instruction,
    read,
    splat,
    write,
)
from knc_dask.search.kernels.query import Query

SLAB = 256  # candidates ordered at a time
DISORDER = 2.0**-14  # `rough_ranks` confuses no values that differ by this share of their size


class Balls(NamedTuple):
    centers: np.ndarray  # (m, d) float64
    radii: np.ndarray  # (m,) float64
    codes: np.ndarray  # (m,) int32
    least_radius: float  # a gap `g` is `(g + least_radius) * unit` in the frame
    unit: float


@instruction(types.float64)
def _sum_eights(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, n_eights: ir.Value, upcoming: ir.Value
) -> ir.Value:
    """Squared differences in eight running sums: NumPy's order, and the same on every CPU."""
    eight = ir.VectorType(F64, 8)
    slot = cgutils.alloca_once_value(builder, eight(None))
    with cgutils.for_range(builder, n_eights) as loop:
        at = builder.mul(loop.index, I64(8))
        emit_prefetch(builder, builder.add(upcoming, builder.mul(at, I64(8))))
        step = builder.fsub(read(builder, a, at, eight), read(builder, b, at, eight))
        builder.store(builder.fadd(builder.load(slot), builder.fmul(step, step)), slot)
    sums = builder.load(slot)
    while sums.type.count > 1:
        sums = add_pairs(builder, sums)
    return builder.extract_element(sums, I32(0))


@inlined
def gap_to(z: np.ndarray, balls: Balls, clique: int, upcoming: int) -> float:
    """The gap from `z` to a clique. The centre of the `upcoming` one is fetched meanwhile."""
    center = balls.centers[np.uint64(clique)]
    total = _sum_eights(z, center, len(z) >> 3, address_of(balls.centers, upcoming * len(z)))
    for j in range(np.uint64(len(z) & ~7), np.uint64(len(z))):
        total += (z[j] - center[j]) * (z[j] - center[j])
    if 2.0**-900 < total < math.inf:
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
                gaps[i, clique] = gap_to(Z[i], balls, clique, clique + 1)


@instruction(types.none)
def _rank_keys(
    builder: ir.IRBuilder, keys: ir.Value, size: ir.Value, start: ir.Value, ranks: ir.Value
) -> None:
    """For `ROWS` int32 keys from `start` on, store how many of the first `size` are smaller."""
    some, slot = read(builder, keys, start, WORDS), cgutils.alloca_once_value(builder, WORDS(None))
    with cgutils.for_range(builder, size) as loop:
        is_smaller = builder.icmp_signed(
            "<", splat(builder, read(builder, keys, loop.index, I32), ROWS), some
        )
        builder.store(builder.add(builder.load(slot), builder.zext(is_smaller, WORDS)), slot)
    write(builder, ranks, start, builder.load(slot))


@inlined
def rough_ranks(bits: np.ndarray, size: int, ranks: np.ndarray) -> None:
    """Rank up to `SLAB` float32 values, given as `bits`, by all but their last eight bits.

    Counting the smaller values is quadratic, but has no branch to mispredict.
    """
    for start in range(0, size, ROWS):
        for lane in range(ROWS):
            at = np.uint64(start + lane)
            bits[at] = (bits[at] ^ (bits[at] >> 31 & 0x7FFFFFFF)) & -SLAB | (start + lane)
    for start in range(0, size, ROWS):
        _rank_keys(bits, size, start, ranks)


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

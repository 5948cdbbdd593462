"""The CPU's peak: the search's multiply-add instructions on registers, with nothing else to do."""

import time
from concurrent.futures import ThreadPoolExecutor

import numba
from llvmlite import ir
from numba.core import cgutils

from knc_dask.search.kernels.lanes import F32, I16, I32, I64, instruction, multiply_add, splat
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.tiles import byte_step

_REGISTERS = 12
_STEPS = 10_000_000


@instruction(numba.int64)
def _spin(builder: ir.IRBuilder, n_steps: ir.Value) -> ir.Value:
    """Each sum is its own operand, so that the compiler can hoist nothing out of the loop."""
    words = ir.VectorType(I32, PATH.lanes)
    kind = ir.VectorType(I16, 2 * PATH.lanes) if PATH.short_sums else words
    kind = kind if PATH.dot else ir.VectorType(F32, PATH.lanes)
    seeds = [builder.trunc(builder.add(n_steps, I64(2**30 + i)), I32) for i in range(_REGISTERS)]
    starts = [builder.bitcast(splat(builder, seed, PATH.lanes), kind) for seed in seeds]
    slots = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range(builder, n_steps):
        for slot in slots:
            sums = builder.load(slot)
            if PATH.dot:
                builder.store(byte_step(PATH, builder, sums, starts[0], sums), slot)
            else:
                builder.store(multiply_add(builder, sums, starts[0], sums), slot)
    mixed = words(None)
    for slot in slots:
        mixed = builder.xor(mixed, builder.bitcast(builder.load(slot), words))
    return builder.trunc(builder.ctpop(builder.bitcast(mixed, ir.IntType(32 * PATH.lanes))), I64)


@numba.njit(nogil=True)
def _run(n_steps: int) -> int:
    return _spin(n_steps)


def peak_products(n_threads: int) -> float:
    """Multiply-adds a second on the active path."""
    _run(1)
    seconds = []
    with ThreadPoolExecutor(n_threads) as pool:
        for _ in range(9):
            start = time.perf_counter()
            list(pool.map(_run, [_STEPS] * n_threads))
            seconds.append(time.perf_counter() - start)
    return n_threads * _STEPS * _REGISTERS * PATH.lanes * (4 if PATH.dot else 1) / min(seconds)

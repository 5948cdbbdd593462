"""The generator of the register tile: dot products of a strip of rows with a panel of centres.

A *word* is 32 bits: four quantised features, or one float32 feature. Each step loads one word of
every row, broadcasts one word of each centre, and adds their products to sums held in registers:

                 rows 0-7    rows 8-15      <- strip[step]
    centre 0    [  sum   ]  [  sum   ]
      ...          ...         ...          <- panel[step], one word each
    centre 5    [  sum   ]  [  sum   ]

A float32 panel is `(steps, centres)`. A byte panel is a series of chunks, each one line of start
values and then up to `chunk_words` steps. The start values cancel the 128 that x86 needs added to
the rows' bytes.

AVX2 has no instruction that sums bytes into 32 bits. `vpmaddubsw` yields two 16-bit sums a lane,
and widening them at every step would halve its speed, so they are added in 16 bits for a whole
chunk. That wraps, but is right modulo 2**16, and so exact if the true sum fits: `strips.quantise`
sees to it that it does.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils

from knc_dask.search.kernels.lanes import (
    F32,
    I8,
    I16,
    I32,
    I64,
    LANES,
    call,
    instruction,
    join,
    multiply_add,
    read,
    shuffle,
    splat,
)
from knc_dask.search.kernels.paths import PATH, Path

Sums = list[list[ir.Value]]  # for each centre, a stack slot for each register of rows
Step = Callable[[ir.Value, ir.Value, ir.Value], ir.Value]


def chunk_words(path: Path) -> int:
    """The most steps whose sum is sure to fit its accumulator."""
    return 16 if path.short_sums else 2**15


def emit_float_dots(
    path: Path, builder: ir.IRBuilder, strip: ir.Value, panel: ir.Value, n_words: ir.Value
) -> ir.Value:
    """The float32 tile. Returns an array of one vector of `path.rows` dot products per centre."""
    floats = ir.VectorType(F32, path.lanes)
    sums = _slots(path, builder, floats)
    step = partial(multiply_add, builder)
    _accumulate(path, builder, sums, strip, panel, n_words, F32, step)
    return _gather(builder, sums)


def emit_byte_dots(
    path: Path, builder: ir.IRBuilder, strip: ir.Value, panel: ir.Value, n_words: ir.Value
) -> ir.Value:
    """The byte tile. Returns the same as `emit_float_dots`. Each chunk is summed exactly."""
    words, floats = ir.VectorType(I32, path.lanes), ir.VectorType(F32, path.lanes)
    kind = ir.VectorType(I16, 2 * path.lanes) if path.short_sums else words
    sums, totals = _slots(path, builder, kind), _slots(path, builder, floats)
    size = I64(chunk_words(path))

    def add_chunk(chunk: ir.Value, is_first: bool) -> None:
        done = builder.mul(chunk, size)
        left = builder.sub(n_words, done)
        starts = builder.gep(panel, [builder.mul(builder.add(done, chunk), I64(path.centers))])
        for center, slots in enumerate(sums):
            start = splat(builder, read(builder, starts, I64(center), I32), path.lanes)
            for slot in slots:
                builder.store(builder.bitcast(start, kind), slot)
        _accumulate(
            path,
            builder,
            sums,
            builder.gep(strip, [builder.mul(done, I64(path.rows))]),
            builder.gep(starts, [I64(path.centers)]),
            builder.select(builder.icmp_signed("<", left, size), left, size),
            I32,
            partial(_byte_step, path, builder),
        )
        for slots, total_slots in zip(sums, totals, strict=True):
            for slot, total in zip(slots, total_slots, strict=True):
                value = builder.load(slot)
                if path.short_sums:
                    value = _widen(path, builder, value)
                value = builder.sitofp(value, floats)
                builder.store(
                    value if is_first else builder.fadd(builder.load(total), value), total
                )

    add_chunk(I64(0), True)
    n_chunks = builder.udiv(builder.add(n_words, I64(chunk_words(path) - 1)), size)
    with cgutils.for_range(builder, n_chunks, start=I64(1)) as loop:
        add_chunk(loop.index, False)
    return _gather(builder, totals)


def _slots(path: Path, builder: ir.IRBuilder, kind: ir.Type) -> Sums:
    registers = range(path.rows // path.lanes)
    return [
        [cgutils.alloca_once_value(builder, kind(None)) for _ in registers]
        for _ in range(path.centers)
    ]


def _accumulate(
    path: Path,
    builder: ir.IRBuilder,
    sums: Sums,
    strip: ir.Value,
    panel: ir.Value,
    n_steps: ir.Value,
    word: ir.Type,
    step: Step,
) -> None:
    """The inner loop, of at least one step. It is not unrolled: that makes LLVM spill sums."""
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(I64)
    row_words = builder.gep(strip, [builder.mul(index, I64(path.rows))])
    center_words = builder.gep(panel, [builder.mul(index, I64(path.centers))])
    vector = ir.VectorType(word, path.lanes)
    rows = [read(builder, row_words, I64(at), vector) for at in range(0, path.rows, path.lanes)]
    for center, slots in enumerate(sums):
        value = splat(builder, read(builder, center_words, I64(center), word), path.lanes)
        for row, slot in zip(rows, slots, strict=True):
            builder.store(step(row, value, builder.load(slot)), slot)
    following = builder.add(index, I64(1))
    index.add_incoming(I64(0), before)
    index.add_incoming(following, body)
    branch = builder.cbranch(builder.icmp_signed("<", following, n_steps), body, after)
    branch.set_metadata("llvm.loop", _no_unrolling(builder.module))
    builder.position_at_end(after)


def _no_unrolling(module: ir.Module) -> ir.MDValue:
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, hint)  # LLVM wants a loop's node to start with itself
    return loop


def _byte_step(
    path: Path, builder: ir.IRBuilder, rows: ir.Value, center: ir.Value, sums: ir.Value
) -> ir.Value:
    """`sums` plus the products of the bytes, added in neighbouring twos or fours."""
    rows, center = (builder.bitcast(v, ir.VectorType(I8, 4 * path.lanes)) for v in (rows, center))
    if not path.emulated:
        if path.short_sums:
            return builder.add(sums, call(builder, path.dot, sums.type, rows, center))
        return call(builder, path.dot, sums.type, sums, rows, center)
    wide = ir.VectorType(I32, 4 * path.lanes)
    rows = builder.sext(rows, wide) if path.signed_rows else builder.zext(rows, wide)
    pairs = _add_pairs(builder, builder.mul(rows, builder.sext(center, wide)))
    if not path.short_sums:
        return builder.add(sums, _add_pairs(builder, pairs))
    for name, limit in ("smin", 2**15 - 1), ("smax", -(2**15)):
        limits = splat(builder, I32(limit), pairs.type.count)
        pairs = call(builder, f"llvm.{name}.v{pairs.type.count}i32", pairs.type, pairs, limits)
    return builder.add(sums, builder.trunc(pairs, sums.type))


def _widen(path: Path, builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    """Each lane's two 16-bit sums as one of 32 bits."""
    if path.emulated:
        return _add_pairs(builder, builder.sext(sums, ir.VectorType(I32, sums.type.count)))
    ones = splat(builder, I16(1), sums.type.count)
    return call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, path.lanes), sums, ones)


def _add_pairs(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    even, odd = (shuffle(builder, values, values, range(i, values.type.count, 2)) for i in (0, 1))
    return builder.add(even, odd)


def _gather(builder: ir.IRBuilder, sums: Sums) -> ir.Value:
    vectors = [join(builder, [builder.load(slot) for slot in slots]) for slots in sums]
    return cgutils.pack_array(builder, vectors)


def emit_rough_root(
    path: Path, builder: ir.IRBuilder, squares: ir.Value, addend: ir.Value
) -> ir.Value:
    """`sqrt(squares) + addend` for positive squares, with the root good to 1.5 parts in 2**12."""
    if not path.rsqrt:
        roots = call(builder, f"llvm.sqrt.v{path.rows}f32", squares.type, squares)
        return builder.fadd(roots, addend)
    parts = []
    for at in range(0, path.rows, path.lanes):
        part = shuffle(builder, squares, squares, range(at, at + path.lanes))
        unmasked = (part, I16(-1)) if path.lanes == 16 else ()
        parts.append(call(builder, path.rsqrt, part.type, part, *unmasked))
    return multiply_add(builder, squares, join(builder, parts), addend)


@instruction(types.UniTuple(LANES, PATH.centers))
def float_dots(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return emit_float_dots(PATH, builder, *operands)


@instruction(types.UniTuple(LANES, PATH.centers))
def byte_dots(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return emit_byte_dots(PATH, builder, *operands)


@instruction(LANES)
def rough_root(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return emit_rough_root(PATH, builder, *operands)

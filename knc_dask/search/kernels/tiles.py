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
from dataclasses import dataclass
from functools import partial
from itertools import chain

from llvmlite import ir
from numba.core import cgutils

from knc_dask.search.kernels.lanes import (
    F32,
    I8,
    I16,
    I32,
    I64,
    LANES,
    add_pairs,
    call,
    emit_least,
    emit_prefetch,
    instruction,
    join,
    multiply_add,
    read,
    shuffle,
    splat,
    write,
)
from knc_dask.search.kernels.paths import PATH, Path

N_TERMS = 4
SCALE, SQ_NORM, LEAD, WIDTH = range(N_TERMS)  # a centre's terms, which `bounds.py` explains

MOST_BYTE_FEATURES = 2**16  # more could overflow a sum of 32 bits

Sums = list[list[ir.Value]]  # for each centre, a stack slot for each register of rows


def chunk_words(path: Path) -> int:
    """The most steps whose sum is sure to fit its accumulator."""
    return 16 if path.short_sums else 2**15


@dataclass(frozen=True)
class Tile:
    """Writes the code for one tile. `ahead` is an address to prefetch, a `stride` more a step."""

    path: Path
    builder: ir.IRBuilder
    strip: ir.Value
    panel: ir.Value
    n_words: ir.Value
    ahead: ir.Value
    stride: ir.Value

    def float_dots(self) -> Sums:
        sums = self._slots(ir.VectorType(F32, self.path.lanes))
        step = partial(multiply_add, self.builder)
        self._accumulate(sums, self.panel, I64(0), self.n_words, F32, step)
        return sums

    def byte_dots(self, spare: ir.Value) -> Sums:
        """Exact sums. `spare` is aligned memory, a tile in size, for those of earlier chunks."""
        path, builder = self.path, self.builder
        if not path.short_sums:
            return self._chunk(I64(0), self.n_words)
        size = I64(chunk_words(path))
        last = builder.udiv(builder.sub(self.n_words, I64(1)), size)
        has_earlier = builder.icmp_unsigned("!=", last, I64(0))
        words = ir.VectorType(I32, path.lanes)
        lines = builder.bitcast(spare, words.as_pointer())
        totals = [
            builder.gep(lines, [I64(i)]) for i in range(path.centers * path.rows // path.lanes)
        ]
        with builder.if_then(has_earlier):
            for total in totals:
                builder.store(words(None), total)
            with cgutils.for_range(builder, last) as loop:
                for slot, total in zip(chain(*self._chunk(loop.index, size)), totals, strict=True):
                    builder.store(builder.add(builder.load(total), builder.load(slot)), total)
        sums = self._chunk(last, builder.sub(self.n_words, builder.mul(last, size)))
        with builder.if_then(has_earlier):
            for slot, total in zip(chain(*sums), totals, strict=True):
                builder.store(builder.add(builder.load(total), builder.load(slot)), slot)
        return sums

    def partials(
        self, quantised: bool, terms: ir.Value, factors: ir.Value, out: ir.Value
    ) -> ir.Value:
        """Store `|v|**2 - 2 u.v` for each centre `v`, and return the least.

        `factors` are -2 times the scales of the rows `u`.
        """
        builder, rows, smallest = self.builder, self.path.rows, None
        for center, slots in enumerate(self.byte_dots(out) if quantised else self.float_dots()):
            scale, sq_norm = (
                splat(builder, read(builder, terms, I64(N_TERMS * center + term), F32), rows)
                for term in (SCALE, SQ_NORM)
            )
            dots = join(builder, [builder.load(slot) for slot in slots])
            if quantised:
                dots = builder.fmul(builder.sitofp(dots, factors.type), scale)
            values = multiply_add(builder, dots, factors, sq_norm)
            write(builder, out, I64(center * rows), values)
            smallest = emit_least(builder, smallest, values) if smallest else values
        return smallest

    def _chunk(self, chunk: ir.Value, n_steps: ir.Value) -> Sums:
        """One chunk's sums, in 32 bits."""
        path, builder = self.path, self.builder
        words = ir.VectorType(I32, path.lanes)
        kind = ir.VectorType(I16, 2 * path.lanes) if path.short_sums else words
        sums, wide = self._slots(kind), self._slots(words)
        done = builder.mul(chunk, I64(chunk_words(path)))
        starts = builder.gep(self.panel, [builder.mul(builder.add(done, chunk), I64(path.centers))])
        for center, slots in enumerate(sums):
            start = splat(builder, read(builder, starts, I64(center), I32), path.lanes)
            for slot in slots:
                builder.store(builder.bitcast(start, kind), slot)
        steps = builder.gep(starts, [I64(path.centers)])
        self._accumulate(sums, steps, done, n_steps, I32, partial(byte_step, path, builder))
        for slot, target in zip(chain(*sums), chain(*wide), strict=True):
            builder.store(_widen(path, builder, builder.load(slot)), target)
        return wide

    def _slots(self, kind: ir.Type) -> Sums:
        registers = range(self.path.rows // self.path.lanes)
        return [
            [cgutils.alloca_once_value(self.builder, kind(None)) for _ in registers]
            for _ in range(self.path.centers)
        ]

    def _accumulate(
        self,
        sums: Sums,
        steps: ir.Value,
        first: ir.Value,
        n_steps: ir.Value,
        word: ir.Type,
        step: Callable[[ir.Value, ir.Value, ir.Value], ir.Value],
    ) -> None:
        """The inner loop, of at least one step. It is not unrolled: that makes LLVM spill sums."""
        path, builder = self.path, self.builder
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(I64)
        position = builder.add(first, index)
        emit_prefetch(builder, builder.add(self.ahead, builder.mul(position, self.stride)))
        row_words = builder.gep(self.strip, [builder.mul(position, I64(path.rows))])
        center_words = builder.gep(steps, [builder.mul(index, I64(path.centers))])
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


def byte_step(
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
    pairs = add_pairs(builder, builder.mul(rows, builder.sext(center, wide)))
    if not path.short_sums:
        return builder.add(sums, add_pairs(builder, pairs))
    for name, limit in ("smin", 2**15 - 1), ("smax", -(2**15)):
        limits = splat(builder, I32(limit), pairs.type.count)
        pairs = call(builder, f"llvm.{name}.v{pairs.type.count}i32", pairs.type, pairs, limits)
    return builder.add(sums, builder.trunc(pairs, sums.type))


def _widen(path: Path, builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    """Each lane's sum in 32 bits."""
    if not path.short_sums:
        return sums
    if path.emulated:
        return add_pairs(builder, builder.sext(sums, ir.VectorType(I32, sums.type.count)))
    ones = splat(builder, I16(1), sums.type.count)
    return call(builder, "llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, path.lanes), sums, ones)


def emit_rough_root(path: Path, builder: ir.IRBuilder, squares: ir.Value) -> ir.Value:
    """The square roots of positive numbers, good to 1.5 parts in 2**12."""
    if not path.rsqrt:
        return call(builder, f"llvm.sqrt.v{path.rows}f32", squares.type, squares)
    parts = []
    for at in range(0, path.rows, path.lanes):
        part = shuffle(builder, squares, squares, range(at, at + path.lanes))
        unmasked = (part, I16(-1)) if path.lanes == 16 else ()
        parts.append(call(builder, path.rsqrt, part.type, part, *unmasked))
    return builder.fmul(squares, join(builder, parts))


@instruction(LANES)
def rough_root(builder: ir.IRBuilder, squares: ir.Value) -> ir.Value:
    return emit_rough_root(PATH, builder, squares)


@instruction(LANES)
def float_tile(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    """`Tile.partials`; the operands are the tile's and then that method's."""
    return Tile(PATH, builder, *operands[:5]).partials(False, *operands[5:])


@instruction(LANES)
def byte_tile(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    return Tile(PATH, builder, *operands[:5]).partials(True, *operands[5:])

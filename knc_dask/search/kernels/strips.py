"""Reading rows into a strip, and packing a strip into the words that a tile multiplies.

A strip is `(width, ROWS)` float32: `ROWS` points of the frame, transposed.
"""

import numpy as np
from llvmlite import ir
from numba import types

from knc_dask.search.kernels.lanes import (
    F32,
    F64,
    FLOATS,
    I8,
    I32,
    I64,
    LANES,
    ROWS,
    WORDS,
    Lanes,
    fma,
    greatest,
    inlined,
    instruction,
    join,
    load,
    multiply_add,
    read,
    root,
    shuffle,
    splat,
    spread,
    store,
    write,
)
from knc_dask.search.kernels.paths import PATH
from knc_dask.search.kernels.tiles import chunk_words

CHUNK_WORDS = chunk_words(PATH)
SHORT_SUMS = PATH.short_sums
TINY = 2.0**-100  # keeps squares positive and normal

# Bytes are packed with 128 added. An exclusive or with `SIGNED` takes it off again.
SIGNED = 0x80808080
ROW_SIGNS = SIGNED if PATH.signed_rows else 0
# The largest byte; with 16-bit sums, the largest norm of two neighbouring bytes. Two bytes of a
# centre then total at most 89.5 * sqrt(2) + 1 < 128, so that `vpmaddubsw` cannot saturate.
ROW_PEAK = 127.0
CENTER_PEAK = 89.5 if SHORT_SUMS else 127.0
# The largest norm of the 32 features that share a 16-bit sum. Rounding adds at most sqrt(32) / 2,
# and by Cauchy-Schwarz a dot product of two such vectors is at most 181**2 < 2**15.
_SUM_NORM = 178.0
# Adding this rounds a float32 to a whole number, and leaves that plus 128 in its lowest byte.
_ROUNDER = 2.0**23 + 128


@instruction(types.none)
def _place_four(
    builder: ir.IRBuilder,
    X: ir.Value,
    starts: ir.Value,
    feature: ir.Value,
    table: ir.Value,
    n_features: ir.Value,
    strip: ir.Value,
    slot: ir.Value,
) -> None:
    """Place four features of the rows that begin at `starts`, and transpose them."""
    stored, working = ir.VectorType(X.type.pointee, 4), ir.VectorType(table.type.pointee, 4)
    terms = [
        read(builder, table, builder.add(feature, builder.mul(n_features, I64(i))), working)
        for i in range(3)
    ]
    middle, slope, rest = (join(builder, [term] * (ROWS // 4)) for term in terms)
    column = builder.gep(X, [feature])
    fours = []
    for first in range(4):
        ats = [read(builder, starts, I64(row), I64) for row in range(first, ROWS, 4)]
        x = join(builder, [read(builder, column, at, stored) for at in ats])
        if stored.element == I8:
            x = builder.uitofp(x, FLOATS)
        y = multiply_add(builder, builder.fsub(x, middle), slope, rest)
        fours.append(builder.fptrunc(y, FLOATS) if working.element == F64 else y)

    def mix(a: ir.Value, b: ir.Value, picks: tuple[int, ...]) -> ir.Value:
        """The same shuffle in every 128 bits, which is the kind that x86 does cheaply."""
        every = [at + pick % 4 + pick // 4 * ROWS for at in range(0, ROWS, 4) for pick in picks]
        return shuffle(builder, a, b, every)

    for half, picks in enumerate([(0, 4, 1, 5), (2, 6, 3, 7)]):
        upper, lower = mix(fours[0], fours[1], picks), mix(fours[2], fours[3], picks)
        for i, pairs in enumerate([(0, 1, 4, 5), (2, 3, 6, 7)]):
            at = builder.mul(builder.add(slot, I64(2 * half + i)), I64(ROWS))
            write(builder, strip, at, mix(upper, lower, pairs))


@inlined
def fill_strip(
    X: np.ndarray, starts: np.ndarray, table: np.ndarray, slots: np.ndarray, strip: np.ndarray
) -> None:
    """Place the rows of `X` that begin at the flat positions `starts`."""
    n_features = X.shape[1]
    whole = n_features & ~3
    for j in range(0, whole, 4):
        _place_four(X, starts, j, table, n_features, strip, slots[j])
    for j in range(whole, n_features):
        store(strip, j, _place_one(X, starts, j, table, n_features))


@instruction(LANES)
def _place_one(
    builder: ir.IRBuilder,
    X: ir.Value,
    starts: ir.Value,
    feature: ir.Value,
    table: ir.Value,
    n_features: ir.Value,
) -> ir.Value:
    """Place one feature of the rows that begin at `starts`."""
    stored, working = X.type.pointee, table.type.pointee
    ats = [builder.add(feature, builder.mul(n_features, I64(i))) for i in range(3)]
    middle, slope, rest = (splat(builder, read(builder, table, at, working), ROWS) for at in ats)
    column = builder.gep(X, [feature])
    x = ir.VectorType(stored, ROWS)(ir.Undefined)
    for row in range(ROWS):
        value = read(builder, column, read(builder, starts, I64(row), I64), stored)
        x = builder.insert_element(x, value, I32(row))
    if stored == I8:
        x = builder.uitofp(x, FLOATS)
    y = multiply_add(builder, builder.fsub(x, middle), slope, rest)
    return y if working == F32 else builder.fptrunc(y, FLOATS)


@inlined
def sq_norms(strip: np.ndarray) -> Lanes:
    even = odd = spread(0.0)
    for j in range(0, len(strip), 2):
        a, b = load(strip, j), load(strip, j + 1)
        even, odd = fma(a, a, even), fma(b, b, odd)
    return even + odd


@inlined
def recenter(strip: np.ndarray, origin: np.ndarray, n_features: int, words: np.ndarray) -> Lanes:
    """Write the strip less `origin` as float32 words. Returns their squared norms."""
    even = odd = spread(0.0)
    for pair in range((n_features + 1) >> 1):
        j = 2 * pair
        a, b = load(strip, j) - origin[j], load(strip, j + 1) - origin[j + 1]
        store(words, j, a)
        store(words, j + 1, b)
        even, odd = fma(a, a, even), fma(b, b, odd)
    return even + odd


@instruction(LANES)
def _to_word(builder: ir.IRBuilder, signs: ir.Value, *rounded: ir.Value) -> ir.Value:
    """The lowest bytes of four floats just above `2**23`, side by side."""
    exponent = int(np.float32(2**23).view(np.int32))  # the shifts drop the others' exponents
    word = splat(builder, builder.xor(builder.trunc(signs, I32), I32(exponent)), ROWS)
    for i, value in enumerate(rounded):
        shift = splat(builder, I32(8 * i), ROWS)
        word = builder.xor(word, builder.shl(builder.bitcast(value, WORDS), shift))
    return builder.bitcast(word, FLOATS)


@inlined
def quantise(
    strip: np.ndarray, origin: np.ndarray, peak: float, signs: int, words: np.ndarray
) -> tuple[Lanes, Lanes, Lanes]:
    """Write the strip less `origin` as bytes, each point on a scale of its own.

    Returns the scales, the quantised points' squared norms, and their distances from the points.
    """
    n_words = len(strip) // 4
    sq_peak = sq_sum = spread(TINY)
    for chunk in range(0, n_words, 16):
        low = high = spread(0.0)
        for word in range(chunk, min(chunk + 16, n_words)):
            j = np.uint64(4 * word)
            a, b, c, d = _four(strip, origin, j)
            if SHORT_SUMS:
                first, second = fma(a, a, b * b), fma(c, c, d * d)
                low, high = low + first, high + second
            else:
                first, second = greatest(a * a, b * b), greatest(c * c, d * d)
            sq_peak = greatest(sq_peak, greatest(first, second))
        sq_sum = greatest(sq_sum, greatest(low, high))
    scale = root(greatest(sq_peak * (1 / peak**2), sq_sum * (1 / _SUM_NORM**2)))
    inverse = 1.0 / scale
    sq_norm = sq_error = spread(0.0)
    for chunk in range(0, n_words, 64):
        exact = spread(0.0)  # whole numbers below 2**24
        for word in range(chunk, min(chunk + 64, n_words)):
            a, b, c, d = _four(strip, origin, np.uint64(4 * word))
            ra, rb = fma(a, inverse, _ROUNDER), fma(b, inverse, _ROUNDER)
            rc, rd = fma(c, inverse, _ROUNDER), fma(d, inverse, _ROUNDER)
            store(words, word, _to_word(signs, ra, rb, rc, rd))
            qa, qb, qc, qd = _ROUNDER - ra, _ROUNDER - rb, _ROUNDER - rc, _ROUNDER - rd
            a, b = fma(a, inverse, qa), fma(b, inverse, qb)
            c, d = fma(c, inverse, qc), fma(d, inverse, qd)
            exact = exact + fma(qa, qa, fma(qb, qb, fma(qc, qc, qd * qd)))
            sq_error = sq_error + fma(a, a, fma(b, b, fma(c, c, d * d)))
        sq_norm = sq_norm + exact
    return scale, sq_norm * scale * scale, root(sq_error) * scale


@inlined
def _four(strip: np.ndarray, origin: np.ndarray, j: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    one, two, three = j + np.uint64(1), j + np.uint64(2), j + np.uint64(3)
    return (
        load(strip, j) - origin[j],
        load(strip, one) - origin[one],
        load(strip, two) - origin[two],
        load(strip, three) - origin[three],
    )

"""A Numba type that holds one float32 for each row of a strip, and its instructions.

The search works on strips of `ROWS` rows, one row to a vector lane, so that it never has to reduce
across a register. `Lanes` values support `+ - * /`, and a float beside one stands for itself in
every lane. Arrays of them have the shape `(n, ROWS)`.
"""

import hashlib
import operator
import pathlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from knc_dask.search.jit import cached
from knc_dask.search.kernels.paths import PATH

ROWS = PATH.rows
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
FLOATS, WORDS = ir.VectorType(F32, ROWS), ir.VectorType(I32, ROWS)

Lanes = Any  # in annotations
Function = Callable[..., Any]


class LanesType(types.Type):
    pass


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, FLOATS)


LANES = LanesType(f"Lanes{ROWS}")

# Kernels allocate nothing, so they can do without reference counts, which are atomic and slow.
_compile: Any = partial(
    numba.njit, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True
)
_SOURCES = sorted(pathlib.Path(__file__).parent.glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()[:8]


def entry(function: Function) -> Any:
    """Compile a kernel that Python calls, and cache it on disk.

    Numba's cache knows neither the path nor the other files that a kernel inlines, so both go into
    the name that it files the kernel under.
    """
    function.__qualname__ += f"_{PATH.name.replace('-', '_')}_{_DIGEST}"
    return cached(_compile()(function))


def inlined(function: Function) -> Any:
    """Compile a part of a kernel."""
    return _compile(forceinline=True, no_cpython_wrapper=True)(function)


def instruction(result: types.Type) -> Callable[[Function], Any]:
    """Make `emit(builder, *operands)`, which writes LLVM code, callable from kernels.

    Arrays arrive as pointers, integers as 64-bit values and floats as `Lanes`.
    """

    def decorate(emit: Function) -> Any:
        def typer(typing_context: Any, *kinds: types.Type) -> Any:
            def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
                # This code is vectorised already. Unrolling it only slows the compiler.
                builder.function.attributes.add("optsize")
                values = cgutils.unpack_tuple(builder, args[0])
                value = emit(builder, *_operands(context, builder, kinds, values))
                return context.get_dummy_value() if result == types.none else value

            return result(types.StarArgTuple.from_types(kinds)), generate

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return decorate


def _operands(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any) -> list[ir.Value]:
    operands = []
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, types.Array):
            value = context.make_array(kind)(context, builder, value).data
        elif isinstance(kind, types.Integer):
            value = context.cast(builder, value, kind, types.int64)
        elif isinstance(kind, types.Float):
            value = splat(builder, context.cast(builder, value, kind, types.float32), ROWS)
        operands.append(value)
    return operands


def _define_operator(function: Function, opcode: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Function:
        return lambda a, b: LANES if LANES in (a, b) else None

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return getattr(builder, opcode)(*_operands(context, builder, signature.args, args))

    for kinds in (LanesType, LanesType), (LanesType, types.Float), (types.Float, LanesType):
        lower_builtin(function, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsics."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """`a * b + c`, fused where the CPU can."""
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    return call(builder, name, a.type, a, b, c)


def shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, picks: Sequence[int]) -> ir.Value:
    """The elements at `picks` in `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(list(picks)))


def splat(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffle(builder, one, one, [0] * count)


def join(builder: ir.IRBuilder, parts: Sequence[ir.Value]) -> ir.Value:
    """One vector from a power of two of equal ones."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(builder, parts[: len(parts) // 2]), join(builder, parts[len(parts) // 2 :])
    return shuffle(builder, low, high, range(2 * low.type.count))


def add_pairs(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """The sums of neighbouring elements."""
    even, odd = (shuffle(builder, values, values, range(i, values.type.count, 2)) for i in (0, 1))
    return builder.add(even, odd) if values.type.element == I32 else builder.fadd(even, odd)


def read(builder: ir.IRBuilder, pointer: ir.Value, at: ir.Value, kind: ir.Type) -> ir.Value:
    """A `kind` from the memory that starts at `pointer[at]`, however it is aligned."""
    return builder.load(builder.bitcast(builder.gep(pointer, [at]), kind.as_pointer()), align=1)


def write(builder: ir.IRBuilder, pointer: ir.Value, at: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [at]), value.type.as_pointer()), 1)


@instruction(LANES)
def spread(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A float in every lane."""
    return value


@instruction(LANES)
def spread_bits(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """An int32 in every lane, only to be chosen and stored."""
    return builder.bitcast(splat(builder, builder.trunc(value, I32), ROWS), FLOATS)


@instruction(LANES)
def load(builder: ir.IRBuilder, array: ir.Value, i: ir.Value) -> ir.Value:
    """`array[i]`."""
    return read(builder, array, builder.mul(i, I64(ROWS)), FLOATS)


@instruction(types.none)
def store(builder: ir.IRBuilder, array: ir.Value, i: ir.Value, value: ir.Value) -> None:
    """`array[i] = value`, bit for bit."""
    write(builder, array, builder.mul(i, I64(ROWS)), value)


@instruction(LANES)
def fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return multiply_add(builder, a, b, c)


def emit_least(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _extreme(builder, "minnum", a, b)


def _extreme(builder: ir.IRBuilder, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """Not a compare and select, which LLVM may turn into a masked store: those are slow on AMD."""
    result = call(builder, f"llvm.{name}.v{a.type.count}f32", a.type, a, b)
    result.fastmath.update(["nnan", "nsz"])
    return result


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start fetching a cache line. Any address is safe."""
    pointer = builder.inttoptr(address, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


least = instruction(LANES)(emit_least)
prefetch = instruction(types.none)(emit_prefetch)


@instruction(types.int64)
def address_of(builder: ir.IRBuilder, array: ir.Value, at: ir.Value) -> ir.Value:
    """The address of `array.flat[at]`."""
    return builder.ptrtoint(builder.gep(array, [at]), I64)


@instruction(LANES)
def greatest(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return _extreme(builder, "maxnum", a, b)


@instruction(LANES)
def root(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return call(builder, f"llvm.sqrt.v{ROWS}f32", FLOATS, value)


@instruction(types.int64)
def at_most(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """A bit for each lane, set where `a <= b`."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(ROWS)), I64)


@instruction(LANES)
def where_at_most(
    builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<=", a, b), yes, no)


@instruction(types.int64)
def first_lane(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """The position of the lowest set bit."""
    return builder.cttz(bits, ir.IntType(1)(1))

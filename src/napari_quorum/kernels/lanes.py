"""A Numba type for a group of float32 voxels that the processor works on at once.

A kernel reads as the equation for one voxel, and each operation is a vector instruction. Left to
LLVM's loop vectoriser, the loop over voxels would have to be innermost, so that every step of an
equation would be another pass through memory, and some loops would silently stay scalar.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from napari_quorum.core.arrays import Floats
from napari_quorum.kernels.jit import CHECKED, inline

WIDTH = 32
"""Voxels in a group: two AVX-512 registers, four of AVX2, or eight of NEON."""

Lanes: TypeAlias = Any
"""Arithmetic works between lanes, and between lanes and numbers."""

Unrolled: TypeAlias = Any
"""An array, or its values as tuples; see `unrolled`."""

Exponent: TypeAlias = float | None
"""None stands for 2. Numba then leaves the series for other powers out of a kernel."""

_AHEAD = 320
"""In voxels: about two rows of a block."""

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_BYTES = ir.VectorType(ir.IntType(8), WIDTH)


_primitive: Callable[..., Callable[..., Lanes]] = intrinsic


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def room_for_groups(rows: int) -> Floats:
    """A kernel's working rows. Allocating them inside it would take long to compile."""
    return np.empty((rows, WIDTH), np.float32)


def unrolled(*arrays: NDArray[Any]) -> Sequence[Unrolled]:
    """As tuples, if all are for the usual three classes, one channel and three pairs of neighbours.

    Numba compiles a tuple's length in, so loops over it unroll, and the processor can prefetch each
    row. All other cases share one more compiled kernel.
    """
    if any(array.shape not in ((3,), (3, 2)) for array in arrays):
        return arrays
    return [tuple(array) if array.ndim == 1 else tuple(map(tuple, array)) for array in arrays]


def as_exponent(value: float) -> Exponent:
    """An exponent as a kernel takes it."""
    return None if value == 2 else float(value)


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _elementwise(emit: Callable[..., Any], arity: int) -> Any:
    """A function of lanes or numbers, from ``emit(builder, *vectors)``."""

    def signature(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(values, kinds, strict=True)
            return emit(builder, *(_spread(context, builder, *pair) for pair in pairs))

        return _lanes(*kinds), generate

    # Numba reads the number of arguments from the function's own signature.
    by_arity = {
        1: lambda _, a: signature(a),
        2: lambda _, a, b: signature(a, b),
        4: lambda _, a, b, c, d: signature(a, b, c, d),
    }
    return intrinsic(by_arity[arity])


def _define_operator(name: str, instruction: str) -> None:
    """As one instruction. An overload would be compiled as a function for each pair of types."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        vectors = (_spread(context, builder, *pair) for pair in pairs)
        return getattr(builder, instruction)(*vectors, flags=["contract"])

    for symbol in (getattr(operator, name), getattr(operator, "i" + name)):
        type_callable(symbol)(lambda _: lambda a, b: _lanes if _lanes in (a, b) else None)
        for kinds in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
            lower_builtin(symbol, *kinds)(generate)


for _pair in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(*_pair)


def _select(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


spread = _elementwise(lambda _, number: number, 1)
"""One number in every lane."""
if_above = _elementwise(_select, 4)
"""``if_above(a, b, then, otherwise)`` is ``then`` where a > b."""
maximum = _elementwise(lambda builder, a, b: _select(builder, a, b, a, b), 2)
minimum = _elementwise(lambda builder, a, b: _select(builder, b, a, a, b), 2)


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Any) -> Any:
    array = context.make_array(kinds[0])(context, builder, values[0])
    row, at = (context.cast(builder, values[i], kinds[i], types.intp) for i in (1, 2))
    length = builder.extract_value(array.shape, kinds[0].ndim - 1)
    pointer = builder.gep(array.data, [builder.add(builder.mul(row, length), at)])
    return builder.bitcast(pointer, vector.as_pointer())


def _is_rows_of(array: Any, *dtypes: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype in dtypes


@_primitive
def _load(_: Any, array: Any, row: Any, at: Any) -> Any:
    """``array[row, at : at + WIDTH]``. A 1-D array is row 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, _FLOATS), align=4)

    return (_lanes(array, row, at), generate) if _is_rows_of(array, types.float32) else None


@_primitive
def _store(_: Any, array: Any, row: Any, at: Any, value: Any) -> Any:
    """``array[row, at : at + WIDTH] = value``, for float32 or uint8."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _spread(context, builder, values[3], value)
        if array.dtype == types.uint8:
            vector = builder.trunc(builder.fptosi(vector, _INTEGERS), _BYTES)
        builder.store(vector, _address(context, builder, signature.args, values, vector.type), 1)

    fits = _is_rows_of(array, types.float32, types.uint8)
    return (types.void(array, row, at, value), generate) if fits else None


@_primitive
def _prefetch(_: Any, array: Any, row: Any, at: Any) -> Any:
    """Start to read the group that lies `_AHEAD`. Any address will do, as this cannot fault."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        line = ir.VectorType(ir.FloatType(), 16)
        start = _address(context, builder, signature.args, values, line)
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", fnty=kind)
        for i in range(_AHEAD // 16, (_AHEAD + WIDTH) // 16):
            address = builder.bitcast(builder.gep(start, [number(i)]), byte)
            builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, row, at), generate


@inline
def _check(array: Any, row: int, at: int) -> None:
    length = array.shape[-1]
    if row < 0 or (row + 1) * length > array.size or not 0 <= at <= length - WIDTH:
        raise IndexError("A group lies outside its row.")


@inline
def _checked_load(array: Any, row: int, at: int) -> Lanes:
    _check(array, row, at)
    return _load(array, row, at)


@inline
def _checked_store(array: Any, row: int, at: int, value: Lanes) -> None:
    _check(array, row, at)
    _store(array, row, at, value)


load = _checked_load if CHECKED else _load
store = _checked_store if CHECKED else _store


@inline
def first_load(array: Floats, row: int, at: int) -> Lanes:
    """`load`, where a kernel first meets a row. Gaps in a mask throw the processor's guesses."""
    _prefetch(array, row, at)
    return load(array, row, at)


@inline
def first_store(array: Floats, row: int, at: int, value: Lanes) -> None:
    """The same for `store`."""
    _prefetch(array, row, at)
    store(array, row, at, value)


# The bits of a float32 are a sign, an exponent biased by 127, and 23 of mantissa.
_SQRT_HALF = 0x3F3504F3
_ROUND = 1.5 * 2**23
"""Adding this rounds a number, and leaves it in the lowest bits."""


def _exponent_of(builder: Any, x: Any) -> Any:
    bits = builder.sub(builder.bitcast(x, _INTEGERS), _INTEGERS(_SQRT_HALF))
    return builder.sitofp(builder.ashr(bits, _INTEGERS(23)), _FLOATS)


def _times_power_of_two(builder: Any, x: Any, whole: Any) -> Any:
    shifted = builder.shl(builder.bitcast(whole, _INTEGERS), _INTEGERS(23))
    return builder.bitcast(builder.add(builder.bitcast(x, _INTEGERS), shifted), _FLOATS)


_exponent = _elementwise(_exponent_of, 1)
_ldexp = _elementwise(_times_power_of_two, 2)
"""x 2^n, from x and `_ROUND` + n."""

_LOG_SERIES = tuple(2 / math.log(2) / n for n in (7, 5, 3, 1))
_EXP_SERIES = tuple(math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1))


@inline
def log2(x: Lanes) -> Lanes:
    """Good to float32, from 1e-30 up. Anything less counts as that."""
    x = maximum(x, 1e-30)
    exponent = _exponent(x)
    mantissa = _ldexp(x, _ROUND - exponent)  # between √½ and √2
    t = (mantissa - 1) / (mantissa + 1)
    a, b, c, d = _LOG_SERIES
    return exponent + t * (((a * (t * t) + b) * (t * t) + c) * (t * t) + d)


@inline
def exp2(x: Lanes) -> Lanes:
    """Good to float32. It stops at 2^±50, which keeps products clear of slow denormals."""
    x = minimum(maximum(x, -50), 50)
    rounded = x + _ROUND
    t = x - (rounded - _ROUND)
    a, b, c, d, e, f, g = _EXP_SERIES
    square = t * t  # two short chains of operations take less time than one long one
    even, odd = ((a * square + c) * square + e) * square + g, (b * square + d) * square + f
    return _ldexp(even + odd * t, rounded)


@inline
def power(x: Lanes, exponent: Exponent) -> Lanes:
    """x^exponent, for x ≥ 0."""
    if exponent is None:
        return x * x
    if exponent == 1:
        return x
    if exponent == 2:
        return x * x
    return exp2(exponent * log2(x))

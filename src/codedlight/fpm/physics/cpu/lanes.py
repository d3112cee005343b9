"""A Numba type for eight complex64 numbers in one vector register.

The compiler will not vectorise an FFT butterfly by itself, because it cannot rule out overlap
between so many streams. With this type the butterfly is written once, as arithmetic, and LLVM maps
it to whatever the processor has (AVX-512, AVX2 or NEON). Indices are flat and are not checked.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from codedlight.fpm.physics.cpu import LANES

_FLOATS = ir.VectorType(ir.FloatType(), 2 * LANES)
_FUSABLE = ("contract",)


class LanesType(types.Type):
    """Numba's name for the vector."""


_lanes = LanesType("Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, mask)


def _broadcast(builder: Any, number: Any) -> Any:
    vector = builder.insert_element(ir.Constant(_FLOATS, None), number, ir.IntType(32)(0))
    return _shuffle(builder, vector, vector, [0] * 2 * LANES)


def _swapped(builder: Any, vector: Any) -> Any:
    return _shuffle(builder, vector, vector, [index ^ 1 for index in range(2 * LANES)])


def _signed(builder: Any, vector: Any) -> Any:
    return builder.fmul(vector, ir.Constant(_FLOATS, [-1.0, 1.0] * LANES))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """``array.flat[index : index + 8]``."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4, typ=_FLOATS)

    return _lanes(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """``array.flat[index : index + 8] = vector``."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, _lanes), build


@intrinsic
def store_transposed(_: Any, source: Any, start: Any, target: Any, index: Any, stride: Any) -> Any:
    """Write the 8 × 8 block at ``source.flat[start:]``, transposed, to rows ``stride`` apart."""
    half = LANES // 2
    zips = [
        [2 * (lane + row * LANES) + part for lane in lanes for row in (0, 1) for part in (0, 1)]
        for lanes in (range(half), range(half, LANES))
    ]

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        block = _address(context, builder, source, *values[:2])
        count = values[1].type
        rows = [builder.load(builder.gep(block, [count(row)]), align=4) for row in range(LANES)]
        for _round in range(3):  # Three perfect shuffles transpose eight rows.
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffle(builder, *pair, picks) for pair in pairs for picks in zips]
        for row, vector in enumerate(rows):
            at = builder.add(values[3], builder.mul(values[4], count(row)))
            builder.store(vector, _address(context, builder, target, values[2], at), align=4)

    return types.void(source, types.intp, target, types.intp, types.intp), build


@intrinsic
def times_i(_: Any, vector: Any) -> Any:
    """A quarter turn of every lane."""
    return _lanes(_lanes), lambda _, builder, __, v: _signed(builder, _swapped(builder, v[0]))


@intrinsic
def _add(_: Any, left: Any, right: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _, builder, __, v: builder.fadd(*v, flags=_FUSABLE)


@intrinsic
def _subtract(_: Any, left: Any, right: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _, builder, __, v: builder.fsub(*v, flags=_FUSABLE)


@intrinsic
def _scale(_: Any, vector: Any, factor: Any) -> Any:
    def by_real(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.fmul(values[0], _broadcast(builder, values[1]), flags=_FUSABLE)

    def product(builder: Any, left: Any, real: Any, imag: Any) -> Any:
        straight = builder.fmul(left, real, flags=_FUSABLE)
        crossed = builder.fmul(_swapped(builder, left), _signed(builder, imag), flags=_FUSABLE)
        return builder.fadd(straight, crossed, flags=_FUSABLE)

    def by_complex(_: Any, builder: Any, __: Any, values: Any) -> Any:
        parts = (_broadcast(builder, builder.extract_value(values[1], part)) for part in (0, 1))
        return product(builder, values[0], *parts)

    def by_lanes(_: Any, builder: Any, __: Any, values: Any) -> Any:
        picks = ([index & ~1 | part for index in range(2 * LANES)] for part in (0, 1))
        return product(
            builder, values[0], *(_shuffle(builder, values[1], values[1], p) for p in picks)
        )

    if factor == _lanes:
        return _lanes(_lanes, _lanes), by_lanes
    if isinstance(factor, types.Complex):
        return _lanes(_lanes, types.complex64), by_complex
    return _lanes(_lanes, types.float32), by_real


def _define(operation: Any, implementation: Any) -> None:
    @overload(operation, strict=False)
    def _(left: Any, right: Any) -> Any:
        return (lambda left, right: implementation(left, right)) if left == _lanes else None


_define(operator.add, _add)
_define(operator.sub, _subtract)
_define(operator.mul, _scale)

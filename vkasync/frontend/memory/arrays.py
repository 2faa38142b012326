"""Indexing, slicing and reshaping."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import integer, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.memory.elements import Place, size_of, view
from vkasync.frontend.numeric.comparisons import is_negative
from vkasync.frontend.type_system.strides import offset_at, offset_from, strides_of
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import NUMBERS, Array, Scalar, Tuple, Value, known_number
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.ir.tasks import WrapIndex
from vkasync.ir.writes import Reshaped
from vkasync.lang.scalars import fits, limits

MAX_RANK = 4


@dataclass(frozen=True)
class Slice:
    lower: Value
    upper: Value
    step: Value
    described = "a slice"

    @property
    def is_dense(self) -> bool:
        return self.step == NONE or known_number(self.step) == 1


WHOLE = Slice(NONE, NONE, NONE)
_ELLIPSIS = Static(...)


def index_operand(cx: Context, value: Value) -> Operand:
    known = known_number(checked := integer(cx, value))
    too_wide = known is not None and not fits(Type.I32, known) and not isinstance(checked, Scalar)
    return operand(cx, checked, Type.I64 if too_wide else None)


def position_in(cx: Context, value: Value, length: Operand, message: str) -> Operand:
    """The index as a checked u32; a negative one counts from the end."""
    given = index_operand(cx, value)
    unsigned = Type.U64 if given.type.bits == 64 else Type.U32
    size, position = cx.convert(length, unsigned), cx.convert(given, unsigned)
    if isinstance(given, Const):
        position = cx.op(Op.ADD, position, size) if given.value < 0 else position
    elif given.type.is_signed and cx.span.is_privileged:  # the scheduler's arrays have no true length
        position = cx.op(Op.ADD, position, cx.select(is_negative(cx, Scalar(given)), size, ir.zero(unsigned)))
    elif given.type.is_signed:
        from_start, position = position, Var("", unsigned)
        cx.add(WrapIndex(Op.MIN, position, (from_start, cx.op(Op.ADD, from_start, size)), cx.span))
    if cx.checks:
        check(cx, cx.op(Op.LT, position, size), IndexError, message, given, length)
    return cx.convert(position, Type.U32)


def single_index(cx: Context, index: Value) -> Value:
    if isinstance(index, Scalar) and index.type is Type.BOOL:
        cx.refuse("to NumPy a bool index is a mask", "convert it with int(...)")
    if isinstance(index, Array | Static) and not hasattr(getattr(index, "obj", None), "remedy"):
        cx.refuse("this index must be an integer", "take the indices one at a time, in a loop")
    return index


def out_of_bounds(axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis} with size {{}}"


def _position(cx: Context, array: Array, axis: int, index: Value) -> Operand:
    return position_in(cx, single_index(cx, index), array.shape[axis], out_of_bounds(axis))


def _offset(cx: Context, array: Array, indices: Sequence[Value]) -> Operand:
    """Which sub-array of `array.shape[len(indices):]` the indices name, in an array with no gaps."""
    offset: Operand = ir.u32(0)
    for axis, (index, length) in enumerate(zip(indices, array.shape, strict=False)):
        position = _position(cx, array, axis, index)
        offset = cx.op(Op.ADD, cx.op(Op.MUL, offset, cx.convert(length, Type.U32)), position)
    return offset


def _packed_item(cx: Context, array: Array, offset: Operand, depth: int) -> Value:
    rest = array.shape[depth:]
    return view(cx, array, offset, rest, rest) if rest else Place.of(array, offset).load(cx)


def item_at(cx: Context, array: Array, position: Operand) -> Value:
    """The element or sub-array at a position of the first axis that is known to be in range."""
    if not array.strides:
        return _packed_item(cx, array, position, 1)
    return _part(cx, array, offset_at(cx, array, [position]), array.shape[1:], array.strides[1:])


def _part(
    cx: Context, array: Array, start: Operand, shape: Sequence[Operand], strides: Sequence[Operand]
) -> Value:
    if strides:
        return replace(array, start=start, shape=tuple(shape), strides=tuple(strides))
    return view(cx, array, start, (), shape) if shape else Place.of(array, start).load(cx)


def indices_in(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Tuple) else (key,)


def _slice_in(index: Value) -> Slice | None:
    return index.obj if isinstance(index, Static) and isinstance(index.obj, Slice) else None


def keeps_axes(index: Value) -> bool:
    return isinstance(index, Static) and (index in (NONE, _ELLIPSIS) or isinstance(index.obj, Slice))


def _takes_one(index: Value) -> bool:
    return not keeps_axes(index)


def _spelled_out(cx: Context, array: Array, key: Value) -> list[Value]:
    """An index for every axis, with the Nones between them."""
    if isinstance(key, NUMBERS) and len(array.shape) == 1:
        return [key]
    indices = list(indices_in(key))
    if indices.count(_ELLIPSIS) > 1:
        cx.refuse("an index can have only one `...`", "write `:` for each of the other axes")
    given = sum(index not in (NONE, _ELLIPSIS) for index in indices)
    if given > len(array.shape):
        cx.refuse(f"{given} indices for an {array.type}", "give one index for each dimension")
    place = indices.index(_ELLIPSIS) if _ELLIPSIS in indices else len(indices)
    indices[place : place + 1] = [Static(WHOLE)] * (len(array.shape) - given)
    return indices


def names_element(cx: Context, array: Array, key: Value) -> bool:
    return all(map(_takes_one, _spelled_out(cx, array, key)))


def subscript(cx: Context, array: Array, key: Value) -> Value:
    indices = _spelled_out(cx, array, key)
    leading = list(itertools.takewhile(_takes_one, indices))
    rest = indices[len(leading) :]
    bounds = _slice_in(rest[0]) if rest else WHOLE
    if array.strides or not (bounds and bounds.is_dense) or any(each != Static(WHOLE) for each in rest[1:]):
        return _with_strides(cx, array, indices)
    rows = _packed_item(cx, array, _offset(cx, array, leading), len(leading))
    if bounds is WHOLE:
        return rows
    assert isinstance(rows, Array)
    start, count, _ = slice_steps(cx, bounds, rows.shape[0])
    return view(cx, rows, cx.convert(start, Type.U32), rows.shape[1:], (count, *rows.shape[1:]))


def _with_strides(cx: Context, array: Array, indices: Sequence[Value]) -> Value:
    """Which axes have gaps follows from the types alone, so the Python device finds the same for each operation."""
    own, axes = strides_of(cx, array), itertools.count()
    starts: list[Operand] = []
    shape: list[Operand] = []
    strides: list[Operand] = []
    gaps = 0
    for index in indices:
        if index == NONE:
            shape.append(Const(Type.I32, 1))
            strides.append(ir.zero(Type.I32))
            continue
        axis, bounds = next(axes), _slice_in(index)
        if bounds is not WHOLE:
            gaps = len(shape)
        if bounds is None:
            starts.append(_position(cx, array, axis, index))
            continue
        start, count, step = slice_steps(cx, bounds, array.shape[axis])
        starts.append(start)
        shape.append(count)
        strides.append(cx.op(Op.MUL, own[axis], step))
        if axis < len(array.strides) or not bounds.is_dense:
            gaps = len(shape)
    if len(shape) > MAX_RANK:
        cx.refuse(f"an array has one to {MAX_RANK} dimensions", "add fewer axes with None")
    return _part(cx, array, offset_from(cx, array.start, own, starts), shape, strides[:gaps])


def slice_steps(cx: Context, bounds: Slice, length: Operand) -> tuple[Operand, Operand, Operand]:
    """The first position, the count and the step, as i32s. The step is 1 wherever it is never taken."""
    zero, one = ir.zero(Type.I32), Const(Type.I32, 1)
    if bounds is WHOLE:
        return zero, length, one
    if bounds.is_dense:
        start = zero if bounds.lower == NONE else _clamp(cx, bounds.lower, length, zero)
        stop = length if bounds.upper == NONE else _clamp(cx, bounds.upper, length, zero)
        return start, cx.op(Op.MAX, cx.op(Op.SUB, stop, start), 0), one
    given = index_operand(cx, bounds.step)
    check(cx, cx.op(Op.NE, given, 0), ValueError, "slice step cannot be zero")
    backwards, most = is_negative(cx, Scalar(given)), limits(Type.I32)[1]
    given = cx.op(Op.MAX, given, -most) if given.type.is_signed else given
    step = cx.convert(cx.op(Op.MIN, given, most), Type.I32)
    least = cx.select(backwards, Const(Type.I32, -1), zero)
    last = cx.op(Op.ADD, length, least)
    start, stop = (
        cx.select(backwards, *ends) if bound == NONE else _clamp(cx, bound, length, least)
        for bound, ends in ((bounds.lower, (last, least)), (bounds.upper, (least, last)))
    )
    distance = cx.select(backwards, cx.op(Op.SUB, start, stop), cx.op(Op.SUB, stop, start))
    size = cx.op(Op.MAX, cx.convert(cx.select(backwards, cx.op(Op.NEG, step), step), Type.U32), 1)
    more = cx.op(Op.DIV, cx.convert(cx.op(Op.SUB, distance, 1), Type.U32), size)
    count = cx.select(cx.op(Op.LT, zero, distance), cx.convert(cx.op(Op.ADD, more, 1), Type.I32), zero)
    if not isinstance(step, Const) or abs(step.value) > 1:
        step = cx.select(cx.op(Op.LT, one, count), step, one)
    return cx.op(Op.MAX, start, 0), count, step


def _clamp(cx: Context, bound: Value, length: Operand, least: Operand) -> Operand:
    """`least` is 0, or -1 for a slice that goes backwards."""
    given = index_operand(cx, bound)
    size = cx.convert(length, given.type)
    from_end = cx.op(Op.MAX, cx.op(Op.ADD, given, size), cx.convert(least, given.type))
    position = cx.select(is_negative(cx, Scalar(given)), from_end, cx.op(Op.MIN, given, size))
    position = cx.convert(position, Type.I32)
    return position if least == ir.zero(Type.I32) else cx.op(Op.MIN, position, cx.op(Op.ADD, length, least))


def offset_of_element(cx: Context, array: Array, key: Value) -> Operand:
    indices = _spelled_out(cx, array, key)
    if not all(map(_takes_one, indices)):
        cx.refuse("this takes one element of an array", "give every index, in a loop if need be")
    if not array.strides:
        return _offset(cx, array, indices)
    return offset_at(cx, array, [_position(cx, array, *each) for each in enumerate(indices)])


def _packed(cx: Context, array: Array) -> Array:
    """NumPy would copy a view that has gaps, and a store to the result would then be lost."""
    packed = view(cx, array, array.start, (), array.shape)
    ok: Operand = ir.TRUE
    for length, own, wanted in zip(array.shape, array.strides, strides_of(cx, packed), strict=False):
        ok = cx.op(Op.AND, ok, cx.op(Op.OR, cx.op(Op.EQ, own, wanted), cx.op(Op.LE, length, 1)))
    is_empty = cx.op(Op.EQ, size_of(cx, array.shape), 0)
    message = "a view with gaps cannot be reshaped; write .copy().reshape(...)"
    check(cx, cx.op(Op.OR, ok, is_empty), ValueError, message, always=True)
    return packed


def reshape(cx: Context, array: Array, *lengths: Value) -> Array:
    wanted = indices_in(lengths[0]) if len(lengths) == 1 else lengths
    if not 1 <= len(wanted) <= MAX_RANK:
        cx.refuse(f"an array has one to {MAX_RANK} dimensions", "give that many lengths")
    if array.strides and len(array.shape) > 1:
        array = _packed(cx, array)
    given = [index_operand(cx, length) for length in wanted]
    shape = [cx.convert(length, Type.I32) for length in given]
    size = cx.convert(size_of(cx, array.shape), Type.U32)
    ok: Operand = ir.TRUE
    inferred: Operand = ir.FALSE
    product: Operand = ir.u32(1)
    for original, length in zip(given, shape, strict=True):
        free = cx.op(Op.EQ, length, -1) if original.type.is_signed else ir.FALSE
        factor = cx.select(free, ir.u32(1), cx.convert(length, Type.U32))
        ok = cx.op(Op.AND, ok, cx.op(Op.EQ, cx.convert(length, original.type), original))
        ok = cx.op(
            Op.AND, ok, cx.select(free, cx.op(Op.NOT, inferred), cx.op(Op.LE, ir.zero(Type.I32), length))
        )
        ok = cx.op(Op.AND, ok, cx.op(Op.EQ, cx.op(Op.MUL_HIGH, product, factor), 0))
        inferred, product = cx.op(Op.OR, inferred, free), cx.op(Op.MUL, product, factor)
    missing = cx.select(inferred, cx.op(Op.DIV, size, cx.op(Op.MAX, product, 1)), ir.u32(1))
    ok = cx.op(Op.AND, ok, cx.op(Op.EQ, cx.op(Op.MUL, product, missing), size))
    message = f"cannot reshape array of size {{}} into shape ({', '.join(['{}'] * len(given))})"
    check(cx, ok, ValueError, message, size, *given)
    filled = (cx.select(cx.op(Op.EQ, length, -1), cx.convert(missing, Type.I32), length) for length in shape)
    if len(array.shape) > 1:
        cx.unit.ordering.reshaped.add(array.buffer)
        cx.add(Reshaped(Op.COPY, Var("", Type.U32), (array.high,), cx.span))
    packed = replace(array, shape=tuple(filled), strides=())
    if not array.strides:
        return packed
    return replace(
        packed, strides=tuple(cx.op(Op.MUL, each, *array.strides) for each in strides_of(cx, packed))
    )

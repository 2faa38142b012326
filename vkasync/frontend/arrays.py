"""Indexing, slicing and reshaping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import integer, operand
from vkasync.frontend.comparisons import is_negative
from vkasync.frontend.context import Context
from vkasync.frontend.elements import Place, size_of, view
from vkasync.frontend.faults import check
from vkasync.frontend.types import NONE, Static
from vkasync.frontend.values import Array, Scalar, Tuple, Value, known_number
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.ir.tasks import WrapIndex
from vkasync.ir.writes import Reshaped
from vkasync.lang.scalars import fits

MAX_RANK = 4


@dataclass(frozen=True)
class Slice:
    lower: Value
    upper: Value
    step: Value
    described = "a slice"


def index_operand(cx: Context, value: Value) -> Operand:
    known = known_number(checked := integer(cx, value))
    too_wide = known is not None and not fits(Type.I32, known) and not isinstance(checked, Scalar)
    return operand(cx, checked, Type.I64 if too_wide else None)


def position_in(cx: Context, value: Value, length: Operand, message: str) -> Operand:
    """The index as a checked u32; a negative one counts from the end."""
    given = index_operand(cx, value)
    unsigned = Type.U64 if given.type.bits == 64 else Type.U32
    size, position = cx.convert(length, unsigned), cx.convert(given, unsigned)
    # The scheduler's arrays have no true length.
    if isinstance(given, Const) or not given.type.is_signed or cx.span.is_privileged:
        position = cx.op(Op.ADD, position, cx.select(is_negative(cx, Scalar(given)), size, ir.zero(unsigned)))
    else:
        from_start, position = position, Var("", unsigned)
        cx.add(WrapIndex(Op.MIN, position, (from_start, cx.op(Op.ADD, from_start, size)), cx.span))
    if cx.checks:
        check(cx, cx.op(Op.LT, position, size), IndexError, message, given, length)
    return cx.convert(position, Type.U32)


def _offset(cx: Context, array: Array, indices: Sequence[Value]) -> Operand:
    """Which sub-array of `array.shape[len(indices):]` the indices name."""
    if len(indices) > len(array.shape):
        cx.refuse(f"{len(indices)} indices for an {array.type}", "give one index for each dimension")
    offset: Operand = ir.u32(0)
    for axis, (index, length) in enumerate(zip(indices, array.shape, strict=False)):
        if isinstance(index, Static) and isinstance(index.obj, Slice):
            cx.refuse("only the last index can be a slice", "views have no gaps: loop over this dimension")
        if isinstance(index, Scalar) and index.type is Type.BOOL:
            cx.refuse("to NumPy a bool index is a mask", "convert it with int(...)")
        if isinstance(index, Array | Static) and not hasattr(getattr(index, "obj", None), "remedy"):
            cx.refuse(
                "an index must be an integer or a slice",
                "for masks, index arrays, `...` and None, use loops or reshape",
            )
        message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
        position = position_in(cx, index, length, message)
        offset = cx.op(Op.ADD, cx.op(Op.MUL, offset, cx.convert(length, Type.U32)), position)
    return offset


def item_at(cx: Context, array: Array, offset: Operand, depth: int = 1) -> Value:
    """The element or sub-array at an offset that is known to be in range."""
    rest = array.shape[depth:]
    return view(cx, array, offset, rest, rest) if rest else Place.of(array, offset).load(cx)


def _indices(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Tuple) else (key,)


def subscript(cx: Context, array: Array, key: Value) -> Value:
    indices = list(_indices(key))
    if len(indices) <= len(array.shape):
        while indices and indices[-1] == Static(WHOLE):
            indices.pop()
    last = indices[-1] if indices else None
    if not (isinstance(last, Static) and isinstance(last.obj, Slice)):
        return item_at(cx, array, _offset(cx, array, indices), len(indices))
    if len(indices) > len(array.shape):
        _offset(cx, array, indices)
    rows = item_at(cx, array, _offset(cx, array, indices[:-1]), len(indices) - 1)
    assert isinstance(rows, Array)
    return _slice(cx, rows, last.obj)


WHOLE = Slice(NONE, NONE, NONE)


def _slice(cx: Context, array: Array, bounds: Slice) -> Array:
    if bounds.step != NONE and known_number(bounds.step) != 1:
        cx.refuse("a view cannot have a step", "loop over range(start, stop, step) or reversed(...) instead")
    length, *rest = array.shape
    start = ir.zero(Type.I32) if bounds.lower == NONE else _clamp(cx, bounds.lower, length)
    stop = length if bounds.upper == NONE else _clamp(cx, bounds.upper, length)
    count = cx.op(Op.MAX, cx.op(Op.SUB, stop, start), 0)
    return view(cx, array, cx.convert(start, Type.U32), rest, (count, *rest))


def _clamp(cx: Context, bound: Value, length: Operand) -> Operand:
    given = index_operand(cx, bound)
    size = cx.convert(length, given.type)
    from_end = cx.op(Op.MAX, cx.op(Op.ADD, given, size), 0)
    return cx.convert(
        cx.select(is_negative(cx, Scalar(given)), from_end, cx.op(Op.MIN, given, size)), Type.I32
    )


def offset_of_element(cx: Context, array: Array, key: Value) -> Operand:
    indices = _indices(key)
    if len(indices) < len(array.shape) or any(
        isinstance(i, Static) and isinstance(i.obj, Slice) for i in indices
    ):
        cx.refuse("only one element can be written at a time", "give every index, in a loop if need be")
    return _offset(cx, array, indices)


def reshape(cx: Context, array: Array, *lengths: Value) -> Array:
    wanted = _indices(lengths[0]) if len(lengths) == 1 else lengths
    if not 1 <= len(wanted) <= MAX_RANK:
        cx.refuse(f"an array has one to {MAX_RANK} dimensions", "give that many lengths")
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
        cx.add(Reshaped(Op.COPY, Var("", Type.U32), (array.high,), cx.span))
    return replace(array, shape=tuple(filled))

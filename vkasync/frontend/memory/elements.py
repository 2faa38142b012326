"""Where an array's elements lie, and the loads and stores that reach them.

A record in device memory has its `Record` layout. In a buffer it is the words of its scalars, in order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import element_operand, misuse
from vkasync.frontend.context import Context, NeedsAddress
from vkasync.frontend.exceptions.faults import while_healthy
from vkasync.frontend.optionals import absent, contents_of, is_present, optional, present
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import NONE, Element, Record, Static, scalars_of
from vkasync.frontend.type_system.values import Array, Scalar, Tuple, Value, operands_of, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Instr, Op, Operand, Type, Var


def element_named(cx: Context, value: Value) -> Element:
    """The first argument of `va.local` or `va.alloc`."""
    if not isinstance(value, Static):
        cx.refuse(misuse(value, "the elements' type")[0], "give the type first, as in (va.f32, 16)")
    try:
        return hints.element_type(value.obj, cx.scope.function, cx.scope.namespace)
    except hints.BadAnnotation as error:
        cx.refuse(str(error), error.remedy)


def refuse_shape(cx: Context, size: Value) -> None:
    if isinstance(size, Tuple):
        cx.refuse("this takes a number of elements, not a shape", "give the product, and add .reshape(...)")


def cells_of(element: Element) -> tuple[Type, int] | None:
    """The type of a buffer that can hold such elements, if there is one, and how many cells each takes."""
    scalars = scalars_of(element)
    if any(scalar.loaded is not scalar for scalar in scalars):
        return None
    return (element, 1) if isinstance(element, Type) else (Type.U32, word_count(scalars))


def size_of(cx: Context, shape: Sequence[Operand]) -> Operand:
    one: Operand = Const(Type.I32, 1)
    return functools.reduce(lambda a, b: cx.op(Op.MUL, a, b), shape, one)


def view(
    cx: Context, array: Array, rows: Operand, row_shape: Sequence[Operand], shape: Sequence[Operand]
) -> Array:
    """The array of `shape`, with no gaps, that starts `rows` sub-arrays of `row_shape` past the address."""
    array = replace(array, strides=(), start=ir.u32(0))
    skipped = cx.op(Op.MUL, rows, cx.convert(size_of(cx, row_shape), Type.U32))
    if array.buffer is not None:
        return replace(array, low=cx.op(Op.ADD, array.low, skipped), shape=tuple(shape))
    item_bytes = array.element.bits // 8
    low = cx.op(Op.ADD, array.low, cx.op(Op.MUL, skipped, item_bytes))
    carry = cx.convert(cx.op(Op.LT, low, array.low), Type.U32)
    high = cx.op(Op.ADD, cx.op(Op.ADD, array.high, cx.op(Op.MUL_HIGH, skipped, item_bytes)), carry)
    return replace(array, low=low, high=high, shape=tuple(shape))


def access(cx: Context, op: Op, array: Array, offset: Operand, *values: Operand) -> Value:
    """One operation on an element of an array of scalars."""
    element = array.element
    assert isinstance(element, Type)
    target = None if op in (Op.STORE, Op.ATOMIC_STORE) else Var("", element.loaded)
    if array.buffer is None:
        if cx.unit.huge_arrays:  # NVIDIA multiplies an index in 32 bits
            array, offset = view(cx, array, offset, (), array.shape), ir.u32(0)
        instr = Instr(op, target, (array.low, array.high, offset, *values), cx.span, element=element)
    elif op in ir.ATOMICS or (array.sites and array.buffer not in cx.locals.buffers.values()):
        raise NeedsAddress(array.sites)
    else:
        index = cx.op(Op.ADD, array.low, offset)
        instr = Instr(op, target, (index, *values), cx.span, array.buffer)
        if isinstance(index, Const) and index.value < array.buffer.length:
            cx.add(instr)
            return Scalar(target) if target else NONE
    if target is not None and cx.in_task:
        cx.assign(target, ir.zero(target.type))
    with while_healthy(cx):
        cx.add(instr)
    return Scalar(target) if target else NONE


@dataclass(frozen=True)
class Place:
    """An element, or a field of one, that starts `skipped` bytes or buffer cells into the element."""

    array: Array
    offset: Operand
    holds: Element
    skipped: int = 0

    @staticmethod
    def of(array: Array, offset: Operand) -> Place:
        return Place(array, offset, array.element)

    def fields(self) -> list[Place]:
        record = self.holds
        assert isinstance(record, Record)
        cells = itertools.accumulate((word_count(scalars_of(item)) for item in record.items), initial=0)
        starts = zip(record.items, record.offsets if self.array.buffer is None else cells, strict=False)
        return [replace(self, holds=item, skipped=self.skipped + start) for item, start in starts]

    def load(self, cx: Context) -> Value:
        if isinstance(self.holds, Record):
            return Tuple(tuple(field.load(cx) for field in self.fields()), self.holds.cls)
        loaded = [operands_of(access(cx, Op.LOAD, *cell))[0] for cell in self._cells(cx, self.holds)]
        value = cx.from_words(self.holds, iter(loaded)) if self._in_words else loaded[0]
        return Scalar(value, element=self.holds if self.holds in (Type.U8, Type.U16) else None)

    def store(self, cx: Context, value: Value) -> None:
        holds = self.holds
        if isinstance(holds, Type):
            whole = [element_operand(cx, value, holds)]
            parts = cx.to_words(whole) if self._in_words else whole
            for cell, part in zip(self._cells(cx, holds), parts, strict=True):
                access(cx, Op.STORE, *cell, part)
            return
        if holds.cls is not Maybe:
            value = present(cx, value)
        elif (contents := contents_of(value)) == NONE:
            value = absent(holds.items[1].loaded)
        else:
            value = optional(is_present(value), contents)
        fits = isinstance(value, Tuple) and len(value.items) == len(holds.items)
        if not (fits and isinstance(value, Tuple) and (not holds.cls or value.cls in (None, holds.cls))):
            cx.refuse(f"cannot store {type_of(value)} in place of a {holds}", f"build a {holds} from it")
        for field, item in zip(self.fields(), value.items, strict=True):
            field.store(cx, item)

    @property
    def _in_words(self) -> bool:
        return self.array.buffer is not None and isinstance(self.array.element, Record)

    def _cells(self, cx: Context, scalar: Type) -> list[tuple[Array, Operand]]:
        """Where this scalar is, in the array seen as one of scalars."""
        array, offset, record = self.array, self.offset, self.array.element
        if isinstance(record, Type):
            return [(array, offset)]
        if self._in_words:
            first = cx.op(Op.MUL, cx.op(Op.ADD, array.low, offset), word_count(scalars_of(record)))
            words = replace(array, element=Type.U32, low=first)
            return [(words, ir.u32(self.skipped + word)) for word in range(word_count([scalar]))]
        if cx.unit.huge_arrays:
            array, offset = view(cx, array, offset, (), array.shape), ir.u32(0)
        first = cx.op(Op.MUL, offset, record.bits // scalar.bits)
        return [(replace(array, element=scalar), cx.op(Op.ADD, first, 8 * self.skipped // scalar.bits))]

"""Arrays, numbers, tuples and lists as the operands of element-wise expressions, and NumPy's broadcasting."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import common_type, number, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import Elementwise, Read, is_array, lazy_in, stored, up_to_date
from vkasync.frontend.library import blocks
from vkasync.frontend.memory.arrays import MAX_RANK
from vkasync.frontend.memory.elements import Place
from vkasync.frontend.numeric import signed
from vkasync.frontend.optionals import present
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.tuples import item_chosen
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.strides import offset_from, strides_of
from vkasync.frontend.type_system.types import (
    ArrayType,
    Element,
    Record,
    Static,
    TableType,
    TupleType,
    as_number,
    settled,
)
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Scalar,
    Tile,
    Tuple,
    Value,
    leaves,
    literal,
    operands_of,
    type_of,
)
from vkasync.frontend.whole_arrays.loops import for_each
from vkasync.frontend.whole_arrays.overlap import all_of, any_of, equal
from vkasync.frontend.whole_arrays.promotion import as_element, result_type
from vkasync.ir import nodes as ir
from vkasync.ir.fold import same
from vkasync.ir.nodes import Const, Op, Operand, Type
from vkasync.lang.scalars import fits

Shape = tuple[Operand, ...]
ONE = Const(Type.I32, 1)


def source_of(cx: Context, value: Value, record: Record | None = None) -> Elementwise:
    """Beside an array of `record`s a tuple is one element. Beside any other it is a sequence of them."""
    value = up_to_date(cx, value) if is_array(value) else signed.computed(cx, value)
    value = value if record and record.cls is Maybe else present(cx, value)
    if lazy := lazy_in(value):
        return lazy
    inputs = tuple(operands_of(value))
    if isinstance(array := value, Array):
        strides = strides_of(cx, array)

        def load(positions: Sequence[Operand]) -> Value:
            return Place.of(array, offset_from(cx, array.start, strides, positions)).load(cx)

        models = (array,) if len(array.shape) > 1 else ()
        return Elementwise(array.element, array.shape, load, (Read(array, True),), inputs, models=models)
    if is_list(value):
        return _of_list(cx, value, record)
    if record:
        return Elementwise(record, (), lambda positions: value, inputs=inputs, is_weak=True)
    if isinstance(value, Tile):
        cx.refuse(
            f"{value.type} cannot be mixed with an array",
            "move elements between the two with va.tile.load and va.tile.store",
        )
    shape = _shape_of(cx, value)
    if isinstance(value, Tuple) and any(isinstance(v, Array) or is_list(v) for v in leaves(value)):
        return _of_rows(cx, [source_of(cx, row) for row in value.items])
    numbers = [number(cx, leaf) for leaf in leaves(value)]
    kind = settled(as_number(common_type(cx, numbers)))
    assert isinstance(kind, Type)
    if shape and kind is Type.I32:
        known = (option for each in numbers if isinstance(each, Literal) for option in each.options)
        kind = kind if all(fits(kind, each) for each in known) else Type.I64

    def pick(positions: Sequence[Operand]) -> Value:
        chosen: Value = value
        for position in positions:
            assert isinstance(chosen, Tuple)
            chosen = item_chosen(cx, chosen.items, position)
        return number(cx, chosen)

    return Elementwise(kind, shape, pick, inputs=inputs, is_weak=True)


def is_list(value: Value) -> bool:
    return isinstance(kind := type_of(value), ContainerType | TableType) and kind.cls is list


def _require_alike(cx: Context, first: Shape, other: Shape) -> None:
    if len(first) != len(other) or len(first) >= MAX_RANK:
        cx.refuse(f"these rows do not make an array of up to {MAX_RANK} dimensions", "give rows of one shape")
    are_equal = (equal(cx, *pair) for pair in zip(first, other, strict=True))
    message = f"rows of shapes {shown(first)} and {shown(other)} do not make an array"
    check(cx, all_of(cx, *are_equal), ValueError, message, *first, *other, always=True)


def _of_rows(cx: Context, rows: Sequence[Elementwise]) -> Elementwise:
    """Those of a tuple. Each element reads its place in every row, and picks one."""
    for row in rows:
        _require_alike(cx, rows[0].shape, row.shape)
    kind = result_type(cx, rows)

    def pick(positions: Sequence[Operand]) -> Value:
        options = [as_element(cx, row.item(positions[1:]), kind) for row in rows]
        return as_element(cx, item_chosen(cx, options, positions[0]), kind)

    return Elementwise(
        kind,
        (Const(Type.I32, len(rows)), *rows[0].shape),
        pick,
        tuple(Read(read.array, False) for row in rows for read in row.reads),
        tuple(part for row in rows for part in row.inputs),
        is_weak=all(row.is_weak for row in rows),
    )


def _of_list(cx: Context, items: Value, record: Record | None) -> Elementwise:
    own, length = type_of(items), operand(cx, cx.call(len, items))
    assert isinstance(own, ContainerType | TableType)
    kind = own.row if isinstance(own, TableType) else own.cells[0].read()
    kind = kind and as_number(kind)
    # Only the task as a whole can read a list that is not captured.
    must_copy = isinstance(own, ContainerType) and cx.fuses and in_subgroup_task(cx)
    if not (record or must_copy) and isinstance(kind, ArrayType | ContainerType | TableType | TupleType):
        return _of_listed_rows(cx, items, length)
    if not (kind is None or isinstance(kind, TupleType if record else Type)):
        cx.refuse(
            f"a list of {kind} cannot stand for an array here",
            "write np.array((first, second, ...)) of its rows, or copy them in a loop",
        )
    element = record or (kind if isinstance(kind, Type) else Type.I32)
    if kind is not None and must_copy:
        array = cx.call(blocks.as_array, items, Array(element, ir.u32(0), ir.u32(0), ()))
        return replace(source_of(cx, array), is_weak=True)

    def load(positions: Sequence[Operand]) -> Value:
        return literal(0) if kind is None else cx.call(blocks.load_at, items, Scalar(positions[0]))

    return Elementwise(element, (length,), load, inputs=(*operands_of(items), length), is_weak=True)


def _of_listed_rows(cx: Context, items: Value, length: Operand) -> Elementwise:
    def row(position: Operand) -> Elementwise:
        return source_of(cx, cx.call(blocks.load_at, items, Scalar(position)))

    def checked_row(position: Operand) -> Elementwise:
        _require_alike(cx, inner, (found := row(position)).shape)
        return found

    with cx.into([]):
        sample = row(ir.u32(0))
    first = choose(
        cx,
        cx.op(Op.NE, length, 0),
        lambda: Tuple(tuple(map(Scalar, row(ir.u32(0)).shape))),
        lambda: Tuple((Scalar(ir.zero(Type.I32)),) * len(sample.shape)),
    )
    inner = tuple(operands_of(first))
    with cx.when(any_of(cx, *(cx.op(Op.EQ, each, 0) for each in inner))):  # then no element would check them
        for_each(cx, [length], lambda at: checked_row(at[0]), is_shared=False)

    def load(positions: Sequence[Operand]) -> Value:
        return checked_row(positions[0]).item(positions[1:])

    inputs = (*operands_of(items), length, *inner)
    rows = Elementwise(sample.element, (length, *inner), load, inputs=inputs, is_weak=sample.is_weak)
    if rows.is_weak:
        return rows
    # No test for overlap could see the arrays in a list, so they are copied at once.
    return source_of(cx, stored(cx, derived(cx, rows.element, rows.shape, load, [rows])))


def _shape_of(cx: Context, value: Value) -> Shape:
    if not isinstance(value, Tuple):
        return ()
    inner = {_shape_of(cx, item) for item in value.items}
    if len(inner) != 1 or value.cls is Maybe or not issubclass(value.cls or tuple, tuple):
        cx.refuse(
            f"a {value.type} cannot stand for an array", "give a tuple of numbers, or of rows of one length"
        )
    return (Const(Type.I32, len(value.items)), *inner.pop())


def element_of(value: Value) -> Element | None:
    lazy = lazy_in(value)
    return lazy.element if lazy else value.element if isinstance(value, Array) else None


def sources_of(cx: Context, values: Sequence[Value]) -> list[Elementwise]:
    """An operand that has a loop is stored if it is plainly broadcast, as it would be computed many times."""
    record = next((each for each in map(element_of, values) if isinstance(each, Record)), None)
    sources = [source_of(cx, value, record) for value in values]
    rank = max(len(each.shape) for each in sources)
    return [
        source_of(cx, stored(cx, Static(each)))
        if each.is_costly and sum(map(is_array, values)) > 1 and (len(each.shape) < rank or ONE in each.shape)
        else each
        for each in sources
    ]


def shown(shape: Shape) -> str:
    """A format for the shape, as NumPy's messages have it."""
    return f"({','.join(['{}'] * len(shape))}{',' * (len(shape) == 1)})"


def common_shape(
    cx: Context,
    sources: Sequence[Elementwise],
    error: type[Exception] = ValueError,
    mismatch: str = "operands could not be broadcast together with shapes",
) -> Shape:
    fitting: list[Operand] = []

    def both(a: Operand, b: Operand) -> Operand:
        if same(a, b) or ONE in (a, b):
            return b if a == ONE else a
        fitting.append(any_of(cx, cx.op(Op.EQ, a, b), cx.op(Op.EQ, a, 1), cx.op(Op.EQ, b, 1)))
        return b if isinstance(b, Const) else cx.select(cx.op(Op.EQ, a, 1), b, a)

    axes = itertools.zip_longest(*(each.shape[::-1] for each in sources), fillvalue=ONE)
    shape = tuple(functools.reduce(both, lengths) for lengths in axes)[::-1]
    shapes = [each.shape for each in sources if each.shape]
    message = f"{mismatch} {' '.join(map(shown, shapes))}"
    check(cx, all_of(cx, *fitting), error, message, *itertools.chain(*shapes))
    return shape


def require_broadcast(cx: Context, source: Shape, target: Shape, message: str) -> None:
    """The message has a place for the source's shape, and then one for the target's."""
    axes = zip(source[::-1], itertools.chain(target[::-1], itertools.repeat(ONE)), strict=False)
    fitting = [any_of(cx, equal(cx, own, length), cx.op(Op.EQ, own, 1)) for own, length in axes]
    check(
        cx, all_of(cx, *fitting), ValueError, message.format(shown(source), shown(target)), *source, *target
    )


def broadcast(cx: Context, source: Elementwise, shape: Shape) -> Callable[[Sequence[Operand]], Value]:
    """`source.item`, for positions in a shape to which it is known to broadcast."""
    factors = [
        ir.u32(1) if length is not None and same(own, length) else cx.convert(cx.op(Op.NE, own, 1), Type.U32)
        for own, length in zip(source.shape[::-1], [*shape[::-1], *[None] * len(source.shape)], strict=False)
    ]

    def item(positions: Sequence[Operand]) -> Value:
        padded = itertools.chain(positions[::-1], itertools.repeat(ir.u32(0)))
        return source.item([cx.op(Op.MUL, *pair) for pair in zip(padded, factors, strict=False)][::-1])

    return item


def derived(
    cx: Context,
    element: Element,
    shape: Shape,
    item: Callable[[Sequence[Operand]], Value],
    sources: Sequence[Elementwise],
    *,
    has_loop: bool = False,
) -> Value:
    """An expression of these sources. Unless it `has_loop`, it reads them in step."""
    span, place = cx.span, ir.Block()

    def located(positions: Sequence[Operand]) -> Value:
        with cx.located(span):
            return item(positions)

    reads = tuple(Read(array, in_step and not has_loop) for each in sources for array, in_step in each.reads)
    inputs = tuple(part for each in sources for part in each.inputs)
    models = tuple(model for each in sources for model in each.models if len(shape) > 1)
    lazy = Elementwise(element, shape, located, reads, inputs, models=models, span=span, place=place)
    cx.add(place)
    value = Static(replace(lazy, is_costly=has_loop or any(each.is_costly for each in sources)))
    return value if cx.fuses else stored(cx, value)


def mapped(cx: Context, element: Element, function: Callable[..., Value], *sources: Elementwise) -> Value:
    """`function` of the sources' elements, once they have been broadcast together."""
    shape = common_shape(cx, sources)
    items = [broadcast(cx, each, shape) for each in sources]
    return derived(cx, element, shape, lambda at: function(*(item(at) for item in items)), sources)

"""What `for` can go over. Everything is a count and a way to make the item at a position."""

from __future__ import annotations

import abc
import ast
import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass

from vkasync.frontend import opaque
from vkasync.frontend.captures import from_host
from vkasync.frontend.coerce import integer, misuse, number, operand, snapshot, truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.memory.arrays import item_at
from vkasync.frontend.numeric import signed
from vkasync.frontend.numeric.comparisons import compare, is_negative
from vkasync.frontend.numeric.operators import binary, promote
from vkasync.frontend.optionals import present
from vkasync.frontend.overflow import bounded, require_fit
from vkasync.frontend.tuples import item_chosen, require_sequence
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import ReferenceType, Static
from vkasync.frontend.type_system.values import (
    Array,
    Reference,
    Scalar,
    Tuple,
    Value,
    boolean,
    known_number,
    literal,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.lang import functions, sync
from vkasync.lang.scalars import limits

_MOST_UNROLLED = 4096


@dataclass(frozen=True)
class Iteration:
    """Its operands are snapshots, so the loop's body cannot change them."""

    count: Operand  # u32 or u64
    item: Callable[[Operand], Value]  # takes a position below `count`, of the same type
    unroll: int | None = None  # if a loop over this is unrolled: how many times
    single_use: bool = False  # Python's iterator could not be gone through twice
    holds: Callable[[Value], Operand] | None = None  # `in`, for a range
    most: int | None = None  # a bound of a `count` that is not constant
    reaches: Callable[[Operand], Operand] | None = (
        None  # `has`, for what a loop's body can make longer or shorter
    )
    #: Called if only the first item will be taken, it drops the work that the others would need.
    only_first: Callable[[], None] = lambda: None
    described = "an iterator"
    remedy = "write it directly in a `for`, or use its name once and outside any loop; or make a list of it"
    may_be_named = True

    def has(self, cx: Context, position: Operand) -> Operand:
        """Whether a loop that has come to this position finds an item there."""
        return self.reaches(position) if self.reaches else cx.op(Op.LT, position, self.count)


class Stream(abc.ABC):
    """Items that come one after another, as those of a generator expression do; see `generator_expressions`."""

    described = "a generator"
    remedy = Iteration.remedy
    single_use = may_be_named = True

    @abc.abstractmethod
    def produce(self, statement: ast.For, consume: Callable[[Value], None]) -> None:
        """Builds the loops for that statement, with what `consume` builds for an item innermost."""

    @abc.abstractmethod
    def as_iteration(self) -> Iteration: ...

    @abc.abstractmethod
    def as_tuple(self) -> Tuple: ...


def all_items(cx: Context, value: Value) -> Tuple:
    """Those of something whose length is a constant."""
    if isinstance(value := present(cx, value), Tuple):
        require_sequence(cx, value)
        return Tuple(value.items)
    if isinstance(value, Static) and isinstance(value.obj, Stream):
        return value.obj.as_tuple()
    if is_container(value) and isinstance(fixed := opaque.apply(cx, "tuple", value), Tuple):
        return fixed
    items = iterate(cx, value)
    if not isinstance(count := items.count, Const) or items.reaches or count.value > _MOST_UNROLLED:
        cx.refuse(
            f"a tuple's length must be a constant of at most {_MOST_UNROLLED}, and this one is not",
            "name the length, as in tuple(items[i] for i in range(3)), or use a list; "
            "va.join takes *(f(x) for x in items)",
        )
    return Tuple(tuple(snapshot(cx, items.item(Const(count.type, at))) for at in range(int(count.value))))


def iterate(cx: Context, value: Value) -> Iteration:
    match value := present(cx, value):
        case Static(Iteration() as iteration):
            return iteration
        case Static(Stream() as stream):
            return stream.as_iteration()
        case Static(range() as bounds):
            return iterate(
                cx, _range(cx, *(from_host(cx, n) for n in (bounds.start, bounds.stop, bounds.step)))
            )
        case Static(enum.EnumMeta() as members):
            return iterate(cx, from_host(cx, tuple(members)))
        case Array():
            array = snapshot(cx, value)
            assert isinstance(array, Array)
            count = cx.convert(bounded(cx, array.shape[0], 0, limits(Type.I32)[1]), Type.U32)
            return Iteration(count, lambda position: item_at(cx, array, cx.convert(position, Type.U32)))
        case Reference() if value.type.is_set:
            ports = Reference(value.type, tuple(map(cx.snapshot, value.parts)))
            return Iteration(ports.parts[1], lambda at: member_of(cx, ports, cx.convert(at, Type.U32)))
        case Reference() if value.type.cls is sync.Channel:
            cx.refuse("a plain `for` cannot go over a channel", "write `async for`")
        case Tuple():
            require_sequence(cx, value)
            items = tuple(snapshot(cx, item) for item in value.items)
            return Iteration(
                ir.u32(len(items)),
                lambda position: item_chosen(cx, items, cx.convert(position, Type.U32)),
                len(items),
            )
        case _ if opaque.opaque_type(value):
            items_of: Iteration = opaque.apply(cx, "iterate", value)
            return items_of
    cx.refuse(*misuse(value, "a range, an array or a tuple"))


def member_of(cx: Context, members: Reference, position: Operand) -> Value:
    """One event, lock or channel of a set."""
    first, _, spacing = members.parts
    kind = ReferenceType(sync.SETS[members.type.cls], members.type.item)
    return Reference(kind, (cx.op(Op.ADD, first, cx.op(Op.MUL, position, spacing)),))


def _bounds(cx: Context, given: tuple[Value, ...]) -> list[Value]:
    if not 1 <= len(given) <= 3:
        cx.refuse(
            f"a range takes one to three arguments, not {len(given)}", "give start, stop and step at most"
        )
    bounds: list[Value] = [integer(cx, bound) for bound in given]
    return [literal(0), bounds[0], literal(1)] if len(given) == 1 else [*bounds, literal(1)][:3]


def _as_python_integer(cx: Context, bound: Value) -> Value:
    """Only vkasync's own ranges count unsigned."""
    if cx.span.is_privileged or not cx.in_task or type_of(bound) not in (Type.U32, Type.U64):
        return bound
    cx.unit.has_unsigned_range = True
    return signed.computed(cx, signed.as_int(cx, bound))


@FUNCTIONS.on(range)
def _range(cx: Context, *given: Value) -> Value:
    first, last, by = (_as_python_integer(cx, each) for each in _bounds(cx, given))
    known_step = known_number(by)
    check(cx, truth(cx, by), ValueError, "range() arg 3 must not be zero")
    # A literal step takes no part in the type, so that unsigned ranges can count down.
    backwards = is_negative(cx, by)
    promoted = promote(cx, first, last, literal(abs(known_step)) if known_step is not None else by)
    start, stop, step = (cx.snapshot(each.operand) for each in promoted)
    if known_step is not None and known_step < 0:
        step = cx.op(Op.NEG, step)
    unsigned = Type.U64 if start.type.bits == 64 else Type.U32
    low, high = cx.select(backwards, stop, start), cx.select(backwards, start, stop)
    stride = cx.op(Op.MAX, cx.convert(cx.select(backwards, cx.op(Op.NEG, step), step), unsigned), 1)
    count = cx.convert(cx.op(Op.SUB, high, low), unsigned)
    if stride != Const(unsigned, 1):
        count = cx.op(Op.ADD, cx.op(Op.DIV, cx.op(Op.SUB, count, 1), stride), 1)
    count = cx.select(cx.op(Op.LT, low, high), count, ir.zero(unsigned))

    def item(position: Operand) -> Value:
        value = cx.op(Op.ADD, start, cx.op(Op.MUL, cx.convert(position, start.type), step))
        if not isinstance(backwards, Const):
            return Scalar(value)
        least, most = (
            int(end.value) if isinstance(end, Const) else limit
            for end, limit in zip((low, high), limits(start.type), strict=True)
        )
        least, most = (least + 1, most) if backwards.value else (least, most - 1)
        return Scalar(bounded(cx, value, least, most) if least <= most else value)

    def holds(value: Value) -> Operand:
        wanted = integer(cx, number(cx, value))
        after, before = (
            compare(cx, ast.Lt, *pair) for pair in ((Scalar(low), wanted), (wanted, Scalar(high)))
        )
        at_start = cx.op(Op.AND, compare(cx, ast.Eq, wanted, Scalar(start)), cx.op(Op.LT, low, high))
        offset = cx.op(Op.SUB, operand(cx, wanted, start.type), start)
        distance = cx.convert(cx.select(backwards, cx.op(Op.NEG, offset), offset), unsigned)
        on_a_step = cx.op(Op.EQ, cx.op(Op.REM, distance, stride), 0)
        return cx.op(Op.OR, at_start, cx.op(Op.AND, cx.op(Op.AND, after, before), on_a_step))

    return Static(Iteration(cx.snapshot(count), item, holds=holds))


@FUNCTIONS.on(functions.static_range)
def _static_range(cx: Context, *given: Value) -> Value:
    bounds = [known_number(bound) for bound in _bounds(cx, given)]
    if None in bounds or bounds[2] == 0:
        cx.refuse("va.static_range needs constant bounds, and a step other than 0", "use range(...) instead")
    numbers = range(*(int(bound or 0) for bound in bounds))
    if numbers[_MOST_UNROLLED:]:
        cx.refuse(f"va.static_range unrolls at most {_MOST_UNROLLED} rounds", "use range(...) instead")
    return Static(iterate(cx, Tuple(tuple(map(literal, numbers)))))


def as_count(cx: Context, count: Operand) -> Value:
    """An unsigned count as the signed integer of its width."""
    kind = Type.I64 if count.type.bits == 64 else Type.I32
    require_fit(cx, count, kind, f"a count, which is {kind}")
    return Scalar(cx.convert(count, kind))


@FUNCTIONS.on(enumerate)
def _enumerate(cx: Context, iterable: Value, start: Value | None = None) -> Value:
    inner, first = iterate(cx, iterable), snapshot(cx, integer(cx, start or literal(0)))

    kind, span = operand(cx, as_count(cx, inner.count)).type, cx.span

    def item(position: Operand) -> Value:
        index: Value = Scalar(bounded(cx, cx.convert(position, kind), 0, limits(kind)[1] - 1))
        if isinstance(position, Const):
            index = literal(position.value)
        with cx.located(span):  # a loop of the library's would leave the sum unchecked
            index = binary(cx, ast.Add, first, index)
        return Tuple((index, inner.item(position)))

    return Static(Iteration(inner.count, item, inner.unroll, single_use=True, reaches=inner.reaches))


@FUNCTIONS.on(zip)
def _zip(cx: Context, *iterables: Value, strict: Value | None = None) -> Value:
    inners = [iterate(cx, iterable) for iterable in iterables]
    kind = Type.U64 if any(inner.count.type is Type.U64 for inner in inners) else Type.U32
    counts = [cx.convert(inner.count, kind) for inner in inners] or [ir.zero(kind)]
    with cx.when(truth(cx, strict or boolean(False))):
        for count in counts[1:]:
            message = "zip() was given lengths {} and {}"
            check(cx, cx.op(Op.EQ, count, counts[0]), ValueError, message, counts[0], count, always=True)

    def item(position: Operand) -> Value:
        return Tuple(tuple(inner.item(cx.convert(position, inner.count.type)) for inner in inners))

    def reaches(position: Operand) -> Operand:
        goes_on = Var("", Type.BOOL)
        cx.assign(goes_on, ir.TRUE)
        for inner in inners:
            with cx.when(goes_on):
                cx.assign(goes_on, inner.has(cx, cx.convert(position, inner.count.type)))
        return goes_on

    may_change = any(inner.reaches for inner in inners)
    unroll = min((inner.unroll for inner in inners if inner.unroll is not None), default=None)
    count = functools.reduce(lambda a, b: cx.op(Op.MIN, a, b), counts)
    return Static(Iteration(count, item, unroll, single_use=True, reaches=reaches if may_change else None))


@FUNCTIONS.on(reversed)
def _reversed(cx: Context, sequence: Value) -> Value:
    inner = iterate(cx, sequence)
    if inner.single_use:
        cx.refuse("only a range, an array or a tuple can be reversed", "reverse the arguments instead")

    def from_end(position: Operand) -> Operand:
        return cx.op(Op.SUB, cx.op(Op.SUB, inner.count, 1), position)

    def item(position: Operand) -> Value:
        return inner.item(from_end(position))

    def reaches(position: Operand) -> Operand:
        # Past the first item, the position wraps to one that nothing has.
        return inner.has(cx, from_end(position))

    return Static(
        Iteration(inner.count, item, inner.unroll, single_use=True, reaches=inner.reaches and reaches)
    )

"""`a[...] = b`, `a += b`, and computing an expression into an array of its own.

The right side is computed straight into the target. If a test at run time finds that this could change what has yet
to be read, the same loop fills a temporary array instead, and a second loop copies that.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import EXPRESSIONS, Context, Result
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import ON_ARRAYS, Elementwise, is_array, on_arrays
from vkasync.frontend.memory.elements import Place, cells_of
from vkasync.frontend.optionals import contents_of, present
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.strides import offset_from, strides_of, with_gaps
from vkasync.frontend.type_system.types import NONE, Record, Static
from vkasync.frontend.type_system.values import Array, Value, assemble, operands_of
from vkasync.frontend.whole_arrays.loops import (
    between_syncs,
    constant_size,
    for_each,
    lanes_share,
    variables_with,
)
from vkasync.frontend.whole_arrays.overlap import any_of, clashes
from vkasync.frontend.whole_arrays.sources import broadcast, element_of, require_broadcast, source_of
from vkasync.frontend.whole_arrays.temporaries import temporary
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Type
from vkasync.ir.tasks import UnaliasedLoad

_INPUT_MISMATCH = "could not broadcast input array from shape {} into shape {}"
_OUTPUT_MISMATCH = "the broadcast shape {} doesn't match the non-broadcastable output operand with shape {}"
_MOST_STAGED = 64  # elements of a constant shape, which go through registers rather than a test


def _fill(cx: Context, target: Array, source: Elementwise, *, is_shared: bool) -> None:
    """The caller knows that no store changes an element that a later round loads."""
    item, strides = broadcast(cx, source, target.shape), strides_of(cx, target)

    def store(positions: Sequence[Operand]) -> None:
        start = len(cx.out)
        Place.of(target, offset_from(cx, target.start, strides, positions)).store(cx, item(positions))
        for statement in ir.walk(cx.out[start:]):
            if type(statement) is Instr and statement.op is Op.LOAD and statement.element:
                statement.__class__ = UnaliasedLoad

    with between_syncs(cx, is_shared=is_shared):
        for_each(cx, target.shape, store, is_shared=is_shared)


@EXPRESSIONS.on(Elementwise)
def _computed(cx: Context, value: Static) -> Value:
    lazy = value.obj
    assert isinstance(lazy, Elementwise) and lazy.place is not None
    with cx.into(lazy.place.body), cx.located(lazy.span):
        is_shared = lanes_share(cx, lazy)
        array = temporary(cx, lazy.element, lazy.shape, is_shared=is_shared)
        _fill(cx, array, lazy, is_shared=is_shared)
    cx.unit.ordering.results.append(Result(array, lazy.span, lazy.models))
    return array


def _require_storable(cx: Context, target: Array, source: Elementwise) -> None:
    given, wanted = source.element, target.element
    if isinstance(given, Type) and isinstance(wanted, Type) and not source.is_weak:
        if (given.is_float and not wanted.is_float) or (wanted is Type.BOOL and given is not wanted):
            name = "bool" if wanted is Type.BOOL else f"va.{wanted}"
            cx.refuse(f"cannot store {given} in an array of {wanted}", f"convert it with .astype({name})")


def storable(cx: Context, target: Array, value: Value) -> Elementwise:
    value = present(cx, value) if isinstance(contents_of(value), Array) else value
    source = source_of(cx, value, target.element if isinstance(target.element, Record) else None)
    if not (source.is_weak or is_array(value)):
        # NumPy would store them one after another, and so read rows that it has overwritten.
        cx.refuse("a tuple or a list of arrays cannot be assigned to a view", "write np.array(...) around it")
    _require_storable(cx, target, source)
    return source


def refuse_overlap_in_one_lane(cx: Context, clash: Operand, *, is_shared: bool) -> bool:
    """Says whether the lanes of a subgroup task work apart here. If so, a clash raises."""
    if is_apart := cx.fuses and in_subgroup_task(cx) and not is_shared:
        message = "these views overlap, and a single lane of a subgroup task cannot allocate; copy one to a va.local"
        check(cx, cx.op(Op.NOT, clash), ValueError, message, always=True)
    return is_apart


def store(cx: Context, target: Array, value: Value, mismatch: str = _INPUT_MISMATCH) -> None:
    source = storable(cx, target, value)
    require_broadcast(cx, source.shape, target.shape, mismatch)
    is_shared = lanes_share(cx, source, source_of(cx, target))
    reads = dict.fromkeys(source.reads)
    clash = any_of(cx, *(clashes(cx, target, array, in_step=in_step) for array, in_step in reads))
    size = constant_size(target.shape)
    if clash == ir.FALSE:
        _fill(cx, target, source, is_shared=is_shared)
    elif target.buffer is not None or (
        size is not None and size <= _MOST_STAGED and cells_of(target.element)
    ):
        staged = temporary(cx, target.element, target.shape, is_shared=is_shared, like=target)
        _fill(cx, staged, source, is_shared=is_shared)
        _fill(cx, target, source_of(cx, staged), is_shared=is_shared)
    elif refuse_overlap_in_one_lane(cx, clash, is_shared=is_shared):
        _fill(cx, target, source, is_shared=False)
    else:
        parts = variables_with(cx, operands_of(target))
        with cx.when(clash):
            unknown = tuple(variables_with(cx, target.shape))  # so that it has an address, as the target has
            spare = temporary(cx, target.element, unknown, is_shared=is_shared, like=target)
            for variable, part in zip(
                parts, operands_of(with_gaps(cx, spare, len(target.strides))), strict=True
            ):
                cx.assign(variable, part)
        either = assemble(target.type, iter(parts))
        assert isinstance(either, Array)
        either = replace(either, shape=target.shape)
        _fill(cx, either, source, is_shared=is_shared)
        with cx.when(clash):
            _fill(cx, target, source_of(cx, either), is_shared=is_shared)


def _rank_of_kind(kind: Type) -> int:
    return 3 if kind.is_float else 2 if kind.is_signed else 0 if kind is Type.BOOL else 1


@ON_ARRAYS.on(ast.AugAssign)
def _update(cx: Context, op: Static, target: Array, value: Value) -> Value:
    result = on_arrays(cx, op.obj, target, value)
    given, wanted = element_of(result), target.element
    if given is None:
        cx.refuse("this product is a number, and cannot replace the array", "assign it to another name")
    if isinstance(given, Type) and isinstance(wanted, Type) and _rank_of_kind(given) > _rank_of_kind(wanted):
        cx.refuse(
            f"the result is {given}, which NumPy does not cast to an array of {wanted} in place",
            f"write a[...] = (...).astype({'bool' if wanted is Type.BOOL else f'va.{wanted}'})",
        )
    store(cx, target, result, _OUTPUT_MISMATCH)
    return target


@ON_ARRAYS.on("fill")
def _fill_with(cx: Context, a: Value, value: Value, /) -> Value:
    if is_array(value) or not isinstance(a, Array):
        cx.refuse(misuse(value if isinstance(a, Array) else a, "one element")[0], "write a[...] = b")
    store(cx, a, value)
    return NONE


@dataclass(frozen=True)
class ViewPlace:
    """A view as the target of an assignment."""

    view: Array

    def load(self, cx: Context) -> Value:
        return self.view

    def store(self, cx: Context, value: Value) -> None:
        if value is not self.view:  # an augmented assignment has changed it in place
            store(cx, self.view, value)

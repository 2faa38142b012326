"""The task that stands above a root whose arguments hold containers, and makes those from what the host has packed.

A packed container is its count, a word of padding, and then its items, or a dict's keys each with its value. A list's
items have their `seals`. A deque's `maxlen` stands in the padding, as in its header. A container among the items is the
offset of its own packed form from the outermost one's, in words. `executor.marshal` writes all this.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from vkasync.frontend.awaits import Callee, call_runtime, child_call, outline, runtime_word
from vkasync.frontend.branches import choose
from vkasync.frontend.containers import lists
from vkasync.frontend.containers.access import Callback, from_words, item_type, kind_of, row_words, runtime
from vkasync.frontend.containers.creation import new_draft
from vkasync.frontend.context import Context, Unit
from vkasync.frontend.library.containers import arguments
from vkasync.frontend.optionals import absent, is_present
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.signatures import Signature
from vkasync.frontend.tasks import context_for, with_root
from vkasync.frontend.type_system.container_types import ContainerType, containers_in, is_container
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import Static, TupleType, ValueType
from vkasync.frontend.type_system.values import (
    Reference,
    Scalar,
    Tuple,
    Value,
    assemble,
    literal,
    operands_of,
    variables_for,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand
from vkasync.ir.tasks import HIDDEN, TaskCode
from vkasync.lang.task import Task

FIRST_ITEM = 2


def _packed(kind: ValueType, is_packed: bool = True) -> ValueType:
    if isinstance(kind, TupleType):
        return replace(kind, items=tuple(_packed(item, is_packed) for item in kind.items))
    return replace(kind, is_packed=is_packed) if isinstance(kind, ContainerType) else kind


def _replaced(cx: Context, value: Value, unpack: Callable[[Reference], Value]) -> Value:
    """The value with each container that is there unpacked."""
    if is_container(value):
        return unpack(value)
    if not (isinstance(value, Tuple) and any(containers_in(value.type))):
        return value

    def all_items() -> Value:
        return Tuple(tuple(_replaced(cx, item, unpack) for item in value.items), value.cls)

    if value.cls is not Maybe:
        return all_items()
    return choose(
        cx, is_present(value), all_items, lambda: absent(_packed(value.type.items[1], is_packed=False))
    )


def with_unpacking(
    unit: Unit, root: Task[..., Any], tasks: list[TaskCode], signature: Signature
) -> tuple[list[TaskCode], Signature]:
    """Takes and gives all the tasks, the root first, and the root's signature."""
    if not any(containers_in(TupleType(tuple(signature.parameters.values())))):
        return tasks, signature
    cx, first = context_for(unit, root), tasks[0]
    kinds = {name: _packed(kind) for name, kind in signature.parameters.items()}
    given = TupleType(tuple(kind for name, kind in kinds.items() if name not in signature.constants))
    parameters = variables_for(given, "argument")

    def unpack(leaf: Reference) -> Value:
        return _unpacked(cx, replace(kind_of(leaf), is_packed=False), leaf.parts, ir.u32(0))

    def run() -> Value:
        parts = operands_of(_replaced(cx, assemble(given, iter(parameters)), unpack))
        return child_call(cx, lambda: Callee(first, parts, signature.result)).run()

    with cx.located(HIDDEN):
        task, _ = outline(cx, first.name, run, Unwinding)
    task.parameters, task.faults = parameters, first.faults
    return list(dict.fromkeys([*with_root(unit, task), *tasks])), replace(signature, parameters=kinds)


def _unpacked(cx: Context, kind: ContainerType, address: tuple[Operand, ...], start: Operand) -> Reference:
    def words_from(first: Operand) -> Iterator[Operand]:
        while True:
            yield runtime_word(cx, runtime(cx).lists.read, *address, first)
            first = cx.op(Op.ADD, first, 1)

    row = TupleType(tuple(item_type(cx, cell) for cell in kind.cells))
    header, result, first = words_from(start), new_draft(cx, kind), cx.op(Op.ADD, start, FIRST_ITEM)
    count = next(header)

    def inner(leaf: Reference) -> Value:
        return _unpacked(cx, kind_of(leaf), address, leaf.handle)

    def row_at(position: Scalar) -> Value:
        words = words_from(cx.op(Op.ADD, first, cx.op(Op.MUL, position.operand, row_words(kind, row))))
        return _replaced(cx, from_words(cx, row, words), inner)

    if kind.is_table or any(containers_in(row)) or not row_words(kind, row):
        cx.call(arguments.fill, result, Scalar(count), Static(Callback(row_at)))
    else:
        call_runtime(cx, runtime(cx).lists.adopt, result.handle, *address, first, count, row_words(kind, row))
    if kind.cls is deque:
        lists.set_field(cx, result, Static("MAXLEN"), Scalar(next(header)))
    lists.set_field(cx, result, Static("FROZEN"), literal(1))
    return result

"""Has the front end compile one operation on given operands, and runs that on Python's values."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from vkasync.debug.python_device import strings
from vkasync.debug.python_device.facts import Fact, Given, GivenContext, Table
from vkasync.debug.python_device.memory import Block
from vkasync.debug.python_device.ports import lend_turn
from vkasync.debug.python_device.scheduler import current
from vkasync.debug.python_device.translate import PythonCall, to_python
from vkasync.debug.python_device.values import (
    NotThatConstant,
    add_parts,
    as_input,
    conform,
    fitted,
    from_parts,
    objects_in,
    template_of,
)
from vkasync.frontend.coerce import operand
from vkasync.frontend.context import Unreachable
from vkasync.frontend.library import blocks, text
from vkasync.frontend.numeric.signed import term_in
from vkasync.frontend.scope import Inference, Scope
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Array, Scalar, Tuple, Value, leaves, operands_of, type_of
from vkasync.ir.nodes import Type, Var, u32

Syntax = Callable[..., ast.expr | ast.stmt]  # from a node for each operand
Entrance = Callable[[Table], Callable[..., Any]]  # gives the rewritten function of a table
#: What the running operation has made. Until it ends, it refers to the blocks among that only by number.
_temporaries: ContextVar[list[object]] = ContextVar("temporaries")

#: An operation remembers nothing of a string, so these would go through it byte by byte each time.
_QUICKER: dict[object, Callable[..., list[int]]] = {
    text.recount: strings.length,
    text.offset_of: strings.offset_of,
}


class _OperationContext(GivenContext):
    """It leaves the user's own operators and properties to Python, so that a debugger can enter them."""

    def __init__(self, fact: Fact, enter: Entrance) -> None:
        unit, scope = fact.table.unit, fact.table.scope
        super().__init__(replace(unit, checks=True), in_task=True)
        self.scope = Scope(
            scope.function, scope.node, scope.name, None, Inference(), scope.names, scope.namespace
        )
        self.span, self._callees, self._enter = fact.span, fact.callees, enter

    def call(self, function: object, *args: Value, keywords: Mapping[str, Value] | None = None) -> Value:
        if function is self.unit.runtime.read_constant:
            word, pool = Var("", Type.U32), self.unit.constants
            self.add(PythonCall(partial(_read_word, pool), [operand(self, args[0])], [word]))
            return Scalar(word)
        if function is self.unit.runtime.constants_address:
            constants = strings.literal(bytes(self.unit.constants))
            return Array(Type.U32, u32(constants.low), u32(constants.high), ())
        if (function is len or function is blocks.load_at) and isinstance(
            kind := type_of(args[0]), ContainerType
        ):
            found = template_of(Type.I32 if function is len else kind.cells[0].read() or NONE)
            read = partial(_parts_of_result, found, len if function is len else operator.getitem)
            self.add(PythonCall(read, operands_of(Tuple(args)), operands_of(found)))
            return found
        if native := _QUICKER.get(function) if isinstance(function, FunctionType) else None:
            number = Var("", Type.I32)
            self.add(PythonCall(native, operands_of(Tuple(args)), [number]))
            return Scalar(number)
        if function is blocks.spare:
            like, size = args
            assert isinstance(like, Array)
            high, length = Var("", Type.U32), operand(self, size)
            self.add(PythonCall(partial(_allocate, like.element.bits // 8), [length], [high]))
            return Array(like.element, u32(0), high, (length,))
        if not (isinstance(function, FunctionType) and function in self._callees):
            return super().call(function, *args, keywords=keywords)
        table, named = self._callees[function], keywords or {}
        given, result, run = (
            Tuple((*args, *named.values())),
            as_input(table.result or NONE),
            self._enter(table),
        )

        def call(*parts: Any) -> list[Any]:
            values = from_parts(given, iter(parts))
            with_keywords = partial(run, **dict(zip(named, values[len(args) :], strict=True)))
            return _parts_of_result(result, with_keywords, *values[: len(args)])

        self.add(PythonCall(call, operands_of(given), operands_of(result)))
        if table.result is None:
            raise Unreachable
        return result


def _parts_of_result(template: Value, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    parts: list[Any] = []
    _temporaries.get().append(value := conform(template, function(*arguments)))
    add_parts(template, value, parts)
    return parts


def _allocate(item_bytes: int, length: int) -> list[int]:
    run = current.run
    run.require_memory(item_bytes * length)
    _temporaries.get().append(block := Block(item_bytes * length, run.usage))
    run.allocations.add(block)
    return [block.number]


def _read_word(pool: bytearray, index: int) -> list[int]:
    return [int.from_bytes(pool[4 * index : 4 * index + 4], "little")]


class Operation:
    def __init__(self, fact: Fact, enter: Entrance, syntax: Syntax, templates: Sequence[Value]) -> None:
        self._again = partial(Operation, fact, enter, syntax)
        self._others: dict[str, Operation] = {}
        self._inputs = Tuple(tuple(map(as_input, templates)))
        cx, node = (
            _OperationContext(fact, enter),
            syntax(*(Given(each, fact.node) for each in self._inputs.items)),
        )
        for inner in ast.walk(node):
            ast.copy_location(inner, fact.node)
        self.result: Value = NONE
        with contextlib.suppress(Unreachable):
            if isinstance(node, ast.stmt):
                cx.execute([node])
            else:
                self.result = cx.evaluate(node, deferring=term_in(fact.value or NONE) is not None)
        self._run = to_python(
            operands_of(self._inputs), cx.out, operands_of(self.result), partial(lend_turn, fact)
        )
        self._gives_objects = any(isinstance(each, Static) and each != NONE for each in leaves(self.result))

    def __call__(self, *values: Any) -> Any:
        parts: list[Any] = []
        try:
            for template, value in zip(self._inputs.items, values, strict=True):
                add_parts(template, value, parts)
        except NotThatConstant:  # a debugger may have changed it; see also `facts`
            pass
        else:
            objects = objects_in(self._inputs, values) if self._gives_objects else None
            token = _temporaries.set([])
            try:
                return from_parts(self.result, iter(self._run(*parts)), objects)
            finally:
                _temporaries.reset(token)
        templates = list(map(fitted, self._inputs.items, values))
        if (key := repr(templates)) not in self._others:
            self._others[key] = self._again(templates)
        return self._others[key](*values)

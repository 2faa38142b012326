"""Translates each of vkasync's own functions once for each kind of call. Later calls copy that IR.

Copying is about ten times quicker than translating. The scheduler's templates serve all the programs of a process.

Invariants:
- A template's key holds all that its translation can depend on: the function, the types and constants of its
  arguments, and the context. For the scheduler there are also the options that it read, which are checked.
- A template has no effect on its surroundings other than its statements, and these refer to nothing outside
  themselves but the arguments, registers and the options' buffers.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable, Mapping
from functools import cache, cached_property
from types import FunctionType, NoneType
from typing import Any, cast

from vkasync.frontend.context import Context
from vkasync.frontend.intrinsics import Primitive
from vkasync.frontend.task_bodies import in_subgroup_task
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Buffer, Const, Exit, If, Instr, Loop, Span, Stmt, Var
from vkasync.ir.tasks import Fail, Register, Registers
from vkasync.lang.privilege import is_own_function, is_own_module

_MOST_KEYS, _MOST_VARIANTS = 4096, 4
_OWN_SHAPES = frozenset({int, NoneType, Register, ir.Type})
_of_scheduler: dict[Any, list[_Template]] = {}


class _Unsuitable(Exception):
    pass


class WatchedOptions:
    """Stands in for the scheduler's options, and lists the names that are read."""

    def __init__(self, options: object) -> None:
        self._options, self._read = options, list[str]()

    def __getattr__(self, name: str) -> Any:
        self._read.append(name)
        return getattr(self._options, name)


def inline_once(
    cx: Context, function: FunctionType, arguments: Mapping[str, Value], translate: Callable[[], Value]
) -> Value:
    """Does what `translate` does, which inlines the privileged function."""
    inputs: dict[Var, int] = {}
    try:
        shapes = _shape(tuple(arguments.values()), inputs)
    except _Unsuitable:
        return translate()
    if in_subgroup_task(cx):  # a pass changes its statements while the front end is still running
        return translate()
    unit, around = cx.unit, cx.unwinding
    key = (
        function,
        shapes,
        type(cx),
        cx.in_task and unit.checks,
        unit.huge_arrays,
        bool(around.catchable),
        around.cancel_scope is None,
    )
    options = unit.options if isinstance(unit.options, WatchedOptions) else None
    table = unit.templates if options is None else _of_scheduler
    for template in table.get(key, ()):
        if (buffers := template.buffers_for(options)) is not None and template.is_usable:
            return template.copy_into(cx, inputs, buffers)

    start, effects, first_read = len(cx.out), _effects(cx), len(options._read) if options else 0
    result = translate()
    read = {name: getattr(options._options, name) for name in options._read[first_read:]} if options else {}
    if effects == _effects(cx) and all(map(_is_plain_option, read.values())):
        if len(table) >= _MOST_KEYS:
            table.clear()
        template = _Template(cx.out[start:], list(inputs), result, cx.span, read, bool(around.catchable))
        table[key] = [template, *table.get(key, ())][:_MOST_VARIANTS]
    return result


def _effects(cx: Context) -> tuple[int, ...]:
    unit, own = cx.unit, cx.locals
    return tuple(map(len, (unit.wait_sites, unit.host_sites, unit.port_uses, own.created, own.owned)))


def _is_plain_option(value: object) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int) for item in value)
    is_record = dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__
    return is_record or isinstance(value, int | float | Buffer | None)


@cache
def _field_names(cls: type) -> tuple[str, ...]:
    if not (dataclasses.is_dataclass(cls) and is_own_module(cls.__module__)):
        raise _Unsuitable
    return tuple(each.name for each in dataclasses.fields(cls))


def _shape(value: Any, variables: dict[Var, int]) -> Hashable:
    """Equal for values that differ only in their variables, which it numbers."""
    cls: Any = type(value)
    if cls is Var:
        return variables.setdefault(value, len(variables)), value.type
    if cls is tuple:
        return tuple([_shape(item, variables) for item in value])
    if cls in _OWN_SHAPES or isinstance(value, enum.Enum) or (cls is frozenset and not value):
        return value  # type: ignore[no-any-return]
    if cls is float or cls is bool:
        return repr(value)
    if cls is Static or isinstance(value, type):
        if not _is_fixed(value.obj if cls is Static else value):
            raise _Unsuitable
        return value  # type: ignore[no-any-return]
    if cls is Buffer:
        raise _Unsuitable
    return cls, *[_shape(getattr(value, name), variables) for name in _field_names(cls)]


def _is_fixed(obj: object) -> bool:
    if isinstance(obj, FunctionType):
        return is_own_function(obj) and not obj.__closure__
    if isinstance(obj, type):
        return obj.__module__ == "builtins" or is_own_module(obj.__module__)
    return obj is None or isinstance(obj, str | Primitive | Registers)


@dataclasses.dataclass(eq=False)
class _Template:
    body: list[Stmt]
    inputs: list[Var]
    result: Value
    call: Span
    options: dict[str, object]  # those that it read
    can_catch: bool

    def buffers_for(self, options: WatchedOptions | None) -> dict[Buffer, Buffer] | None:
        """The present buffers for its own, or None if an option has changed."""
        buffers = {}
        for name, old in self.options.items():
            new = getattr(options and options._options, name, self)
            if isinstance(old, Buffer) and isinstance(new, Buffer):
                buffers[old] = new
                if (old.element, old.length, old.shared) != (new.element, new.length, new.shared):
                    return None
            elif old != new:
                return None
        return buffers

    @cached_property
    def is_usable(self) -> bool:
        try:
            _shape(self.result, in_result := dict[Var, int]())
        except _Unsuitable:
            return False
        blocks, read, written = set(), set[object](in_result), set(self.inputs)
        for each in ir.walk(self.body):
            if type(each) is Block:
                blocks.add(each)
            elif isinstance(each, Exit | Fail):
                if self.can_catch if isinstance(each, Fail) else each.block not in blocks:
                    return False
            elif (cls := cast(type, type(each))) not in (If, Loop) and not _is_plain_instruction(cls):
                return False
            read.update(each.reads())
            written.update(each.writes())
        return all(each in written for each in read if type(each) is Var)

    def copy_into(self, cx: Context, inputs: dict[Var, int], buffers: dict[Buffer, Buffer]) -> Value:
        if isinstance(cx.unit.options, WatchedOptions):
            cx.unit.options._read += self.options
        copier = _Copier({**dict(zip(self.inputs, inputs, strict=True)), **buffers}, self.call, cx.span)
        cx.out += copier.body(self.body)
        result: Value = copier.value(self.result)
        return result


@cache
def _is_plain_instruction(cls: type) -> bool:
    """A subclass may only be a mark, as the copier knows no other fields."""
    return issubclass(cls, Instr) and len(dataclasses.fields(cls)) == len(dataclasses.fields(Instr))


class _Copier:
    def __init__(self, known: dict[Any, Any], old_call: Span, new_call: Span) -> None:
        self._new = known  # variables, buffers and blocks
        self._spans = {id(old_call): new_call}

    def _operand(self, old: Any) -> Any:
        if type(old) is not Var:
            return old
        if (new := self._new.get(old)) is None:
            new = self._new[old] = Var(old.name, old.type)
        return new

    def _span(self, old: Span) -> Span:
        if (new := self._spans.get(id(old))) is None:
            new = self._spans[id(old)] = old.called_from(old.caller and self._span(old.caller))
        return new

    def value(self, old: Any) -> Any:
        cls: Any = type(old)
        if cls is tuple:
            return tuple(map(self.value, old))
        if cls in (Var, Register, Const, Static) or not hasattr(cls, "__dataclass_fields__"):
            return self._operand(old)
        return cls(*[self.value(getattr(old, name)) for name in _field_names(cls)])

    def body(self, statements: list[Stmt]) -> list[Stmt]:
        out: list[Stmt] = []
        operand = self._operand
        for old in statements:
            if isinstance(old, Instr):
                args, buffer = (
                    tuple(map(operand, old.args)),
                    old.buffer and self._new.get(old.buffer, old.buffer),
                )
                out.append(
                    type(old)(old.op, operand(old.target), args, self._span(old.span), buffer, old.element)
                )
            elif isinstance(old, If):
                out.append(If(operand(old.condition), self.body(old.then), self.body(old.otherwise)))
            elif isinstance(old, Block):
                out.append(block := Block())
                self._new[old] = block
                block.body = self.body(old.body)
            elif isinstance(old, Exit):
                out.append(Exit(self._new[old.block]))
            elif isinstance(old, Loop):
                out.append(dataclasses.replace(old, body=self.body(old.body), span=self._span(old.span)))
            else:
                assert isinstance(old, Fail)
                fault = dataclasses.replace(old.fault, span=self._span(old.fault.span))
                out.append(Fail(fault, tuple(map(operand, old.details))))
        return out

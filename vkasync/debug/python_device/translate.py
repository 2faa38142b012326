"""Turns the IR of one operation into a Python function, with the simulator's arithmetic."""

from __future__ import annotations

import array
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from vkasync.debug.python_device import memory
from vkasync.debug.python_device.scheduler import LONG_LOOP
from vkasync.device.simulator import scalars
from vkasync.device.simulator.operations import computation, literal
from vkasync.executor.failures import _traceback
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Instr, Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.tasks import HEALTHY, Discard, Fail, Fault, Return
from vkasync.lang.errors import DeviceError
from vkasync.lang.scalars import normalise
from vkasync.passes.structure import structure

_NAMES: dict[str, Any] = {
    **vars(scalars),
    **{f"{kind}_from_bits": function for kind, function in scalars.FROM_BITS.items()},
    **{f"{kind}_to_bits": function for kind, function in scalars.TO_BITS.items()},
}
_UPDATES: dict[Op, Callable[..., Any]] = {
    Op.ATOMIC_EXCHANGE: lambda old, value: value,
    Op.ATOMIC_ADD: operator.add,
    Op.ATOMIC_MIN: min,
    Op.ATOMIC_MAX: max,
    Op.ATOMIC_AND: operator.and_,
    Op.ATOMIC_OR: operator.or_,
    Op.ATOMIC_XOR: operator.xor,
    Op.ATOMIC_CAS: lambda old, expected, new: new if old == expected else old,
}


@dataclass(eq=False, slots=True)
class PythonCall(Stmt):
    """`function` takes the arguments' values, and gives a sequence of the results'."""

    function: Callable[..., Sequence[Any]]
    arguments: Sequence[Operand]
    results: Sequence[Operand]


def _update(op: Op, kind: Type, low: int, high: int, index: int, *values: Any) -> Any:
    old = memory.load(kind, low, high, index)
    new = _UPDATES[op](old, *values)
    memory.store(kind, low, high, index, normalise(kind, new) if op is Op.ATOMIC_ADD else new)
    return old


def _error_of(fault: Fault, details: list[Any]) -> BaseException:
    """Its traceback has the functions that were inlined into the operation, which only GLSL's are."""
    inlined, span = list[Span](), fault.span
    while span.caller is not None:
        inlined.append(replace(span, caller=None))
        span = span.caller
    assert fault.make is not None
    return fault.make(details).with_traceback(_traceback(inlined, None))


def to_python(
    inputs: Sequence[Operand], body: list[Stmt], outputs: Sequence[Operand], in_long_loop: Callable[[], None]
) -> Callable[..., Any]:
    """The function takes a value for each input, and gives a list of the outputs' values."""
    writer = _Writer()
    writer.namespace["in_long_loop"] = in_long_loop
    lines = [
        f"def operation({writer.targets(inputs)}):",
        f"    {writer.name(HEALTHY)}, rounds = True, 0",
        *writer.indented(structure(body)),
        f"    return [{writer.names(outputs)}]",
    ]
    exec(compile("\n".join(lines), __file__ + ":operation", "exec"), writer.namespace)
    operation: Callable[..., Any] = writer.namespace["operation"]
    return operation


class _Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = _NAMES | {"single": array.array("f", [0])}
        self._variables: dict[Var, str] = {}
        self._buffers: dict[ir.Buffer, str] = {}

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return literal(operand)
        return self._variables.setdefault(operand, f"v{len(self._variables)}")

    def names(self, operands: Sequence[Operand]) -> str:
        return ", ".join(map(self.name, operands))

    def targets(self, operands: Sequence[Operand]) -> str:
        return self.names([each if isinstance(each, Var) else Var("", each.type) for each in operands])

    def _hold(self, obj: object) -> str:
        self.namespace[name := f"held{len(self.namespace)}"] = obj
        return name

    def indented(self, body: list[Stmt]) -> list[str]:
        return [f"    {line}" for statement in body for line in self._lines(statement)] or ["    pass"]

    def _lines(self, statement: Stmt) -> Iterator[str]:
        match statement:
            case Instr():
                yield from self._instruction(statement)
            case ir.If(condition, then, otherwise):
                yield from (
                    f"if {self.name(condition)}:",
                    *self.indented(then),
                    "else:",
                    *self.indented(otherwise),
                )
            case ir.Loop(body):
                yield "while True:"
                yield f"    if (rounds := rounds + 1) % {LONG_LOOP} == 0: in_long_loop()"
                yield from self.indented(body)
            case ir.Break():
                yield "break"
            case Fail(fault, details):
                yield f"raise {self._hold(partial(_error_of, fault))}([{self.names(details)}])"
            case PythonCall(function, arguments, results):
                yield f"[{self.targets(results)}] = {self._hold(function)}({self.names(arguments)})"
            case Return() | Discard():
                pass
            case _:
                raise DeviceError('device="python" cannot run this; use device="simulator"')

    def _instruction(self, instr: Instr) -> Iterator[str]:
        args, target = [*map(self.name, instr.args)], self.name(instr.target) if instr.target else "_"
        if instr.buffer is not None:
            if instr.buffer not in self._buffers:
                self._buffers[instr.buffer] = self._hold(
                    [ir.zero(instr.buffer.element).value] * instr.buffer.length
                )
            cell = f"{self._buffers[instr.buffer]}[{args[0]}]"
            yield f"{target} = {cell}" if instr.op is Op.LOAD else f"{cell} = {args[1]}"
        elif instr.element is not None:
            plain: Any = memory.store if instr.target is None else memory.load
            start = (_update, instr.op, instr.element) if instr.op in _UPDATES else (plain, instr.element)
            function, *first = map(self._hold, start)
            yield f"{target} = {function}({', '.join(first + args)})"
        else:
            yield from (
                line.format(t=target, **dict(zip("abc", args, strict=False))) for line in computation(instr)
            )

"""Keeps the translations of a kernel while it lives: a sweep over seeds builds it on many devices."""

from weakref import WeakKeyDictionary

from vkasync.device.simulator.program import Program
from vkasync.device.simulator.translate import translate
from vkasync.ir import nodes as ir

_programs: WeakKeyDictionary[ir.Kernel, dict[bool, tuple[list[object], Program]]] = WeakKeyDictionary()


def program_for(kernel: ir.Kernel, *, pause_anywhere: bool) -> Program:
    # Kernels are mutable, and whoever plants a fault in one must not get the old program.
    contents = [_contents(statement) for statement in ir.walk(kernel.body)]
    known = _programs.setdefault(kernel, {})
    if pause_anywhere not in known or known[pause_anywhere][0] != contents:
        known[pause_anywhere] = contents, translate(kernel, pause_anywhere=pause_anywhere)
    return known[pause_anywhere][1]


def _contents(statement: ir.Stmt) -> object:
    if isinstance(statement, ir.Instr):
        place = statement.buffer or statement.element
        return statement.op, statement.target, statement.args, statement.span, place
    cases = [values for values, _ in statement.cases] if isinstance(statement, ir.Switch) else None
    return statement, statement.reads(), [len(body) for body in statement.bodies()], cases

"""Lets code be entered in the middle without copying or flattening it, so that loops stay native loops.

`Entry` statements are numbered from 1 in program order. With `resume` set to one of those numbers, guards
skip everything before that entry, and reaching it sets `resume` to 0. So on coming to any list of statements,
`resume` is 0 or the number of an entry within it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import If, Op, Operand, Stmt, Var


@dataclass(eq=False, slots=True)
class Entry(Stmt):
    number: int
    restore: list[Stmt] = field(default_factory=list)  # runs only when the code is entered here


def add_guards(body: list[Stmt], resume: Var, kind: type[Entry] = Entry) -> int:
    """Rewrites `body` in place, for entries of exactly that class. Gives the last one's number, or 0."""
    builder, last = Builder(), 0
    plain: list[Stmt] = []
    groups: list[tuple[int, list[Stmt]]] = []
    for statement in body:
        entered, number = _enter(statement, resume, kind)
        if not number:
            plain.append(statement)
            continue
        group: list[Stmt] = []
        with builder.into(group):
            if plain:
                builder.add(If(builder.op(Op.EQ, resume, 0), plain))
        groups.append((number, group + entered))
        plain, last = [], number
    for number, group in groups:
        with builder.when(ir.TRUE if number == last else builder.op(Op.LE, resume, number)):
            builder.out += group
    body[:] = builder.out + plain
    return last


def _enter(statement: Stmt, resume: Var, kind: type[Entry]) -> tuple[list[Stmt], int]:
    builder = Builder()
    if type(statement) is kind:
        if statement.restore:
            builder.add(If(builder.op(Op.NE, resume, 0), statement.restore))
        return [*builder.out, ir.copy(resume, ir.u32(0))], statement.number
    lasts = [add_guards(inner, resume, kind) for inner in statement.bodies()]
    if isinstance(statement, If) and any(lasts):
        towards: Operand = (
            builder.op(Op.LE, resume, lasts[0]) if all(lasts) else ir.TRUE if lasts[0] else ir.FALSE
        )
        statement.condition = builder.select(builder.op(Op.EQ, resume, 0), statement.condition, towards)
    return [*builder.out, statement], max(lasts, default=0)

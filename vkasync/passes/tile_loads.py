"""Joins the loads of neighbouring tiles into one branch, so that they are in flight together.

A driver waits for a branch's loads where the branch ends. Each tile of `load(a) @ load(b)` would thus cost a trip to
memory. If either tile needs the slow way, both now take it.
"""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, If, Instr, Op, Stmt
from vkasync.ir.tasks import HEALTHY, Fail, TaskCode
from vkasync.ir.tiles import IfWide, WideAccess


def join_tile_loads(tasks: Sequence[TaskCode]) -> None:
    for task in tasks:
        if task.together and sum(map(_is_load, ir.walk(task.body))) > 1:
            _unwrap_blocks(task.body)
            _join(task.body)


def _is_load(statement: Stmt) -> bool:
    return isinstance(statement, IfWide) and any(
        isinstance(each, WideAccess) and each.targets for each in ir.walk(statement.then)
    )


def _unwrap_blocks(body: list[Stmt]) -> None:
    """Removes those that are left only at their ends, as most inlined functions are."""
    statements, body[:] = list(body), []
    for statement in statements:
        for inner in statement.bodies():
            _unwrap_blocks(inner)
        if type(statement) is Block:
            exits = [each for each in ir.walk(statement.body) if getattr(each, "block", None) is statement]
            if exits in ([], statement.body[-1:]):
                body += statement.body[: len(statement.body) - len(exits)]
                continue
        body.append(statement)


def _join(body: list[Stmt]) -> None:
    earlier: IfWide | None = None
    for statement in list(body):
        if earlier is not None and not _can_pass(earlier, statement):
            earlier = None
        if _is_load(statement):
            assert isinstance(statement, IfWide)
            if earlier is not None:
                body.remove(earlier)
                builder, place = Builder(), body.index(statement)
                statement.condition = builder.op(Op.AND, earlier.condition, statement.condition)
                body[place:place] = builder.out
                statement.then[:] = _in_one_guard(earlier.then, statement.then)
                statement.otherwise[:0] = earlier.otherwise
            earlier = statement
    for inner in (each for statement in body for each in statement.bodies()):
        _join(inner)


def _in_one_guard(first: list[Stmt], second: list[Stmt]) -> list[Stmt]:
    """Each ends with its accesses, in an `If` on `HEALTHY`."""
    guard, other = first[-1], second[-1]
    assert isinstance(guard, If) and isinstance(other, If) and guard.condition is other.condition
    return [*first[:-1], *second[:-1], If(guard.condition, guard.then + other.then)]


def _can_pass(load: IfWide, statement: Stmt) -> bool:
    """Whether the load may come after the statement. It may after a check, as no value matters once one has failed."""
    others = list(ir.walk([statement]))
    if not _is_load(statement) and not all(
        isinstance(each, If | Fail) or (isinstance(each, Instr) and each.op not in ir.EFFECTS)
        for each in others
    ):
        return False
    own = list(ir.walk([load]))
    written = {each for inner in own for each in inner.writes()}
    used = written.union(*(inner.reads() for inner in own)) - {HEALTHY}
    return all(written.isdisjoint(each.reads()) and used.isdisjoint(each.writes()) for each in others)

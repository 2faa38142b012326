"""Replaces `Block` and `Exit` with the structured control flow that SPIR-V allows.

An exit costs nothing where control can simply fall off the end of its list, or where it can be a `Break`. Otherwise
it sets a flag for its block, and the code that it skips is put under a test of that flag. Such tests stand side by
side and not inside one another, because lavapipe silently miscompiles deep nesting.
"""

from __future__ import annotations

from typing import NamedTuple

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Block, Exit, If, Loop, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import Return

_DEEPEST_FOLD = 12
_JUMPS = (Exit, ir.Break, Return)


class _Place(NamedTuple):
    ends: frozenset[Block] = frozenset()  # falling off this list leaves these
    breaks: frozenset[Block] = frozenset()  # a Break leaves these
    in_loop: frozenset[Block] | None = None  # the blocks opened within the innermost loop, if there is one
    depth: int = 0


def falls_through(body: list[Stmt]) -> bool:
    """False only if control certainly never reaches the end of `body`."""
    last = body[-1] if body else None
    if isinstance(last, If):
        return falls_through(last.then) or falls_through(last.otherwise)
    return not isinstance(last, _JUMPS)


def always_leaves(branch: list[Stmt], loop: Loop) -> bool:
    """True only if `branch`, which is inside `loop`, certainly ends it."""
    if falls_through(branch):
        return False
    jumps = {each.block for each in ir.walk(branch) if isinstance(each, Exit)}
    return jumps.isdisjoint(ir.walk(loop.body))


def break_to(block: Block, body: list[Stmt]) -> None:
    """Makes each `Break` of the loop with this body an exit from `block`."""
    for index, statement in enumerate(body):
        if isinstance(statement, ir.Break):
            body[index] = Exit(block)
        elif not isinstance(statement, Loop):
            for inner in statement.bodies():
                break_to(block, inner)


def structure(body: list[Stmt]) -> list[Stmt]:
    return _Structurer().statements(body, _Place())[0]


class _Structurer:
    """Each method gives the new code, and the blocks whose flags it may have set."""

    def __init__(self) -> None:
        self.flags: dict[Block, Var] = {}

    def statements(self, body: list[Stmt], place: _Place) -> tuple[list[Stmt], list[Block]]:
        result: list[Stmt] = []
        out, raised, guarded = result, dict[Block, None](), 0
        skipping: list[Block] = []
        for index, statement in enumerate(body):
            if len(skipping) > guarded:
                out, guarded = [], len(skipping)
                result += self._if_any(skipping, [], out)
            if isinstance(statement, ir.Instr):
                out.append(statement)
                continue
            rest = body[index + 1 :] if falls_through([statement]) else []
            if rest and (folded := self._fold(statement, rest, place)):
                statement, rest = folded, []
            code, flagged = self._statement(statement, _Place(frozenset(), *place[1:]) if rest else place)
            out += code
            if flagged:
                raised |= dict.fromkeys(flagged)
                skipping += (block for block in flagged if not self._leaves_loop(block, place))
            if not rest:
                break
        return result, list(raised)

    def _fold(self, statement: Stmt, rest: list[Stmt], place: _Place) -> If | None:
        """`if c: exit` and then `rest` is `if c: exit else: rest`, which needs no flag."""
        if isinstance(statement, If) and place.depth < _DEEPEST_FOLD:
            for branch in statement.bodies():
                last = branch[-1] if branch else None
                if not falls_through(branch) and not (
                    isinstance(last, Exit) and self._leaves_loop(last.block, place)
                ):
                    then, otherwise = (each if each is branch else each + rest for each in statement.bodies())
                    return If(statement.condition, then, otherwise)
        return None

    @staticmethod
    def _leaves_loop(block: Block, place: _Place) -> bool:
        return place.in_loop is not None and block not in place.in_loop

    def _if_any(self, blocks: list[Block], then: list[Stmt], otherwise: list[Stmt]) -> list[Stmt]:
        builder = Builder()
        raised: Operand = ir.FALSE
        for block in dict.fromkeys(blocks):
            raised = builder.op(Op.OR, raised, self.flags[block])
        return [*builder.out, If(raised, then, otherwise)]

    def _statement(self, statement: Stmt, place: _Place) -> tuple[list[Stmt], list[Block]]:
        inner = _Place(place.ends, place.breaks, place.in_loop, place.depth + 1)
        match statement:
            case Exit(block):
                if block in place.ends:
                    return [], []
                if block in place.breaks:
                    return [ir.Break()], []
                flag = self.flags.setdefault(block, Var("left", Type.BOOL))
                return [
                    ir.copy(flag, ir.TRUE),
                    *([ir.Break()] if self._leaves_loop(block, place) else []),
                ], [block]
            case Block():
                opened = None if place.in_loop is None else place.in_loop | {statement}
                code, flagged = self.statements(
                    statement.body, _Place(place.ends | {statement}, place.breaks, opened, place.depth)
                )
                if statement in flagged:
                    code.insert(0, ir.copy(self.flags[statement], ir.FALSE))
                return code, [block for block in flagged if block is not statement]
            case If():
                then, first = self.statements(statement.then, inner)
                otherwise, second = (
                    self.statements(statement.otherwise, inner) if statement.otherwise else ([], [])
                )
                return [If(statement.condition, then, otherwise)] if then or otherwise else [], first + second
            case ir.Switch() if not isinstance(statement, ir.FinishedSwitch):
                cases = [
                    (labels, self.statements(case, _Place(depth=inner.depth))[0])
                    for labels, case in statement.cases
                ]
                return [ir.Switch(statement.selector, cases)], []
            case Loop():
                code, flagged = self.statements(
                    statement.body, _Place(frozenset(), place.ends, frozenset(), inner.depth)
                )
                further = [block for block in flagged if self._leaves_loop(block, place)]
                onward = self._if_any(further, [ir.Break()], []) if further else []
                return [Loop(code, statement.span, statement.trips), *onward], flagged
        return [statement], []

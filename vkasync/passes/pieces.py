"""Decides where `split` cuts a task into pieces, each of which becomes one case of the state switch.

A task is cut at each await that stands at its top level, or in a branch that returns. Any other await stays inside
its piece.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from vkasync.ir import fuel
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Loop, Stmt
from vkasync.ir.tasks import Await, Return
from vkasync.passes.structure import falls_through


def first_piece(body: list[Stmt]) -> tuple[list[Stmt], dict[Await, list[Stmt]]]:
    """Gives the first piece, and the code that follows each await at which it ends. This takes `body` apart."""
    piece = list(_hoisted(body))
    return piece, _cut_sequels(piece)


def is_range(statement: Await) -> bool:
    return len(statement.children) == 1 and statement.children[0].task.combine is not None


def _is_own_region(statement: Await) -> bool:
    return len(statement.children) == 1 and statement.children[0].task.together and not statement.traced


def is_tail(body: list[Stmt], index: int) -> bool:
    """Whether the statement is a tail call, which needs no frame.

    Only a range or a collective region can be one, because a traceback shows those under their caller's name.
    """
    statement, following = body[index], body[index + 1 : index + 2]
    return (
        isinstance(statement, Await)
        and (is_range(statement) or _is_own_region(statement))
        and any(isinstance(each, Return) and each.values == statement.writes() for each in following)
    )


def closing_awaits(branch: ir.If, sequels: Container[Await]) -> list[Await]:
    """Those that end all the ways through the branch, if they have the same results and nothing else suspends."""
    awaits, ways = list[Await](), [branch.otherwise, branch.then]
    while ways:
        last = next(reversed(ways.pop()), None)
        if isinstance(last, ir.If):
            ways += [last.otherwise, last.then]
        elif isinstance(last, Await) and len(last.children) == 1 and last not in sequels:
            awaits.append(last)
        else:
            return []
    suspensions = sum(
        isinstance(each, Await) or (isinstance(each, Loop) and fuel.is_preemptible(each))
        for each in ir.walk_control([branch])
    )
    return awaits if suspensions == len(awaits) and len({each.writes() for each in awaits}) == 1 else []


def _cut_sequels(piece: list[Stmt]) -> dict[Await, list[Stmt]]:
    """Removes and gives what follows each await, where that is all that the task has left to do."""
    sequels, bodies = {}, [piece]
    for body in bodies:
        for index, statement in enumerate(body):
            if isinstance(statement, Await) and not is_tail(body, index):
                rest = body[index + 1 :]
                if body is piece or _only_returns(rest):
                    sequels[statement], body[index + 1 :] = rest, []
            bodies += statement.bodies()
    return sequels


def _only_returns(body: list[Stmt]) -> bool:
    """Whether control can leave `body` only by returning."""
    if falls_through(body):
        return False
    inside = set(ir.walk_control(body))
    in_loops = {each for loop in inside if isinstance(loop, Loop) for each in ir.walk_control(loop.body)}
    return all(
        each.block in inside if isinstance(each, ir.Exit) else each in in_loops
        for each in inside
        if isinstance(each, ir.Exit | ir.Break)
    )


def _hoisted(body: list[Stmt]) -> Iterator[Stmt]:
    """Brings awaits to the top level, out of blocks that nothing exits and branches whose other side returns."""
    for statement in body:
        if isinstance(statement, Block) and not any(
            isinstance(each, ir.Exit) and each.block is statement for each in ir.walk_control(statement.body)
        ):
            yield from _hoisted(statement.body)
        elif isinstance(statement, ir.If) and not all(map(falls_through, statement.bodies())):
            stays = statement.then if falls_through(statement.then) else statement.otherwise
            following, stays[:] = list(stays), []
            yield statement
            yield from _hoisted(following)
            if not falls_through(following):
                return
        else:
            yield statement

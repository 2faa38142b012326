"""Finds the branches that decide whether a kernel's lanes come to a collective.

Invariant: such a branch has the same condition in all lanes. The simulator checks that.
"""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Break, If, Instr, Loop, Op, Stmt
from vkasync.ir.tiles import MatrixStmt


def meets(statement: Stmt) -> bool:
    """Whether all lanes must run it together."""
    return (
        statement.op in ir.NEED_ALL_LANES
        if isinstance(statement, Instr)
        else isinstance(statement, MatrixStmt)
    )


def unvoted_branches(body: list[Stmt]) -> set[Stmt]:
    """Those that hold a collective or leave a loop of them, unless they branch straight on a vote."""
    deciding, voted = set[Stmt](), set[Stmt]()

    def visit(statements: list[Stmt]) -> tuple[bool, list[Stmt]]:
        """Says whether they meet. Also gives the breaks of the loop around them, and the branches that hold those."""
        has_meeting, exits, vote = False, list[Stmt](), None
        for statement in statements:
            if isinstance(statement, If) and statement.condition is vote:
                voted.add(statement)
            for meeting, inner_exits in map(visit, statement.bodies()):
                has_meeting |= meeting
                if meeting:
                    deciding.update(inner_exits if isinstance(statement, Loop) else [statement])
                if inner_exits and not isinstance(statement, Loop):
                    exits += [statement, *inner_exits]
            if isinstance(statement, Break):
                exits.append(statement)
            has_meeting |= meets(statement)
            vote = statement.target if isinstance(statement, Instr) and statement.op is Op.ANY else None
        return has_meeting, exits

    visit(body)
    return {each for each in deciding - voted if not isinstance(each, Break)}

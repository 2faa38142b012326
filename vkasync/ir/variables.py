"""Tells variables that need storage from temporaries, which are assigned once before all their uses."""

from __future__ import annotations

from vkasync.ir.nodes import Stmt, Var


def stored_variables(body: list[Stmt]) -> set[Var]:
    """Those assigned twice, or read anywhere but later in (or under) the list that assigns them."""
    stored: set[Var] = set()
    assigned: set[Var] = set()
    in_scope: set[Var] = set()

    def visit(statements: list[Stmt]) -> None:
        defined = []
        for statement in statements:
            for operand in statement.reads():
                if isinstance(operand, Var) and operand not in in_scope:
                    stored.add(operand)
            for inner in statement.bodies():
                visit(inner)
            for var in statement.writes():
                if var in assigned:
                    stored.add(var)
                else:
                    assigned.add(var)
                    in_scope.add(var)
                    defined.append(var)
        in_scope.difference_update(defined)

    visit(body)
    return stored

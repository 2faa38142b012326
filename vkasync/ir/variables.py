"""Tells variables that need storage from temporaries, which are assigned once before all their uses."""

from __future__ import annotations

from vkasync.ir.nodes import Instr, Loop, Stmt, Var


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
            if type(statement) is not Instr:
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


def leaving_loops(body: list[Stmt]) -> set[Var]:
    """The variables that are assigned in some loop, and also mentioned outside it."""
    assigned_in: dict[Var, int] = {}  # the depth of the deepest loop that assigns it
    only_in: dict[Var, tuple[Stmt, ...]] = {}  # the loops that hold all its mentions

    def visit(statements: list[Stmt], loops: tuple[Stmt, ...]) -> None:
        for statement in statements:
            for each in (*statement.reads(), *statement.writes()):
                if isinstance(each, Var) and (known := only_in.setdefault(each, loops)) is not loops:
                    only_in[each] = tuple(loop for loop in known if loop in loops)
            for each in statement.writes():
                assigned_in[each] = max(assigned_in.get(each, 0), len(loops))
            for inner in statement.bodies():
                visit(inner, (*loops, statement) if isinstance(statement, Loop) else loops)

    visit(body, ())
    return {each for each, depth in assigned_in.items() if depth > len(only_in[each])}

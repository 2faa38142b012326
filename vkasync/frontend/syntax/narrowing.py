"""What tests show of variables that may be None."""

from __future__ import annotations

import ast
from typing import Any

from vkasync.frontend.coerce import truth
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import abort, check
from vkasync.frontend.optionals import is_optional
from vkasync.frontend.scope import KNOWN, bound_names, not_none
from vkasync.frontend.type_system.maybe import IS_NONE, require_present
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Value
from vkasync.ir import nodes as ir


def narrow(cx: Context, test: ast.expr, *, holds: bool) -> None:
    """Notes which variables are not None on the present path, where the test has just given `holds`."""
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            narrow(cx, inner, holds=not holds)
        case ast.BoolOp(op, values) if isinstance(op, ast.And) == holds:
            for each in values:
                for name in bound_names([each]):
                    cx.scope.reached.pop(not_none(name), None)
                narrow(cx, each, holds=holds)
        case ast.Compare(left, [ast.Is() | ast.Eq() | ast.IsNot() | ast.NotEq() as op], [ast.Constant(None)]):
            if isinstance(op, ast.IsNot | ast.NotEq) == holds and isinstance(left, ast.Name | ast.NamedExpr):
                narrow(cx, left, holds=True)
        case ast.Name(name) | ast.NamedExpr(ast.Name(name)) if holds:
            owner = cx.scope.owner_of(name)
            if owner and (binding := (owner.flow or {}).get(name)) and is_optional(binding.value):
                cx.scope.reached[not_none(name)] = KNOWN


@FUNCTIONS.on(require_present)
def _require_present(cx: Context, is_present: Value, error: Any) -> Value:
    if (flag := truth(cx, is_present)) == ir.FALSE:
        abort(cx, error.obj, [Static(IS_NONE)])
    check(cx, flag, error.obj, IS_NONE, always=True)
    return NONE

"""Values that may be None, which `try_recv` gives.

Such a value stays as it is where None means something: in a test, in `print`, and when it is first given a name.
Anywhere else it stands for its contents, after a check that there are some. The compiler drops that check where a
test has already decided it.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import TypeGuard

from vkasync.frontend.branches import choose
from vkasync.frontend.context import Context
from vkasync.frontend.faults import abort
from vkasync.frontend.maybe import IS_NONE, Maybe
from vkasync.frontend.types import Static
from vkasync.frontend.values import Scalar, Tuple, Value, operands_of
from vkasync.ir.nodes import Operand


def is_optional(value: Value) -> TypeGuard[Tuple]:
    return isinstance(value, Tuple) and value.cls is Maybe


def optional(is_present: Operand, value: Value) -> Value:
    return Tuple((Scalar(is_present), value), Maybe)


def is_present(value: Tuple) -> Operand:
    return operands_of(value)[0]


def _tolerant(node: ast.AST) -> Iterator[ast.expr]:
    """Those of the node's children for which None is a value like any other."""
    match node:
        case (
            ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.Assert(test) | ast.UnaryOp(ast.Not(), test)
        ):
            yield from _tested(test)
        case ast.comprehension(ifs=tests) | ast.BoolOp(ast.Or(), [*tests, _]):
            yield from (inner for test in tests for inner in _tested(test))
        case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], [right]):
            yield from (left, right)
        case ast.Assign([ast.Name()], ast.Call() as call) | ast.NamedExpr(value=ast.Call() as call):
            yield call
        case ast.Expr(value) | ast.FormattedValue(value):
            yield value
        case ast.Call(ast.Name("print"), shown):
            yield from shown


def _tested(test: ast.expr) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        yield from (inner for each in test.values for inner in _tested(each))
    yield test


@functools.lru_cache(maxsize=256)
def _tolerant_places(function: ast.AST) -> frozenset[tuple[int, int, int]]:
    nodes = (each for node in ast.walk(function) for each in _tolerant(node))
    return frozenset((each.lineno, each.col_offset, _end_of(each)) for each in nodes)


def _end_of(node: ast.expr) -> int:
    """As in a `Span`."""
    return node.end_col_offset or 0 if node.end_lineno == node.lineno else 1 << 20


def as_used(cx: Context, value: Value) -> Value:
    """The value of the expression being compiled, as the code around it takes it."""
    if not is_optional(value) or (cx.span.line, *cx.span.columns) in _tolerant_places(cx.scope.node):
        return value
    choose(cx, is_present(value), lambda: None, lambda: abort(cx, TypeError, [Static(IS_NONE)]))
    return value.items[1]

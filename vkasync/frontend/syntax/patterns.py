"""`match`."""

from __future__ import annotations

import ast
import functools

from vkasync.frontend import variables
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import snapshot
from vkasync.frontend.context import STATEMENTS, Context
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.optionals import contents_of, holds_if, is_optional, is_present
from vkasync.frontend.scope import bound_names
from vkasync.frontend.syntax.conditions import when
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Tuple, Value, boolean
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand
from vkasync.lang import structs


@STATEMENTS.on(ast.Match)
def _match(cx: Context, node: ast.Match) -> None:
    subject = snapshot(cx, cx.evaluate(node.subject))

    def guard(case: ast.match_case, path: Path) -> None:
        captured: dict[str, Value] = {}

        def on_match() -> None:
            for name, value in captured.items():
                variables.assign(cx, name, value)
            if case.guard:
                when(cx, case.guard, path)
            else:
                path()

        choose(cx, _matches(cx, case.pattern, subject, captured), on_match, lambda: None)

    clauses = [
        (functools.partial(guard, case), functools.partial(cx.execute, case.body)) for case in node.cases
    ]
    first_of(cx, clauses, lambda: None)


def _matches(cx: Context, pattern: ast.pattern, subject: Value, captured: dict[str, Value]) -> Operand:
    with cx.at(pattern):
        match pattern:
            case ast.MatchValue():
                return compare(cx, ast.Eq, subject, cx.evaluate(pattern.value))
            case ast.MatchSingleton():
                return compare(cx, ast.Is, subject, NONE if pattern.value is None else boolean(pattern.value))
            case ast.MatchAs():
                if pattern.name:
                    captured[pattern.name] = subject
                return _matches(cx, pattern.pattern, subject, captured) if pattern.pattern else ir.TRUE
            case ast.MatchOr():
                if any(bound_names(pattern.patterns)):
                    cx.refuse("alternatives cannot capture", "write one `case` for each")
                options = [_matches(cx, option, subject, captured) for option in pattern.patterns]
                return functools.reduce(lambda a, b: cx.op(Op.OR, a, b), options)
            case ast.MatchSequence() if is_optional(subject):
                inner = contents_of(subject)
                return holds_if(
                    cx, is_present(subject), [inner], lambda: _matches(cx, pattern, inner, captured)
                )
            case ast.MatchSequence(patterns) if isinstance(subject, Tuple) and not any(
                isinstance(inner, ast.MatchStar) for inner in patterns
            ):
                if len(patterns) != len(subject.items) or structs.is_dataclass(subject.cls):
                    return ir.FALSE
                items = [_matches(cx, *pair, captured) for pair in zip(patterns, subject.items, strict=True)]
                every: Operand = ir.TRUE
                return functools.reduce(lambda a, b: cx.op(Op.AND, a, b), items, every)
        cx.refuse("`match` works on constants and tuples of them", "use `if` for this case")

"""Tests, short circuits and comparisons."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence

from vkasync.frontend import opaque
from vkasync.frontend.awaits import join_awaitables
from vkasync.frontend.branches import Guard, Joiner, Junction, Path, choose, first_of
from vkasync.frontend.coerce import truth
from vkasync.frontend.context import EXPRESSIONS, Context
from vkasync.frontend.iteration import iterate
from vkasync.frontend.lazy_arrays import ON_ARRAYS, is_array, on_arrays
from vkasync.frontend.library import sequences
from vkasync.frontend.numeric import overloads
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.numeric.enums import flag_class
from vkasync.frontend.numeric.operators import binary
from vkasync.frontend.numeric.signed import computed
from vkasync.frontend.optionals import contents_of, present
from vkasync.frontend.syntax.expressions import evaluate_all
from vkasync.frontend.syntax.narrowing import narrow
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Array, Scalar, Tile, Tuple, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand

_LONGEST_NESTED_CHAIN = 3  # longer ones are built flat


def condition(cx: Context, node: ast.expr) -> Operand:
    """Only the truth of the expression, so the operands of `and` and `or` need not share a type."""
    with cx.at(node):
        if isinstance(node, ast.BoolOp):
            return truth(cx, _short_circuit(cx, node, lambda each: Scalar(condition(cx, each))))
        return truth(cx, cx.evaluate(node))


def choose_by(cx: Context, test: ast.expr, then: Path, otherwise: Path, join: Joiner | None = None) -> Value:
    """`choose`, where each path knows what the test has shown of None."""

    def take(path: Path, holds: bool) -> Value | None:
        narrow(cx, test, holds=holds)
        return path()

    return choose(cx, condition(cx, test), lambda: take(then, True), lambda: take(otherwise, False), join)


@EXPRESSIONS.on(ast.Not)
def _not(cx: Context, node: ast.UnaryOp) -> Value:
    return Scalar(cx.op(Op.NOT, condition(cx, node.operand)))


@functools.lru_cache(maxsize=4096)
def _assigns(node: ast.expr) -> bool:
    return isinstance(node, ast.BoolOp | ast.UnaryOp) and any(
        isinstance(inner, ast.NamedExpr) for inner in ast.walk(node)
    )


def go_on_if(cx: Context, node: ast.expr, leave: Path, *, wanted: bool = True) -> None:
    """Takes `leave`, which does not come back, unless the test gives `wanted`.

    Each way out of a test with `:=` is a path of its own, so that after `a and (x := f())`, `x` is assigned.
    """
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not) and _assigns(node):
        go_on_if(cx, node.operand, leave, wanted=not wanted)
    elif not (isinstance(node, ast.BoolOp) and _assigns(node)):
        paths: list[Path] = [lambda: None, leave]
        then, otherwise = paths if wanted else paths[::-1]
        choose_by(cx, node, then, otherwise)
    elif isinstance(node.op, ast.And) == wanted:
        for each in node.values:
            go_on_if(cx, each, leave, wanted=wanted)
    else:
        passed = Junction(cx)

        def until_one_passes() -> None:
            for each in node.values[:-1]:
                go_on_if(cx, each, passed.arrive, wanted=not wanted)
            go_on_if(cx, node.values[-1], leave, wanted=wanted)

        passed.around(until_one_passes)


def when(cx: Context, test: ast.expr, path: Path) -> None:
    if not _assigns(test):
        choose_by(cx, test, path, lambda: None)
        return
    failed = Junction(cx)

    def test_then_take() -> None:
        go_on_if(cx, test, failed.arrive)
        path()

    failed.around(test_then_take)


def branch(
    cx: Context, clauses: Sequence[tuple[ast.expr, Path]], otherwise: Path, join: Joiner | None = None
) -> Value:
    """An `if` with its `elif`s, as a statement or as an expression."""
    if not clauses:
        return otherwise() or NONE
    (test, path), *rest = clauses
    if len(clauses) > _LONGEST_NESTED_CHAIN or _assigns(test):
        guarded: list[tuple[Guard, Path]] = [(functools.partial(when, cx, t), p) for t, p in clauses]
        return first_of(cx, guarded, otherwise, join)
    return choose_by(cx, test, path, lambda: branch(cx, rest, otherwise, join), join)


@EXPRESSIONS.on(ast.IfExp)
def _conditional(cx: Context, node: ast.IfExp) -> Value:
    chain = [node]
    while isinstance(rest := chain[-1].orelse, ast.IfExp):
        chain.append(rest)
    clauses = [(each.test, functools.partial(cx.evaluate, each.body)) for each in chain]
    return branch(cx, clauses, lambda: cx.evaluate(rest), join_awaitables)


def _deciding(value: Value, is_true: bool) -> Value:
    return contents_of(value) if is_true else value


def _first_deciding(cx: Context, steps: Sequence[Callable[[], Value]], *, decides: bool) -> Value:
    """The first value whose truth is `decides`, or the last. Later steps are not taken."""

    def unless_decided(value: Value, decided: Path, undecided: Path) -> Value:
        then, otherwise = (decided, undecided) if decides else (undecided, decided)
        return choose(cx, truth(cx, value), then, otherwise)

    if len(steps) <= _LONGEST_NESTED_CHAIN + 1:
        first, rest = steps[0](), steps[1:]
        if not rest:
            return first
        return unless_decided(
            first, lambda: _deciding(first, decides), lambda: _first_deciding(cx, rest, decides=decides)
        )
    done = Junction(cx)

    def take_each() -> Value:
        for step in steps[:-1]:
            value = step()
            unless_decided(value, functools.partial(done.arrive, _deciding(value, decides)), lambda: None)
        return steps[-1]()

    return done.around(take_each)


def _short_circuit(cx: Context, node: ast.BoolOp, evaluate: Callable[[ast.expr], Value]) -> Value:
    def step(index: int) -> Value:
        if index:
            narrow(cx, node.values[index - 1], holds=isinstance(node.op, ast.And))
        return evaluate(node.values[index])

    steps = [functools.partial(step, index) for index in range(len(node.values))]
    return _first_deciding(cx, steps, decides=isinstance(node.op, ast.Or))


@EXPRESSIONS.on(ast.BoolOp)
def _boolean(cx: Context, node: ast.BoolOp) -> Value:
    return _short_circuit(cx, node, cx.evaluate)


@EXPRESSIONS.on(ast.Compare)
def _comparison(cx: Context, node: ast.Compare) -> Value:
    operands = [cx.evaluate(node.left, deferring=True)]

    def link(op: ast.cmpop, other: ast.expr) -> Value:
        left = operands[-1]
        if not isinstance(op, ast.In | ast.NotIn):
            operands.append(cx.evaluate(other, deferring=True))
            if (is_array(left) or is_array(operands[-1])) and type(op) in ON_ARRAYS:
                return on_arrays(cx, type(op), left, operands[-1])
            if isinstance(left, Tile) or isinstance(operands[-1], Tile):
                if flags := overloads.binary(cx, type(op), computed(cx, left), computed(cx, operands[-1])):
                    return flags
            return Scalar(compare(cx, type(op), left, operands[-1]))
        operands.append(
            only_items(cx, other) if isinstance(other, ast.List | ast.Set) else cx.evaluate(other)
        )
        found = _contains(cx, present(cx, operands[-1]), computed(cx, left))
        return Scalar(found if isinstance(op, ast.In) else cx.op(Op.NOT, found))

    if len(node.ops) == 1:
        return link(node.ops[0], node.comparators[0])
    steps = [functools.partial(link, *each) for each in zip(node.ops, node.comparators, strict=True)]
    return _first_deciding(cx, steps, decides=False)


def only_items(cx: Context, node: ast.List | ast.Set) -> Value:
    """A display of which only the items matter. It is a tuple, which needs no memory, unless its length varies."""
    with cx.into([]):
        spread = [cx.evaluate(each.value) for each in node.elts if isinstance(each, ast.Starred)]
    if any(isinstance(each, Array) or is_container(each) for each in spread):
        return cx.evaluate(node)
    return Tuple(tuple(evaluate_all(cx, node.elts)))


def _contains(cx: Context, container: Value, item: Value) -> Operand:
    if opaque.opaque_type(container):
        found: Operand = opaque.apply(cx, "contains", container, item)
        return found
    if flag_class(container):
        return compare(cx, ast.Eq, binary(cx, ast.BitAnd, container, item), item)
    if not isinstance(container, Tuple):
        holds = iterate(cx, container).holds
        return holds(item) if holds else truth(cx, cx.call(sequences.contains, container, item))
    matches = (compare(cx, ast.Eq, item, candidate) for candidate in container.items)
    none: Operand = ir.FALSE
    return functools.reduce(lambda a, b: cx.op(Op.OR, a, b), matches, none)

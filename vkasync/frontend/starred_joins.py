"""`va.join(*generator)`, which gives the items' results in their order."""

from __future__ import annotations

import ast

from vkasync.frontend.awaits import Awaitable, can_await
from vkasync.frontend.containers.creation import finish, new_draft, new_empty, new_type
from vkasync.frontend.context import STARRED, Context
from vkasync.frontend.iteration import Iteration
from vkasync.frontend.library import sequences
from vkasync.frontend.library.containers import storage
from vkasync.frontend.ranges import Monoid, over
from vkasync.frontend.syntax.expressions import evaluate_all
from vkasync.frontend.syntax.loops import iterable_at
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Scalar, Tuple, Value
from vkasync.ir.nodes import Const, Type
from vkasync.lang import functions

_MOST_FIXED = 16  # items that become the children of a plain join, which needs no list


@STARRED.on(functions.join)
def _join(cx: Context, starred: ast.Starred, node: ast.GeneratorExp | ast.ListComp) -> Value:
    clause, *others = node.generators
    is_dense = not (others or clause.ifs)
    if is_dense and isinstance(node, ast.GeneratorExp) and _is_few(cx, node):
        values = evaluate_all(cx, [starred])
        if any(map(can_await, values)):
            return cx.call(functions.join, *values)
        return Static(Awaitable(lambda: Tuple(tuple(values))))
    items, kind, span = iterable_at(cx, clause.iter), new_type(cx, list), cx.span
    if is_dense:
        cx.call(storage.allot, draft := new_draft(cx, kind), Scalar(cx.convert(items.count, Type.U32)))
    results = finish(cx, draft) if is_dense else new_empty(cx, kind)

    def keep(result: Value) -> Value:
        """Where no position tells an item's place among the results, they are sorted afterwards."""
        positions = tuple(map(Scalar, monoid.positions))
        if is_dense:
            cx.call(storage.store, results, positions[0], result)
        else:
            cx.call(sequences.note_result, results, Tuple(positions), result)
        return NONE

    def in_order(total: Value) -> Value:
        with cx.located(span):
            return results if is_dense else cx.call(sequences.results_in_order, results)

    monoid = Monoid(keep, lambda a, b: NONE)
    return Static(over(cx, node, monoid, in_order, items))


def _is_few(cx: Context, node: ast.GeneratorExp) -> bool:
    if any(isinstance(each, ast.Await) for each in ast.walk(node)):
        return False
    with cx.into([]):
        items: Iteration = iterable_at(cx, node.generators[0].iter)
    return isinstance(items.count, Const) and items.count.value <= _MOST_FIXED and not items.reaches

"""`va.each`, `va.sum` and `va.reduce`. Each `for` clause becomes a range task (see `ir.tasks.TaskCode`)."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from vkasync.frontend import variables
from vkasync.frontend.awaits import Awaitable, Callee, awaitable, can_await, child_call, outline, status_check
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import common_type, misuse, snapshot, unify
from vkasync.frontend.context import SYNTAX, Context, Unreachable
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.iteration import Iteration
from vkasync.frontend.overflow import int_type, may_widen
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.scope import Inference, Scope, names_in
from vkasync.frontend.sums import Sum
from vkasync.frontend.syntax.conditions import condition
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.syntax.functions import Closure
from vkasync.frontend.syntax.loops import iterable_at
from vkasync.frontend.syntax.narrowing import narrow
from vkasync.frontend.syntax.targets import assign_to
from vkasync.frontend.task_bodies import build_task_body, end_task
from vkasync.frontend.type_system.types import NONE, Static, ValueType, settled
from vkasync.frontend.type_system.values import (
    Scalar,
    Tuple,
    Value,
    assemble,
    boolean,
    leaves,
    literal,
    operands_of,
    type_of,
    variables_for,
)
from vkasync.ir import nodes as ir
from vkasync.ir.liveness import inputs_of
from vkasync.ir.nodes import Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import Await, ItemLoop, Return, StatusCheck, TaskCode
from vkasync.lang import functions

_Generator = ast.GeneratorExp | ast.ListComp
MOST_ITEMS = (1 << 31) - 1


@dataclass(frozen=True)
class Monoid:
    """How results are combined. The identity of `add` is the total whose words are all zero."""

    lift: Callable[[Value], Value]  # from one task's result to a total
    add: Callable[[Value, Value], Value]
    positions: list[Operand] = field(default_factory=list)  # of the item being compiled, one for each clause


@SYNTAX.on(functions.each)
def _each(cx: Context, calls: ast.expr) -> Value:
    return Static(over(cx, calls, Monoid(lambda result: NONE, lambda a, b: NONE)))


@SYNTAX.on(functions.sum)
def _sum(cx: Context, calls: ast.expr) -> Value:
    total = Sum(cx, is_nested=len(getattr(calls, "generators", ())) > 1)
    return Static(over(cx, calls, Monoid(total.lift, total.add), total.finish))


@SYNTAX.on(functions.reduce)
def _reduce(cx: Context, op: ast.expr, calls: ast.expr, initial: ast.expr) -> Value:
    function, first = cx.evaluate(op), snapshot(cx, cx.evaluate(initial))
    if not isinstance(function, Static):
        cx.refuse(*misuse(function, "a function"), op)

    span, whole = cx.span, int_type(cx)

    # `op` has no known identity, so a total is (whether there is a value, the value).
    def lift(result: Value) -> Value:
        kind = settled(common_type(cx, [result, first]))
        return Tuple((boolean(True), unify(cx, result, whole if kind is Type.I32 else kind, "the total")))

    def apply(a: Value, b: Value) -> Value:
        return unify(cx, cx.call(function.obj, a, b), type_of(b), "the total")

    def add(a: Value, b: Value) -> Value:
        (has_a, x), (has_b, y) = _halves(a), _halves(b)
        value = choose(cx, has_a, lambda: choose(cx, has_b, lambda: apply(x, y), lambda: x), lambda: y)
        return Tuple((Scalar(cx.op(Op.OR, has_a, has_b)), value))

    def finish(total: Value) -> Value:
        present, value = _halves(total)
        start = unify(cx, first, type_of(value), "the total")
        result = choose(cx, present, lambda: apply(start, value), lambda: start)
        if isinstance(result, Scalar):
            with cx.located(span):
                may_widen(cx, result.operand)
        return result

    return Static(over(cx, calls, Monoid(lift, add), finish))


def _halves(total: Value) -> tuple[Operand, Value]:
    assert isinstance(total, Tuple)
    return operands_of(total.items[0])[0], total.items[1]


def over(
    cx: Context,
    node: ast.expr,
    monoid: Monoid,
    finish: Callable[[Value], Value] = lambda v: v,
    first: Iteration | None = None,
) -> Awaitable:
    """`first` are the items of the first clause, if the caller has evaluated them."""
    if not isinstance(node, _Generator):
        cx.refuse("expected a generator expression", "write it in place, as in (f(x) for x in items)", node)
    if any(clause.is_async for clause in node.generators):
        cx.refuse("`async for` is not supported here", "use `for`", node)
    outer, names = cx.scope, names_in(node)
    items = first or iterable_at(cx, node.generators[0].iter)
    inference = Inference()

    def new_scope() -> Scope:
        return Scope(outer.function, node, outer.name, outer.caller, inference, names, outer.namespace, outer)

    def prepare() -> Callee:
        callee = variables.settle(cx, new_scope, lambda: _RangeTask(cx, node, 0, items, monoid).prepare())
        for name in names.walrus:  # the items run in any order, so no value of it is the last
            outer.reached.pop(name, None)
        return callee

    return child_call(cx, prepare, finish, forks=True)


class _RangeTask:
    """Builds this, so that lanes that start and lanes that resume look for their next item together:

    loop:
        if found: total = add(total, await item)
        loop: if next >= end: return total; take the item at next; next += stride; if it passes: break
        found = True
    """

    def __init__(self, cx: Context, node: _Generator, depth: int, items: Iteration, monoid: Monoid) -> None:
        self.cx, self.node, self.depth, self.items, self.monoid = cx, node, depth, items, monoid
        self.cursor = [Var(name, Type.U32) for name in ("next", "end", "stride")]

    def prepare(self) -> Callee:
        cx, count = self.cx, self.items.count
        message = f"one `for` clause can have {MOST_ITEMS} items at most, not {{}}"
        check(cx, cx.op(Op.LE, count, MOST_ITEMS), OverflowError, message, count, always=True)
        body, (kind, total, captured) = build_task_body(cx, self._build, is_range=True)
        # A status travels as the first word of the total.
        status = [Var("status", Type.U32)] if cx.unwinding.catchable else []
        # A piece that has failed may be started again, with its total and more items.
        for each in status:
            failed = Var("failed", Type.BOOL)
            body[:0] = [ir.Instr(Op.NE, failed, (each, ir.u32(0))), ir.If(failed, [Return((each,))])]
        parameters = [*self.cursor, *status, *total, *captured]
        task = TaskCode("<range>", cx.span, parameters, body, self._combine(kind), has_status=bool(status))
        nothing = (ir.zero(each.type) for each in (*status, *total))
        if kind in (Type.F32, Type.F64):  # a sum starts from the integer 0
            cx.unit.mixing.note(total[0], 0)
        return Callee(task, [ir.u32(0), cx.convert(count, Type.U32), ir.u32(1), *nothing, *captured], kind)

    def _build(self) -> tuple[ValueType, list[Var], list[Var]]:
        cx = self.cx
        search, take, exhausted = self._search()
        run: list[Stmt] = []
        with cx.into(run):
            value = self._run_item()
            kind = settled(type_of(value))
            total = variables_for(kind, "total")
            added = snapshot(cx, self._add(assemble(kind, iter(total)), value))
            for variable, part in zip(total, operands_of(added), strict=True):
                cx.assign(variable, part)
        with cx.into(exhausted):
            end_task(cx, assemble(kind, iter(total)))
        own = {*self.cursor, *total, *(part for each in cx.locals.owned.values() for part in each.variables)}
        captured = [
            variable for variable in inputs_of([search, *run, Return(tuple(total))]) if variable not in own
        ]
        found = Var("found", Type.BOOL)
        always_suspends = any(isinstance(statement, Await) for statement in run)
        cx.assign(found, ir.FALSE)
        body = [ir.If(found, run), search, ir.copy(found, ir.TRUE)]
        cx.add(ItemLoop(body, cx.span, 1 if always_suspends else None, take, run, total))
        return kind, total, captured

    def _add(self, total: Value, value: Value) -> Value:
        with unwinding.shielded(self.cx):
            return self.monoid.add(total, value)

    def _search(self) -> tuple[Stmt, list[Stmt], list[Stmt]]:
        """The code that finds the next item, `ItemLoop.take`, and the place in it for when there is none."""
        cx, clause = self.cx, self.node.generators[self.depth]
        position, end, stride = self.cursor
        search, attempt = ir.Block(), ir.Block()
        exhausted: list[Stmt] = []
        with cx.into(attempt.body):
            cx.add(ir.If(cx.op(Op.LE, end, position), exhausted))
            start = len(cx.out)
            taken = cx.convert(cx.snapshot(position), self.items.count.type)
            self.monoid.positions[self.depth :] = [taken]
            cx.assign(position, cx.op(Op.ADD, position, stride))  # first, as making the item may suspend
            item = self._item_at(taken)
            assign_to(cx, clause.target, item)
            for test in clause.ifs:
                cx.add(ir.If(condition(cx, test), [], [ir.Exit(attempt)]))
                narrow(cx, test, holds=True)
            cx.add(ir.Exit(search))
        if clause.ifs:
            search.body.append(loop := ir.Loop([attempt], cx.span))
            with cx.into(loop.body):
                unwinding.checkpoint_after_round(cx, None, loop)
            with cx.into(exhausted):  # a piece may find no item, and end before it is ever preempted
                unwinding.checkpoint(cx)
        else:
            search.body.append(attempt)
        return search, [] if clause.ifs else attempt.body[start:-1], exhausted

    def _item_at(self, position: Operand) -> Value:
        try:
            return self.items.item(position)
        except Unreachable:
            self.cx.refuse(
                "the type of these items is not known here", "annotate it, as in `items: list[int] = []`"
            )

    def _run_item(self) -> Value:
        cx, node, depth = self.cx, self.node, self.depth + 1
        flow = dict(cx.scope.reached)
        try:
            if depth < len(node.generators):
                inner = _RangeTask(cx, node, depth, iterable_at(cx, node.generators[depth].iter), self.monoid)
                return child_call(cx, inner.prepare).run()
            with cx.at(node.elt):
                return self.monoid.lift(self._result_of(cx.evaluate(node.elt)))
        except Unreachable:  # an item raises or goes on until it is cancelled, so any result will do
            cx.out[:], cx.scope.flow = [ir.Block(cx.out[:])], flow
            return self.monoid.lift(literal(0))

    def _result_of(self, item: Value) -> Value:
        """An item that is no call of a task is computed by the range itself."""
        cx = self.cx
        call = awaitable(cx, item) if can_await(item) else None
        result = call.run() if call else item
        for leaf in () if call else leaves(item):
            if isinstance(leaf, Static) and isinstance(leaf.obj, Awaitable):
                cx.refuse("this call never runs", leaf.obj.remedy)
            if isinstance(leaf, Static) and (callable(leaf.obj) or isinstance(leaf.obj, Closure | Method)):
                cx.refuse(f"{leaf} is never called", "put its arguments in () after it")
        is_here = call is None or call.is_inlined
        if (
            is_here
            and cx.unwinding.cancel_scope
            and not any(isinstance(each, StatusCheck) for each in cx.out)
        ):
            with cx.into(first := list[Stmt]()), status_check(cx):
                unwinding.checkpoint(cx)
            cx.out[:0] = first
        return result

    def _combine(self, kind: ValueType) -> TaskCode:
        cx = self.cx
        catchable = cx.unwinding.catchable
        left, right = variables_for(kind, "left"), variables_for(kind, "right")
        statuses = [Var("status", Type.U32) for _ in range(2 if catchable else 0)]

        def combine() -> Value:
            if catchable:
                worst = cx.op(Op.MAX, *statuses)
                cx.add(ir.If(cx.op(Op.NE, worst, 0), [Return((worst,))]))
            return self.monoid.add(assemble(kind, iter(left)), assemble(kind, iter(right)))

        task, _ = outline(cx, "<combine>", combine, lambda: Unwinding(catchable))
        parameters = [*statuses[:1], *left, *statuses[1:], *right]
        if not set(task.parameters) <= set(parameters):
            cx.refuse(
                "the function given to va.reduce uses a variable of the task", "use only its two arguments"
            )
        task.parameters = parameters
        return task

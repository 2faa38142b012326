"""Statements other than loops and `match`."""

from __future__ import annotations

import ast
import functools
from dataclasses import replace

from vkasync.frontend import opaque, variables
from vkasync.frontend.awaits import Awaitable
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import coerce, integer, operand, snapshot
from vkasync.frontend.context import EXPRESSIONS, STATEMENTS, Context
from vkasync.frontend.exceptions.faults import abort, fail
from vkasync.frontend.exceptions.unwinding import run_cleanups
from vkasync.frontend.lazy_arrays import fusing, on_arrays
from vkasync.frontend.numeric.operators import binary
from vkasync.frontend.overflow import fail_if, is_outside
from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.scope import Arm
from vkasync.frontend.syntax.conditions import branch, condition
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.syntax.narrowing import narrow
from vkasync.frontend.syntax.targets import assign_to, element_place
from vkasync.frontend.task_bodies import end_task
from vkasync.frontend.tuples import annotated_type, names_tile
from vkasync.frontend.type_system.container_types import containers_in, is_container, with_subclasses
from vkasync.frontend.type_system.types import NONE, Static, ValueType, hinted
from vkasync.frontend.type_system.values import Array, Scalar, Value, leaves, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op
from vkasync.lang.scalars import limits

_SHARED_STATE = "pass in an array and write to it, share a list or a dict, or return the new value"
_REFUSALS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Global: ("globals are constants in a task", _SHARED_STATE),
    ast.Nonlocal: ("a function only reads the variables around it", _SHARED_STATE),
    ast.Import: ("a task cannot import", "import at the top of the module"),
    ast.ImportFrom: ("a task cannot import", "import at the top of the module"),
    ast.ClassDef: ("a task cannot define a class", "define it outside the task"),
    ast.TryStar: (
        "`except*` is not supported",
        "use `except`: of several exceptions in a group, one goes on",
    ),
    ast.With: ("`with` is not supported", "use `async with` for a lock or a group, or `try` and `finally`"),
}


@STATEMENTS.on(ast.AST)
def _unsupported(cx: Context, node: ast.stmt) -> None:
    cx.refuse(*_REFUSALS.get(type(node), ("this statement is not supported", "do this outside the task")))


@STATEMENTS.on(ast.Pass)
def _pass(cx: Context, node: ast.Pass) -> None:
    pass


@STATEMENTS.on(ast.Expr)
def _expression(cx: Context, node: ast.Expr) -> None:
    cx.unused = cx.span_of(node.value)
    for leaf in leaves(cx.evaluate(node.value)):
        if isinstance(leaf, Static) and isinstance(leaf.obj, Awaitable):
            cx.refuse("this call never runs", leaf.obj.remedy)
        if isinstance(leaf, Static) and isinstance(leaf.obj, Method):
            cx.refuse("this method is never called", "put () after it")


@STATEMENTS.on(ast.Assign)
def _assign(cx: Context, node: ast.Assign) -> None:
    is_into_array = len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
    with fusing(cx, [node.value] if is_into_array else ()):
        value = cx.evaluate(node.value)
    if len(node.targets) > 1 or isinstance(node.targets[0], ast.Tuple | ast.List):
        value = snapshot(cx, value)
    for target in node.targets:
        assign_to(cx, target, value)


@STATEMENTS.on(ast.AnnAssign)
def _annotated(cx: Context, node: ast.AnnAssign) -> None:
    if isinstance(node.target, ast.Name) and not names_tile(cx, ast.unparse(node.annotation)):
        with cx.at(node.annotation):
            variables.declare(cx, node.target.id, annotated_type(cx, ast.unparse(node.annotation)))
    if node.value is not None:
        assign_to(cx, node.target, cx.evaluate(node.value))


@STATEMENTS.on(ast.AugAssign)
def _augmented(cx: Context, node: ast.AugAssign) -> None:
    target = node.target
    if place := element_place(cx, target):
        place.store(cx, _updated(cx, node.op, place.load(cx), node.value))
    else:
        assign_to(cx, target, _updated(cx, node.op, cx.evaluate(target), node.value))


class Update(ast.BinOp):
    """The value that an augmented assignment stores, as an expression. `device="python"` computes it by itself."""


@EXPRESSIONS.on(Update)
def _update(cx: Context, node: Update) -> Value:
    return _updated(cx, node.op, cx.evaluate(node.left), node.right)


def _updated(cx: Context, op: ast.operator, old: Value, node: ast.expr) -> Value:
    if is_container(old):
        changed: Value = opaque.apply(cx, "update", old, type(op), cx.evaluate(node))
        return changed
    element = old.element if isinstance(old, Scalar) else None
    value = cx.evaluate(node, deferring=element is None)
    if isinstance(old, Array):
        return on_arrays(cx, ast.AugAssign, Static(type(op)), old, value)
    new = binary(cx, type(op), old, value)
    if element is None or not isinstance(new, Scalar) or new.element or not new.operand.type.is_signed:
        return new
    # NumPy gives the other operand the small unsigned type, if it fits, and then wraps.
    unfit = (
        is_outside(cx, operand(cx, integer(cx, v), new.operand.type), limits(element)) for v in (value, new)
    )
    message = f"the value does not fit in an array of {element}; wrap it with va.{element}(...)"
    fail_if(
        cx,
        cx.op(Op.AND, *unfit),
        message,
    )
    return replace(new, element=element)


@STATEMENTS.on(ast.If)
def _if(cx: Context, node: ast.If) -> None:
    chain = [node]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    branch(
        cx,
        [(each.test, functools.partial(cx.execute, each.body)) for each in chain],
        lambda: cx.execute(rest),
    )


@STATEMENTS.on(ast.Assert)
def _assert(cx: Context, node: ast.Assert) -> None:
    ok = condition(cx, node.test)

    def report() -> None:
        message = [cx.evaluate(node.msg)] if node.msg else []
        (abort if isinstance(ok, ir.Const) else fail)(cx, AssertionError, message)

    choose(cx, ok, lambda: None, report)
    narrow(cx, node.test, holds=True)


@STATEMENTS.on(ast.Return)
def _return(cx: Context, node: ast.Return) -> None:
    leave(cx, cx.evaluate(node.value) if node.value else NONE)


def _task_result(cx: Context, declared: ValueType, given: ValueType) -> ValueType:
    """Callers must know if what is annotated as a dict is a subclass. The host gets what is annotated."""
    learnt: ValueType | None = cx.unit.cells.get(cx.scope.function)
    if learnt or (kind := with_subclasses(declared, given)) == declared:
        return learnt or declared
    pairs = zip(containers_in(declared), containers_in(kind), strict=True)
    if any(own.subclass not in (None, other.subclass) for own, other in pairs):
        cx.refuse(
            f"{declared} cannot stand for {given}", "in the result's annotation, write dict for defaultdict"
        )
    cx.unit.cells[cx.scope.function] = kind
    raise Relearn


def leave(cx: Context, value: Value) -> None:
    """Returns from the present function or task."""
    scope = cx.scope
    if scope.result is not None:
        kind = scope.result
        if not cx.span.is_privileged:
            kind = _task_result(cx, kind, type_of(value)) if scope.is_task else hinted(kind, type_of(value))
        value = coerce(cx, value, kind, f"the result of `{scope.name}`")
    own = [index for index, region in enumerate(cx.unwinding.regions) if region.scope is scope]
    if own:
        value = snapshot(cx, value)
        run_cleanups(cx, own[0])
    if scope.flow is None:
        return
    if scope.is_task:
        end_task(cx, value)
    else:
        end = ir.Block()  # keeps a place for the assignments that join this value with the others
        cx.add(end)
        cx.add(ir.Exit(scope.exit))
        scope.returns.append(Arm(end.body, value, scope.flow))
    scope.flow = None

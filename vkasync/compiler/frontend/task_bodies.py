"""How a task's body begins and ends: its status, and the heap storage that it owns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeVar

from vkasync.compiler import ir
from vkasync.compiler.frontend.context import Context, LocalArrays, NeedsAddress, Owned, Unwinding
from vkasync.compiler.frontend.values import Site, Value, arrays_in, operands_of
from vkasync.compiler.ir import Op, Operand, Stmt, Type, Var
from vkasync.compiler.task_ir import Renew, Return

_Result = TypeVar("_Result")


def require_addresses(values: list[Value]) -> None:
    """Another task is about to see these values."""
    for value in values:
        for array in arrays_in(value):
            if array.buffer is not None:
                raise NeedsAddress(array.sites)


def end_task(cx: Context, result: Value) -> None:
    own = set(cx.locals.created)
    if any(array.sites & own for array in arrays_in(result)):
        cx.refuse(
            "a task cannot return a va.local array, which ends with it",
            "create the array in the caller and pass it in, or return a tuple",
        )
    require_addresses([result])
    status = [ir.u32(0)] if cx.unwinding.inherited else []
    cx.add(Return((*status, *operands_of(result))))


def owned(cx: Context, key: Hashable, release: Callable[[Owned], object]) -> Owned:
    """The task's storage of that key. Its handle is 0 until it is taken."""
    return cx.locals.owned.setdefault(key, Owned(release))


def renew(cx: Context, block: Owned, name: str) -> Var:
    """Gives the variable that the caller must put the new reference in."""
    reference = Var(name, Type.U32)
    cx.add(Renew(block.storage, reference))
    for group in cx.locals.open_groups:
        group.inside.add(block.storage)
    return reference


def is_held(cx: Context, block: Owned) -> Operand:
    return cx.op(Op.AND, cx.op(Op.NE, block.handle, 0), cx.op(Op.NOT, block.storage.kept))


def release(cx: Context, block: Owned) -> None:
    with cx.when(is_held(cx, block)):
        block.release(block)


def build_task_body(
    cx: Context, build: Callable[[], _Result], unwinding: Callable[[], Unwinding] | None = None
) -> tuple[list[Stmt], _Result]:
    """Compiles a task's body, again whenever one of its local arrays turns out to need an address.

    By default it can be cancelled, and raise, as code at the present point can.
    """
    outer, around, flow, in_heap = cx.locals, cx.unwinding, cx.scope.flow, set[Site]()
    try:
        while True:
            cx.locals, cx.unwinding = LocalArrays(in_heap), (unwinding or around.for_callee)()
            cx.scope.flow = None if flow is None else dict(flow)
            body: list[Stmt] = []
            try:
                with cx.into(body):
                    result = build()
            except NeedsAddress as need:
                if not (own := need.sites.intersection(cx.locals.created) - in_heap):
                    raise  # they belong to the task around this one
                in_heap |= own
            else:
                return _with_storage(cx, body), result
    finally:
        cx.locals, cx.unwinding, cx.scope.flow = outer, around, flow


def _with_storage(cx: Context, body: list[Stmt]) -> list[Stmt]:
    """Leads every way out through the code that frees what the task owns."""
    if not cx.locals.owned:
        return body
    block, returns = ir.Block(body), [each for each in ir.walk(body) if isinstance(each, Return)]
    results = [
        Var("result", value.type) for value in max((each.values for each in returns), key=len, default=())
    ]
    for statements in [body, *(inner for statement in ir.walk(body) for inner in statement.bodies())]:
        for index, statement in reversed(list(enumerate(statements))):
            if isinstance(statement, Return):
                values = [
                    *statement.values,
                    *(ir.zero(each.type) for each in results[len(statement.values) :]),
                ]
                statements[index:] = [*map(ir.copy, results, values), ir.Exit(block)]
    whole: list[Stmt] = []
    with cx.into(whole):
        for each in cx.locals.owned.values():
            whole += [each.storage.decision, ir.copy(each.handle, ir.u32(0)), ir.copy(each.count, ir.u32(0))]
        cx.add(block)
        for each in cx.locals.owned.values():
            release(cx, each)
        cx.add(Return(tuple(results)))
    return whole

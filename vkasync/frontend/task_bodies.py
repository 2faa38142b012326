"""How a task's body begins and ends: its status, and the heap storage that it owns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NoReturn, TypeVar

from vkasync.frontend.context import Context, LocalArrays, NeedsAddress, Owned
from vkasync.frontend.exceptions.throwing import may_fail
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.remembering import move_resets
from vkasync.frontend.type_system.values import Scalar, Site, Value, arrays_in, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import same
from vkasync.ir.nodes import Op, Operand, Span, Stmt, Type, Var
from vkasync.ir.refusals import refuse_at
from vkasync.ir.size import limit_size
from vkasync.ir.tasks import CANCELLED, Fail, Fault, Renew, Return, Throw

_Result = TypeVar("_Result")


class _SubgroupLocals(LocalArrays):
    """Those of a subgroup task. The tasks that it makes for generators and spawns are lane tasks."""


class _NeedsMeeting(Exception):
    """The task being compiled must gather its exceptions in one place."""


def require_meeting(cx: Context) -> None:
    """Makes exceptions wait at the end of a region around the whole body, so that the task can still clean up.

    Otherwise a task frees nothing once a check has failed, and ends soon after one of its lanes fails.
    """
    if cx.locals.meeting is None:
        raise _NeedsMeeting


def in_subgroup_task(cx: Context) -> bool:
    return isinstance(cx.locals, _SubgroupLocals)


def require_subgroup(cx: Context) -> None:
    if not in_subgroup_task(cx):
        refuse_outside_subgroup(cx.span)


def refuse_outside_subgroup(span: Span) -> NoReturn:
    refuse_at(
        span,
        "this needs all the lanes of a subgroup, but a single lane runs this code",
        'mark the task with @va.task(scope="subgroup"); in a generator, use a value computed before it',
    )


def width_of(cx: Context) -> int:
    return cx.unit.options.width


def require_addresses(values: list[Value]) -> None:
    """Another task is about to see these values."""
    for value in values:
        for array in arrays_in(value):
            if array.buffer is not None:
                raise NeedsAddress(array.sites)


def end_task(cx: Context, result: Value) -> None:
    require_addresses([result])  # an expression's result is allocated then, and can be returned
    own = set(cx.locals.created)
    if any(array.sites & own for array in arrays_in(result)):
        cx.refuse(
            "a task cannot return a va.local array, which ends with it",
            "create the array in the caller and pass it in, or return a tuple",
        )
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


def let_collect(cx: Context, handle: Operand, is_kept: Operand = ir.FALSE, *, refers: bool) -> None:
    """Lets the collector free a new block that the task may not: one that escapes, or any if a check can fail.

    A block `refers` if it can hold references to others.
    """
    owners = cx.unit.runtime.allocations.owners
    use = owners.Use.REFERRING if refers else owners.Use.LEAF
    with cx.when(ir.TRUE if may_fail(cx, cx.unwinding.inherited) else is_kept):
        cx.call(owners.mark, Scalar(handle), Scalar(ir.u32(int(use))))


def is_held(cx: Context, block: Owned) -> Operand:
    return cx.op(Op.AND, cx.op(Op.NE, block.handle, 0), cx.op(Op.NOT, block.storage.kept))


def release(cx: Context, block: Owned) -> None:
    with cx.when(is_held(cx, block)):
        block.release(block)


def build_task_body(
    cx: Context,
    build: Callable[[], _Result],
    unwinding: Callable[[], Unwinding] | None = None,
    *,
    subgroup: bool = False,
    is_range: bool = False,
) -> tuple[list[Stmt], _Result]:
    """Compiles a task's body, again whenever it turns out to need a meeting, or a local array an address.

    By default it can be cancelled, and raise, as code at the present point can. A range takes the floats that
    vary from its caller, as it does any variable.
    """
    outer, around, flow, in_heap = cx.locals, cx.unwinding, cx.scope.flow, set[Site]()
    outside, cx.outside, meets = cx.outside, len(cx.around) + 1, False
    try:
        while True:
            cx.locals = (_SubgroupLocals if subgroup else LocalArrays)(in_heap, ir.Block() if meets else None)
            if is_range:
                cx.locals.floats = outer.floats
            cx.unwinding = (unwinding or around.for_callee)()
            cx.scope.flow = None if flow is None else dict(flow)
            body: list[Stmt] = []
            try:
                with cx.into(body):
                    result = build()
            except NeedsAddress as need:
                if not (own := need.sites.intersection(cx.locals.created) - in_heap):
                    raise  # they belong to the task around this one
                in_heap |= own
            except _NeedsMeeting:
                meets = True
            else:
                limit_size([body], cx.span)
                move_resets(body, cx.locals.resets)
                return _with_storage(cx, body if is_range else cx.locals.floats.code + body), result
    finally:
        cx.locals, cx.unwinding, cx.scope.flow, cx.outside = outer, around, flow, outside


def _with_storage(cx: Context, body: list[Stmt]) -> list[Stmt]:
    """Leads every way out through the code that frees what the task owns.

    In a subgroup task, lanes that raise before a meeting go on instead, harmlessly, since the others may need them;
    and lanes that return only zeros assign nothing, so that they may do so apart. Otherwise an exception that a caller
    can catch is raised only after that code, which could do nothing for a task that has failed.
    """
    subgroup = in_subgroup_task(cx)
    if not cx.locals.owned and not subgroup:
        return body
    block, returns = ir.Block(body), [each for each in ir.walk(body) if isinstance(each, Return)]
    results = [
        Var("result", value.type) for value in max((each.values for each in returns), key=len, default=())
    ]
    way, postponed = Var("way", Type.U32), list[Stmt]()
    held: dict[tuple[int, Type], Var] = {}  # the details of whichever fault is postponed
    before_meeting = set(ir.walk(cx.locals.meeting.body)) if cx.locals.meeting else ()

    def postpone(details: tuple[Operand, ...], fault: Fault) -> Stmt:
        kept = {
            at: held.setdefault((at, each.type), Var("exception", each.type))
            for at, each in enumerate(details)
            if isinstance(each, Var)
        }
        postponed.append(Fail(fault, tuple(kept.get(at, each) for at, each in enumerate(details))))
        return ir.Block(
            [*(ir.copy(kept[at], details[at]) for at in kept), ir.copy(way, ir.u32(len(postponed)))]
        )

    for statements in [body, *(inner for statement in ir.walk(body) for inner in statement.bodies())]:
        for index, statement in reversed(list(enumerate(statements))):
            fault = _raised_before(statements, index)
            is_apart = subgroup and (cx.locals.meeting is None or statement in before_meeting)
            if fault and is_apart and (fault.make or fault.is_relayed):
                del statements[index]
            elif isinstance(statement, Return):
                if fault and fault.unwinds:
                    statements[index - 1] = postpone(statements[index - 1].reads(), fault)
                values = [
                    *statement.values,
                    *(ir.zero(each.type) for each in results[len(statement.values) :]),
                ]
                copies = (ir.copy(*pair) for pair in zip(results, values, strict=True))
                needed = (each for each in copies if not (subgroup and _is_zero(each.args[0])))
                statements[index:] = [*needed, ir.Exit(block)]
    if cx.locals.meeting:
        _leave_together(cx.locals.meeting, block)
    if subgroup and cx.unwinding.inherited and results:
        block = _with_one_cancellation(block, results[0])
    whole: list[Stmt] = [ir.copy(each, ir.zero(each.type)) for each in results if subgroup]
    whole += [ir.copy(each, ir.zero(each.type)) for each in held.values()]
    with cx.into(whole):
        for each in cx.locals.owned.values():
            whole += [
                each.storage.decision,
                ir.copy(each.handle, ir.u32(0)),
                ir.copy(each.count, ir.u32(0)),
            ]
        cx.out += [ir.copy(way, ir.u32(0)), block] if postponed else [block]
        for each in cx.locals.owned.values():
            release(cx, each)
        for number, failure in enumerate(postponed, 1):
            cx.add(ir.If(cx.op(Op.EQ, way, number), [failure] if subgroup else [failure, Return(())]))
        cx.add(Return(tuple(results)))
    return whole


def _leave_together(meeting: ir.Block, block: ir.Block) -> None:
    """Lanes that return wait at the end of the meeting, where `passes.lane_throws` finds whether any has raised."""
    inner = ir.Block(meeting.body)
    for statement in ir.walk(inner.body):
        if isinstance(statement, ir.Exit) and statement.block is block:
            statement.block = inner
    meeting.body = [inner, ir.Exit(block)]


def _with_one_cancellation(block: ir.Block, status: Var) -> ir.Block:
    """Makes each cancelled return a throw to one place, so that `passes.lane_throws` takes all lanes there."""
    whole, handled, cancels = ir.Block(), ir.Block([block]), ir.copy(status, ir.u32(CANCELLED))
    for statements in ir.bodies_in(block.body):
        match statements:
            case [*_, ir.Instr() as last, ir.Exit()] if last.target is status and last.args == cancels.args:
                statements[-2:] = Throw(), ir.Exit(handled)
    handled.body.append(ir.Exit(whole))
    whole.body += handled, cancels
    return whole


def _raised_before(statements: list[Stmt], index: int) -> Fault | None:
    """The fault for which the statement ends the task, if it does."""
    before, end = statements[index - 1], statements[index]
    return (
        before.fault
        if index and isinstance(before, Fail) and isinstance(end, Return) and not end.values
        else None
    )


def _is_zero(value: Operand) -> bool:
    return same(value, ir.zero(value.type))

"""Calls of tasks, and compiling a task with all that it reaches."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from vkasync.frontend import variables
from vkasync.frontend.awaits import Callee, child_call, outline
from vkasync.frontend.captures import from_host
from vkasync.frontend.coerce import coerce
from vkasync.frontend.context import CALLABLES, Context, Unit
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.exception_records import build_storing_task
from vkasync.frontend.exceptions.unwinding import with_meeting
from vkasync.frontend.first_task import run_first_task
from vkasync.frontend.further_errors import adding_errors_to, tasks_named_from
from vkasync.frontend.memory.local_arrays import take_lane_blocks
from vkasync.frontend.opaque import opaque_type
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.scope import Inference, Scope, names_in
from vkasync.frontend.signatures import ANY, Signature, read_signature
from vkasync.frontend.subgroup_tasks import divide_into_regions, refuse_lane_index
from vkasync.frontend.syntax.functions import bind_arguments, bind_parameters, definition_of, run_body
from vkasync.frontend.task_bodies import build_task_body, require_addresses
from vkasync.frontend.type_system.annotations import namespace_of
from vkasync.frontend.type_system.container_types import containers_in
from vkasync.frontend.type_system.types import Static, ValueType, laid_out_as, settled
from vkasync.frontend.type_system.values import (
    Literal,
    Value,
    arrays_in,
    assemble,
    is_constant,
    known_number,
    leaves,
    operands_of,
    type_of,
    variables_for,
)
from vkasync.ir.nesting import limit_nesting, refuse_nesting
from vkasync.ir.nodes import Operand, Span, Type, Var, walk_control
from vkasync.ir.size import MOST_STATES, awaits_in, refuse_states
from vkasync.ir.tasks import HIDDEN, NotUniform, TaskCode
from vkasync.lang.errors import CompileError
from vkasync.lang.privilege import Privilege, privilege_of
from vkasync.lang.source import FunctionNode
from vkasync.lang.task import Task

_MOST_VARIANTS = 512
#: `device="python"` watches the front end through a subclass.
context_class: ContextVar[type[Context]] = ContextVar("context_class", default=Context)


def _scope_of(task: Task[..., Any], node: FunctionNode, inference: Inference) -> Scope:
    function = task._function
    namespace = namespace_of(function, names=task._namespace)
    return Scope(function, node, function.__name__, None, inference, names_in(node), namespace, is_task=True)


def context_for(unit: Unit, task: Task[..., Any]) -> Context:
    """A context that stands at the task's `def`."""
    cx, code = context_class.get()(unit, in_task=True), task._function.__code__
    cx.span = Span(
        code.co_filename, code.co_name, code.co_firstlineno, privilege=privilege_of(task._function)
    )
    node = definition_of(cx, task._function)
    cx.scope = _scope_of(task, node, Inference())
    cx.span = cx.span_of(node)
    return cx


def signature_of(unit: Unit, task: Task[..., Any]) -> Signature:
    if task not in unit.signatures:
        unit.signatures[task] = read_signature(task, double=unit.widths.double)
    signature: Signature = unit.signatures[task]
    return signature


def _constant_argument(cx: Context, name: str, value: Value, kind: ValueType) -> Value:
    typed = coerce(cx, value, kind, f"the parameter `{name}`")
    if is_constant(value) and any(map(opaque_type, leaves(value))):
        return value  # a string stays a literal
    if not is_constant(typed):
        cx.refuse(
            f"`{name}` is a va.Const parameter, but this value is known only at run time",
            "pass a literal, a global or another va.Const parameter",
        )
    number = known_number(typed)
    return Literal((number,)) if kind is Type.I32 and number is not None else typed


def instance_of(
    cx: Context,
    task: Task[..., Any],
    constants: dict[str, Value],
    within: Unwinding,
    kinds: dict[str, ValueType] | None = None,
) -> TaskCode:
    """The task's code for these `va.Const` arguments and this caller. Its body is compiled later.

    `kinds` are the parameters' types in this call, where arrays have the gaps of the arguments.
    """
    unit, signature = cx.unit, signature_of(cx.unit, task)
    signature = replace(signature, parameters=signature.parameters | (kinds or {}))
    fixed = {
        name: _constant_argument(cx, name, value, signature.parameters[name])
        for name, value in constants.items()
    }
    caller = (within.inherited, within.own_scope is None, within.cancels_on_failure)
    key = (task, repr([caller, signature.parameters, *(fixed[name] for name in sorted(fixed))]))
    if key not in unit.tasks:
        if fixed and sum(other is task for other, _ in unit.tasks) >= _MOST_VARIANTS:
            cx.refuse(
                f"`{task._function.__name__}` is called with over {_MOST_VARIANTS} values of its va.Const parameters",
                "end the recursion with an `if` on the constant, or make it an ordinary parameter",
            )
        inner = context_for(unit, task)
        inner.instance = key
        code = TaskCode(task._function.__name__, inner.span, counted=not inner.span.is_privileged)
        code.has_status = bool(within.inherited)
        scope = None if within.own_scope is None else Var("scope", Type.U32)
        code.parameters += [scope] if scope else []
        inner.unwinding = Unwinding(within.inherited, scope, within.cancels_on_failure)
        unit.tasks[key] = code
        unit.unbuilt[code] = lambda: _build(inner, task, signature, fixed, code)
    return unit.tasks[key]


def _build(
    cx: Context, task: Task[..., Any], signature: Signature, fixed: dict[str, Value], code: TaskCode
) -> None:
    arguments = dict(fixed)
    for name, kind in signature.parameters.items():
        if name not in fixed:
            parts = variables_for(kind, name)
            code.parameters += parts
            arguments[name] = assemble(kind, iter(parts))
    inference, node = Inference(), definition_of(cx, task._function)

    def new_scope() -> Scope:
        scope = _scope_of(task, node, inference)
        scope.result = signature.result
        return scope

    def build() -> None:
        take_lane_blocks(cx)
        bind_parameters(cx, arguments)
        with_meeting(cx, lambda: run_body(cx, node))

    subgroup = task._scope == "subgroup"
    while True:
        code.body, _ = build_task_body(cx, lambda: variables.settle(cx, new_scope, build), subgroup=subgroup)
        try:
            if subgroup:
                limit_nesting(code)
                divide_into_regions(cx, code)
            return
        except NotUniform as wrong:
            cx.unshared |= wrong.spans


@CALLABLES.on(Task)
def _call_task(cx: Context, task: Task[..., Any], values: list[Value], keywords: dict[str, Value]) -> Value:
    signature, name = signature_of(cx.unit, task), task._function.__name__
    given = bind_arguments(cx, task._function, definition_of(cx, task._function), values, keywords)
    constants = {each: given.pop(each) for each in sorted(signature.constants)}
    kinds = {each: _parameter_type(signature.parameters[each], type_of(v)) for each, v in given.items()}
    for container in (each for value in given.values() for each in containers_in(type_of(value))):
        container.cells[-1].lend()
    arguments = [coerce(cx, v, kinds[each], f"`{each}` of `{name}`") for each, v in given.items()]
    require_addresses(arguments)
    parts = [part for argument in arguments for part in operands_of(argument)]
    lent = {site for argument in arguments for array in arrays_in(argument) for site in array.sites}

    return Static(child_call(cx, lambda: _callee(cx, task, constants, parts, kinds), lent=lent))


def _parameter_type(declared: ValueType, given: ValueType) -> ValueType:
    return settled(given) if declared == ANY else laid_out_as(declared, given)


def _callee(
    cx: Context,
    task: Task[..., Any],
    constants: dict[str, Value],
    parts: Sequence[Operand],
    kinds: dict[str, ValueType] | None = None,
) -> Callee:
    within = Unwinding() if privilege_of(task._function) else cx.unwinding.for_callee()
    scope = [] if within.own_scope is None else [within.own_scope]
    result = cx.unit.cells.get(task._function) or signature_of(cx.unit, task).result
    return Callee(instance_of(cx, task, constants, within, kinds), [*scope, *parts], result)


def _first_task(cx: Context, root: Task[..., Any], constants: dict[str, Value]) -> TaskCode:
    if privilege_of(root._function) or not cx.unit.exceptions.has(Feature.CLEANS_UP):
        return instance_of(cx, root, constants, Unwinding())
    kinds = signature_of(cx.unit, root).parameters
    parts = [part for name in kinds if name not in constants for part in variables_for(kinds[name], name)]
    with cx.located(HIDDEN):
        call = child_call(cx, lambda: _callee(cx, root, constants, parts))
    code, _ = outline(cx, root._function.__name__, lambda: run_first_task(cx, call.run), Unwinding)
    code.parameters, code.span = parts, replace(code.span, privilege=Privilege.LIBRARY)
    return code


def compile_tasks(unit: Unit, root: Task[..., Any], constants: dict[str, object]) -> list[TaskCode]:
    """The root and every task that it can reach, the root first."""
    try:
        return _compile_all(unit, root, constants)
    except CompileError as error:
        _add_other_errors(unit, root, error)
        raise


def with_root(unit: Unit, root: TaskCode) -> list[TaskCode]:
    """For a task that the compiler has put above the root: it, and every task that it can reach."""
    found: dict[TaskCode, None] = {}
    _build_all(unit, root, found)
    return list(found)


def runtime_task(unit: Unit, task: Task[..., Any], **constants: object) -> TaskCode:
    """For a pass that adds a call of one of the scheduler's tasks."""
    cx = context_for(unit, task)
    fixed = {name: from_host(cx, value) for name, value in constants.items()}
    return with_root(unit, instance_of(cx, task, fixed, Unwinding()))[0]


def _add_other_errors(unit: Unit, root: Task[..., Any], first: CompileError) -> None:
    for task in [root, *tasks_named_from(root)]:
        with adding_errors_to(first):
            if not (signature_of(unit, task).constants or any(task is known for known, _ in unit.tasks)):
                instance_of(context_for(unit, task), task, {}, Unwinding())
    while unbuilt := [code for code in unit.unbuilt if not code.span.is_privileged]:
        for code in unbuilt:
            with adding_errors_to(first):
                _build_one(unit, code)


def _compile_all(unit: Unit, root: Task[..., Any], constants: dict[str, object]) -> list[TaskCode]:
    cx = context_for(unit, root)
    unit.root_parameters += signature_of(unit, root).parameters.values()
    fixed = {name: from_host(cx, value) for name, value in constants.items()}
    found: dict[TaskCode, None] = {}
    # The user's own code decides nearly all facts, so the costly primitives wait until those seem to stand.
    _build_all(unit, first := _first_task(cx, root, fixed), {}, with_primitives=False)
    unit.exceptions.confirm()
    _build_all(unit, first, found)
    if storing_task := build_storing_task(cx):
        _build_all(unit, storing_task, found)
    first.faults = unit.faults
    unit.exceptions.note(Feature.ALL_SEEN)
    return list(found)


def _build_all(
    unit: Unit, start: TaskCode, found: dict[TaskCode, None], *, with_primitives: bool = True
) -> None:
    found[start], pending, awaits = None, [start], 0
    while pending:
        _build_one(unit, code := pending.pop())
        if (awaits := awaits + awaits_in(walk_control(code.body))) > MOST_STATES:
            refuse_states(start.span if code.span.is_privileged else code.span)
        for callee in code.callees():
            if callee not in found and (with_primitives or not callee.span.in_scheduler):
                found[callee] = None
                pending.append(callee)


def _build_one(unit: Unit, code: TaskCode) -> None:
    if build := unit.unbuilt.pop(code, None):
        try:
            build()
        except RecursionError:
            refuse_nesting(code.span)
        limit_nesting(code)
    refuse_lane_index(code)

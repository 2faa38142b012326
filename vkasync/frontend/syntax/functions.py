"""Calls. A plain function is inlined where it is called, with the types and constants of that call."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CoroutineType, FunctionType, MethodType
from typing import Any

import numpy as np

from vkasync.frontend import advice, lazy_arrays, reads, variables
from vkasync.frontend.awaits import Awaitable
from vkasync.frontend.branches import join_values
from vkasync.frontend.captures import from_host
from vkasync.frontend.coerce import coerce, misuse, snapshot
from vkasync.frontend.context import (
    CALLABLES,
    EXPRESSIONS,
    FUNCTIONS,
    STARRED,
    STATEMENTS,
    SYNTAX,
    Context,
    Unreachable,
)
from vkasync.frontend.habits import refuse_habits
from vkasync.frontend.numeric.signed import TAKES_TERMS
from vkasync.frontend.optionals import TAKES_NONE, present
from vkasync.frontend.scope import Inference, Scope, names_in, parameters_of
from vkasync.frontend.syntax.expressions import evaluate_all
from vkasync.frontend.syntax.statements import leave
from vkasync.frontend.templates import inline_once
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.annotations import Namespace, namespace_of
from vkasync.frontend.type_system.container_types import containers_in, parameter_type
from vkasync.frontend.type_system.types import NONE, Static, ValueType, may_be_none, without_gaps
from vkasync.frontend.type_system.values import (
    Reference,
    Tuple,
    Value,
    is_constant,
    known_number,
    operands_of,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Type
from vkasync.lang import functions, source, sync
from vkasync.lang.privilege import privilege_of
from vkasync.lang.source import FunctionNode

IN_FACTORY = "factory"  # in `Context.inlining`, where a defaultdict calls its own
_MOST_REENTRIES = 4


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda or `def` inside compiled code. Like Python's, it reads enclosing names when it is called."""

    node: FunctionNode
    parent: Scope
    defaults: dict[str, Value]
    described = "a function"


@EXPRESSIONS.on(ast.Lambda)
def _lambda(cx: Context, node: ast.Lambda | ast.FunctionDef) -> Value:
    if getattr(node, "decorator_list", None):
        cx.refuse("a function inside a task cannot have decorators", "define it outside the task")
    return Static(closure_of(cx, node))


def closure_of(cx: Context, node: FunctionNode) -> Closure:
    declared = node.args
    positional = [*declared.posonlyargs, *declared.args]
    written = zip(
        [*positional[len(positional) - len(declared.defaults) :], *declared.kwonlyargs],
        [*declared.defaults, *declared.kw_defaults],
        strict=True,
    )
    defaults = {each.arg: snapshot(cx, cx.evaluate(default)) for each, default in written if default}
    return Closure(node, cx.scope, defaults)


@STATEMENTS.on(ast.FunctionDef)
def _define(cx: Context, node: ast.FunctionDef) -> None:
    variables.assign(cx, node.name, _lambda(cx, node))


@EXPRESSIONS.on(ast.Call)
def _call(cx: Context, node: ast.Call) -> Value:
    callee = cx.evaluate(node.func)
    if not isinstance(callee, Static):
        cx.refuse(*misuse(callee, "a function"), node.func)
    function = callee.obj
    named = {
        each.arg or cx.refuse("`**` is not supported", "name each argument"): each.value
        for each in node.keywords
    }
    if SYNTAX.has(type(function)):
        value: Value = SYNTAX[type(function)](cx, function, node.args, named)
        return value
    match node.args:
        case [ast.Starred(ast.GeneratorExp() | ast.ListComp() as items) as starred] if (
            STARRED.has(function) and not named
        ):
            return _call_handler(cx, STARRED[function], STARRED[function], [starred, items], {})
    if SYNTAX.has(function):
        return _call_handler(cx, function, SYNTAX[function], node.args, named)
    if not (handler := lazy_arrays.handler_for(function)):
        refuse_habits(cx, function, node)
    args = node.args
    if function is np.array and cx.fuses and args and isinstance(args[0], ast.List):  # it needs no list
        args = [ast.copy_location(ast.Tuple(args[0].elts, ast.Load()), args[0]), *args[1:]]
    with lazy_arrays.fusing(cx, args if handler else ()):
        values = evaluate_all(cx, args, deferring=not named and id(function) in TAKES_TERMS)
    is_built_in = handler or FUNCTIONS.has(function) or hints.scalar_type(function)
    if is_built_in and not cx.span.is_privileged and function not in TAKES_NONE:
        values = [present(cx, value) for value in values]
    if handler and any(map(lazy_arrays.is_array, values)):
        function = lazy_arrays.OnArrays(getattr(function, "__name__", ""), handler)
    elif handler:
        refuse_habits(cx, function, node)
    else:
        values = [lazy_arrays.stored(cx, each) for each in values]
    return cx.call(function, *values, keywords={name: cx.evaluate(value) for name, value in named.items()})


@functools.cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


@functools.lru_cache(maxsize=4096)
def _require_accepts(function: Callable[..., Any], count: int, *keywords: str) -> None:
    _signature(function).bind(*range(count), **dict.fromkeys(keywords))


def _usage(function: object, handler: Callable[..., Any]) -> str:
    if function in (functions.each, functions.sum):
        return "; it takes one generator expression, as in (f(i) for i in range(n))"
    if function is sync.TaskGroup.spawn:
        return "; it takes one call of a task, as in group.spawn(f(x))"
    parameters = _signature(function).parameters if isinstance(function, FunctionType) else ()
    names = [name for name in parameters if name != "self"]
    return f"; it takes ({', '.join(names)})" if names and function is not handler else ""


def _call_handler(
    cx: Context,
    function: object,
    handler: Callable[..., Any],
    args: Sequence[object],
    named: Mapping[str, object],
) -> Value:
    try:
        if isinstance(function, FunctionType) and function is not handler:
            if named:
                bound = _signature(function).bind(*args, **named)
                args, named = bound.args, bound.kwargs
            _require_accepts(function, len(args), *named)
        _require_accepts(handler, 1 + len(args), *named)
    except TypeError as error:
        cx.refuse(f"{Static(function)}: {error}", f"check the arguments{_usage(function, handler)}")
    value: Value = handler(cx, *args, **named)
    return value


@CALLABLES.on(Static)
def _call_builtin(cx: Context, function: object, values: list[Value], keywords: dict[str, Value]) -> Value:
    return _call_handler(cx, function, FUNCTIONS[function], values, keywords)


@CALLABLES.on(object)
def _call_foreign(cx: Context, function: object, values: list[Value], keywords: dict[str, Value]) -> Value:
    remedy = (
        "call the function without its decorator"
        if hasattr(function, "__wrapped__")
        else advice.PLAIN_FUNCTION
    )
    cx.refuse(f"a task cannot call {Static(function)}", remedy)


@CALLABLES.on(MethodType)
def _call_method(cx: Context, method: MethodType, values: list[Value], keywords: dict[str, Value]) -> Value:
    return cx.call(method.__func__, from_host(cx, method.__self__), *values, keywords=keywords)


def definition_of(cx: Context, function: FunctionType) -> FunctionNode:
    if function not in cx.unit.definitions:
        reads.note_function(function)
        cx.unit.definitions[function] = source.definition(function)
    node = cx.unit.definitions[function]
    if node is None:
        cx.refuse(
            f"Python has kept no source for `{function.__name__}`",
            "define it in a file or a notebook cell, not in `exec`, `python -c` or the plain prompt",
        )
    return node


@CALLABLES.on(FunctionType)
def _call_function(
    cx: Context, function: FunctionType, values: list[Value], keywords: dict[str, Value]
) -> Value:
    is_async = inspect.iscoroutinefunction(function)
    if is_async and not privilege_of(function):
        return _call_async(cx, function, values, keywords)
    node = definition_of(cx, function)
    arguments = bind_arguments(cx, function, node, values, keywords)
    run = functools.partial(inline, cx, function, node, None, arguments)
    if is_async:
        return Static(Awaitable(run))
    if not privilege_of(function):
        return run()
    result = inline_once(cx, function, arguments, run)
    if not (cx.span.is_privileged or any(isinstance(each, Static | Reference) for each in values)):
        # It has computed its floats, even where its code copies an argument, as for the root of infinity.
        computed = set(operands_of(result)) - set(operands_of(Tuple(tuple(values))))
        cx.unit.mixing.floats.update(each for each in computed if each.type.is_float)
    return result


def _call_async(cx: Context, function: object, values: list[Value], keywords: dict[str, Value]) -> Value:
    """See `async_functions`."""
    call: Value = CALLABLES[CoroutineType](cx, function, values, keywords)
    return call


@CALLABLES.on(Closure)
def _call_closure(cx: Context, closure: Closure, values: list[Value], keywords: dict[str, Value]) -> Value:
    if isinstance(closure.node, ast.AsyncFunctionDef):
        return _call_async(cx, closure, values, keywords)
    arguments = bind_arguments(cx, closure, closure.node, values, keywords)
    return inline(cx, closure.parent.function, closure.node, closure.parent, arguments)


def bind_arguments(
    cx: Context,
    function: FunctionType | Closure,
    node: FunctionNode,
    values: list[Value],
    keywords: dict[str, Value],
) -> dict[str, Value]:
    """Matches arguments to parameters as Python does. The result is in the parameters' order."""
    name, declared = getattr(node, "name", "lambda"), node.args
    if declared.kwarg:
        cx.refuse(f"`{name}` takes `**{declared.kwarg.arg}`", "name each parameter")
    names = [parameter.arg for parameter in parameters_of(node)]
    positional = names[: len(declared.posonlyargs) + len(declared.args)]
    given = dict(zip(positional, values, strict=False))
    if declared.vararg:
        given[declared.vararg.arg] = Tuple(tuple(values[len(positional) :]))
    elif len(values) > len(positional):
        cx.refuse(
            f"`{name}` takes {len(positional)} positional arguments, not {len(values)}", "check the call"
        )
    for keyword, value in keywords.items():
        if keyword in given or keyword not in (each.arg for each in declared.args + declared.kwonlyargs):
            problem = "was given twice" if keyword in given else "is not one of its keywords"
            cx.refuse(f"in this call of `{name}`, `{keyword}` {problem}", "check the call")
        given[keyword] = value
    defaults: dict[str, object] = {}
    if isinstance(function, Closure):
        given = function.defaults | given
    else:
        by_position, by_keyword = reads.defaults_of(function)
        defaults = dict(zip(reversed(positional), reversed(by_position), strict=False)) | by_keyword
    for each in names:
        if each not in given and each not in defaults:
            cx.refuse(f"`{name}` needs an argument for `{each}`", "check the call")
    return {each: given[each] if each in given else from_host(cx, defaults[each]) for each in names}


def hint_of(
    cx: Context,
    function: FunctionType,
    namespace: Namespace,
    node: ast.expr | None,
    name: str,
    *,
    is_nested: bool,
) -> ValueType | None:
    """What a plain function's annotation asks for. One that names no device type, like `Any`, asks nothing."""
    if node is None:
        return None
    written = ast.unparse(node) if is_nested else function.__annotations__.get(name, object)
    try:
        floats = Type.F32 if privilege_of(function) else cx.float_type
        return without_gaps(hints.resolve(written, function, namespace, floats))
    except hints.BadAnnotation:
        return None


def inference_for(cx: Context, node: Hashable, values: Sequence[Value], parent: Scope | None) -> Inference:
    """Calls with the same types and constants share what was learnt, so nested calls do not multiply passes."""
    if parent is not None:
        return Inference()
    key = tuple(
        (type_of(v), v if is_constant(v) and known_number(v) is None else known_number(v)) for v in values
    )
    shared = cx.unit.inferences.setdefault((node, key), Inference())
    if not any(container for kind in shared.types.values() for container in containers_in(kind)):
        return shared
    # A container's type belongs to the call that made it.
    return cx.unit.inferences.setdefault((node, key, cx.instance, cx.span, cx.unrolled), Inference())


def bind_parameters(cx: Context, arguments: Mapping[str, Value]) -> None:
    for name, value in arguments.items():
        (variables.alias if cx.scope.names.bindings[name] == 1 else variables.assign)(cx, name, value)


def _ends_with_exit(block: ir.Block) -> bool:
    last = block.body[-1]
    return isinstance(last, ir.Exit) and last.block is block


def run_body(cx: Context, node: FunctionNode) -> None:
    if isinstance(node, ast.Lambda):
        cx.attempt(lambda: leave(cx, cx.evaluate(node.body)))
        return
    cx.execute(node.body)
    if cx.scope.flow is not None:
        if cx.scope.result is not None and not may_be_none(cx.scope.result):
            cx.refuse(
                f"`{node.name}` can reach its end without a result",
                "add a `return` or `raise`, or add `| None` to its annotation",
                node.body[-1],
            )
        leave(cx, NONE)


def inline(
    cx: Context,
    function: FunctionType,
    node: FunctionNode,
    parent: Scope | None,
    arguments: dict[str, Value],
    *,
    is_outermost: bool = False,
) -> Value:
    """If the function `is_outermost` in a task that was made for it, the task's caller shows the call's line."""
    name, caller = getattr(node, "name", "<lambda>"), None if is_outermost else cx.span
    # A function that is given a function may come to be called within itself, without recursing.
    takes_function = any(isinstance(value, Static) and value != NONE for value in arguments.values())
    if cx.inlining.count((function, node)) > (
        _MOST_REENTRIES if takes_function or parent or privilege_of(function) else 0
    ):
        if IN_FACTORY in cx.inlining[cx.inlining.index((function, node)) :]:
            cx.refuse(f"`{name}` makes a defaultdict whose factory calls it again", advice.NESTED_DICTS)
        cx.refuse(
            f"`{name}` calls itself, which a plain function cannot",
            "make it an `async def`, and await its calls",
        )
    namespace = parent.namespace if parent else namespace_of(function, cx.scope.namespace)
    names, hint_for = (
        names_in(node),
        functools.partial(hint_of, cx, function, namespace, is_nested=bool(parent)),
    )
    for parameter in parameters_of(node):
        hint = hint_for(parameter.annotation, parameter.arg)
        if hint is not None and parameter is not node.args.vararg:
            given = arguments[parameter.arg]
            kind = hint if privilege_of(function) else parameter_type(hint, type_of(given))
            arguments[parameter.arg] = coerce(cx, given, kind, f"`{parameter.arg}` of `{name}`")
    if names.has_closures:  # one may outlive the call, and the caller's variables may change by then
        arguments = {each: snapshot(cx, value) for each, value in arguments.items()}
    result = hint_for(getattr(node, "returns", None), "return")
    inference = inference_for(cx, (function, node), list(arguments.values()), parent)

    def new_scope() -> Scope:
        return Scope(function, node, name, caller, inference, names, namespace, parent, result=result)

    def build() -> Value | None:
        scope = cx.scope
        bind_parameters(cx, arguments)
        cx.add(scope.exit)
        with cx.into(scope.exit.body):
            run_body(cx, node)
        arms, body = scope.returns, scope.exit.body
        if (
            len(arms) == 1
            and isinstance(node, ast.FunctionDef)
            and scope.privilege
            and _ends_with_exit(scope.exit)
        ):
            cx.out[-1:] = body[
                :-2
            ]  # most of the library is such helpers, whose blocks every pass would enter
        scope.flow = variables.merge(scope, (arm.flow for arm in arms))  # for closures that outlive the call
        return join_values(cx, [arm.body for arm in arms], [arm.value for arm in arms]) if arms else None

    cx.inlining.append((function, node))
    try:
        value = variables.settle(cx, new_scope, build)
    finally:
        cx.inlining.pop()
    if value is None:
        raise Unreachable
    return value

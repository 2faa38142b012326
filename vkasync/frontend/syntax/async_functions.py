"""An `async def` that is no `@va.task`, whether it stands in a module or inside a task.

It is inlined where it is awaited, as a plain function is. As a child of a join or a group, and wherever it recurses,
it becomes a task whose parameters include the variables around it that it reads.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CoroutineType, FunctionType

from vkasync.frontend import variables
from vkasync.frontend.awaits import Awaitable, Callee, child_call, outline
from vkasync.frontend.coerce import coerce, snapshot
from vkasync.frontend.context import CALLABLES, STATEMENTS, Context
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.scope import Scope, bound_names, names_in, own_nodes, parameters_of
from vkasync.frontend.syntax.functions import (
    Closure,
    bind_arguments,
    closure_of,
    definition_of,
    hint_of,
    inline,
)
from vkasync.frontend.task_bodies import require_addresses
from vkasync.frontend.type_system.annotations import namespace_of
from vkasync.frontend.type_system.container_types import parameter_type
from vkasync.frontend.type_system.types import NONE, Static, ValueType, settled
from vkasync.frontend.type_system.values import (
    Tuple,
    Value,
    assemble,
    leaves,
    operands_of,
    type_of,
    variables_for,
)
from vkasync.ir.nodes import Type, Var, walk
from vkasync.ir.tasks import TaskCode
from vkasync.lang.source import FunctionNode
from vkasync.lang.task import task

_MOST_NESTED_VARIANTS = 12


@dataclass
class _Variant:
    """A recursive function's task, for one choice of argument types and of what its caller can catch."""

    key: Hashable
    code: TaskCode
    captured: list[Var] = field(default_factory=list)


_being_compiled = ContextVar[tuple[_Variant, ...]]("being_compiled", default=())


class _Recurses(Exception):
    def __init__(self, node: FunctionNode) -> None:
        self.node = node


@STATEMENTS.on(ast.AsyncFunctionDef)
def _define(cx: Context, node: ast.AsyncFunctionDef) -> None:
    for decorator in node.decorator_list:
        if cx.evaluate(decorator.func if isinstance(decorator, ast.Call) else decorator) != Static(task):
            cx.refuse("a function inside a task cannot have decorators", "define it outside the task")
        if isinstance(decorator, ast.Call):
            cx.refuse("a task inside a task takes no options", "define it outside, and pass it what it needs")
    variables.assign(cx, node.name, Static(closure_of(cx, node)))


@CALLABLES.on(CoroutineType)
def _call(
    cx: Context, callee: FunctionType | Closure, values: list[Value], keywords: dict[str, Value]
) -> Value:
    if isinstance(callee, Closure):
        function, node, parent = callee.parent.function, callee.node, callee.parent
    else:
        function, node, parent = callee, definition_of(cx, callee), None
    given = bind_arguments(cx, callee, node, values, keywords)
    call = _Call(cx, function, node, parent, {name: snapshot(cx, value) for name, value in given.items()})
    check = functools.partial(_refuse_changing_variables, cx, [Static(callee), *given.values()])
    return Static(Awaitable(call.run, call.as_child.start, is_inlined=True, before_spawn=check))


class _Call:
    def __init__(
        self,
        cx: Context,
        function: FunctionType,
        node: FunctionNode,
        parent: Scope | None,
        arguments: dict[str, Value],
    ) -> None:
        self.cx, self.function, self.node, self.parent, self.arguments = cx, function, node, parent, arguments
        self.name, self.span = getattr(node, "name", ""), cx.span
        self.as_child = child_call(cx, self._callee)

    def run(self) -> Value:
        cx = self.cx
        if self.node not in cx.unit.recursive:
            try:
                with cx.located(self.span):
                    return self._inline(self.arguments, is_outermost=False)
            except _Recurses as recursion:
                self._note(recursion)
        return self.as_child.run()

    def _note(self, recursion: _Recurses) -> None:
        """Only the outermost call of the function that recurses starts again."""
        if recursion.node is not self.node or self._is_being_inlined:
            raise recursion
        self.cx.unit.recursive.add(self.node)

    @property
    def _is_being_inlined(self) -> bool:
        return (self.function, self.node) in self.cx.inlining

    def _inline(self, arguments: dict[str, Value], *, is_outermost: bool) -> Value:
        if self._is_being_inlined:
            raise _Recurses(self.node)
        self.cx.note_call(self, is_new=True)
        arguments = dict(arguments)
        with self.cx.unwinding.in_frame("coroutine"):
            return inline(
                self.cx, self.function, self.node, self.parent, arguments, is_outermost=is_outermost
            )

    def _callee(self) -> Callee:
        cx = self.cx
        if self.node not in cx.unit.recursive:
            try:
                code, result = outline(cx, self.name, lambda: self._inline(self.arguments, is_outermost=True))
            except _Recurses as recursion:
                self._note(recursion)
            else:
                code.counted = True
                return Callee(code, code.parameters, result)
        return self._recursive_callee()

    def _hint(self, annotation: ast.expr | None, name: str) -> ValueType | None:
        namespace = self.parent.namespace if self.parent else namespace_of(self.function)
        return hint_of(self.cx, self.function, namespace, annotation, name, is_nested=bool(self.parent))

    def _result(self) -> ValueType:
        node = self.node
        assert isinstance(node, ast.AsyncFunctionDef)
        result = self._hint(node.returns, "return")
        if result is None and any(
            isinstance(each, ast.Return) and each.value for each in own_nodes(node.body)
        ):
            self.cx.refuse(
                f"`{self.name}` calls itself, so its result needs a type", "annotate it, as in `-> int`"
            )
        return result or NONE

    def _typed_arguments(self) -> dict[str, Value]:
        typed = {}
        for parameter in parameters_of(self.node):
            name, value = parameter.arg, self.arguments[parameter.arg]
            hint = None if parameter is self.node.args.vararg else self._hint(parameter.annotation, name)
            kind = settled(parameter_type(hint, type_of(value)) if hint else type_of(value))
            typed[name] = coerce(self.cx, value, kind, f"`{name}` of `{self.name}`")
        return typed

    def _recursive_callee(self) -> Callee:
        cx, given, result = self.cx, Tuple(tuple(self._typed_arguments().values())), self._result()
        require_addresses([given])
        within = cx.unwinding.for_callee()
        caller = (within.inherited, within.own_scope is None, within.cancels_on_failure)
        key = (self.function, self.node, self.parent, given.type, caller)
        if variant := next((each for each in _being_compiled.get() if each.key == key), None):
            cx.note_call(variant, is_new=False)
        else:
            variant = _Variant(
                key, TaskCode(self.name, cx.span, has_status=bool(within.inherited), counted=True)
            )
            self._compile(variant, given.type, result, within)
        scope = [] if within.own_scope is None else [within.own_scope]
        return Callee(variant.code, [*scope, *operands_of(given), *variant.captured], result)

    def _compile(self, variant: _Variant, kinds: ValueType, result: ValueType, within: Unwinding) -> None:
        """Its calls of itself must pass on what it captures, so it is compiled again once that is known."""
        cx, around = self.cx, _being_compiled.get()
        if len(around) == _MOST_NESTED_VARIANTS:
            cx.refuse(
                f"`{self.name}` calls itself with other types or functions each time",
                "annotate its parameters, and pass on only the functions that it was given",
            )
        scope = None if within.own_scope is None else Var("scope", Type.U32)
        parts = variables_for(kinds, self.name)
        own, values = [*filter(None, [scope]), *parts], assemble(kinds, iter(parts))
        assert isinstance(values, Tuple)

        def body() -> Value:
            cx.note_call(variant, is_new=True)
            value = self._inline(dict(zip(self.arguments, values.items, strict=True)), is_outermost=True)
            return coerce(cx, value, result, f"the result of `{self.name}`")

        token, inlining, cx.inlining = _being_compiled.set((*around, variant)), cx.inlining, []
        try:
            while True:
                code, _ = outline(
                    cx, self.name, body, lambda: Unwinding(within.inherited, scope, within.cancels_on_failure)
                )
                # Its own variables count as inputs too, where they seem to be unassigned on some path.
                inside = {
                    each for callee in code.reached() for step in walk(callee.body) for each in step.writes()
                }
                inside.update(own, variant.captured)
                if not (more := [each for each in code.parameters if each not in inside]):
                    break
                variant.captured += more
        finally:
            _being_compiled.reset(token)
            cx.inlining = inlining
        variant.code.parameters, variant.code.body = [*own, *variant.captured], code.body


def _refuse_changing_variables(cx: Context, values: Iterable[Value]) -> None:
    """A spawned task gets copies of the variables that it reads, where Python would let it see them change."""
    for owner, name in _variables_read(values, set()):
        if not owner.finished and _may_change(owner, name, cx.span.line if owner is cx.scope else None):
            cx.refuse(
                f"this task reads `{name}`, which may be assigned again while it runs",
                f"pass `{name}` to it as an argument, or share an array or a list",
            )


def _variables_read(values: Iterable[Value], seen: set[Closure]) -> Iterator[tuple[Scope, str]]:
    """By the closures among the values, and by those that they name."""
    for leaf in (leaf for value in values for leaf in leaves(value)):
        if not isinstance(leaf, Static) or not isinstance(closure := leaf.obj, Closure) or closure in seen:
            continue
        seen.add(closure)
        for name in sorted(_free_names(closure.node)):
            if owner := closure.parent.owner_of(name):
                yield owner, name
                if binding := (owner.flow or {}).get(name):
                    yield from _variables_read([binding.value], seen)


def _free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, FunctionNode):
        children.remove(node.args)  # the defaults have been evaluated
    found = set[str]().union(*map(_free_names, children))
    if isinstance(node, FunctionNode):
        return found - names_in(node).bindings.keys()
    return found - set(bound_names(clause.target for clause in getattr(node, "generators", ())))


def _may_change(owner: Scope, name: str, line: int | None) -> bool:
    """After a spawn on that line, or on any if it is None, and before the function's groups have ended."""

    def is_around(node: ast.stmt) -> bool:
        return line is None or node.lineno <= line <= (node.end_lineno or line)

    if not isinstance(owner.node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    blocks = [each for each in own_nodes(owner.node.body) if _opens_group(each)]
    statements = [
        each
        for block in blocks
        if isinstance(block, ast.AsyncWith) and is_around(block)
        for each in block.body
    ]
    for node in own_nodes(statements or owner.node.body):
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            if is_around(node) and name in bound_names([node]):
                return True
        elif isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
            if owner.names.bindings[name] > 1 and node.lineno >= (line or 0):
                return True
    return False


def _opens_group(node: ast.AST) -> bool:
    items = node.items if isinstance(node, ast.AsyncWith) else ()
    return any(ast.unparse(item.context_expr).endswith("TaskGroup()") for item in items)

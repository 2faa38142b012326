"""What rewritten code calls at each call."""

from __future__ import annotations

import ast
import itertools
import operator
import typing
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

from vkasync.debug.python_device.children import TaskCall
from vkasync.debug.python_device.control import Control
from vkasync.debug.python_device.debugger import stop_in_debugger
from vkasync.debug.python_device.expressions import Site
from vkasync.debug.python_device.facts import Given, Table
from vkasync.debug.python_device.natives import NATIVES
from vkasync.debug.python_device.scheduler import Awaitable
from vkasync.debug.python_device.values import conform
from vkasync.frontend.syntax.expressions import Method
from vkasync.frontend.syntax.functions import Closure
from vkasync.frontend.type_system.maybe import IS_NONE
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Reference, Scalar, Value


def _as_called(node: ast.AST, function: Callable[..., Any]) -> Callable[..., Any]:
    """Calling an `async def` only makes something to await."""
    if not isinstance(node, ast.AsyncFunctionDef):
        return function
    return lambda *values, **named: TaskCall(partial(function, *values, **named))


class CallSite(Site):
    """It gives what to call rather than calling it, so no frame of its own stands between the user's."""

    _given_function: Callable[..., Any] | None = None
    _combining: Callable[[Any, Any], Any] | None = None

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Awaitable) and value.fact is None:
            value.fact = self.fact
        return conform(self.fact.value, value)

    @cached_property
    def function(self) -> Any:
        return typing.cast(Static, self.template(self.node.func)).obj

    @property
    def _callees(self) -> dict[object, Table]:
        return (self.fact.recurses_into or self.fact).callees

    def callee(self, function: Any) -> Callable[..., Any]:
        known = self.function
        if isinstance(known, Closure):
            return _as_called(known.node, partial(function, self.sites_of(self._callees[known.node])))
        if isinstance(known, Method):  # it has been passed to a function, as to `map`
            return typing.cast(Callable[..., Any], function)
        return stop_in_debugger() if known is breakpoint else self._fixed

    @cached_property
    def _fixed(self) -> Callable[..., Any]:
        return self.bound_to(self.function, *self._arguments)

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        """The call as the front end makes it, for a native function that leaves some cases to that."""
        return self._compiled(lambda: Given(Static(self.function), self.node), *self._arguments)

    @property
    def _arguments(self) -> tuple[list[Value], list[str]]:
        names = [keyword.arg for keyword in self.node.keywords]
        templates = [
            *self.templates(self.node.args),
            *(self.template(each.value) for each in self.node.keywords),
        ]
        return templates, names

    def bound_to(
        self, function: Any, templates: list[Value], names: Sequence[str] = ()
    ) -> Callable[..., Any]:
        """`function`, for arguments like `templates`, of which the last have these names."""
        if direct := self._written_by_user(function):
            return direct
        is_given = function is not self.function  # to `va.reduce`, or as a key
        for key in (
            ()
            if is_given and function in (min, max)
            else (function, type(function), typing.get_origin(function))
        ):
            if NATIVES.has(key):
                return partial(NATIVES[key], self)
        return self._compiled(lambda: Given(Static(function), self.node), templates, names)

    def _written_by_user(self, function: Any) -> Callable[..., Any] | None:
        inner, owner = (
            (function.__func__, [function.__self__]) if isinstance(function, MethodType) else (function, [])
        )
        table = self._callees.get(inner) if isinstance(inner, FunctionType) else None
        return _as_called(table.scope.node, partial(self.entrance(table), *owner)) if table else None

    def _compiled(
        self, callee: Callable[..., ast.expr], templates: list[Value], names: Sequence[str], owners: int = 0
    ) -> Callable[..., Any]:
        split = len(templates) - len(names)

        def syntax(*given: ast.expr) -> ast.expr:
            keywords = list(itertools.starmap(ast.keyword, zip(names, given[split:], strict=True)))
            return ast.Call(callee(*given[:owners]), list(given[owners:split]), keywords)

        operation = self.operation(syntax, templates)
        return lambda *values, **named: operation(*values, *named.values())

    def method(self, owner: Any) -> Callable[..., Any]:
        attribute = self.node.func
        if owner is None:
            raise AttributeError(IS_NONE)
        if not isinstance(self.function, Method):
            return self.callee(self.sites_of(self.fact.table)[id(attribute)].attribute(owner, attribute.attr))
        if isinstance(self.template(attribute.value), Reference):
            return typing.cast(Callable[..., Any], getattr(owner, attribute.attr))
        return self._written_by_user(getattr(owner, attribute.attr, None)) or partial(
            self._built_in_method, owner
        )

    @cached_property
    def _built_in_method(self) -> Callable[..., Any]:
        attribute, keywords = self.node.func, self.node.keywords
        templates = list(
            self.templates([attribute.value, *self.node.args, *(each.value for each in keywords)])
        )
        names = [each.arg for each in keywords]
        return self._compiled(lambda owner: ast.Attribute(owner, attribute.attr), templates, names, owners=1)

    @cached_property
    def task(self) -> Callable[..., Any]:
        assert self.fact.find_task is not None
        return self.entrance(self.fact.find_task())

    @cached_property
    def generator(self) -> Control:
        tables = self.fact.callees.items()
        return next(
            self.sites_of(table) for key, table in tables if isinstance(key, ast.GeneratorExp | ast.ListComp)
        )

    @cached_property
    def add(self) -> Callable[[Any, Any], Any]:
        total = self.fact.gives or NONE
        if isinstance(total, Scalar) and total.operand.type.is_signed:
            return operator.add  # only the whole sum must fit
        return self.binary(ast.Add(), total, total)

    def combiner(self, function: Any) -> Callable[[Any, Any], Any]:
        """For the function that `va.reduce` was given."""
        combine = self.function_argument("op", function, [self.fact.gives or NONE] * 2)
        return lambda a, b: conform(self.fact.gives, combine(a, b))

    def combining(self, op: ast.operator) -> Callable[[Any, Any], Any]:
        """The operator, for two values of the call's own type."""
        total = self.fact.value or NONE
        self._combining = self._combining or self.binary(op, total, total)
        return self._combining

    def function_argument(
        self, name: str, function: Any, templates: list[Value], position: int = 0
    ) -> Callable[..., Any]:
        """The function that this call was given by that keyword or position, for arguments like `templates`."""
        node = (
            next((each.value for each in self.node.keywords if each.arg == name), None)
            or self.node.args[position]
        )
        known = typing.cast(Static, self.template(node)).obj
        if isinstance(known, Closure):
            table = self.fact.callees.get(known.node)  # there is none if there can be no items
            return partial(function, table and self.sites_of(table))
        if isinstance(known, Method):
            return typing.cast(Callable[..., Any], function)
        self._given_function = self._given_function or self.bound_to(known, templates)
        return self._given_function

"""Exceptions as values, and what tasks read from them, with the types and errors of a device."""

from __future__ import annotations

import ast
from typing import Any

from vkasync.debug.python_device.calls import CallSite
from vkasync.debug.python_device.expressions import Site
from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.values import conform
from vkasync.frontend.exception_facts import Field
from vkasync.frontend.exception_records import Caught, Use, absence_errors, other_length
from vkasync.frontend.exceptions.exception_fields import Presence, Slot, field_of
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, Tuple


def site_class_for(fact: Fact) -> type[Site] | None:
    """For a node that makes an exception or reads from one."""
    inner = fact.node.func if isinstance(fact.node, ast.Call) else getattr(fact.node, "value", None)
    value = fact.table.value_of(inner) if isinstance(fact.node, ast.Call | ast.Attribute) and inner else None
    obj = value.obj if isinstance(value, Static) else None
    if isinstance(fact.node, ast.Call):
        return _ClassCallSite if isinstance(obj, type) and issubclass(obj, BaseException) else None
    return _CaughtSite if isinstance(obj, Caught) else None


class _ClassCallSite(CallSite):
    def callee(self, function: Any) -> Any:
        return self.function


def _read(error: BaseException, key: int | str, template: Scalar) -> Any:
    slot = Slot(Field(0, key), template.operand.type, 0)
    if (presence := Presence(slot.words_for(error)[0])) is not Presence.NUMBER:
        cls, message = absence_errors(slot)[presence]
        raise cls(message)
    return conform(template, field_of(error, key))


class _CaughtSite(Site):
    def attribute(self, owner: BaseException, name: str) -> Any:
        template = self.fact.value
        if isinstance(template, Scalar):
            return _read(owner, name, template)
        assert isinstance(template, Tuple)
        items = template.items
        caught: Any = self.template(self.node.value)
        index = caught.obj.uses.get((self.node.lineno, self.node.col_offset), Use()).item
        if index is not None:
            return tuple(_read(owner, index, item) if isinstance(item, Scalar) else None for item in items)
        if len(owner.args) != len(items):
            raise ValueError(other_length(len(items)))
        return tuple(
            _read(owner, at, item) if isinstance(item, Scalar) else None for at, item in enumerate(items)
        )

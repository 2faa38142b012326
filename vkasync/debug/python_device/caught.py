"""What a handler reads from the exception that it has caught, with the types and errors of a device."""

from __future__ import annotations

from typing import Any

from vkasync.debug.python_device.expressions import Site
from vkasync.debug.python_device.facts import Fact
from vkasync.debug.python_device.values import conform
from vkasync.frontend.exception_facts import Field
from vkasync.frontend.exception_fields import Presence, Slot, field_of
from vkasync.frontend.exception_records import Caught, absence_errors, other_length
from vkasync.frontend.types import Static
from vkasync.frontend.values import Scalar, Tuple


def reads_exception(fact: Fact) -> bool:
    owner = fact.table.value_of(fact.node.value) if hasattr(fact.node, "attr") else None
    return isinstance(owner, Static) and isinstance(owner.obj, Caught)


def _read(error: BaseException, key: int | str, template: Scalar) -> Any:
    slot = Slot(Field(0, key), template.operand.type, 0)
    if (presence := Presence(slot.words_for(error)[0])) is not Presence.NUMBER:
        cls, message = absence_errors(slot)[presence]
        raise cls(message)
    return conform(template, field_of(error, key))


class CaughtSite(Site):
    def attribute(self, owner: BaseException, name: str) -> Any:
        template = self.fact.value
        if isinstance(template, Scalar):
            return _read(owner, name, template)
        assert isinstance(template, Tuple)
        items = template.items
        caught: Any = self.template(self.node.value)
        is_indexed = isinstance(caught.obj.uses.get((self.node.lineno, self.node.col_offset)), int)
        if not is_indexed and len(owner.args) != len(items):
            raise ValueError(other_length(len(items)))
        return tuple(
            _read(owner, at, item) if isinstance(item, Scalar) else None for at, item in enumerate(items)
        )

"""What rewritten code is given as its first argument."""

from __future__ import annotations

import ast
import typing
from typing import Any

from vkasync.debug.python_device import (
    algorithms,  # noqa: F401, it adds to `NATIVES`
    containers,
)
from vkasync.debug.python_device.calls import CallSite
from vkasync.debug.python_device.caught import site_class_for
from vkasync.debug.python_device.control import Control
from vkasync.debug.python_device.expressions import Site
from vkasync.debug.python_device.facts import Table


class Sites(Control):
    """Those of one table, by the id of their node."""

    def __missing__(self, key: int) -> Any:
        fact = self.table.find(key)
        if fact is not None and fact.site is None:
            cls = site_class_for(fact) or containers.site_class_for(fact)
            cls = cls or (CallSite if isinstance(fact.node, ast.Call) else Site)
            fact.site = cls(fact, self)
        return self.setdefault(key, fact.site if fact else _Unseen())

    @staticmethod
    def of(table: Table) -> Sites:
        if table.sites is None:
            table.sites = Sites(table)
        return typing.cast(Sites, table.sites)


class _Unseen:
    """A node that the front end takes together with its parent, such as `math` in `math.pi`."""

    def __call__(self, value: Any) -> Any:
        return value

    attribute = staticmethod(getattr)
    display = tuple
    collect = __call__  # a list comprehension in va.each is only its generator

    async def collect_awaiting(self, items: Any) -> Any:
        return items

"""`print`. A task sends the numbers, and the host makes the line."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from vkasync.frontend.awaits import Callee, child_call, outline
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions import faults, unwinding
from vkasync.frontend.host.host_calls import Site, tell
from vkasync.frontend.regions import Unwinding
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Tuple, Value
from vkasync.ir.nodes import Type

_KEYWORDS = ("sep", "end", "file", "flush")


@dataclass(frozen=True, eq=False)
class PrintSite(Site):
    details: tuple[Type, ...]
    values: Tuple  # the arguments, and then the keywords' values
    keywords: tuple[str, ...]
    statuses: tuple[int, ...]  # the details that name stored exceptions, which `show` is given instead
    strings: tuple[int, ...]  # likewise, the first detail of each string

    def show(self, numbers: list[Any]) -> None:
        values = faults.on_host(self.values, iter(numbers))
        shown = len(values) - len(self.keywords)
        keywords = dict(zip(self.keywords, values[shown:], strict=True))
        if keywords.get("file") is None:  # CPython 3.11 can crash if another thread drops it midway
            keywords["file"] = sys.stdout
        print(*values[:shown], **keywords)


@FUNCTIONS.on(print)
def _print(cx: Context, *values: Value, **keywords: Value) -> Value:
    for name in keywords.keys() - _KEYWORDS:
        cx.refuse(f"print has no keyword `{name}`", f"it has {', '.join(_KEYWORDS)}")
    everything = Tuple((*values, *keywords.values()))
    details = faults.details_of(cx, everything, "print cannot show")
    site = PrintSite(
        tuple(each.type for each in details),
        everything,
        tuple(keywords),
        *faults.to_be_read(everything),
    )

    def send() -> Value:
        tell(cx, site, details)
        return NONE

    with unwinding.shielded(cx):  # it is no `await`, so no cancellation arrives here
        task, _ = outline(cx, "<print>", send, Unwinding)
        return child_call(cx, lambda: Callee(task, task.parameters, NONE)).run()

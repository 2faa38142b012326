"""Translates a program until nothing in it is narrowed on its way into a 64-bit value. See `passes.widths`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from vkasync.frontend import Signature, Unit
from vkasync.ir.overflow import Widths
from vkasync.ir.tasks import TaskCode
from vkasync.lang.errors import CompileError
from vkasync.passes.needless_overflows import drop_needless_overflows
from vkasync.passes.widths import feeding_64_bits, has_f64

Translation = tuple[Unit, list[TaskCode], Signature]


def at_its_widths(translate: Callable[[Widths], Translation], lanes: int) -> Translation:
    """A program with only 32-bit types is translated once. The result has no overflow check that cannot fail."""
    _, tasks, _ = narrow = translate(Widths())
    needed = Widths(has_f64(tasks), feeding_64_bits(tasks, drop_needless_overflows(tasks, lanes)))

    def again(widths: Widths) -> Translation:
        if widths == Widths():
            return narrow
        _, tasks, _ = wider = translate(widths)
        if not widths.double and has_f64(tasks):  # a widened integer has met a float
            return again(replace(widths, double=True))
        drop_needless_overflows(tasks, lanes)
        return wider

    if needed.wide:
        # An i64 cannot stand everywhere that an int can, as beside a u64. Then the int stays, and raises if it must.
        with contextlib.suppress(CompileError):
            return again(needed)
    return again(Widths(needed.double))

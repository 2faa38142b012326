"""Translates a program's tasks, again whenever a fact about the whole program turns out to be otherwise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from vkasync.frontend import Signature, Unit, compile_tasks, signature_of
from vkasync.frontend.containers.arguments import with_unpacking
from vkasync.frontend.exception_facts import ExceptionFacts
from vkasync.frontend.host import host_channels
from vkasync.frontend.mixing import Mixing
from vkasync.frontend.retranslation import NeedsZeroChecks, Relearn
from vkasync.frontend.type_system.strides import declaring_strides
from vkasync.frontend.type_system.types import ArrayType
from vkasync.ir.nodes import Type
from vkasync.ir.overflow import Widths
from vkasync.ir.tasks import TaskCode
from vkasync.lang.errors import CompileError
from vkasync.lang.task import Task
from vkasync.passes.needless_overflows import drop_needless_overflows
from vkasync.passes.widths import feeding_64_bits, has_f64, narrow_truncations, truncations

Translation = tuple[Unit, list[TaskCode], Signature]


def translate(
    new_unit: Callable[..., Unit],
    root: Task[..., Any],
    constants: dict[str, object],
    lanes: int,
    *,
    with_pumps: bool,
) -> Translation:
    """`new_unit` takes what is known of the program. The result has no overflow check that cannot fail."""
    return _at_its_widths(partial(_until_facts_hold, new_unit, root, constants, with_pumps), lanes)


def _until_facts_hold(
    new_unit: Callable[..., Unit],
    root: Task[..., Any],
    constants: dict[str, object],
    with_pumps: bool,
    widths: Widths,
) -> Translation:
    facts: dict[str, Any] = {"exceptions": ExceptionFacts(), "widths": widths, "cells": {}}
    strided: set[ArrayType] = set()
    mixing = Mixing()
    while True:
        unit = new_unit(**facts, mixing=(mixing := Mixing(mixing.losses)))
        try:
            with declaring_strides(strided):
                tasks, signature = compile_tasks(unit, root, constants), signature_of(unit, root)
                if with_pumps:
                    tasks, signature = host_channels.with_pumps(unit, root, constants, tasks)
            tasks, signature = with_unpacking(unit, root, tasks, signature)
            unit.exceptions.confirm()
            mixing.confirm(tasks)
            unit.records.confirm()
        except Relearn:
            pass
        except NeedsZeroChecks:
            facts["zero_references"] = True
        except CompileError:
            if not unit.is_outdated:
                raise
        else:
            if not unit.is_outdated:
                return unit, tasks, signature


def _at_its_widths(translate: Callable[[Widths], Translation], lanes: int) -> Translation:
    """Widens what would be narrowed on its way into a 64-bit value; see `passes.widths`."""
    unit, tasks, _ = narrow = translate(Widths())
    truncated = narrow_truncations(tasks, unit.item_flow)
    needed = Widths(has_f64(tasks), feeding_64_bits(tasks, drop_needless_overflows(tasks, lanes)))

    def again(widths: Widths) -> Translation:
        _, tasks, _ = wider = narrow if widths == Widths() else translate(widths)
        if wider is not narrow:
            if not widths.double and has_f64(tasks):  # a widened integer has met a float
                return again(replace(widths, double=True))
            drop_needless_overflows(tasks, lanes)
        if not widths.double and (places := truncated | truncations(tasks, Type.F32)):
            with contextlib.suppress(CompileError):
                _, tasks, _ = double = again(replace(widths, double=True))
                if places & truncations(tasks, Type.F64):
                    return double
        return wider

    if needed.wide:
        # An i64 cannot stand everywhere that an int can, as beside a u64. Then the int stays, and raises if it must.
        with contextlib.suppress(CompileError):
            return again(needed)
    return again(Widths(needed.double))

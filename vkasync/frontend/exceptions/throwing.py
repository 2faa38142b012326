"""Sends an exception on its way: to a region of the same task, to the task's caller, or to the host.

Invariants:
- A task is compiled once for each set of classes that its callers can catch, and with or without a cancel scope.
  An exception that nobody can catch ends the submission at once, so a program that catches nothing has none of this.
- A task whose callers can catch something returns a status before its result, which means nothing unless the
  status is 0. Any other status is CANCELLED, or names a record (see `shaders.sync.exceptions`) and is greater.
- An exception leaves a task as a `Fail`, so its checks cost the same whether or not a caller can catch them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NoReturn

from vkasync.frontend.context import Context, Unreachable
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.regions import BY_SCOPE, Region, Thrown, known_mask
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Operand, Span
from vkasync.ir.tasks import CANCELLED, HIDDEN, Fail, Fault, Return, Throw


def may_fail(cx: Context, catchable: int | None = None) -> bool:
    """Whether anything but cancellation by a scope can be caught here."""
    bits = cx.unwinding.catchable if catchable is None else catchable
    return cx.unit.exceptions.has(Feature.RAISES_CANCELLATION) if bits == CANCELLED else bits != 0


def numbered(cx: Context, fault: Fault) -> Operand:
    """Gives a number to a fault that will travel in variables."""
    faults = cx.unit.faults
    faults += [] if faults else [Fault(HIDDEN, (), None)]  # that of `BY_SCOPE`
    faults.append(fault)
    return ir.u32(len(faults) - 1)


def _region_for(cx: Context, mask: int | None) -> Region | None:
    interested = (
        region
        for region in reversed(cx.unwinding.regions)
        if mask is None or region.catches & mask or region.on_jump is not None
    )
    return next(interested, None)


def _enter(cx: Context, region: Region, thrown: Thrown) -> None:
    cx.out += [copies := Throw(), ir.Exit(region.block)]
    region.arrivals.append((copies, thrown, dict(region.scope.reached)))


def _leave_task(cx: Context, fault: Fault, mask: Operand, details: tuple[Operand, ...]) -> None:
    unwinding = cx.unwinding
    scope = unwinding.own_scope if unwinding.cancels_on_failure else None
    own = 1 if fault.is_relayed else 0
    words = word_count(each.type for each in details[own:])
    details = (*details[:own], scope or ir.u32(0), mask, *details[own:])
    cx.add(Fail(replace(fault, details=tuple(each.type for each in details), unwinds=True), details))
    cx.unit.stored_words = max(cx.unit.stored_words, words)
    cx.unit.cancels_on_failure |= scope is not None


def start(cx: Context, fault: Fault, mask: int, details: tuple[Operand, ...]) -> None:
    """Raises a new exception that can be caught. The task may still run on, as after any failed check."""
    if region := _region_for(cx, mask or None):
        _enter(cx, region, Thrown(numbered(cx, fault), ir.u32(mask), tuple(cx.to_words(details))))
    else:
        _leave_task(cx, fault, ir.u32(mask), details)


def end_path(cx: Context) -> NoReturn:
    """Follows an exception that has certainly been raised."""
    if not isinstance(cx.out[-1], ir.Exit):
        cx.add(Return(()))
    raise Unreachable


def pass_on(cx: Context, status: Operand, span: Span) -> NoReturn:
    """Raises what another task has raised, which can be caught here. `span` joins its traceback."""
    if not may_fail(cx):
        throw(cx, BY_SCOPE)
    start(cx, Fault(span, (status.type,), None), 0, (status,))
    end_path(cx)


def throw(cx: Context, thrown: Thrown) -> NoReturn:
    """Raises an exception again. Unless its class is known, the caller has made sure that it can be caught."""
    mask, unwinding = known_mask(thrown), cx.unwinding
    if not unwinding.catchable & (mask or -1):
        give_up(cx, thrown)
    if region := _region_for(cx, mask):
        _enter(cx, region, thrown)
    elif not unwinding.inherited:
        give_up(cx, thrown)
    elif thrown == BY_SCOPE:
        cx.add(Return((ir.u32(CANCELLED),)))
        raise Unreachable
    else:
        _leave_task(cx, _RELAYED, thrown.mask, (thrown.number, *thrown.words))
    end_path(cx)


def give_up(cx: Context, thrown: Thrown) -> NoReturn:
    """Ends the submission with the exception."""
    details = (numbered(cx, Fault(HIDDEN, (), None)) if thrown == BY_SCOPE else thrown.number, *thrown.words)
    cx.add(Fail(replace(_RELAYED, details=tuple(each.type for each in details)), details))
    end_path(cx)


_RELAYED = Fault(HIDDEN, (), None, is_relayed=True)

"""What exceptions and cancellation mean at the present point of the task being compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from vkasync.frontend.exception_facts import CANCELLATION, EVERYTHING
from vkasync.frontend.scope import Flow, Scope
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Operand
from vkasync.ir.tasks import CANCELLED, Throw
from vkasync.ir.urgency import Urgency


class Thrown(NamedTuple):
    """An exception on its way through one task, where it needs no memory."""

    number: Operand  # of its `Fault`
    mask: Operand  # see `exception_facts`; 0 if it passes on the status in the first word, whose record tells
    words: tuple[Operand, ...]


#: Cancellation by a scope. It has no traceback, and so never needs a record.
BY_SCOPE = Thrown(ir.u32(0), ir.u32(0), (ir.u32(CANCELLED),))


def known_mask(thrown: Thrown) -> int | None:
    if thrown == BY_SCOPE:
        return CANCELLATION
    return int(thrown.mask.value) or None if isinstance(thrown.mask, ir.Const) else None


@dataclass
class Handled:
    """The exception of an `except` clause, or of a `finally` block that runs because of one."""

    thrown: Thrown
    status: Operand | None = None  # set if it has been stored


class Surroundings(NamedTuple):
    cancel_scope: Operand | None = None  # None in clean-up code that nothing interrupts
    # Nothing can stop an exception from here before it cancels that scope. So it may as well do so at once, and a
    # join needs no scope of its own.
    fails_fast: bool = False
    handled: Handled | None = None


@dataclass
class Region:
    """The body of a `try` or `async with`. An exception leaves `block`."""

    scope: Scope
    catches: int
    on_jump: Callable[[], object] | None  # set if it cleans up, and so must see every exception
    around: Surroundings
    least_urgency: Urgency  # that a cancellation needs to arrive in its loops, and not only at awaits
    loops: int  # how many of its function's stand around it
    block: ir.Block = field(default_factory=ir.Block)
    arrivals: list[tuple[Throw, Thrown, Flow]] = field(default_factory=list)


@dataclass
class Unwinding:
    inherited: int = 0  # the bits of the classes that the task's callers can catch
    own_scope: Operand | None = None
    cancels_on_failure: bool = False  # an exception that leaves the task cancels that scope
    regions: list[Region] = field(default_factory=list)
    #: The innermost generator or coroutine, and how many of the regions stand around it.
    frame: tuple[str, int] = ("coroutine", 0)
    here: Surroundings = field(init=False)

    def __post_init__(self) -> None:
        self.here = Surroundings(self.own_scope, self.cancels_on_failure)

    @property
    def cancel_scope(self) -> Operand | None:
        return self.here.cancel_scope

    @property
    def catchable(self) -> int:
        bits = functools.reduce(int.__or__, (region.catches for region in self.regions), self.inherited)
        if bits & EVERYTHING:
            return EVERYTHING  # so that a task is not compiled again for each set of other classes
        return bits if self.cancel_scope is None else bits | CANCELLED

    @property
    def least_urgency(self) -> Urgency:
        return max((region.least_urgency for region in self.regions), default=Urgency.REQUEST)

    def for_callee(self) -> Unwinding:
        return Unwinding(self.catchable, self.cancel_scope, self.here.fails_fast)

    @contextmanager
    def within(self, surroundings: Surroundings) -> Iterator[None]:
        outer, self.here = self.here, surroundings
        try:
            yield
        finally:
            self.here = outer

    @contextmanager
    def in_frame(self, kind: str | None) -> Iterator[None]:
        outer, self.frame = self.frame, (kind, len(self.regions)) if kind else self.frame
        try:
            yield
        finally:
            self.frame = outer

    def caught_in_frame(self) -> int:
        return functools.reduce(int.__or__, (region.catches for region in self.regions[self.frame[1] :]), 0)

    def in_scope(self, scope: Operand | None) -> Surroundings:
        """The surroundings inside a new cancel scope, or in clean-up code."""
        return self.here._replace(cancel_scope=scope, fails_fast=scope is not None)

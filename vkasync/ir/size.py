"""Refuses a task that is so long, after inlining and unrolling, that a driver would take many minutes over it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Span, Stmt
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import Await

MOST_OPERATIONS = 1 << 17
MOST_BRANCHES = 1 << 13  # a check is one too
MOST_CALLS = 1 << 16  # each that is inlined leaves a block
MOST_STATES = 4096


def statement_count(body: list[Stmt]) -> int:
    return sum(1 for _ in ir.walk(body))


def limit_size(bodies: Iterable[list[Stmt]], span: Span) -> None:
    """The bodies are parts of one task, and may hold one another."""
    statements = set[Stmt]().union(*map(ir.walk, bodies))
    if len(statements) <= MOST_STATES:  # the least of the limits
        return
    operations = sum(isinstance(each, ir.Instr) and each.op is not Op.COPY for each in statements)
    for count, most, what in (
        (operations, MOST_OPERATIONS, "operations"),
        (sum(isinstance(each, ir.If | ir.Loop) for each in statements), MOST_BRANCHES, "branches and checks"),
        (sum(isinstance(each, ir.Block) for each in statements), MOST_CALLS, "calls"),
    ):
        if count > most:
            refuse_at(
                span,
                f"this task has over {most} {what}, with its plain functions inlined and its loops unrolled",
                "use range(...) instead of unrolling, or make a task of a function that is called in many places",
            )
    if awaits_in(statements) > MOST_STATES:
        refuse_states(span)


def awaits_in(statements: Iterable[Stmt]) -> int:
    """Those that are sure to become states."""
    awaits = (each for each in statements if isinstance(each, Await) and not each.span.is_privileged)
    return sum(not any(child.task.span.is_privileged for child in each.children) for each in awaits)


def refuse_states(span: Span) -> NoReturn:
    refuse_at(span, f"this program has over {MOST_STATES} states", "unroll fewer awaits and loops")

"""`va.select`. Branches that are calls run as the tasks of a group, which ends with the select."""

from __future__ import annotations

import functools

from vkasync.frontend.awaits import (
    Awaitable,
    Case,
    awaitable,
)
from vkasync.frontend.branches import Path, choose, first_of
from vkasync.frontend.coerce import coerce, mixing_remedy
from vkasync.frontend.concurrency.groups import handle_case, raise_ending, run_group, spawn
from vkasync.frontend.concurrency.waits import failures_of, wait_for
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.references import zero_of
from vkasync.frontend.type_system.types import NONE, Static, widest
from vkasync.frontend.type_system.values import Reference, Scalar, Tuple, Value
from vkasync.ir.nodes import Const, Op, Type
from vkasync.ir.tasks import CANCELLED
from vkasync.lang import sync as _sync


@FUNCTIONS.on(_sync.select)
def _select(cx: Context, *values: Value) -> Value:
    if not values:
        cx.refuse("va.select needs a branch", "give it what to wait for")
    branches, span, outcomes = [awaitable(cx, value) for value in values], cx.span, list[Value]()

    def race(passes_on: int, group: Reference) -> None:
        cases, outer = [], cx.unrolled
        for index, branch in enumerate(branches):
            if branch.case is not None:
                cases.append(branch.case)
                continue
            cx.unrolled = (*outer, index)  # gives each handle its own storage
            handle = spawn(cx, group, branch, passes_on, with_handle=True)
            cx.unrolled = outer
            assert isinstance(handle, Reference)
            cases.append(handle_case(cx, handle, is_branch=True))
        outcomes.append(_first_of(cx, cases))

    def run() -> Value:
        with cx.located(span):
            cases = [branch.case for branch in branches if branch.case is not None]
            if len(cases) == len(branches):
                return _first_of(cx, cases)
            passes_on = cx.unwinding.catchable & ~CANCELLED
            finish = functools.partial(raise_ending, cx, can_fail=bool(passes_on))
            run_group(cx, functools.partial(race, passes_on), finish, is_race=True, interrupts=False)
            return outcomes[-1]

    return Static(Awaitable(run))


def _first_of(cx: Context, cases: list[Case]) -> Value:
    kinds = [case.gives for case in cases if case.gives != NONE] or [NONE]
    kind = kinds[0]
    for other in kinds:
        kind = widest(kind, other) or cx.refuse(
            f"the branches of va.select give both {kind} and {other}", mixing_remedy(kind, other)
        )
    status, nodes, winner = wait_for(cx, cases)
    unwinding.raise_outcome(cx, status, failures_of(cx, cases))

    def outcome(index: int) -> Value:
        value = cases[index].read(nodes[index])
        value = zero_of(cx, kind) if value == NONE else coerce(cx, value, kind, "the value")
        return Tuple((Scalar(Const(Type.I32, index)), value))

    def if_won(index: int, path: Path) -> None:
        choose(cx, cx.op(Op.EQ, winner, nodes[index]), path, lambda: None)

    clauses = [
        (functools.partial(if_won, index), functools.partial(outcome, index)) for index in range(len(cases))
    ]
    return first_of(cx, clauses[:-1], clauses[-1][1])

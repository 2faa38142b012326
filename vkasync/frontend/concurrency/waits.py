"""Blocking operations: each is a case, and awaiting one or selecting among several is one call of the runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vkasync.frontend.awaits import Awaitable, Case, call_runtime, runtime_word
from vkasync.frontend.branches import choose
from vkasync.frontend.captures import from_host
from vkasync.frontend.context import Context
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.memory.local_arrays import take_block
from vkasync.frontend.task_bodies import require_addresses
from vkasync.frontend.type_system.types import NONE, Static, ValueType, parts_of
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, assemble, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Op, Operand
from vkasync.ir.tasks import CANCELLED, CLOSED, Await, Escape, WaitSite


def as_words(cx: Context, values: Sequence[Operand]) -> Tuple:
    return Tuple(tuple(map(Scalar, cx.to_words(values))))


def handed_over(cx: Context, item: Value) -> Tuple:
    """The words of a value that another task will read with `from_words`."""
    require_addresses([item])
    cx.add(Escape(tuple(parts := operands_of(item))))
    cx.unit.item_flow.note_stored(parts)
    return as_words(cx, parts)


def from_words(cx: Context, kind: ValueType, read: Any, place: Operand) -> Value:
    """Reads a value with the runtime's `read(place, index)`."""
    parts = parts_of(kind)
    words = iter([runtime_word(cx, read, place, index) for index in range(word_count(parts))])
    cx.unit.item_flow.note_loaded(loaded := [cx.from_words(part, words) for part in parts])
    return assemble(kind, iter(loaded))


def wait_site(cx: Context, awaited: str) -> int:
    return cx.unit.wait_sites.setdefault(WaitSite(cx.span, awaited), len(cx.unit.wait_sites))


def _code_for(cx: Context, cases: Sequence[Case], *, in_scope: bool) -> Any:
    """The wait's `Uses`. Each different one is another long copy of the wait, so similar waits get the same."""
    facts, kinds = cx.unit.exceptions, {case.kind for case in cases}
    several, transfers = len(cases) > 1, bool(kinds & {"SEND", "RECEIVE"})
    if several and transfers:
        facts.note(Feature.SELECTS)
    if transfers and (several or (in_scope and facts.has(Feature.SELECTS))):
        several, in_scope = True, facts.has(Feature.WATCHES_SCOPES)
    signals = "WATCH" in kinds or (several and in_scope)
    return cx.unit.runtime.sync.waiting.Uses(several, transfers, "ARRIVE" in kinds, signals, in_scope)


def wait_for(cx: Context, cases: Sequence[Case]) -> tuple[Operand, list[Operand], Operand]:
    """Gives the status, each case's node and the one that won."""
    sync, scope = cx.unit.runtime.sync, cx.unwinding.cancel_scope
    facts = cx.unit.exceptions
    if scope is not None:
        facts.note(Feature.WATCHES_SCOPES)
    elif facts.has(Feature.CLEANS_UP) and not cx.span.is_privileged:  # all other code has a scope then
        facts.note(Feature.WAITS_IN_CLEAN_UP)
    cx.unit.port_uses += [(case.kind, case.port) for case in cases]
    item_words = max(max(len(case.item.items), word_count(parts_of(case.gives))) for case in cases)
    granules, record_words = sync.layout.record_size(item_words, len(cases) + (scope is not None))
    record = take_block(cx, ("record", record_words), record_words)
    nodes = [cx.op(Op.ADD, record, 1 + index * granules) for index in range(len(cases))]
    for node, case in zip(nodes, cases, strict=True):
        call_runtime(
            cx, sync.waiting.set_case, record, node, sync.layout.Kind[case.kind], case.port, case.item
        )
    uses = _code_for(cx, cases, in_scope=scope is not None)
    site = wait_site(cx, " or ".join(dict.fromkeys(case.awaited for case in cases)))
    first = Tuple((Scalar(cases[0].port), Scalar(ir.u32(int(sync.layout.Kind[cases[0].kind])))))
    outcome = call_runtime(
        cx,
        sync.waiting.wait,
        record,
        first,
        site,
        len(cases),
        granules,
        scope or ir.u32(0),
        from_host(cx, uses),
    )
    if uses.is_lone_transfer() and cases[0].kind == "RECEIVE":
        call = next(each for each in reversed(cx.out) if isinstance(each, Await))
        call.children[0].task.is_lone_wait = True
        node = cx.op(Op.ADD, record, 1)  # again, so that no frame holds it
        return runtime_word(cx, sync.waiting.lone_status, record), [node], node
    status, winner = operands_of(outcome)
    return status, nodes, winner


def failures_of(cx: Context, cases: Sequence[Case]) -> int:
    may_close = any(case.may_close for case in cases)
    return (CLOSED if may_close else 0) | (0 if cx.unwinding.cancel_scope is None else CANCELLED)


def blocking(cx: Context, case: Case, result: Value | None = None, *, selectable: bool = True) -> Value:
    """The awaitable for one case. `result` is what a plain `await` gives, if not the case's own value."""
    span = cx.span

    def wait() -> Value:
        status, (node,), _ = wait_for(cx, [case])
        unwinding.raise_outcome(cx, status, failures_of(cx, [case]))
        return case.read(node)

    def run() -> Value:
        with cx.located(span):
            if case.kind == "SEND" and cx.unwinding.cancel_scope is None:
                sent = runtime_word(
                    cx, cx.unit.runtime.sync.waiting.hand_to_lone_receiver, case.port, case.item
                )
                value = choose(cx, sent, lambda: NONE, wait)
            else:
                value = wait()
        return result or value

    return Static(Awaitable(run, case=case if selectable else None))

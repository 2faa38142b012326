"""The task that stands above a root with host channels: it makes a port for each, and runs the pumps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from vkasync.frontend.awaits import Awaitable, awaitable, call_runtime
from vkasync.frontend.captures import from_host
from vkasync.frontend.coerce import operand
from vkasync.frontend.concurrency.primitives import _create
from vkasync.frontend.context import CALLABLES, Context, Unit
from vkasync.frontend.exception_facts import Feature
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.first_task import run_first_task
from vkasync.frontend.host.host_calls import Site, ask, from_reply, isolated, tell
from vkasync.frontend.signatures import Signature, read_signature
from vkasync.frontend.tasks import compile_tasks, context_for, signature_of
from vkasync.frontend.type_system.types import NONE, ReferenceType, Static, TupleType, ValueType, parts_of
from vkasync.frontend.type_system.values import Reference, Scalar, Tuple, Value, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Op
from vkasync.ir.refusals import refuse_at
from vkasync.ir.tasks import TaskCode
from vkasync.ir.writes import escaping, origins_of
from vkasync.lang import functions, sync
from vkasync.lang.task import Task, task

Direction = Literal["in", "out", "neither"]
_QUESTIONS = ("take", "reserve", "watch_items", "watch_room")
_STATEMENTS = ("taken", "put", "recalled", "close", "stop_pumps", "detach")


@dataclass(frozen=True, eq=False)
class ChannelSite(Site):
    parameter: str
    item: ValueType
    verb: str  # a method of `executor.channels.Endpoint`

    @property
    def awaits_reply(self) -> bool:  # type: ignore[override]
        return self.verb in _QUESTIONS


@dataclass(frozen=True)
class _Link:
    """Device code calls its attributes."""

    parameter: str
    kind: ValueType

    def __getattr__(self, verb: str) -> ChannelSite:
        if verb not in (*_QUESTIONS, *_STATEMENTS, "item"):
            raise AttributeError(verb)
        return ChannelSite(self.parameter, self.kind, verb)


@CALLABLES.on(ChannelSite)
def _use_link(cx: Context, site: ChannelSite, values: list[Value], keywords: object) -> Value:
    if site.verb == "item":
        record, index = (operand(cx, each) for each in values)
        offset = cx.op(Op.ADD, cx.op(Op.MUL, index, word_count(parts_of(site.item))), 1)
        return from_reply(cx, site.item, record, offset)
    parts = [part for value in values for part in operands_of(value)]
    if site.awaits_reply:
        reply_words = cx.unit.runtime.host_layout.MOST_REPLY_WORDS if site.verb == "take" else 1
        return Static(Awaitable(lambda: Scalar(ask(cx, site, parts, reply_words))))
    tell(cx, site, parts)
    return NONE


@dataclass(frozen=True, eq=False)
class _Root:
    task: Task[..., Any]
    constants: dict[str, object]
    others: tuple[str, ...]  # the parameters that are neither constants nor host channels
    channels: dict[_Link, Direction]


@CALLABLES.on(_Root)
def _run_root(cx: Context, root: _Root, values: list[Value], keywords: object) -> Value:
    assert isinstance(values[0], Tuple)
    given = dict(zip(root.others, values[0].items, strict=True))
    given |= {name: from_host(cx, value) for name, value in root.constants.items()}
    ports: dict[_Link, Reference] = {}
    pumps, results, outer = list[Value](), list[Value](), cx.unrolled
    for number, (link, direction) in enumerate(root.channels.items()):
        cx.unrolled = (*outer, number)  # gives each port its own storage
        port = _create(cx, ReferenceType(sync.Channel, link.kind), ir.u32(0), ir.u32(0))
        assert isinstance(port, Reference)
        given[link.parameter] = ports[link] = port
        calls = cx.unit.runtime.host_calls
        by_direction = {
            "in": [calls.pump_in, calls.watch_pump_in],
            "out": [calls.pump_out, calls.watch_pump_out],
        }
        chosen = by_direction.get(direction, [])
        pumps += [
            isolated(cx, awaitable(cx, cx.call(pump, port, Scalar(port.handle), Static(link))).run)
            for pump in chosen
        ]
    cx.unrolled = outer

    def call() -> None:
        declared = root.task._signature.parameters
        by_position = [given[name] for name, each in declared.items() if each.kind is each.POSITIONAL_ONLY]
        by_name = {
            name: given[name] for name, each in declared.items() if each.kind is not each.POSITIONAL_ONLY
        }
        results.append(awaitable(cx, cx.call(root.task, *by_position, keywords=by_name)).run())

    def stop_pumps(thrown: object) -> None:
        with unwinding.shielded(cx):
            for link, port in ports.items():
                was_closed = call_runtime(cx, cx.unit.runtime.sync.ports.is_closed, port.handle)
                tell(cx, link.stop_pumps, operands_of(was_closed))
                cx.call(sync.Channel.close, port)

    def run() -> Value:
        """In a program that cleans up, the pumps pass on what they hold before an exception ends the submission."""
        unwinding.always(cx, call, stop_pumps)
        return results[-1]

    joined = run_first_task(cx, awaitable(cx, cx.call(functions.join, *pumps, Static(Awaitable(run)))).run)
    for link in ports:
        tell(cx, link.detach, [])
    assert isinstance(joined, Tuple)
    return joined.items[-1]


def _directions(unit: Unit, tasks: list[TaskCode], signature: Signature) -> dict[_Link, Direction]:
    sent, received, polled = (
        origins_of([port for used, port in unit.port_uses if used == kind], tasks)
        for kind in ("SEND", "RECEIVE", "POLL")
    )
    passed_on, parameters = origins_of(escaping(tasks), tasks), iter(tasks[0].parameters)
    found: dict[_Link, Direction] = {}
    for name, kind in signature.parameters.items():
        parts: list[ir.Operand] = (
            [] if name in signature.constants else [next(parameters) for _ in parts_of(kind)]
        )
        if not (isinstance(kind, ReferenceType) and kind.cls is sync.Channel):
            continue
        if parts[0] in passed_on:
            remedy = "pass it only as an argument"
            refuse_at(tasks[0].span, f"the host channel `{name}` is sent, or given by a spawned task", remedy)
        if parts[0] in polled:
            remedy = "await it, or pass its items through a channel of the task's own"
            refuse_at(
                tasks[0].span,
                f"the host channel `{name}` has no `try_send`, `try_recv` or `len` in a task",
                remedy,
            )
        if parts[0] in sent and parts[0] in received:
            remedy = "make one host channel for each direction"
            refuse_at(tasks[0].span, f"tasks both send to and receive from the host channel `{name}`", remedy)
        found[_Link(name, kind.item)] = (
            "out" if parts[0] in sent else "in" if parts[0] in received else "neither"
        )
    return found


def with_pumps(
    unit: Unit, root: Task[..., Any], constants: dict[str, object], tasks: list[TaskCode]
) -> tuple[list[TaskCode], Signature]:
    """Takes the root's tasks, and gives all. The signature is the root's, less the channels."""
    signature = signature_of(unit, root)
    channels = _directions(unit, tasks, signature)
    # An exception or a cancellation must wait for the pumps, or it would lose what they hold or have just handed over.
    if set(channels.values()) - {"neither"}:
        unit.exceptions.note(Feature.CLEANS_UP, Feature.CANCELS)
    for name in (each.parameter for each in channels):
        if signature.parameters[name] != read_signature(root).parameters[name]:
            context_for(unit, root).refuse(
                f"`float` has 64 bits in this program, but the host's end of `{name}` would give it 32",
                "write va.f64 or va.f32 for its floats, here and in ex.channel(...)",
            )
    rest = {
        name: kind
        for name, kind in signature.parameters.items()
        if all(name != each.parameter for each in channels)
    }
    others = {name: kind for name, kind in rest.items() if name not in signature.constants}
    run_root: Any = _Root(root, constants, tuple(others), channels)

    @task
    async def host_channels(arguments: Any) -> Any:
        return run_root(arguments)

    parameters = TupleType(tuple(others.values()))
    unit.signatures[host_channels] = Signature({"arguments": parameters}, frozenset(), signature.result)
    return compile_tasks(unit, host_channels, {}), replace(signature, parameters=rest)

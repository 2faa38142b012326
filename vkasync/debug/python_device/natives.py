"""The functions that are no plain computation, and so are not left to the front end. Each takes its `CallSite`."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from vkasync.debug.python_device import children, generators, groups, ports
from vkasync.debug.python_device.host import CallOfHost
from vkasync.debug.python_device.memory import Array, Block
from vkasync.debug.python_device.scheduler import current
from vkasync.frontend.context import Table
from vkasync.frontend.type_system import host_arrays
from vkasync.frontend.type_system.types import ArrayType
from vkasync.lang import functions, sync
from vkasync.lang.errors import OutOfFrames
from vkasync.lang.host import HostFunction
from vkasync.lang.task import Task
from vkasync.shaders.allocations import MOST_BYTES

NATIVES = Table()  # by the function, or by its class
_PORT_BYTES = 256


def _ignoring_site(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda site, /, *values, **named: function(*values, **named)


_TWINS: dict[Any, Any] = {
    **{
        same: same
        for same in (
            any,
            all,
            iter,
            next,
            tuple,
            len,
            enumerate,
            reversed,
            print,
            functions.static_range,
        )
    },
    functions.yield_now: ports.Yield,
    sync.select: lambda *branches: groups.Select(branches),
    sync.sleep: ports.Sleep,
    sync.timeout: groups.Timeout,
    sync.TaskGroup: lambda: groups.TaskGroup,  # `async with` makes it
    sync.Lock: ports.Lock,
    sync.Event: ports.Event,
}
NATIVES.update({function: _ignoring_site(twin) for function, twin in _TWINS.items()})

NATIVES.update({function: partial(generators.extreme, function) for function in (min, max)})
NATIVES[sum], NATIVES[math.prod] = (
    partial(generators.fold, ast.Add(), 0),
    partial(generators.fold, ast.Mult(), 1),
)


@NATIVES.on(range)
def _range(site: Any, *bounds: int) -> range:
    if max(bounds) >> 31 > 0:
        site.compiled(*bounds)  # it raises if an unsigned bound is too large for an int
    return range(*bounds)


@NATIVES.on(isinstance)
def _is_instance(site: Any, value: Any, classes: Any) -> bool:
    """A number's class is that of its type in the task, which only the front end knows."""
    is_number = isinstance(value, int | float | Array)
    return bool(site.compiled(value, classes)) if is_number else isinstance(value, classes)


@NATIVES.on(zip)
def _zip(site: Any, *iterables: Any, strict: bool = False) -> Iterator[Any]:
    if strict:
        iterables = tuple(each if hasattr(each, "__len__") else list(each) for each in iterables)
        for other in iterables[1:]:
            if len(other) != len(iterables[0]):
                raise ValueError(f"zip() was given lengths {len(iterables[0])} and {len(other)}")
    return zip(*iterables, strict=False)


@NATIVES.on(Task)
def _call(site: Any, /, *values: Any, **named: Any) -> children.TaskCall:
    return children.TaskCall(partial(site.task, *values, **named))


@NATIVES.on(HostFunction)
def _call_host(site: Any, /, *values: Any, **named: Any) -> CallOfHost:
    return CallOfHost(site.function, values, named)


@NATIVES.on(functions.join)
def _join(site: Any, *calls: Any) -> children.Join | children.Results:
    if calls and isinstance(calls[0], children.Clause):
        return children.Results(calls[0], site.generator)
    return children.Join(calls)


@NATIVES.on(functions.each)
def _each(site: Any, calls: children.Clause) -> children.Reduction:
    return children.Reduction(calls, site.generator, lambda total, result: None, None)


@NATIVES.on(functions.sum)
def _sum(site: Any, calls: children.Clause) -> children.Reduction:
    return children.Reduction(calls, site.generator, site.add, None)


@NATIVES.on(functions.reduce)
def _reduce(site: Any, op: Any, calls: children.Clause, initial: Any) -> children.Reduction:
    return children.Reduction(calls, site.generator, site.combiner(op), initial)


def _zeros(kind: ArrayType, size: int) -> Array:
    run, nbytes = current.run, size * kind.element.bits // 8
    run.require_memory(nbytes)
    block = Block(nbytes, run.usage)
    return Array(kind, 0, block.number, (size,))


@NATIVES.on(host_arrays.local)
def _local(site: Any, element: object, size: int) -> Array:
    return _zeros(site.fact.value.type, size)


@NATIVES.on(host_arrays.alloc)
def _alloc(site: Any, element: object, size: int) -> Array:
    run, kind = current.run, site.fact.value.type
    if size < 0:
        raise ValueError(f"va.alloc cannot make an array of negative size {size}")
    if size > (most := MOST_BYTES // (kind.element.bits // 8)):
        raise OutOfFrames(
            f"one va.alloc can hold {most} elements of {kind.element} at most, whatever memory= allows, not {size}"
        )
    array = _zeros(kind, size)
    assert array.block is not None
    run.allocations.add(array.block)
    return array


@NATIVES.on(functions.free)
def _free(site: Any, array: Array) -> None:
    run, block = current.run, array.block
    nbytes = math.prod(array.shape) * array.kind.element.bits // 8
    if block is None or block not in run.allocations or block.nbytes != nbytes:
        raise ValueError("va.free needs the whole of an array from va.alloc that has not been freed yet")
    run.allocations.remove(block)
    block.discard()


def _amount(value: int, what: str, least: int = 0) -> int:
    if not least <= value <= ports.MOST_COUNT:
        raise ValueError(f"{what} must be from {least} to {ports.MOST_COUNT}, not {value}")
    return value


def _several(make: Callable[[], Any], n: int, what: str) -> list[Any]:
    current.run.require_memory(_PORT_BYTES * _amount(n, f"the number of {what}"))
    return [make() for _ in range(n)]


@NATIVES.on(sync.Channel)
def _channel(site: Any, capacity: int = 0) -> ports.Channel:
    return ports.Channel(_amount(capacity, "a channel's capacity"))


@NATIVES.on(sync.channels)
def _channels(site: Any, item: object, n: int, capacity: int = 0) -> list[Any]:
    return _several(partial(ports.Channel, _amount(capacity, "a channel's capacity")), n, "channels")


@NATIVES.on(sync.locks)
def _locks(site: Any, n: int) -> list[Any]:
    return _several(ports.Lock, n, "locks")


@NATIVES.on(sync.events)
def _events(site: Any, n: int) -> list[Any]:
    return _several(ports.Event, n, "events")


@NATIVES.on(sync.Semaphore)
def _semaphore(site: Any, value: int = 1) -> ports.Semaphore:
    return ports.Semaphore(_amount(value, "a semaphore's value"))


@NATIVES.on(sync.Barrier)
def _barrier(site: Any, parties: int) -> ports.Barrier:
    return ports.Barrier(_amount(parties, "a barrier's parties", 1))

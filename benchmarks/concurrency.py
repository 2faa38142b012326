"""Workloads for channels, events and task groups."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import vkasync as va
from benchmarks.workloads import Prepared, Workload, fixed
from examples import shortest_paths
from examples.ring import ring
from vkasync.frontend.intrinsics import clock

_LANES_OF_STAMPS = 4096


@va.task
async def send_numbers(channel: va.Channel[int], first: int, count: int) -> int:
    for number in range(first, first + count):
        await channel.send(number)
    return 0


@va.task
async def receive_in_order(channel: va.Channel[int], count: int) -> int:
    in_order = 0
    for number in range(count):
        in_order += await channel.recv() == number
    return in_order


@va.task
async def pair(count: int) -> int:
    channel = va.Channel[int](1)
    in_order, _ = await va.join(receive_in_order(channel, count), send_numbers(channel, 0, count))
    return in_order


@va.task
async def pairs(how_many: int, count: int) -> int:
    return await va.sum(pair(count) for _ in range(how_many))


@va.task
async def receive_new(channel: va.Channel[int], seen: va.Array[va.u32], count: int) -> int:
    """Counts the numbers that nobody has received before."""
    new = 0
    for _ in range(count):
        number = await channel.recv()
        bit = va.u32(1) << number % 32
        new += va.atomic_or(seen, number // 32, bit) & bit == 0
    return new


@va.task
async def forget(seen: va.Array[va.u32], word: int) -> None:
    seen[word] = 0


@va.task
async def contended(seen: va.Array[va.u32], how_many: int, sharers: int, count: int) -> int:
    """Each channel has `sharers` senders and as many receivers."""
    await va.each(forget(seen, word) for word in range(len(seen)))
    channels = va.channels(int, how_many, 4)
    return await va.sum(
        receive_new(channels[i // 2 % how_many], seen, count)
        if i % 2
        else send_numbers(channels[i // 2 % how_many], i // 2 * count, count)
        for i in range(2 * how_many * sharers)
    )


@va.task
async def sleeper(event: va.Event, stamps: va.Array2[va.u32], index: int, has_clock: va.Const[bool]) -> int:
    va.atomic_add(stamps, (0, index % _LANES_OF_STAMPS), 1)
    await event.wait()
    if has_clock:
        va.atomic_max(stamps, (1, index % _LANES_OF_STAMPS), clock() - stamps[2, 0])
    return 1


@va.task
async def alarm(event: va.Event, stamps: va.Array2[va.u32], sleepers: int, has_clock: va.Const[bool]) -> None:
    arrived = va.u32(0)
    while arrived < va.u32(sleepers):
        await va.sleep(0.001)
        arrived = 0
        for column in range(_LANES_OF_STAMPS):
            arrived += va.atomic_load(stamps, (0, column))
    await va.sleep(0.1)  # for the last to park
    if has_clock:
        stamps[2, 0] = clock()
    event.set()


@va.task
async def park_and_wake(stamps: va.Array2[va.u32], sleepers: int, has_clock: va.Const[bool]) -> int:
    """Leaves in row 1 the clock ticks from just before the event was set until tasks ran again."""
    event = va.Event()
    for column in range(_LANES_OF_STAMPS):
        stamps[0, column], stamps[1, column] = 0, 0
    woken, _ = await va.join(
        va.sum(sleeper(event, stamps, i, has_clock) for i in range(sleepers)),
        alarm(event, stamps, sleepers, has_clock),
    )
    return woken


def _rate(messages: int) -> Callable[[float], dict[str, float]]:
    return lambda seconds: {"million messages/s": messages / seconds / 1e6}


def _contended(channels: int, sharers: int, count: int) -> Workload:
    messages = channels * sharers * count

    def prepare(executor: va.Executor) -> Prepared:
        call = contended(executor.zeros(messages // 32 + 1, np.uint32), channels, sharers, count)
        return Prepared(call, lambda new: new == messages, _rate(messages))

    return Workload("contended", prepare)


def _parked(sleepers: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        stamps, rate = (
            executor.zeros((3, _LANES_OF_STAMPS), np.uint32),
            executor._connection.device.traits.exact_clock_rate,
        )
        return Prepared(
            park_and_wake(stamps, sleepers, rate is not None),
            lambda woken: woken == sleepers,
            lambda seconds: {"ms to wake all": 1000 * int(stamps.numpy()[1].max()) / rate} if rate else {},
        )

    return Workload("parked", prepare)


def _breadth_first(side: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        graph, vertices = shortest_paths.as_graph(shortest_paths.grid(side), weighted=False), side * side
        distances, expansions = executor.zeros(vertices, np.float32), executor.zeros(vertices, np.int32)
        resident = shortest_paths.Graph(*(executor.array(np.asarray(part)) for part in graph))
        expected = np.add.outer(np.arange(side), np.arange(side)).ravel()
        return Prepared(
            shortest_paths.search(resident, distances, expansions, 0),
            lambda _: np.array_equal(distances.numpy(), expected),
            lambda seconds: {"expansions a vertex": float(expansions.numpy().sum() / vertices)},
        )

    return Workload("BFS on a grid", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    hops, (how_many, count) = (100, (16, 10)) if quick else (100_000, (100_000, 1000))
    return [
        fixed("ring", ring(100, hops), hops, lambda seconds: {"µs a hop": 1e6 * seconds / hops}),
        fixed("pairs", pairs(how_many, count), how_many * count, _rate(how_many * count)),
        _contended(4, 4, 5) if quick else _contended(10_000, 4, 2500),
        _parked(1000 if quick else 1_000_000),
        _breadth_first(10 if quick else 1000),
    ]

"""Objects that outlive the task that made them.

They are left to the collector, so `live_frames` is reset after them. That keeps them out of other modules' programs.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.cases.concurrency.common import Cells, dawdling, findings
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY, ONE


class Mode(IntEnum):
    REQUESTS = auto()
    PIPELINE = auto()
    CHURN = auto()


class Request(NamedTuple):
    numbers: va.Array[int]
    scale: tuple[float, bool]
    reply: va.Channel[int]


@va.task
async def ask(requests: va.Channel[Request], cells: Cells, client: int) -> None:
    numbers, reply = va.local(int, 2), va.Channel[int](0)
    numbers[0] = client
    await requests.send(Request(numbers, (2.0, client % 2 == 1), reply))
    cells[client] = await reply.recv() + numbers[1]


@va.task
async def serve(requests: va.Channel[Request], count: int) -> None:
    for _ in range(count):
        numbers, (factor, negate), reply = await requests.recv()
        numbers[1] = 1000
        await reply.send(int(factor) * (-numbers[0] if negate else numbers[0]))


@va.task
async def holding(item: int) -> va.Channel[int]:
    channel = va.Channel[int](1)
    await channel.send(item)
    return channel


@va.task
async def add(source: va.Channel[int], sink: va.Channel[int], amount: Cells) -> None:
    await sink.send(await source.recv() + amount[0])


@va.task
async def extend(group: va.TaskGroup, source: va.Channel[int], sink: va.Channel[int], by: int) -> None:
    amount = va.local(int, 1)
    amount[0] = by
    group.spawn(add(source, sink, amount))


@va.task
async def boxed(value: int) -> va.Channel[Cells]:
    """Only this channel refers to the array, and only by a view of its end."""
    array, box = va.alloc(int, 100), va.Channel[Cells](1)
    array[99] = value
    await box.send(array[99:])
    return box


@va.task
async def churn(cells: Cells, client: int, rounds: int) -> None:
    kept = await boxed(client)
    for _ in range(rounds):
        kept = await boxed((await kept.recv())[0] + 1)
    cells[client] = (await kept.recv())[0]


@program
@va.task
async def outlive(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.CHURN:
        await va.each(churn(cells, client, m) for client in range(n))
        return
    if mode == Mode.REQUESTS:
        requests = va.Channel[Request](m)
        await va.join(serve(requests, n), va.each(ask(requests, cells, client) for client in range(n)))
        return
    source = await holding(m)
    async with va.TaskGroup() as group:
        for stage in range(n):
            sink = va.Channel[int](0)
            await extend(group, source, sink, stage + 1)
            source = sink
        cells[0] = await source.recv()


@case(*EVERY_SCHEDULE)
def items_hold_structs_arrays_and_channels(bench: Bench) -> None:
    clients = np.arange(bench.size(4, 100, 3_000))
    cells = findings(bench, outlive, Mode.REQUESTS, len(clients), len(clients), dawdling(bench))
    expect_array(cells, 1000 + 2 * np.where(clients % 2, -clients, clients), "the replies")


@case(*EVERY_SCHEDULE)
def returned_carried_and_lent_objects_last(bench: Bench) -> None:
    stages = bench.size(4, 200, 2_000)
    cells = findings(bench, outlive, Mode.PIPELINE, 1, stages, 1000)
    expect_array(cells, [1000 + stages * (stages + 1) // 2], "what left the pipeline")


@case(ONE, MANY)
def what_nothing_refers_to_is_collected(bench: Bench) -> None:
    """The clients make several times as much garbage as there is memory."""
    clients, rounds, bench.memory = bench.size((3, 30, 1 << 14), (100, 100, 1 << 20), (5_000, 100, 1 << 25))
    cells = findings(bench, outlive, Mode.CHURN, clients, clients, rounds)
    expect_array(cells, np.arange(clients) + rounds, "what the clients held at the end")

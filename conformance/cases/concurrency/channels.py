"""Channels deliver each item once and in order, and closing reaches everyone."""

import traceback
from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, dawdling, findings, until
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY

_PER_SENDER = 3


class Mode(IntEnum):
    CROWD = auto()
    RING = auto()
    CLOSE = auto()
    CAUGHT = auto()
    UNCAUGHT = auto()


@va.task
async def send_own(channel: va.Channel[int], cells: Cells, sender: int) -> None:
    for item in range(sender * _PER_SENDER, (sender + 1) * _PER_SENDER):
        cells[item] = 10
        await channel.send(item)


@va.task
async def send_all(channel: va.Channel[int], cells: Cells, senders: int) -> None:
    await va.each(send_own(channel, cells, sender) for sender in range(senders))
    channel.close()


@va.task
async def tick_off(channel: va.Channel[int], cells: Cells) -> None:
    previous = -1
    async for item in channel:
        assert item > previous or item // _PER_SENDER != previous // _PER_SENDER, "an item overtook another"
        cells[item] += 1
        previous = item


@va.task
async def pass_on(ring: va.Channels[int], cells: Cells, seat: int, hops: int) -> None:
    onward = ring[(seat + 1) % len(ring)]
    async for hop in ring[seat]:
        cells[0] += 1
        cells[1 + hop] = seat
        if hop + 1 == hops:
            break
        await onward.send(hop + 1)
    onward.close()


@va.task
async def send_zero(channel: va.Channel[int]) -> None:
    await channel.send(0)


@va.task
async def wait_for_close(channel: va.Channel[int], cells: Cells, sends: bool) -> int:
    va.atomic_add(cells, 0, 1)
    try:
        if sends:
            await channel.send(-1)
        else:
            await channel.recv()
    except va.ChannelClosed:
        return int(cells[1])
    return 0


@va.task
async def close_both(full: va.Channel[int], empty: va.Channel[int], cells: Cells, n: int, m: int) -> None:
    await until(cells, 0, n)
    await dawdle(m)
    cells[1] = 1
    full.close()
    empty.close()
    empty.close()


@va.task
async def receive_deeply(channel: va.Channel[int], cells: Cells, depth: int) -> int:
    try:
        if depth == 0:
            return await channel.recv()
        item, _ = await va.join(receive_deeply(channel, cells, depth - 1), dawdle(1))
        return item
    finally:
        cells[0] = cells[0] * 10 + depth + 1


@program
@va.task
async def communicate(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.CROWD:
        channel = va.Channel[int](m)
        await va.join(va.each(tick_off(channel, cells) for _ in range(n)), send_all(channel, cells, n))
    elif mode == Mode.RING:
        ring = va.channels(int, n, 0)
        await va.join(va.each(pass_on(ring, cells, seat, m) for seat in range(n)), send_zero(ring[0]))
    elif mode == Mode.CLOSE:
        full, empty = va.Channel[int](2), va.Channel[int](1)
        await full.send(7)
        await full.send(8)
        cells[2], _ = await va.join(
            va.sum(wait_for_close(full if i % 2 else empty, cells, i % 2 == 1) for i in range(n)),
            close_both(full, empty, cells, n, m),
        )
        async for item in full:
            cells[3] = cells[3] * 10 + item
    else:
        closed = va.Channel[int](1)
        closed.close()
        try:
            await receive_deeply(closed, cells, 2)
        except va.ChannelClosed:
            cells[1] = 1
        else:
            cells[1] = -1
        if mode == Mode.UNCAUGHT:
            await send_zero(closed)


def _crowd(bench: Bench, parties: int, capacity: int) -> None:
    cells = findings(bench, communicate, Mode.CROWD, parties * _PER_SENDER, parties, capacity)
    expect_array(cells, np.full(len(cells), 11), "10 for each send and 1 for each receipt")


@case(*EVERY_SCHEDULE)
def rendezvous_delivers_once(bench: Bench) -> None:
    _crowd(bench, bench.size(4, 100, 3_000), 0)


@case(*EVERY_SCHEDULE)
def buffer_delivers_once_and_in_order(bench: Bench) -> None:
    for parties in bench.size([int(bench.random.integers(1, 5))], [1, 100], [1, 3_000]):
        _crowd(bench, parties, int(bench.random.integers(1, 4)))


@case(*EVERY_SCHEDULE)
def token_goes_round_a_ring(bench: Bench) -> None:
    seats, hops = bench.size((3, 8), (17, 300), (100, 3_000))
    cells = findings(bench, communicate, Mode.RING, 1 + hops, seats, hops)
    expect_array(cells, [hops, *np.arange(hops) % seats], "the count of hops, and who made each")


@case(*EVERY_SCHEDULE)
def close_wakes_senders_and_receivers(bench: Bench) -> None:
    waiters = bench.size(7, 100, 3_000)
    cells = findings(bench, communicate, Mode.CLOSE, 4, waiters, dawdling(bench))
    expect(cells[2], waiters, "the number that caught ChannelClosed")
    expect(cells[3], 78, "what was drained after the close")


@case(*EVERY_SCHEDULE)
def closed_passes_through_awaiting_tasks(bench: Bench) -> None:
    cells = findings(bench, communicate, Mode.CAUGHT, 2)
    expect_array(cells, [123, 1], "the order of the `finally` blocks, and the handler's mark")


@case(MANY)
def uncaught_closed_reaches_the_host(bench: Bench) -> None:
    error = bench.raises(va.ChannelClosed, communicate(Mode.UNCAUGHT, np.zeros(2, np.int32), 0, 0))
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    expect(names[-2:], ["communicate", "send_zero"], "the end of the traceback")

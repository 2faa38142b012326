"""`va.select`: one branch wins, and the others leave nothing behind."""

from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array, require
from vkasync.conformance.cases.concurrency.common import Cells, dawdle, dawdling, findings, produce
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY, ONE

_FOREVER = 1e6  # seconds
_OWN_EXECUTOR = 1 << 28  # a `memory` that no other case has, so that the peak is not theirs
_SMALLEST_BLOCK = 32  # bytes


class Mode(IntEnum):
    READY = auto()
    BOTH_ENDS = auto()
    CALLS = auto()
    TIMEOUTS = auto()
    CHURN = auto()


@va.task
async def try_each_readiness(cells: Cells, first: int, count: int) -> None:
    """Bit i of `ready` makes branch i ready."""
    for ready in range(first, first + count):
        source, sink, event = va.Channel[int](1), va.Channel[int](ready >> 1 & 1), va.Event()
        if ready & 1:
            await source.send(7)
        if ready & 4:
            event.set()
        index, value = await va.select(source.recv(), sink.send(1), event.wait())
        sink.close()
        cells[ready] = 100 * index + 10 * value
        async for item in sink:
            cells[ready] += item


@va.task
async def offer(left: va.Channel[int], right: va.Channel[int], first: int, count: int) -> None:
    for item in range(first, first + count):
        await va.select(left.send(item), right.send(item))


@va.task
async def accept(left: va.Channel[int], right: va.Channel[int], cells: Cells, count: int) -> None:
    for _ in range(count):
        _, item = await va.select(right.recv(), left.recv())
        va.atomic_add(cells, item, 1)


@va.task
async def answer(yields: int) -> int:
    await dawdle(yields)
    return 42


@va.task
async def never(cells: Cells) -> int:
    cells[0] += 1
    try:
        while True:
            await va.yield_now()
    finally:
        cells[0] -= 1


@va.task
async def after(event: va.Event) -> int:
    await event.wait()
    return 9


@va.task
async def race_calls(cells: Cells, yields: int) -> None:
    gate = va.Event()
    async with va.TaskGroup() as group:
        handle = group.spawn(after(gate))
        cells[1], cells[2] = await va.select(never(cells), handle, answer(yields))
        assert cells[0] == 0, "the loser has not ended"
        gate.set()
        cells[3], cells[4] = await va.select(va.sleep(_FOREVER), handle)


@va.task
async def receive_impatiently(channel: va.Channel[int], cells: Cells) -> None:
    received = 0
    try:
        while True:
            index, item = await va.select(va.sleep(0), channel.recv())
            if index == 0:
                assert item == 0, "the value is not zero"
                item = await channel.recv()
            cells[received] = item
            received += 1
    except va.ChannelClosed:
        cells[-1] = received


@va.task
async def churn(idle: va.Event, cells: Cells, rounds: int) -> None:
    channel = va.Channel[int](0)
    async with va.TaskGroup() as group:
        group.spawn(produce(channel, rounds))
        for _ in range(rounds):
            index, _item = await va.select(idle.wait(), va.sleep(_FOREVER), channel.recv())
            va.atomic_add(cells, index, 1)


@program
@va.task
async def choose(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.READY:
        await try_each_readiness(cells, n, m)
    else:
        left, right, each = va.Channel[int](0), va.Channel[int](m), len(cells) // n
        await va.each(
            accept(left, right, cells, each) if i % 2 else offer(left, right, i // 2 * each, each)
            for i in range(2 * n)
        )


@program
@va.task
async def compete(mode: int, cells: Cells, n: int, m: int) -> None:
    await race_calls(cells, m)


@program
@va.task
async def time_out(mode: int, cells: Cells, n: int, m: int) -> None:
    if mode == Mode.TIMEOUTS:
        channel = va.Channel[int](m)
        await va.join(receive_impatiently(channel, cells), produce(channel, n))
    else:
        idle = va.Event()
        await va.each(churn(idle, cells, m) for _ in range(n))


@case(*EVERY_SCHEDULE)
def lowest_ready_branch_alone_takes_effect(bench: Bench) -> None:
    first, count = bench.size((int(bench.random.integers(1, 7)), 2), (1, 7), (1, 7))
    cells, tried = findings(bench, choose, Mode.READY, 8, first, count), slice(first, first + count)
    expected = [0, 70, 101, 70, 200, 70, 101, 70]
    expect_array(cells[tried], expected[tried], "the index, value and number of items sent, as digits")


@case(*EVERY_SCHEDULE)
def selects_meet_at_both_ends(bench: Bench) -> None:
    pairs, each = bench.size((3, 2), (20, 10), (300, 10))
    for capacity in bench.size([dawdling(bench) // 3], [0, 1], [0, 1]):
        cells = findings(bench, choose, Mode.BOTH_ENDS, pairs * each, pairs, capacity)
        expect_array(cells, np.ones(len(cells)), "how often each item arrived")


@case(*EVERY_SCHEDULE)
def losing_calls_end_and_losing_handles_run_on(bench: Bench) -> None:
    cells = findings(bench, compete, Mode.CALLS, 5, 0, dawdling(bench))
    expect_array(cells[1:], [2, 42, 1, 9], "the index and value of two selects")


@case(*EVERY_SCHEDULE)
def losing_receive_swallows_nothing(bench: Bench) -> None:
    items = bench.size(4, 200, 1_000)
    cells = findings(bench, time_out, Mode.TIMEOUTS, items + 1, items, dawdling(bench) % 2)
    expect_array(cells, np.arange(items + 1), "the items, and their number")


@case(ONE, MANY)
def selects_leak_nothing(bench: Bench) -> None:
    """The simulator has time for too few to tell growth from chance, and goes by `live_frames` alone."""
    tasks, lengths = bench.size((2, [2]), (4, [200, 1_200]), (200, [100, 600]))
    bench.memory = bench.size(None, _OWN_EXECUTOR, _OWN_EXECUTOR)
    peaks = []
    for rounds in lengths:
        cells = findings(bench, time_out, Mode.CHURN, 3, tasks, rounds)
        expect_array(cells, [0, 0, tasks * rounds], "the wins of each branch")
        peaks.append(bench.executor.stats.peak_memory)
    growth, further = peaks[-1] - peaks[0], tasks * (lengths[-1] - lengths[0])
    # Blocks that one worker frees are slow to reach another, which looks like a leak of less than a select's record.
    allowed = _SMALLEST_BLOCK // 2 if bench.setup is ONE else 2 * _SMALLEST_BLOCK
    require(growth <= allowed * further, f"{further:,} more selects took {growth:,} more bytes")

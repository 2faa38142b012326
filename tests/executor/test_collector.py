"""What escapes is freed once nothing refers to it, and not before."""

import operator
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import vkasync as va
from vkasync.device.simulator.device import Simulator
from vkasync.executor import collector
from vkasync.executor.dispatching import garbage
from vkasync.shaders.layout import GRANULE, GRANULE_BYTES, SEGMENT_SHIFT
from vkasync.shaders.owners import Use

Cells = va.Array[int]
MEMORY = 1 << 15


@va.task
async def filled(value: int, size: int) -> Cells:
    array = va.alloc(int, size)
    array[size - 1] = value
    return array


@va.task
async def serve(requests: va.Channel[va.Channel[Cells]], rounds: int) -> None:
    for turn in range(rounds):
        reply = await requests.recv()
        await reply.send((await filled(turn, 200))[199:])


@va.task
async def ask(requests: va.Channel[va.Channel[Cells]], rounds: int) -> int:
    """The first answer is held only by a view in the buffer of a channel that has escaped."""
    first = va.Channel[Cells](1)
    await requests.send(first)
    total = 0
    for _ in range(rounds - 1):
        reply = va.Channel[Cells](16)
        await requests.send(reply)
        total += (await reply.recv())[0]
    return total + 1_000_000 * (1 + (await first.recv())[0])


@va.task
async def fail_holding(size: int) -> int:
    return va.alloc(int, size)[size]


@va.task
async def churn(mode: int, rounds: int) -> int:
    total = 0
    if mode == 0:
        requests = va.Channel[va.Channel[Cells]]()
        total = (await va.join(serve(requests, rounds), ask(requests, rounds)))[1]
    elif mode == 1:  # a failed check leaves the task's array, and the exception, to the collector
        for _ in range(rounds):
            try:
                await fail_holding(200)
            except IndexError:
                total += 1
    elif mode == 2:  # the freed array stays its holder's own, whatever is allocated meanwhile
        freed = await filled(7, 200)
        va.free(freed)
        for _ in range(rounds):
            other = await filled(42, 200)
            freed[199] += 1
            total += other[199] == 42
        total += 1_000 * freed[199]
    else:  # two of these would not fit at once
        one = va.alloc(int, MEMORY // 8 - 2)
        va.free(one)
        total = len(va.alloc(int, MEMORY // 8 - 2))
    return total


ROUNDS = 50  # each takes over 1 KiB
EXPECTED = [1_000_000 + sum(range(ROUNDS)), ROUNDS, ROUNDS + 1_000 * (7 + ROUNDS), MEMORY // 8 - 2]


@pytest.mark.parametrize(("memory", "cap"), [(MEMORY, None), (None, MEMORY)], ids=["executor", "submission"])
def test_runs_in_constant_memory(memory, cap):
    with va.Executor("simulator", 4, 1, memory=memory) as ex:
        assert [ex.submit(churn(mode, ROUNDS), memory=cap).result(60) for mode in range(4)] == EXPECTED


@va.task
async def nest(depth: int) -> None:
    if depth:
        async with va.TaskGroup() as group:
            group.spawn(nest(depth - 1))


@va.task
async def nest_after(failures: int, depth: int) -> None:
    for _ in range(failures):
        try:
            await fail_holding(4)
        except Exception:
            pass
    try:
        await nest(depth)
    except Exception:
        pass


@pytest.mark.parametrize("failures", [0, 1])
def test_a_heap_that_can_hold_no_garbage_grows_without_being_traced(failures):
    with (
        va.Executor("simulator", 4, 1, memory=1 << 19) as ex,
        mock.patch.object(garbage, "trace", wraps=collector.trace) as trace,
    ):
        ex.run(nest_after(failures, 700))
        assert ex.stats.peak_memory > 1 << 17
    assert trace.called == bool(failures)


def test_a_heap_that_can_hold_no_garbage_is_not_traced_before_it_runs_out():
    with (
        va.Executor("simulator", 4, 1, memory=1 << 16) as ex,
        mock.patch.object(garbage, "trace", wraps=collector.trace) as trace,
    ):
        for _ in range(2):  # the second finds what the first has left
            with pytest.raises(va.OutOfFrames):
                ex.run(nest_after(0, 700))
    assert not trace.called


@va.task
async def until_cancelled(cells: Cells) -> None:
    va.atomic_store(cells, 0, 1)
    while cells[1] == 0:
        await va.yield_now()


@va.task(scope="subgroup")
async def holds_a_value_in_each_lane(cells: Cells) -> None:
    own = va.subgroup.lane + cells[1]
    await until_cancelled(cells)
    va.atomic_add(cells, 1, own)


@va.task
async def cancels_subgroup_tasks(rounds: int, cells: Cells) -> int:
    for _ in range(rounds):
        va.atomic_store(cells, 0, 0)
        try:
            async with va.TaskGroup() as group:
                group.spawn(holds_a_value_in_each_lane(cells))
                while va.atomic_load(cells, 0) == 0:
                    await va.yield_now()
                group.cancel()
        except IndexError:
            return -1
    return rounds


def test_what_cancelled_subgroup_tasks_leave_is_collected_though_nothing_has_raised():
    with va.Executor("simulator", 4, 1, memory=MEMORY) as ex:
        assert ex.run(cancels_subgroup_tasks(1200, ex.zeros(2, int))) == 1200


@va.task
async def tenant(careless: bool, flags: Cells) -> int:
    array = va.alloc(int, 1000)
    if careless:
        va.free(array)
    else:
        array[3] = 42
    va.atomic_add(flags, 0, 1)
    while va.atomic_load(flags, 1) < (1 if careless else 2):
        await va.sleep(0.001)
    seen = array[3]
    if careless:
        array[3] = 666
    return seen


def test_a_use_after_free_stays_inside_its_submission():
    def wait_for(count):
        deadline = time.monotonic() + 60
        while flags[0] != count:
            assert time.monotonic() < deadline
            time.sleep(0.005)

    with va.Executor("simulator", 4) as ex:
        flags = ex.array(np.zeros(2, np.int32))
        careless = ex.submit(tenant(True, flags))
        wait_for(1)
        others = [ex.submit(tenant(False, flags)) for _ in range(8)]
        wait_for(9)
        flags[1] = 1
        assert careless.result(60) == 0
        flags[1] = 2
        assert {each.result(60) for each in others} == {42}


def test_the_blocks_of_a_submission_with_no_garbage_still_name_host_exceptions():
    words, exception = np.zeros((4, GRANULE), np.uint32), 0x7654_3210
    words[1, 0] = exception
    handles, sizes, owners, uses = [1, 2], [1, 1], [1, 2], [Use.OWNED, Use.LEAF]
    blocks = collector.Blocks(*map(np.array, (handles, sizes, owners, uses)))
    device = Simulator(4)
    segment = device.allocate(words.nbytes)
    device.write(segment, 0, words.data.cast("B"))
    is_garbage, live_words = collector.trace(device, [segment], blocks, np.zeros(0, np.uint32))
    assert is_garbage.tolist() == [False, True]
    assert exception in live_words


@pytest.mark.parametrize("seed", range(10))
def test_tracing_finds_what_a_plain_search_finds(seed, monkeypatch):
    monkeypatch.setattr(collector, "_BATCH", 3)
    random, granules = np.random.default_rng(seed), 256
    handles = np.concatenate([np.arange(4, granules, 4) + (number << SEGMENT_SHIFT) for number in range(3)])
    sizes = random.choice([1, 2, 4], len(handles))
    uses = random.choice([Use.OWNED, Use.LEAF, Use.REFERRING], len(handles), p=[0.1, 0.2, 0.7])
    heap, named = np.zeros((3, granules, GRANULE), np.uint32), [[] for _ in handles]
    # None of these looks like a handle.
    addresses = [(5 << 32) + (1 << 24), (9 << 32) + (1 << 25), (3 << 32) - (1 << 20)]
    for block, handle in enumerate(handles.tolist()):
        for word in range(random.integers(4)):
            target, within = random.integers(len(handles)), int(random.integers(4))
            number, granule = divmod(int(handles[target]) + within, 1 << SEGMENT_SHIFT)
            address = (addresses[number] + granule * GRANULE_BYTES + 4 * word) % 2**32
            reference = address if random.random() < 0.5 else handles[target] + within
            heap[(*divmod(handle + int(sizes[block]) - 1, 1 << SEGMENT_SHIFT), word)] = reference
            named[block] += [target] * int(within < sizes[target])
    live = [0, *np.flatnonzero(uses == Use.OWNED)]
    for block in live:
        live += {each for each in named[block] if each not in live and uses[block] != Use.LEAF}
    blocks = collector.Blocks(handles, sizes, np.ones_like(sizes), uses)
    segments = [
        SimpleNamespace(address=address, nbytes=words.nbytes, data=words.data.cast("B"))
        for address, words in zip(addresses, heap, strict=True)
    ]
    device = SimpleNamespace(read=lambda segment, _, into: operator.setitem(into, slice(None), segment.data))
    is_garbage, _ = collector.trace(device, segments, blocks, handles[:1].astype(np.uint32))
    assert set(np.flatnonzero(~is_garbage)) == set(live) and is_garbage.any()


@va.task
async def cell_later(cells: Cells, index: int) -> int:
    await va.yield_now()
    return cells[index]


@pytest.mark.parametrize("scope", ["lane", "subgroup"])
@pytest.mark.parametrize("raiser", ["itself", "its child", "the child that it awaits"])
def test_a_task_that_keeps_failing_leaves_no_chain_of_groups(scope, raiser):
    @va.task(scope=scope)
    async def fail(cells: Cells) -> None:
        index = len(cells) + (va.subgroup.lane if scope == "subgroup" else 0)
        async with va.TaskGroup() as group:
            handle = group.spawn(cell_later(cells, 0 if raiser == "itself" else len(cells)))
            if raiser != "its child":
                await handle
        cells[index] = 1

    @va.task
    async def catch(cells: Cells, rounds: int) -> int:
        caught = 0
        for _ in range(rounds):
            try:
                async with va.TaskGroup() as group:
                    group.spawn(fail(cells))
            except IndexError:
                caught += 1
        return caught

    with va.Executor("simulator", 4, 1, memory=MEMORY) as executor:
        assert executor.run(catch(executor.zeros(3, int), 400)) == 400

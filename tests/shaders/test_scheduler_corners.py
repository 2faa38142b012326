"""Paths of the scheduler that need a particular simulator to be reached, so the conformance suite cannot hold them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from vkasync.device import tuning


@va.task
async def stir(n: int) -> int:
    total = 1
    for _ in range(n):
        for j in range(n):
            total = (total * 3 + (total >> 5) + j) & 0xFFFF
    return total


@va.task
async def stir_or_fail(sizes: va.Array[int], i: int) -> int:
    if sizes[i] < 0:
        raise ValueError("negative")
    return await stir(sizes[i])


@va.task
async def stir_all(sizes: va.Array[int]) -> int:
    return await va.sum(stir_or_fail(sizes, i) for i in range(len(sizes)))


def test_a_slow_item_does_not_hold_up_its_pool_when_dispatches_end():
    sizes = np.full(2000, 2, np.int32)
    sizes[1], sizes[-5] = 1 << 30, -1
    with va.Executor("simulator", 4, 3, slice_ms=1) as executor:
        with pytest.raises(ValueError, match="negative"):
            executor.run(stir_all(sizes), timeout=60)
        assert executor.stats.dispatches > 10


@va.task
async def grind(kind: va.Const[int], value: int, rounds: int) -> int:
    for _ in range(rounds):
        value = va.i32((value ^ value >> 7) * (2 * kind + 3) + 1)
    if kind == 3:
        raise ValueError("found")
    return value


@va.task
async def grind_by_kind(kinds: va.Array[int], i: int, rounds: int) -> int:
    for kind in va.static_range(4):
        if kinds[i] == kind:
            return await grind(kind, i, rounds)
    return 0


@va.task
async def grind_all(kinds: va.Array[int], rounds: int) -> int:
    return await va.sum(grind_by_kind(kinds, i, rounds) for i in range(len(kinds)))


@pytest.mark.parametrize("later_kinds", [3, 1], ids=["regrouping", "no longer regrouping"])
def test_a_rare_kind_does_not_starve_on_a_teams_shelf(later_kinds):
    kinds = np.random.default_rng(0).integers(0, 3, 30_000, np.int32)
    kinds[2000:] %= later_kinds
    kinds[1700] = 3
    with va.Executor("simulator", 16, 4, seed=2, slice_ms=None) as executor:
        with pytest.raises(ValueError, match="found"):
            executor.run(grind_all(kinds, 130))
        assert executor.stats.tasks < len(kinds)


@va.task
async def receive(channel: va.Channel[int]) -> None:
    await channel.recv()


@va.task
async def all_receive(count: int) -> None:
    channels = va.channels(int, count)
    await va.each(receive(channels[i]) for i in range(count))


@pytest.mark.parametrize("count", [170, 225, 280])
def test_a_range_that_finds_no_memory_to_spread_makes_no_race(count):
    with va.Executor("simulator", 4, 1, 1 << 16) as executor, pytest.raises((va.Deadlock, va.OutOfFrames)):
        executor.run(all_receive(count))


@va.task
async def with_large_frame(inbox: va.Channel[int], outbox: va.Channel[int], delay: int) -> int:
    await va.yield_now()
    received = va.local(int, 28)
    for turn in range(6):
        for _ in range((turn + delay) % 5):
            await va.yield_now()
        received[turn] += await inbox.recv()
        await outbox.send(turn)
    total = 0
    for place in range(28):
        total += received[place]
    return total


@va.task
async def with_small_frame(inbox: va.Channel[int], outbox: va.Channel[int], delay: int) -> int:
    total = 0
    for turn in range(6):
        for _ in range(delay):
            await va.yield_now()
        await outbox.send(turn)
        total += await inbox.recv()
    return total


@va.task
async def unequal_pair(first_delay: int, second_delay: int) -> int:
    there, back = va.Channel[int](0), va.Channel[int](0)
    large, small = await va.join(
        with_large_frame(there, back, first_delay), with_small_frame(back, there, second_delay)
    )
    return large + small


@va.task
async def unequal_pairs(delay: int) -> int:
    return await va.sum(unequal_pair(i, delay) for i in range(3))


def test_a_directly_parked_receiver_whose_caller_has_left_the_stack(monkeypatch):
    monkeypatch.setattr(
        tuning, "SIMULATOR", replace(tuning.SIMULATOR, least_fuel=1, quantum=4, stack_words=16)
    )
    for seed in range(13):
        with va.Executor("simulator", 4, 1 + seed % 3, seed=seed) as executor:
            assert executor.run(unequal_pairs(seed)) == 3 * 2 * sum(range(6))
            assert executor.stats.live_frames == 0


@va.task
async def branch(group: va.TaskGroup, leaves: va.Array[int], depth: int) -> None:
    if depth == 0:
        va.atomic_add(leaves, 0, 1)
        return
    for _ in range(4):
        group.spawn(branch(group, leaves, depth - 1))


@va.task
async def search(leaves: va.Array[int], depth: int) -> int:
    async with va.TaskGroup() as group:
        group.spawn(branch(group, leaves, depth))
    return leaves[0]


@pytest.mark.parametrize("workgroups", [1, 3])
def test_a_search_that_spawns_fits_where_it_would_depth_first(workgroups):
    """Oldest first, all 4,096 leaves would wait at once, in 64 bytes or more each."""
    with va.Executor("simulator", 4, workgroups, memory=128 << 10) as executor:
        assert executor.run(search(np.zeros(1, np.int32), 6)) == 4**6


@va.task
async def count_one(counts: va.Array[int], which: int) -> None:
    await va.yield_now()
    va.atomic_add(counts, which, 1)


@va.task
async def spawn_from_outside(group: va.TaskGroup, counts: va.Array[int], delay: int) -> None:
    while va.atomic_load(counts, 0) == 0:
        await va.yield_now()
    for _ in range(delay):
        await va.yield_now()
    try:
        group.spawn(nothing())
    except RuntimeError:
        return


@va.task
async def nothing() -> None:
    pass


@va.task
async def end_a_group(counts: va.Array[int], delay: int) -> None:
    async with va.TaskGroup() as outer, va.TaskGroup() as inner:
        inner.spawn(count_one(counts, 0))
        outer.spawn(spawn_from_outside(inner, counts, delay))


@va.task
async def bits_in_new_arrays(arrays: int) -> int:
    array = va.alloc(int, 30)
    if arrays == 0:
        for _ in range(60):
            await va.yield_now()
    bits = await bits_in_new_arrays(arrays - 1) if arrays else 0
    for value in array:
        bits |= value
    return bits


@va.task
async def reuse_a_groups_memory(counts: va.Array[int], delay: int) -> int:
    await end_a_group(counts, delay)
    return await bits_in_new_arrays(12)


def test_a_spawn_as_a_group_ends_leaves_its_memory_alone():
    for seed in (*range(4, 480, 8), *range(7, 480, 8)):  # these schedules stall a worker for long
        with va.Executor("simulator", 4, 3, seed=seed) as ex:
            assert ex.run(reuse_a_groups_memory(np.zeros(1, np.int32), seed // 8 % 4), timeout=60) == 0


@va.task
async def stir_beside(words: int, sizes: va.Array[int]) -> int:
    held = va.alloc(int, words)
    return await stir_all(sizes) + held[0]


def test_a_block_of_half_the_memory_does_not_stop_work_from_spreading():
    with va.Executor("simulator", 4, 3, memory=1 << 19) as executor:
        for _ in range(2):  # the heap grows in the first run, and is large enough in the second
            assert executor.run(stir_beside(33_000, np.full(100, 4, np.int32))) == 100 * executor.run(stir(4))
        assert executor.stats.steals >= 4


@va.task(scope="subgroup")
async def stir_together(rounds: int) -> int:
    total = va.subgroup.lane
    for _ in range(rounds):
        total = (total * 3 + 1) & 0xFFFF
    return va.subgroup.max(total)


@va.task
async def long_phases(rounds: int) -> int:
    total = 0
    for _ in range(4):
        total += await va.sum(stir_together(rounds) for _ in range(3))
    return total


def test_the_range_after_a_phase_of_many_rounds_is_spread_at_once(tmp_path):
    with va.Executor("simulator", 4, 4, trace=tmp_path / "trace.json") as executor:
        assert executor.run(long_phases(2000)) == 12 * executor.run(stir_together(2000))
        assert executor.stats.steals >= 4  # these count invitations too
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert not [each for each in events if each["name"] == "steal"]

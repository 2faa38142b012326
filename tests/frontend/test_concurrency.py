"""Corners of the concurrent language that depend on the compiler, and not on the schedule."""

import enum
from typing import NamedTuple

import vkasync as va
from tests.frontend.language_cases import Cases

# Lavapipe takes minutes to compile programs of this size, and the conformance suite covers the drivers.
plain, cancelling, escaping = (Cases(device="simulator", subgroup_size=4) for _ in range(3))


class Colour(enum.Enum):
    RED = "r"
    BLUE = "b"


class Wide(NamedTuple):
    big: va.i64
    flag: bool
    colour: Colour
    view: va.Array[int]


@va.task
async def echo(x: int) -> int:
    return x


@va.task
async def take(channel: va.Channel[int]) -> int:
    return await channel.recv()


@va.task
async def store_later(gate: va.Event, source: va.Array[int], out: va.Array[int], index: int) -> None:
    await gate.wait()
    out[index] = source[0]


@plain.raises(va.ChannelClosed)
async def a_variable_changes_type_inside_try(one: int, a: va.Array[int]) -> None:
    lock, channel = va.Lock(), va.Channel[int](0)
    channel.close()
    async with lock:
        try:
            mean = 0
            shifted = mean + one  # an integer at first sight, so the compiler starts the task again here
            mean += 0.5
            assert shifted == 1
            await channel.recv()
        except va.ChannelClosed:
            a[0] = 7
    assert a[0] == 7 and not lock.locked()
    await channel.recv()  # no handler is left over from the first pass


@plain.add
async def jumps_release_locks(one: int, a: va.Array[int]) -> None:
    lock, seats = va.Lock(), va.Semaphore(one)
    for i in range(3 * one):
        async with lock, seats:
            try:
                if i == 0:
                    continue
                if i == 1:
                    break
            finally:
                a[0] += 1
    assert a[0] == 2 and not lock.locked() and not seats.locked()


@va.task
async def return_from_group(a: va.Array[int], gate: va.Event) -> int:
    async with va.TaskGroup() as group:
        group.spawn(store_later(gate, a[9:], a, 0))
        try:
            return a[1]
        finally:
            a[1] = -1
            gate.set()


@plain.add
async def return_waits_for_the_group(one: int, a: va.Array[int]) -> None:
    assert await return_from_group(a, va.Event()) == 1
    assert a[0] == 9


@plain.add
async def closed_leaves_a_range(one: int, a: va.Array[int]) -> None:
    channel = va.Channel[int](4)
    await va.each(channel.send(i) for i in range(4 * one))
    channel.close()
    assert await va.sum(take(channel) for _ in range(one)) < 4
    try:
        a[0] = 1 + await va.sum(take(channel) for _ in range(3) for _ in range(9 * one))
    except va.ChannelClosed:
        a[1] = 0
    assert a[0] == a[1] == 0


@plain.add
async def any_awaitable_can_be_spawned(one: int, a: va.Array[int]) -> None:
    small, channel = va.local(int, 3), va.Channel[int](0)
    small[2] = 5
    async with va.TaskGroup() as group:
        total = group.spawn(va.sum(echo(small[i]) for i in range(3 * one)))
        pair = group.spawn(va.join(channel.recv(), echo(one)))
        group.spawn(channel.send(await total))
    assert await pair == (5, 1)


@plain.add
async def items_keep_every_part(one: int, a: va.Array[int]) -> None:
    channel, ticks = va.Channel[Wide](one), va.Channel[None](2)
    await channel.send(Wide(va.i64(one) << 40, True, Colour.BLUE, a[3:5]))
    item = await channel.recv()
    assert item.big >> 40 == 1 and item.flag and item.colour is Colour.BLUE
    assert len(item.view) == 2 and item.view[1] == 4
    await ticks.send(None)
    ticks.close()
    async for _ in ticks:
        a[0] += 1
    else:
        a[0] += 10
    assert a[0] == 11


@plain.add
async def objects_compare_by_identity(one: int, a: va.Array[int]) -> None:
    events, lock = va.events(2), va.Lock()
    assert events[one] is events[-1] and events[0] != events[one]
    assert events[one] in (events[0], events[1]) and lock != events[0]


@plain.raises(ValueError, "Channel.* is the zero that va.select gives")
async def a_zero_channel_is_not_used(one: int, a: va.Array[int]) -> None:
    ready = va.Event()
    ready.set()
    _, reply = await va.select(va.Channel[va.Channel[int]](0).recv(), ready.wait())
    await take(reply)


@plain.raises(ValueError, "capacity must be from 0")
async def a_negative_capacity(one: int, a: va.Array[int]) -> None:
    va.Channel[int](-one).close()


@plain.raises(IndexError, "index 2 is out of range")
async def a_bad_index_into_a_set(one: int, a: va.Array[int]) -> None:
    va.events(2)[2 * one].set()


@plain.raises(RuntimeError, "group has ended")
async def spawning_after_the_block(one: int, a: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        pass
    group.spawn(echo(one))


@va.task
async def give_up() -> int:
    raise va.CancelledError


@va.task
async def catch_own_cancellation() -> int:
    try:
        return await give_up()
    except va.CancelledError:
        return 7


def test_a_raised_cancelled_error_is_caught_where_nothing_cancels():
    assert va.run(catch_own_cancellation()) == 7


@va.task
async def poll(lock: va.Lock, started: va.Event, kind: int) -> None:
    """The runtime suspends it in every round, so its loops are never preempted."""
    if kind == 0:
        while True:
            started.set()
    while not lock.locked():
        if kind:
            started.set()


@cancelling.add
async def loops_of_plain_methods_can_be_cancelled(one: int, a: va.Array[int]) -> None:
    for kind in range(2 * one):
        started = va.Event()
        async with va.TaskGroup() as group:
            group.spawn(poll(va.Lock(), started, kind))
            await started.wait()
            group.cancel()


@cancelling.add
async def closed_in_a_selected_call_is_caught(one: int, a: va.Array[int]) -> None:
    channel = va.Channel[int](0)
    channel.close()
    try:
        await va.select(va.Event().wait(), take(channel))
    except va.ChannelClosed:
        a[0] = 7
    assert a[0] == 7


@cancelling.add
async def selects_nest(one: int, a: va.Array[int]) -> None:
    idle = va.Channel[int](0)
    index, (inner, value) = await va.select(va.Event().wait(), va.select(idle.recv(), take(idle), echo(one)))
    assert (index, inner, value) == (1, 2, 1)


@cancelling.add
async def an_exception_cancels_the_group_that_it_leaves(one: int, a: va.Array[int]) -> None:
    try:
        async with va.TaskGroup() as group:
            group.spawn(store_later(va.Event(), a, a, 1))
            raise va.ChannelClosed
    except va.ChannelClosed:
        a[0] = 7
    assert a[0] == 7 and a[1] == 1


@cancelling.raises(
    va.Deadlock,
    r"(?s)(?=.*3 tasks in take wait for an item from a channel)(?=.*waits for the tasks of its group)"
    r"(?=.*waits for a task or room in a channel\n +await va.select\(handle)",
)
async def a_deadlock_names_every_kind_of_wait(one: int, a: va.Array[int]) -> None:
    idle = va.Channel[int](0)
    async with va.TaskGroup() as group:
        group.spawn(stall(group.spawn(va.sum(take(idle) for _ in range(3)))))


@va.task
async def stall(handle: va.Handle[int]) -> None:
    await va.select(handle, va.Channel[int](0).send(1))


@cancelling.add
async def clean_up_may_select_and_spawn(one: int, a: va.Array[int]) -> None:
    started = va.Event()
    async with va.TaskGroup() as group:
        handle = group.spawn(tidy(started, a))
        await started.wait()
        group.cancel()
    assert await handle == 7 and a[0] == 6


@va.task
async def tidy(started: va.Event, a: va.Array[int]) -> int:
    try:
        started.set()
        await va.each(va.Event().wait() for _ in range(5))
    except va.CancelledError:
        return 7
    finally:
        index, value = await va.select(va.sleep(1e6), va.sum(echo(i) for i in range(4)))
        a[0] = index * value
    return -1


@escaping.add
async def each_round_lends_its_own_array(one: int, a: va.Array[int]) -> None:
    gate = va.Event()
    async with va.TaskGroup() as group:
        for i in range(3 * one):
            own = va.local(int, 2)
            own[1] = 10 + i
            group.spawn(store_later(gate, own[1:], a, i))
        gate.set()
    assert (a[0], a[1], a[2]) == (10, 11, 12)


@escaping.add
async def a_channel_from_the_round_before_is_lent(one: int, a: va.Array[int]) -> None:
    channel = va.Channel[int](1)
    await channel.send(10)
    for i in range(3 * one):
        async with va.TaskGroup() as group:
            handle = group.spawn(take(channel))
            channel = va.Channel[int](1)
            await channel.send(11 + i)
        assert await handle == 10 + i


@escaping.add
async def a_handle_is_carried_round_a_loop(one: int, a: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        before = group.spawn(echo(0))
        for i in range(1, 4 * one):
            now = group.spawn(echo(i))
            assert await before == i - 1
            before = now


@plain.each()
def test_without_cancellation(which):
    plain.check(which)


@cancelling.each()
def test_with_cancellation(which):
    cancelling.check(which)


@escaping.each()
def test_escapes(which):
    escaping.check(which)

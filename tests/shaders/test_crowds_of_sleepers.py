"""Many open timeouts or sleeps hold up neither one another nor other tasks."""

import time

import pytest

import vkasync as va

PATIENCE = 300
LONG = 1e4  # seconds


@va.task
async def all_open(count: int, tally: va.Array[int]) -> None:
    while va.atomic_load(tally, 0) < count:
        await va.yield_now()
    await va.sleep(1e-6)  # a sleep counts only from the next dispatch


@va.task
async def link(turns: va.Events, place: int, step: int, selects: bool, tally: va.Array[int]) -> None:
    va.atomic_add(tally, 0, 1)
    if selects:
        await va.select(turns[place].wait(), va.sleep(LONG))
    else:
        async with va.timeout(LONG - place):
            await turns[place].wait()
    va.atomic_add(tally, 1, 1)
    turns[(place + step) % len(turns)].set()


@va.task
async def chain(count: int, step: int, selects: bool, tally: va.Array[int]) -> int:
    """The waits end one after another. Gives how many ended."""
    turns = va.events(count)
    async with va.TaskGroup() as group:
        for place in range(count):
            group.spawn(link(turns, place, step, selects, tally))
        await all_open(count, tally)
        turns[0].set()
    return tally[1]


@pytest.mark.parametrize(("step", "selects"), [(1, False), (-1, False), (37, True)])
def test_the_work_grows_in_step_with_the_open_timeouts(step, selects):
    dispatches = []  # each does the same amount of simulated work
    with va.Executor("simulator", 4, workgroups=1) as ex:
        for count in (60, 240):
            before = ex.stats.dispatches
            assert ex.run(chain(count, step, selects, ex.zeros(2, int)), timeout=PATIENCE) == count
            dispatches.append(ex.stats.dispatches - before)
            assert ex.stats.live_frames == 0
    assert dispatches[1] < 4.6 * dispatches[0]


@va.task
async def expires(never: va.Event, seconds: float) -> int:
    try:
        async with va.timeout(seconds):
            await never.wait()
    except TimeoutError:
        return 1
    return 0


@va.task
async def short_among_long(count: int, seconds: float) -> int:
    """The short ones must end, whomever they doze with. Then the rest are cancelled."""
    never = va.Event()
    async with va.TaskGroup() as group:
        for _ in range(count):
            group.spawn(expires(never, LONG))
        expired = await va.sum(expires(never, seconds * (1 + each / count)) for each in range(count))
        group.cancel()
    return expired


@pytest.mark.parametrize("seed", [1, 2])
def test_timeouts_in_a_crowd_expire_and_not_early(seed):
    with va.Executor("simulator", 4, workgroups=2, seed=seed) as ex:
        ex.run(short_among_long(0, 0.0))
        started = time.perf_counter()
        assert ex.run(short_among_long(60, 1.0), timeout=PATIENCE) == 60
        assert time.perf_counter() - started > 1.98 and ex.stats.live_frames == 0

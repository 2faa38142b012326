"""A large backlog of spawned tasks neither fills the memory nor buries the tasks that would end it."""

import pytest

import vkasync as va

PATIENCE = 120
ENDLESS = 60  # levels of a binary tree


@pytest.fixture(params=[None, 1, 2])
def ex(request):
    with va.Executor("simulator", 4, workgroups=2, seed=request.param) as executor:
        yield executor


@va.task
async def visit(group: va.TaskGroup, depth: int, seen: va.Array[int]) -> None:
    va.atomic_add(seen, 0, 1)
    if depth:
        group.spawn(visit(group, depth - 1, seen))
        group.spawn(visit(group, depth - 1, seen))


@va.task
async def until_enough(seen: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(visit(group, ENDLESS, seen))
        while va.atomic_load(seen, 0) < 1000:
            await va.yield_now()
        group.cancel()


@va.task
async def until_a_timeout(seen: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(visit(group, ENDLESS, seen))
        while va.atomic_load(seen, 0) < 1000:
            pass
        try:
            async with va.timeout(1e-6):
                while len(seen):
                    pass
        except TimeoutError:
            group.cancel()


@pytest.mark.parametrize("task", [until_enough, until_a_timeout])
def test_a_search_does_not_bury_what_would_stop_it(ex, task):
    seen = ex.zeros(1, int)
    ex.run(task(seen), timeout=PATIENCE)
    assert 1000 <= seen[0] < 5000 and ex.stats.live_frames == 0


@va.task
async def tree(depth: int) -> None:
    if depth:
        async with va.TaskGroup() as group:
            group.spawn(tree(depth - 1))
            group.spawn(tree(depth - 1))


def test_recursion_through_groups_does_not_hold_the_whole_tree():
    peaks = []
    for depth in (11, 13):
        with va.Executor("simulator", 4, workgroups=1) as ex:
            ex.run(tree(depth), timeout=PATIENCE)
            peaks.append(ex.stats.peak_memory)
    assert peaks[1] < 2 * peaks[0]

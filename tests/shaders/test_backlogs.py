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


@va.task
async def spins_until_enough(seen: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(visit(group, ENDLESS, seen))
        while va.atomic_load(seen, 0) < 1000:
            pass
        group.cancel()


@va.task
async def until_woken_often(seen: va.Array[int]) -> None:
    counts = va.Channel[int](1)

    async def report() -> None:
        while True:
            await counts.send(va.atomic_load(seen, 0))

    async with va.TaskGroup() as group:
        group.spawn(report())
        group.spawn(visit(group, ENDLESS, seen))
        while await counts.recv() < 1000:
            pass
        group.cancel()


@pytest.mark.parametrize("task", [until_enough, until_a_timeout, spins_until_enough, until_woken_often])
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


@va.task
async def tree_that_yields(depth: int) -> None:
    async def node(group: va.TaskGroup, below: int) -> None:
        if below:
            group.spawn(node(group, below - 1))
            group.spawn(node(group, below - 1))
        await va.yield_now()

    async with va.TaskGroup() as group:
        group.spawn(node(group, depth))


@pytest.mark.parametrize("task", [tree, tree_that_yields])
def test_a_search_through_groups_does_not_hold_the_whole_tree(task):
    peaks = []
    for depth in (11, 13):
        with va.Executor("simulator", 4, workgroups=1) as ex:
            ex.run(task(depth), timeout=PATIENCE)
            peaks.append(ex.stats.peak_memory)
    assert peaks[1] < 2 * peaks[0]


@va.task
async def counted_tree(depth: int, seen: va.Array[int]) -> None:
    """Counts the nodes that have started, those that are open, and the most that were."""
    va.atomic_add(seen, 0, 1)
    va.atomic_max(seen, 2, va.atomic_add(seen, 1, 1))
    if depth:
        async with va.TaskGroup() as group:
            group.spawn(counted_tree(depth - 1, seen))
            group.spawn(counted_tree(depth - 1, seen))
    va.atomic_add(seen, 1, -1)


def test_a_search_stays_deep_from_one_dispatch_to_the_next():
    with va.Executor("simulator", 4, workgroups=1, slice_ms=5) as ex:
        ex.run(counted_tree(13, seen := ex.zeros(3, int)), timeout=PATIENCE)
        assert ex.stats.dispatches > 500 and seen[2] < 1000


@va.task
async def cancels_a_tree(seen: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(counted_tree(ENDLESS, seen))
        while va.atomic_load(seen, 0) < 1000:
            await va.yield_now()
        group.cancel()


@pytest.mark.parametrize("seed", [None, 3, 6])
def test_cancelling_catches_up_with_recursion_through_groups(seed):
    with va.Executor("simulator", 16, workgroups=3, slice_ms=1000, seed=seed) as ex:
        ex.run(cancels_a_tree(seen := ex.zeros(3, int)), timeout=PATIENCE)
        assert seen[0] < 3000 and ex.stats.live_frames == 0


@pytest.mark.parametrize(("workgroups", "slice_ms"), [(1, 1000), (2, 5)])
def test_recursion_through_groups_narrows_where_a_path_for_each_lane_would_not_fit(workgroups, slice_ms):
    with va.Executor("simulator", 16, workgroups, memory=workgroups << 17, slice_ms=slice_ms) as ex:
        ex.run(cancels_a_tree(seen := ex.zeros(3, int)), timeout=PATIENCE)
        assert seen[0] >= 1000 and ex.stats.live_frames == 0


@va.task
async def tree_beside_a_loop(depth: int, seen: va.Array[int]) -> None:
    async with va.TaskGroup() as group:
        group.spawn(counted_tree(depth, seen))
        while va.atomic_load(seen, 0) < (2 << depth) - 1:
            pass


def test_a_narrow_worker_goes_on_beside_a_task_that_never_leaves_its_lane():
    with va.Executor("simulator", 4, workgroups=1, memory=1 << 16) as ex:
        ex.run(tree_beside_a_loop(8, seen := ex.zeros(3, int)), timeout=PATIENCE)
        assert seen[0] == 511


@va.task
async def spins_beside(has_jobs: bool, count: int, held: int, seen: va.Array[int]) -> int:
    """It holds memory, and keeps its lane until so many jobs, or nodes of a tree, have been counted."""
    arrays = [va.alloc(int, 4000) for _ in range(held)]

    async def job() -> None:
        for _ in range(200):
            va.atomic_add(seen, 1, 1)
        va.atomic_add(seen, 0, 1)

    async def heartbeat() -> None:
        while va.atomic_load(seen, 0) < count:
            async with va.timeout(1e4):
                await va.yield_now()

    async with va.TaskGroup() as group:
        if has_jobs:
            for _ in range(2):
                group.spawn(heartbeat())
            for _ in range(5):
                await va.yield_now()
            for _ in range(count):
                group.spawn(job())
        else:
            group.spawn(counted_tree(count.bit_length() - 1, seen))
        while va.atomic_load(seen, 0) < count:
            pass
    return len(arrays)


@pytest.mark.parametrize(("has_jobs", "count", "slower"), [(True, 300, 3), (False, 1023, 8)])
def test_a_narrow_worker_does_not_wait_for_a_task_that_waits_for_the_backlog(has_jobs, count, slower):
    dispatches = []
    for held in (0, 36):  # more than half of the memory
        with va.Executor("simulator", 8, workgroups=1, memory=1 << 20) as ex:
            assert ex.run(spins_beside(has_jobs, count, held, ex.zeros(3, int)), timeout=PATIENCE) == held
            dispatches.append(ex.stats.dispatches)
    assert dispatches[1] < slower * dispatches[0]


@va.task
async def messages_beside_pollers(polls: va.Array[int]) -> None:
    messages = va.Channel[int](1)

    async def poll() -> None:
        while True:
            va.atomic_add(polls, 0, 1)
            await va.yield_now()

    async def send() -> None:
        for number in range(100):
            await messages.send(number)

    async with va.TaskGroup() as group:
        for _ in range(200):
            group.spawn(poll())
        group.spawn(send())
        for _ in range(100):
            await messages.recv()
        group.cancel()


def test_a_woken_task_does_not_wait_for_all_that_yield():
    with va.Executor("simulator", 4, workgroups=1) as ex:
        ex.run(messages_beside_pollers(polls := ex.zeros(1, int)), timeout=PATIENCE)
        assert polls[0] < 10_000


@va.task
async def beside_loops_over_groups(count: int, tally: va.Array[int]) -> None:
    start = va.Event()

    async def job() -> None:
        va.atomic_add(tally, 0, 1)
        await start.wait()
        va.atomic_add(tally, 1, 1)

    async def service() -> None:
        while va.atomic_load(tally, 1) < count:
            await tree(1)

    async with va.TaskGroup() as group:
        for _ in range(count):
            group.spawn(job())
        while va.atomic_load(tally, 0) < count:
            await va.yield_now()
        start.set()
        for _ in range(16):
            group.spawn(service())


def test_loops_over_groups_do_not_bury_a_backlog():
    with va.Executor("simulator", 4, workgroups=1) as ex:
        ex.run(beside_loops_over_groups(1000, ex.zeros(2, int)), timeout=PATIENCE)
        assert ex.stats.tasks < 10_000


@va.task
async def respawn(group: va.TaskGroup) -> None:
    group.spawn(respawn(group))


@va.task
async def yields_beside_respawning() -> int:
    async with va.TaskGroup() as group:
        for _ in range(16):
            group.spawn(respawn(group))
        for _ in range(3):
            await va.yield_now()
        group.cancel()
    return 1


def test_a_task_that_yields_has_its_turn_in_dispatches_of_one_round():
    with va.Executor("simulator", 4, workgroups=1, slice_ms=0.001) as ex:
        assert ex.run(yields_beside_respawning(), timeout=PATIENCE) == 1


@va.task
async def yielding_leaves(depth: int) -> None:
    if depth:
        await va.join(yielding_leaves(depth - 1), yielding_leaves(depth - 1))
    else:
        await va.yield_now()


@va.task
async def in_a_group(depth: int) -> None:
    async with va.TaskGroup() as group:
        group.spawn(yielding_leaves(depth))


def test_tasks_that_yield_come_before_new_forks():
    peaks = []
    for task in (yielding_leaves, in_a_group):
        with va.Executor("simulator", 4, workgroups=1) as ex:
            ex.run(task(11), timeout=PATIENCE)
            peaks.append(ex.stats.peak_memory)
    assert peaks[1] < 2 * peaks[0]

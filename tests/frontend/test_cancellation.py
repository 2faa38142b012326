"""What a failure or a timeout cancels, and in which order. Their races are conformance cases."""

import asyncio

import numpy as np
import pytest

import vkasync as va

Cells = va.Array[int]


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


def note(cells, digit):
    cells[0] = cells[0] * 10 + digit


@va.task
async def fail(yields: int) -> int:
    for _ in range(yields):
        await va.yield_now()
    raise KeyError(yields)


@va.task
async def spin(cells: Cells) -> int:
    while va.atomic_load(cells, 1) == 0:
        pass
    return 0


@va.task
async def tree(cells: Cells, depth: int) -> int:
    if depth == 0:
        return cells[1 + va.atomic_add(cells, 0, 1) // 20]  # the twenty-first leaf fails
    a, b = await va.join(tree(cells, depth - 1), tree(cells, depth - 1))
    return a + b


@va.task
async def invert(cells: Cells, i: int) -> int:
    return cells[1] + 1 // (i - 7)


@va.task
async def without_waits(mode: int, cells: Cells) -> int:
    try:
        if mode == 0:
            await va.join(spin(cells), fail(2))
        elif mode == 1:
            await tree(cells, 28)
        else:
            await va.sum(invert(cells, i) for i in range(2**31 - 1 if mode == 2 else 5))
    except KeyError as error:
        return error.args[0]
    except (IndexError, ZeroDivisionError):
        return -mode
    return 0


def test_a_failure_ends_siblings_that_never_wait(ex):
    """The tree has 2**28 leaves, and the first sum 2**31 items."""
    assert [ex.run(without_waits(mode, np.zeros(2, np.int32)), timeout=60) for mode in range(4)] == [
        2,
        -1,
        -2,
        0,
    ]


@va.task
async def report_at_end(reports: va.Channel[int]) -> int:
    try:
        await va.Event().wait()
        return 0
    finally:
        await reports.send(1)


@va.task
async def fail_beside(reports: va.Channel[int]) -> None:
    await va.join(report_at_end(reports), fail(2))


@va.task
async def listen(reports: va.Channel[int], cells: Cells) -> None:
    try:
        async for digit in reports:
            note(cells, digit)
    except va.CancelledError:
        note(cells, 2)
        raise


@va.task
async def count_in_try(cells: Cells, rounds: int) -> None:
    """With no rounds it counts for ever."""
    try:
        va.atomic_store(cells, 1, 1)
        while va.atomic_add(cells, 1, 1) != rounds:
            pass
        note(cells, 7)
    finally:
        note(cells, 8)


@va.task
async def until_counting(cells: Cells) -> None:
    while va.atomic_load(cells, 1) == 0:
        await va.yield_now()


@va.task
async def fail_once_counting(cells: Cells) -> None:
    await until_counting(cells)
    await fail(0)


@va.task
async def scenario(mode: int, cells: Cells) -> None:
    reports = va.Channel[int]()
    try:
        if mode == 0:  # the listener is cancelled only once the inner join has ended
            await va.join(listen(reports, cells), fail_beside(reports))
        elif mode == 1:  # a group's block is cancelled too, and the handle keeps the exception
            async with va.TaskGroup() as group:
                group.spawn(fail(2))
                await listen(reports, cells)
        elif mode == 5:  # a failure interrupts a loop inside `try`, also in a nested scope
            await va.join(va.select(count_in_try(cells, 0), va.Event().wait()), fail_once_counting(cells))
        elif mode == 6:  # a request does not
            await va.select(count_in_try(cells, 600), until_counting(cells))
        else:
            async with va.timeout(0.0 if mode == 2 else 1e6):
                try:
                    async with va.timeout(1e-4 if mode == 3 else 1e6):
                        await (va.yield_now() if mode == 4 else listen(reports, cells))
                except TimeoutError:
                    note(cells, 5)
                note(cells, 6)
    except KeyError:
        note(cells, 3)
    except TimeoutError:
        note(cells, 4)


@pytest.mark.parametrize(("mode", "notes"), [(0, 123), (1, 23), (2, 4), (3, 256), (4, 6), (5, 83), (6, 78)])
def test_order_of_events(ex, mode, notes):
    cells = np.zeros(2, np.int32)
    ex.run(scenario(mode, cells), timeout=60)
    assert cells[0] == notes


async def wait_in_finally(api, first, second):
    try:
        await api.sleep(first)
    finally:
        await api.Event().wait() if second < 0 else await api.sleep(second)


async def clean_up_under_timeouts(api, mode):
    """`api` is vkasync or asyncio."""
    steps = 0
    try:
        async with api.timeout(0 if mode == 3 else 0.3 if mode < 7 else 1e6):
            if mode == 0:  # it has begun before the time is up
                await wait_in_finally(api, 0, -1)
            elif mode == 1:  # the timeout that has led to it does not interrupt it
                try:
                    await api.sleep(1e6)
                except asyncio.CancelledError:
                    steps += 1
                    raise
                finally:
                    await wait_in_finally(api, 0.05, 0.05)
                    steps += 10
            elif mode in (2, 3):  # but another does, whether that is further out or further in
                async with api.timeout(0 if mode == 2 else 0.3):
                    await wait_in_finally(api, 1e6, -1)
            elif mode == 4:
                try:
                    raise KeyError
                except BaseException:
                    steps += 1
                    await api.Event().wait()
            elif mode == 5:  # in a task that has been cancelled
                async with api.TaskGroup() as group:
                    handle = group.spawn(wait_in_finally(api, 1e6, -1))
                    await api.sleep(0.01)
                    handle.cancel()
            elif mode == 6:
                async with api.timeout(0):
                    try:
                        steps += 1
                    finally:
                        await api.Event().wait()
            else:
                await wait_in_finally(api, 0, 0.01)
    except TimeoutError:
        steps += 100
    return steps


@va.task
async def under_timeouts(mode: int) -> int:
    return await clean_up_under_timeouts(va, mode)


@pytest.mark.parametrize(("mode", "steps"), list(enumerate([100, 111, 100, 100, 101, 100, 101, 0])))
def test_a_timeout_interrupts_clean_up_code_as_in_asyncio(ex, mode, steps, monkeypatch):
    monkeypatch.setattr(asyncio.TaskGroup, "spawn", asyncio.TaskGroup.create_task, raising=False)
    assert asyncio.run(clean_up_under_timeouts(asyncio, mode)) == steps
    assert ex.run(under_timeouts(mode), timeout=60) == steps


@va.task
async def stuck_after_its_timeout() -> None:
    async with va.timeout(0.01):
        try:
            await va.Event().wait()
        finally:
            await va.Event().wait()


def test_clean_up_code_that_no_timeout_is_left_for_is_a_deadlock(ex):
    with pytest.raises(va.Deadlock):
        ex.run(stuck_after_its_timeout(), timeout=60)


@va.task
async def waits_only_in_clean_up() -> bool:
    try:
        async with va.timeout(0.02):
            while True:
                try:
                    pass
                finally:
                    await va.sleep(0.001)
    except TimeoutError:
        return True


def test_a_sibling_does_not_use_up_a_timeout(ex):
    @va.task
    async def notice(cells: va.Array[int]) -> None:
        try:
            await va.sleep(1e6)
        finally:
            await va.sleep(0)
            va.atomic_store(cells, 0, 1)

    @va.task
    async def end_later(cells: va.Array[int]) -> None:
        try:
            pass
        finally:  # no cancellation reaches this loop
            while va.atomic_load(cells, 0) == 0:
                pass
        try:
            cells[1] = 1
        finally:
            await va.Event().wait()

    @va.task
    async def main(cells: va.Array[int]) -> int:
        try:
            async with va.timeout(0.05):
                await va.join(notice(cells), end_later(cells))
        except TimeoutError:
            return cells[1]
        return -1

    assert ex.run(main(np.zeros(2, np.int32)), timeout=60) == 1


def test_a_timeout_ends_a_loop_that_waits_only_in_clean_up_code(ex):
    assert ex.run(waits_only_in_clean_up(), timeout=60)

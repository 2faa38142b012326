"""Cancellation that interrupts the loops of a subgroup task, in all its lanes or in some."""

import numpy as np
import pytest

import vkasync as va

lanes = va.subgroup


def spin(begun):
    while len(begun):
        va.atomic_store(begun, 0, 1)


@va.task
async def interrupt(begun: va.Array[int]) -> None:
    while not va.atomic_load(begun, 0):
        await va.yield_now()
    raise KeyError


@va.task(scope="subgroup")
async def some_return(begun: va.Array[int], out: va.Array[int]) -> None:
    try:
        if lanes.lane % 2:
            return
        spin(begun)
    finally:
        out[lanes.lane] = 100 + lanes.lane


@va.task(scope="subgroup")
async def some_return_without_clean_up(begun: va.Array[int], out: va.Array[int]) -> None:
    await va.yield_now()
    out[lanes.lane] = 100 + lanes.lane
    if lanes.lane % 2 == 0:
        return
    spin(begun)
    out[lanes.lane] = -1


@va.task(scope="subgroup")
async def unlike_clean_ups(begun: va.Array[int], out: va.Array[int]) -> None:
    mark = 0
    try:
        if lanes.lane == 0:
            mark = 100
        elif lanes.lane == 1:
            mark = 101
            spin(begun)
        else:
            try:
                spin(begun)
            finally:
                mark = 100 + lanes.lane
        mark = lanes.sum(mark)
    finally:
        out[lanes.lane] = mark


@va.task(scope="subgroup")
async def own_timeout(begun: va.Array[int], out: va.Array[int]) -> None:
    mark = 0
    try:
        async with va.timeout(0):
            while True:
                mark = 100 + lanes.lane
    except TimeoutError:
        pass
    out[lanes.lane] = mark
    spin(begun)


@va.task(scope="subgroup")
async def between_operations_of_the_owner(begun: va.Array[int], out: va.Array[int]) -> None:
    mark, event = 100 + lanes.lane, va.Event()
    try:
        while len(begun):
            event.set()
            va.atomic_store(begun, 0, 1)
        mark = 0
    finally:
        out[lanes.lane] = mark


@pytest.mark.parametrize("device", ["simulator", None])
@pytest.mark.parametrize(
    "task",
    [
        some_return,
        some_return_without_clean_up,
        unlike_clean_ups,
        own_timeout,
        between_operations_of_the_owner,
    ],
)
def test_each_lane_cleans_up_with_its_own_values(task, device):
    @va.task
    async def main(begun: va.Array[int], out: va.Array[int]) -> bool:
        try:
            await va.join(task(begun, out), interrupt(begun))
        except KeyError:
            return True
        return False

    with va.Executor(device) as ex:
        out = np.zeros(ex.subgroup_size, np.int32)
        assert ex.run(main(np.zeros(1, np.int32), out), timeout=60)
        assert out.tolist() == list(range(100, 100 + len(out)))
        assert ex.stats.live_frames == 0


def long_work(counts):
    try:
        va.atomic_add(counts, 0, 1)
        for _ in range(5_000 * len(counts)):
            va.atomic_add(counts, 2, 1)
    finally:
        va.atomic_add(counts, 1, 1)


@va.task(scope="subgroup")
async def raises_before(counts: va.Array[int]) -> None:
    if lanes.lane == 1:
        raise KeyError
    long_work(counts)


@va.task(scope="subgroup")
async def fails_beside(counts: va.Array[int]) -> None:
    if lanes.lane < 2:
        va.atomic_add(counts, 100 * lanes.lane + 2, 1)
    else:
        long_work(counts)


@va.task(scope="subgroup")
async def raises_after_some_have_returned(counts: va.Array[int]) -> None:
    await va.yield_now()
    if lanes.lane > 2:
        return
    if lanes.lane == 1:
        raise KeyError
    long_work(counts)


@pytest.mark.parametrize("device", ["simulator", None])
def test_lanes_clean_up_though_another_has_raised_outside_their_try(device):
    with va.Executor(device) as ex:
        cases = {raises_before: 0, fails_beside: ex.subgroup_size - 2, raises_after_some_have_returned: 2}
        for task, entered in cases.items():
            counts = ex.array(np.zeros(3, np.int32))
            with pytest.raises(LookupError):
                ex.run(task(counts), timeout=60)
            assert counts.numpy()[:2].tolist() == [entered, entered]

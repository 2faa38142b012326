"""A load that no lane reaches touches no memory. A CPU driver would crash the process."""

import numpy as np
import pytest

import vkasync as va

FAR = 10**9


@va.task(scope="subgroup")
async def around(a: va.Array[float], j: int) -> float:
    return sum(a[q] for q in (j - 1, j, j + 1) if 0 <= q < len(a))


@va.task(scope="subgroup")
async def checked(a: va.Array[float], j: int) -> float:
    return a[j] + a[j + 1] + a[j + 2]


@va.task(scope="subgroup")
async def window(a: va.Array[float], j: int) -> float:
    return va.tile.load(a, (0, j), (1, 16)).sum()


@va.task(scope="subgroup")
async def after_a_break(a: va.Array[float], j: int) -> float:
    total = 0.0
    for _ in range(3):
        if j < 0 or j >= len(a):
            break
        total += va.atomic_load(a, j)
    return total


@va.task(scope="subgroup")
async def in_scratch(a: va.Array[float], j: int) -> float:
    copy = va.subgroup.scratch(float, 24)
    for i in va.subgroup.range(24):
        copy[i] = a[i]
    va.subgroup.sync()
    return sum(copy[q] for q in (j - 1, j, j + 1) if 0 <= q < 24)


@pytest.fixture(scope="module")
def ex(needs_vulkan):
    with va.Executor(0) as executor:
        yield executor


@pytest.mark.parametrize(("task", "inside"), [(around, 3), (window, 16), (after_a_break, 3), (in_scratch, 3)])
def test_a_guard_keeps_all_lanes_from_a_load(ex, task, inside):
    ones = np.ones(24, np.float32)
    assert [ex.run(task(ones, j)) for j in (5, FAR, -FAR)] == [inside, 0, 0]


@pytest.mark.parametrize("j", [FAR, -FAR])
def test_a_failed_check_keeps_all_lanes_from_a_load(ex, j):
    with pytest.raises(IndexError):
        ex.run(checked(np.ones(24, np.float32), j))

"""Generator expressions within one task, and the built-ins that take them."""

import math
from typing import NamedTuple

import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()
WEIGHTS = (1, 0.5, 2)


class Edge(NamedTuple):
    to: int
    cost: float


def neighbours(i, n):
    return (j for j in (i - 1, i + 1) if 0 <= j < n)


def count(items):
    return sum(1 for _ in items)


def last_digit(x):
    return x % 10


@cases.like_python
async def sums(one: int, a: va.Array[int]) -> None:
    assert (sum(a), sum(a[:0]), sum((1, one, 0.5)), sum(range(5 * one), start=10)) == (276, 0, 2.5, 20)
    assert sum(x * x for x in a if x % 2 if x < 6) == 35
    assert sum(i * j for i in range(4 * one) for j in a[:i] if j != 1) == 6
    assert sum(w * a[i + one] for i, w in enumerate(WEIGHTS)) == 8
    assert sum(y / 2 for x in a if (y := x - 20) > 0) == 3
    assert sum(sum(x > y for y in a) for x in a) == 276
    assert sum((va.vec2(x, 1) for x in a), va.vec2(0)) == (276, 24)
    assert math.prod(x for x in a[1:6]) == 120
    assert sum(x * y for x, y in zip(a, (2 * z for z in a[:3]), strict=False)) == 10


@cases.like_python
async def tests(one: int, a: va.Array[int]) -> None:
    assert (any(a), all(a), any(a[:1]), all(a[1:]), any(()), all(a[:0])) == (1, 0, 0, 1, 0, 1)
    assert any(a[i] == 23 for i in range(100 * one))  # it stops before the index is out of range
    assert not all(a[i] < 23 for i in range(100 * one))
    assert (next(x for x in a if x * x > 50), next((x for x in a if x < 0), None)) == (8, None)


@cases.like_python
async def extremes(one: int, a: va.Array[int]) -> None:
    assert (max(x % 7 for x in a), min((-x, i) for i, x in enumerate(a))) == (6, (-23, 23))
    assert (max(a, key=last_digit), min(a, key=lambda x: abs(x - 7.5 * one)), max(one, -3, key=abs)) == (
        9,
        7,
        -3,
    )
    assert (min(a[:0], default=-1), max((x for x in a if x > 99), default=None)) == (-1, None)
    assert min((Edge(j, 1 / j) for j in range(1, 5 * one)), key=lambda edge: edge.cost).to == 4
    assert max(range(len(a)), key=lambda i: -a[i]) == 0


@cases.like_python
async def loops_and_tuples(one: int, a: va.Array[int]) -> None:
    assert (count(neighbours(0, 5 * one)), count(neighbours(one, 5)), count(zip(a, a, strict=True))) == (
        1,
        2,
        24,
    )
    seen, limit = 0, 100
    pairs = ((i, j) for i in (1, 2, 3) for j in range(limit) if j < limit)
    for i, j in pairs:
        if j % 2:
            continue
        limit = 3
        seen = 10 * seen + i + j
        if i == 2:
            break
    else:
        seen = -1
    assert seen == 132
    x, y = (v * one for v in WEIGHTS[:2])
    assert (x, y, tuple(a[i] + 1 for i in range(4) if i != 2)) == (1, 0.5, (1, 2, 4))
    assert va.vec3(*(2 * w for w in WEIGHTS)) == (2, 1, 4)


@cases.add
async def inside_parallel_items(one: int, a: va.Array[int]) -> None:
    assert await va.sum(sum(a[j] for j in neighbours(i, len(a))) for i in range(len(a))) == 529
    assert await va.sum(x for x in (y * one for y in a)) == 276
    assert sum(va.i64(x) << 40 for x in a) == 276 << 40


@cases.raises(ValueError, "empty sequence")
async def no_items(one: int, a: va.Array[int]) -> None:
    a[0] = max(x for x in a if x < -one)


@cases.raises(OverflowError)
async def a_sum_overflows(one: int, a: va.Array[int]) -> None:
    a[0] = sum(x << 26 for x in a)


@cases.like_python
async def lambdas_bind_late(one: int, a: va.Array[int]) -> None:
    getters = tuple(lambda: i * 10 + j for i in range(2) for j in range(i + 1))  # noqa: B023
    assert getters[0]() == getters[2]() == 11


def first_above(a, least):
    return next(x for x in a if x > least)


def first_above_or_again(a, least):
    try:
        return first_above(a, least)
    except StopIteration:
        raise


async def first_in_a_coroutine(a, least):
    return first_above(a, least)


@cases.like_python
async def a_stop_that_leaves_a_generator_or_a_coroutine_is_an_error(one: int, a: va.Array[int]) -> None:
    stops = errors = 0
    for form in range(7):
        try:
            if form == 0:
                first_above(a, 99)
            elif form == 1:
                len([first_above(a, least) for least in (one, 99)])
            elif form == 2:
                for least in (x + 99 for x in a):
                    first_above_or_again(a, least)
            elif form == 3:
                sum(first_above(a, least) for least in (one, 99))
            elif form == 4:
                any(x for x in a if first_above_or_again(a, 99))
            elif form == 5:
                len([sum(first_above(a, 99) for _ in a) for _ in a])
            else:
                await first_in_a_coroutine(a, 99)
        except StopIteration:
            stops |= 1 << form
        except RuntimeError:
            errors |= 1 << form
    assert (stops, errors) == (0b0000111, 0b1111000)


@va.task
async def ends_map(a: va.Array[int]) -> int:
    return sum(map(lambda least: first_above(a, least), a))  # noqa: C417


@va.task
async def passes_a_handler(a: va.Array[int]) -> int:
    try:
        return first_above(a, 99)
    except RuntimeError:
        return 0


@pytest.mark.parametrize("task", [ends_map, passes_a_handler])
def test_a_stop_that_would_mean_something_else_is_refused(task):
    with pytest.raises(va.CompileError, match="give `next` a default"):
        va.compile(task)


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


@va.task
async def searches(a: va.Array[int], n: int) -> tuple[bool, bool, bool]:
    return n in (6 // x for x in a), n not in reversed(a), (1, n) in enumerate(a)


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_in_takes_any_iterable_and_stops_at_a_match(device):
    with va.Executor(device) as ex:
        assert ex.run(searches([1, 2, 3, 0], 2)) == (True, False, True)
        assert ex.run(searches([1, 2, 3], 5)) == (False, True, False)

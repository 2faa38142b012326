"""Integers that share a place with infinity are exact, or raise."""

import asyncio
import math
import operator

import numpy as np
import pytest

import vkasync as va

ROUNDS = "a large integer in the place of infinity"
ROADS = [[0, 2**23, math.inf], [math.inf, 0, 2**23 - 1], [3, math.inf, 0]]


@va.task
async def cheapest(form: int, cost: int) -> int:
    least, chosen, by_key = math.inf, float("inf"), {0: math.inf}
    if form == 0:
        least = min(least, cost)
    elif form == 1 and cost < least:
        least = cost
    elif form == 2:
        least = cost if cost < chosen else chosen
    elif form == 3:
        by_key[0] = cost
    return int(min(least, by_key[0]))


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_an_integer_that_replaces_infinity_is_never_rounded(device):
    with va.Executor(device, subgroup_size=4) as ex:
        for form in range(4):
            assert ex.run(cheapest(form, 2**24 - 1)) == 2**24 - 1
            with pytest.raises(OverflowError, match=ROUNDS):
                ex.run(cheapest(form, 2**24 + 1))


@va.task
async def length_of_a_path(weights: va.Array[int]) -> int:
    distances = [math.inf] * (len(weights) + 1)
    distances[0] = 0
    for _ in range(len(weights)):
        for u in reversed(range(len(weights))):
            distances[u + 1] = min(distances[u + 1], distances[u] + weights[u])
    return int(distances[-1])


@va.task
async def least_and_total(costs: va.Array[int]) -> tuple[float, float]:
    least, total = math.inf, 0.0
    for cost in costs:
        least, total = min(least, float(cost)), total + cost
    return least, total


@pytest.mark.parametrize("device", ["simulator", "python", None])
def test_a_distance_that_starts_at_infinity_is_never_rounded(device):
    with va.Executor(device) as ex:
        assert ex.run(length_of_a_path([2**23, 2**23 - 2, 1])) == 2**24 - 1
        for weights in [2**23, 2**23, 1], [-(2**23), -(2**23) - 1], [-(2**23), 2**24 + 1]:
            with pytest.raises(OverflowError, match=ROUNDS):
                ex.run(length_of_a_path(weights))
        assert ex.run(least_and_total([2**24, 1])) == (1, 2**24)  # these are floats in Python too


async def all_pairs(cost: int) -> int:
    paths = [[math.inf] * 3 for _ in range(3)]
    paths[0][1], paths[1][2] = cost, cost + 1
    for k in range(3):
        for i in range(3):
            for j in range(3):
                paths[i][j] = min(paths[i][j], paths[i][k] + paths[k][j])
    return int(paths[0][2])


async def plus_constants(cost: int) -> int:
    best = math.inf
    if cost > 0:
        best = cost
    return int(best + 4194304 + 4194305)


async def of_literals_alone(cost: int) -> int:
    hops = {0: math.inf, 1: 0}
    for _ in range(cost >> 20):
        hops[1] += 2**21 + 1
    return int(hops[1])


async def through_builtins(cost: int) -> int:
    found = {1: cost}
    total = sum(abs(-max(found.get(key, math.inf), 0)) for key in (1, 1))
    return int(total * 1 // 1 + 1)


async def in_a_tuple(cost: int) -> int:
    best = math.inf, -1
    for step in range(2):
        best = min(best, (cost + step, step))
    return int(2 * best[0] + 1)


async def from_a_table(cost: int) -> int:
    return int(ROADS[cost % 2][1] + cost + 1)


async def annotated(cost: int) -> int:
    paths: list[float] = [math.inf] * 2
    paths[0] = cost
    paths[1] = min(paths[1], paths[0] + (cost + 1))
    return int(paths[1])


async def summed_in_parallel(cost: int) -> int:
    paths = [math.inf] * 2
    paths[0], paths[1] = cost, cost + 1
    return int(await va.sum(paths[i] for i in range(2)))


async def least_in_parallel(cost: int) -> int:
    async def item(step):
        return math.inf if step == 0 else cost + step

    least = await va.reduce(min, (item(step) for step in range(3)), math.inf)
    return int(least + least + 1)


async def by_atomics(cost: int) -> int:
    paths = [math.inf, math.inf]
    await va.each(va.atomic_min(paths, 0, cost + step) for step in range(2))
    va.atomic_add(paths, 0, cost + 1)
    return int(va.atomic_load(paths, 0))


@pytest.mark.parametrize("device", ["simulator", "python"])
@pytest.mark.parametrize(
    "program",
    [all_pairs, plus_constants, of_literals_alone, through_builtins, in_a_tuple, from_a_table, annotated],
)
def test_arithmetic_gives_pythons_value_or_raises(program, device):
    task = va.task(program)
    with va.Executor(device) as ex:
        assert ex.run(task(2**23 - 2)) == asyncio.run(program(2**23 - 2))
        with pytest.raises(OverflowError, match=ROUNDS):
            ex.run(task(2**23 + 2**20))


@pytest.mark.parametrize("device", ["simulator", "python"])
@pytest.mark.parametrize(
    ("program", "answer"),
    [(least_in_parallel, 2**24 - 1), (by_atomics, 2**24 - 3), (summed_in_parallel, 2**24 - 3)],
)
def test_so_does_parallel_work(program, answer, device):
    task = va.task(program)
    with va.Executor(device) as ex:
        assert ex.run(task(2**23 - 2)) == answer
        with pytest.raises(OverflowError, match=ROUNDS):
            ex.run(task(2**23))


@va.task
async def as_floats(cost: int, out: va.Array[float]) -> tuple[float, float, float, float, bool]:
    best = -math.inf
    for step in range(2):
        best = max(best, cost - step)
    out[0] = best
    out[1:] = np.array([best, math.inf]) + 1
    try:
        raise ValueError(best)
    except ValueError as error:
        caught = error.args[0]
    return best * 4.0, operator.mul(best, best / 2), math.sqrt(best), caught, best in {2**22: math.inf}


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_beside_any_other_float_it_is_one(device):
    out = np.zeros(3, np.float32)
    assert va.run(as_floats(2**22, out), device=device) == (2**24, 2**43, 2**11, 2**22, True)
    assert out.tolist() == [2**22, 2**22 + 1, math.inf]


@va.task(scope="subgroup")
async def over_lanes(cost: int, extra: int) -> int:
    own = cost if va.subgroup.lane < 2 else math.inf
    return int(va.subgroup.sum(va.subgroup.min(own)) + extra)


def test_so_do_collectives():
    with va.Executor("simulator", subgroup_size=4) as ex:
        assert ex.run(over_lanes(2**22 - 1, 3)) == 2**24 - 1
        for call in over_lanes(2**22 - 1, 5), over_lanes(2**22 + 1, -9):
            with pytest.raises(OverflowError, match=ROUNDS):
                ex.run(call)


@va.task
async def beside_large_integers(n: int) -> tuple[int, int, float]:
    best, by_key = math.inf if n < 0 else n, {math.inf: 1, n: 2}
    return int(min(best, 2**31 - 1)), by_key.get(100_000_001, 7), best**-2 * 2**30


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_only_what_would_be_rounded_raises(device):
    assert va.run(beside_large_integers(4), device=device) == (4, 7, 2**26)


def test_a_captured_table_is_never_rounded():
    far = [2**24 + 1, math.inf]

    @va.task
    async def look_up(index: int) -> int:
        return int(far[index])

    with pytest.raises(OverflowError, match=ROUNDS):
        va.run(look_up(0), device="simulator")


@va.task
async def least_as_integer(costs: va.Array[int]) -> tuple[int, int, int, int]:
    best = math.inf
    for cost in costs:
        best = min(best, cost)
    return best, costs[best], [5, 6, 7][best], sum(range(best + 1))


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_it_serves_as_an_integer_unless_it_is_infinite(device):
    with va.Executor(device) as ex:
        assert ex.run(least_as_integer([4, 2, 9])) == (2, 9, 7, 3)
        with pytest.raises(OverflowError, match="infinity"):
            ex.run(least_as_integer(np.zeros(0, np.int32)))


@va.task
async def collected(costs: list[int], ends: bool) -> tuple[list[int], list[int], dict[int, int]]:
    best, highs, paths = -math.inf, [], [math.inf] * 3
    for cost in costs:
        best = max(best, cost)
        highs.append(best)
    paths[1] = costs[0]
    reached = {at: path for at, path in enumerate(paths) if ends or path < math.inf}
    return highs, [-1 if path == math.inf else path for path in paths], reached


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_they_can_be_collected_as_integers(device):
    with va.Executor(device) as ex:
        assert repr(ex.run(collected([1, 3, 2], False))) == "([1, 3, 3], [-1, 1, -1], {1: 1})"
        with pytest.raises(OverflowError, match="infinity"):
            ex.run(collected([1], True))


@va.task
async def of_the_least(cost: int) -> tuple[int, int]:
    least = min(math.inf, cost)
    return least & 6, int(7 % least)


def test_an_integer_that_replaces_infinity_has_the_operators_of_integers():
    assert va.run(of_the_least(3), device="simulator") == (2, 1)
    with pytest.raises(ZeroDivisionError):
        va.run(of_the_least(0), device="simulator")

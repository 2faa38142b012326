"""Ranges and joins among tasks of three costly kinds, which a wide worker sorts on its shelf."""

import random

import numpy as np
import pytest

import vkasync as va
from vkasync import u32


@va.task
async def churn(kind: va.Const[int], x: u32, rounds: int) -> u32:
    for _ in range(rounds):
        x = x * (3 + 2 * kind) + (1 + kind)
    return x


@va.task
async def grind(kind: int, x: u32, rounds: int) -> u32:
    if kind == 0:
        return await churn(0, x, rounds)
    if kind == 1:
        return await churn(1, x, rounds)
    return await churn(2, x, rounds)


def ground(kind, x, rounds):
    for _ in range(rounds):
        x = (x * (3 + 2 * kind) + 1 + kind) % 2**32
    return x


@va.task
async def phases(kinds: va.Array[int], rounds: int, items: int) -> u32:
    a, b = await va.join(grind(kinds[0], u32(0), rounds), grind(kinds[1], u32(1), rounds))
    return a + b + await va.sum(grind(j % 3, u32(j), rounds) for j in range(items))


@va.task
async def phases_among_siblings(kinds: va.Array[int], rounds: int, items: int, out: va.Array[u32]) -> None:
    results = await va.join(
        phases(kinds, rounds, items), *(grind(kinds[i], u32(i), rounds) for i in va.static_range(2, 26))
    )
    for i, each in enumerate(results):
        out[i] = each


@pytest.mark.parametrize("seed", [5, 6])
def test_no_team_forms_while_other_tasks_are_shelved(seed):
    draw = random.Random(seed)
    rounds, kinds = draw.choice([100, 150, 300]), [draw.randrange(3) for _ in range(26)]
    out = np.zeros(25, np.uint32)
    with va.Executor("simulator", 16, 1, seed=1, slice_ms=None) as executor:
        executor.run(phases_among_siblings(np.int32(kinds), rounds, 100, out))
    a, b, *siblings = (ground(kind, i, rounds) for i, kind in enumerate(kinds))
    assert out.tolist() == [(a + b + sum(ground(j % 3, j, rounds) for j in range(100))) % 2**32, *siblings]


@va.task
async def quiet(k: int, rounds: int, sink: va.Array[u32]) -> None:
    if await grind(k % 3, u32(k), rounds) == 12345:
        sink[0] = 1


@va.task
async def slow_one(steps: int, rounds: int, sink: va.Array[u32]) -> u32:
    for step in range(steps):
        await quiet(step, rounds, sink)
    return u32(1)


@va.task
async def joins_nothing(k: int, rounds: int, sink: va.Array[u32]) -> None:
    await va.yield_now()
    await va.join(quiet(k, rounds, sink), quiet(k + 1, rounds, sink))


@va.task
async def sum_or_join(
    g: int, items: int, joins: int, steps: int, rounds: int, out: va.Array[u32], sink: va.Array[u32]
) -> None:
    if g < len(out):
        out[g] = await va.sum(slow_one(steps + g, rounds, sink) for _ in range(items))
    else:
        await quiet(1, rounds, sink)
        await va.each(joins_nothing(k, rounds, sink) for k in range(joins))


@va.task
async def sums_beside_joins(
    items: int, joins: int, steps: int, rounds: int, out: va.Array[u32], sink: va.Array[u32]
) -> None:
    await va.each(sum_or_join(g, items, joins, steps, rounds, out, sink) for g in range(len(out) + 1))


def test_a_join_of_zeros_does_not_blank_a_later_total():
    out = np.zeros(7, np.uint32)
    with va.Executor("simulator", 16, 1, seed=1, slice_ms=None) as executor:
        executor.run(sums_beside_joins(2, 79, 4, 140, out, np.zeros(1, np.uint32)))
    assert out.tolist() == [2] * 7

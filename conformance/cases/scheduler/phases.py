"""Ranges that the next step depends on: pools, items dealt to lanes, and ranges handed to idle workers."""

import math
import traceback

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY, ONE

_MODULUS = 1009


@va.task
async def advance(source: va.Array[int], target: va.Array[int], shift: int, i: int) -> int:
    target[i] = (source[(i * 7 + shift) % len(source)] + i) % _MODULUS
    return target[i]


@va.task
async def step(source: va.Array[int], target: va.Array[int], shift: int) -> int:
    return await va.sum(advance(source, target, shift, i) for i in range(len(source))) % _MODULUS


@program
@va.task
async def chain(rows: va.Array3[int], steps: int) -> int:
    """Two chains side by side. Each step needs what other workers wrote in the last, and the sum of it."""
    shift = 0
    for k in range(steps):
        old, new = k % 2, 1 - k % 2
        if k % 3 == 2:
            a, b = await va.join(
                step(rows[0, old], rows[0, new], shift), step(rows[1, old], rows[1, new], shift)
            )
        else:
            a = await step(rows[0, old], rows[0, new], shift)
            b = await step(rows[1, old], rows[1, new], shift)
        shift = a + b
    return shift


@case(*EVERY_SCHEDULE, CROWDED)
def each_phase_sees_the_last(bench: Bench) -> None:
    steps = 4
    for count in (
        1,
        9,
        bench.width + 1,
        11 * bench.width,
        bench.size(simulator=150, cpu=20_000, gpu=300_000),
    ):
        rows, indices = (
            np.random.default_rng(count).integers(0, _MODULUS, (2, 2, count), np.int32),
            np.arange(count),
        )
        expected, shift = rows.copy(), 0
        for k in range(steps):
            expected[:, 1 - k % 2] = (expected[:, k % 2, (indices * 7 + shift) % count] + indices) % _MODULUS
            shift = int((expected[:, 1 - k % 2].sum(axis=1) % _MODULUS).sum())
        expect(bench.run(chain(rows, steps)), shift, "the last sum")
        expect_array(rows, expected, "the rows")


def _weight(depth: int) -> int:
    """Costly, as a tree of cheap nodes is not dealt."""
    weight = depth
    for _ in va.static_range(160):
        weight = (weight * 5 + 1 ^ weight >> 3) & 0xFF
    return weight


@va.task
async def comb(depth: int, teeth: int, broken: int) -> int:
    """One child in the middle goes on, and the last leaves have siblings that fork once more."""
    assert depth != broken
    if depth <= 0:
        return 1
    return _weight(depth) + await va.sum(
        comb(depth - 1 if i == teeth // 2 else min(depth - 1, i % 2), teeth, broken) for i in range(teeth)
    )


def _comb_weight(depth: int, teeth: int) -> int:
    if depth <= 0:
        return 1
    return _weight(depth) + sum(
        _comb_weight(depth - 1 if i == teeth // 2 else min(depth - 1, i % 2), teeth) for i in range(teeth)
    )


@va.task
async def factor(values: va.Array[int], i: int) -> int:
    return values[i]


@va.task
async def wait_for_the_rest(done: va.Array[int], waiter: int, count: int, i: int) -> None:
    while i == waiter and va.atomic_load(done, 0) != count - 1:
        pass
    va.atomic_add(done, 0, 1)


@program
@va.task
async def shapes(which: int, values: va.Array[int], a: int, b: int, c: int) -> int:
    if which == 0:
        return await comb(a, b, c) + values[0]
    if which == 1:
        return await va.reduce(lambda x, y: x * y, (factor(values, i) for i in range(len(values))), 1)
    await va.each(wait_for_the_rest(values, a, b, i) for i in range(b))
    return values[0]


def _one_int() -> NDArray[np.int32]:
    return np.zeros(1, np.int32)


@case(*EVERY_SCHEDULE, CROWDED)
def deep_narrow_trees(bench: Bench) -> None:
    depth = bench.size(simulator=6, cpu=60, gpu=300)
    for teeth in (2, 3, min(bench.width, 8), 9):
        expect(bench.run(shapes(0, _one_int(), depth, teeth, -1)), _comb_weight(depth, teeth), "the weight")


@case(ONE, MANY)
def a_traceback_passes_through_dealt_ranges(bench: Bench) -> None:
    error = bench.raises(AssertionError, shapes(0, _one_int(), 7, 3, 2))
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__) if frame.filename == __file__]
    expect(names[-7:], ["shapes", *["comb"] * 6], "the frames")


@case(*EVERY_SCHEDULE)
def totals_that_overflow_when_they_meet(bench: Bench) -> None:
    """No piece overflows by itself, so the check fails where the scheduler adds up the totals."""
    for count in (bench.width, 40 * bench.width):
        for other in (1, count - 1):
            values = np.ones(count, np.int32)
            values[[0, other]] = 40_000
            expect(bench.run(shapes(1, values, 0, 0, 0)), math.prod(values.tolist()), "the product")
            values[other] = 60_000
            bench.raises(OverflowError, shapes(1, values, 0, 0, 0))


@case(*EVERY_SCHEDULE, CROWDED)
def one_slow_item_holds_up_no_other(bench: Bench) -> None:
    count = bench.size(simulator=40 * bench.width, cpu=5000, gpu=3_000_000)
    for waiter in (0, count // 2):
        expect(bench.run(shapes(2, _one_int(), waiter, count, 0)), count, "the items")

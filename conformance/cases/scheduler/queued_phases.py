"""Phases that a task can know ahead, and which a crew then runs from a queue."""

import traceback

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY, SLICED

_MODULUS, _BLOCK, _SIZES, _NEVER = 1009, 5, 12, -1


@va.task
async def shift(source: va.Array[int], target: va.Array[int], by: int, i: int) -> None:
    target[i] = (source[(i * 7 + by) % len(source)] + i) % _MODULUS


@va.task(scope="subgroup")
async def spread_sum(source: va.Array[int], target: va.Array[int], divisor: int) -> None:
    total = 0
    for i in va.subgroup.range(len(source)):
        total += source[i]
    total = va.subgroup.sum(total) // divisor
    for i in va.subgroup.range(len(source)):
        target[i] = (source[i] + total) % _MODULUS


@va.task
async def mix(source: va.Array[int], target: va.Array[int], divisor: int) -> None:
    await va.each(
        spread_sum(source[i : i + _BLOCK], target[i : i + _BLOCK], divisor)
        for i in range(0, len(source), _BLOCK)
    )


@va.task
async def relax(rows: va.Array2[int], steps: int, bad_item: int, bad_step: int, bad_mix: int) -> int:
    """Each `bad` is the step in which that fails. Every seventh step reads what the phases have written."""
    by, count = 1, rows.shape[1]
    for step in range(steps):
        await va.each(shift(rows[0], rows[1], by, i) for i in range(count + (step == bad_item)))
        await mix(rows[1], rows[2], 1)
        by += 1 // (step != bad_step)
        await mix(rows[2], rows[0], int(step != bad_mix))
        if step % 7 == 6:
            by += rows[0, 0]
    return by


def _mixed(row: NDArray[np.int32]) -> NDArray[np.int32]:
    sums = np.add.reduceat(row, np.arange(0, len(row), _BLOCK))
    return (row + sums.repeat(_BLOCK)[: len(row)]) % _MODULUS


def _relaxed(rows: NDArray[np.int32], steps: int) -> tuple[NDArray[np.int32], int]:
    rows, by, indices = rows.copy(), 1, np.arange(rows.shape[1])
    for step in range(steps):
        rows[1] = (rows[0, (indices * 7 + by) % len(indices)] + indices) % _MODULUS
        rows[2] = _mixed(rows[1])
        rows[0] = _mixed(rows[2])
        by += 1 + (int(rows[0, 0]) if step % 7 == 6 else 0)
    return rows, by


def _rows(count: int) -> NDArray[np.int32]:
    return np.random.default_rng(count).integers(0, _MODULUS, (3, count), np.int32)


@va.task
async def wait_for_the_last(done: va.Array[int], step: int, count: int, i: int) -> None:
    while i != count - 1 and va.atomic_load(done, step) == 0:
        pass
    va.atomic_add(done, step, 1 + (step and done[step - 1] - count))


@va.task
async def widen(rows: va.Array2[int]) -> None:
    """These all fit in one queue. The first two have no item and one."""
    for size in range(_SIZES):
        await va.each(
            shift(rows[size % 2], rows[1 - size % 2], size, i) for i in range(min(size**4, rows.shape[1]))
        )


@program
@va.task
async def queued(which: int, rows: va.Array2[int], a: int, b: int, c: int, d: int) -> int:
    if which == 0:
        return await relax(rows, a, b, c, d)
    if which == 1:
        for step in range(rows.shape[1]):
            await va.each(wait_for_the_last(rows[0], step, a, i) for i in range(a))
    else:
        await widen(rows)
    return 0


@program
@va.task
async def guarded(rows: va.Array2[int], steps: int, seconds: float, b: int, c: int, d: int) -> int:
    try:
        async with va.timeout(seconds):
            return await relax(rows, steps, b, c, d)
    except TimeoutError:
        return -1
    except IndexError:
        return -2


@case(*EVERY_SCHEDULE, CROWDED)
def each_queued_phase_sees_the_last(bench: Bench) -> None:
    for count in (1, 2 * bench.width + 1, bench.size(simulator=100, cpu=3000, gpu=30_000)):
        rows, steps = _rows(count), bench.size(simulator=9, cpu=20, gpu=300 if count < 1000 else 20)
        expected, by = _relaxed(rows, steps)
        calls = 2 + steps * (count + 2 + 2 * -(-count // _BLOCK))
        expect(bench.run(queued(0, rows, steps, _NEVER, _NEVER, _NEVER), tasks=calls), by, "the last shift")
        expect_array(rows, expected, "the rows")


@case(MANY, SLICED)
def a_run_of_phases_of_all_sizes(bench: Bench) -> None:
    rows = _rows(bench.size(simulator=90, cpu=3000, gpu=3000))
    expected = rows.copy()
    for size in range(_SIZES):
        indices = np.arange(min(size**4, rows.shape[1]))
        source = expected[size % 2, (indices * 7 + size) % rows.shape[1]]
        expected[1 - size % 2, indices] = (source + indices) % _MODULUS
    bench.run(queued(2, rows, 0, 0, 0, 0))
    expect_array(rows, expected, "the rows")


@case(MANY, SLICED)
def queued_items_may_wait_for_later_ones(bench: Bench) -> None:
    done, count = np.zeros((1, bench.size(simulator=3, cpu=7, gpu=7)), np.int32), 5 * bench.width + 1
    bench.run(queued(1, done, count, 0, 0, 0))
    expect_array(done, np.full_like(done, count), "the counts")


@case(MANY, SLICED)
def a_failure_comes_after_earlier_phases_and_before_later_ones(bench: Bench) -> None:
    first, step = _rows(bench.size(simulator=30, cpu=500, gpu=5000)), 4
    before, after = _relaxed(first, step)[0], _relaxed(first, step + 1)[0]
    # What fails, the functions that lead there, and how many of the step's three phases come before it.
    for bad, error, path, phases in (
        ((step, _NEVER, _NEVER), IndexError, ["relax", "shift"], 0),
        ((_NEVER, step, _NEVER), ZeroDivisionError, ["relax"], 2),
        ((_NEVER, _NEVER, step), ZeroDivisionError, ["relax", "mix", "spread_sum"], 2),
    ):
        for name, arguments in (("queued", (0, 6, *bad)), ("guarded", (6, 1e4, *bad))):
            rows = bench.executor.array(first)
            call = queued(0, rows, *arguments[1:]) if name == "queued" else guarded(rows, *arguments)
            if (name, error) == ("guarded", IndexError):
                expect(bench.run(call), -2, "the handler's result")
            else:
                frames = traceback.extract_tb(bench.raises(error, call).__traceback__)
                own = [each for each in frames if each.filename == __file__]
                expect([each.name for each in own], [name, *path], "the traceback")
                require(
                    "mix" not in path or "bad_mix" in (own[1].line or ""), "the traceback names another call"
                )
            found = rows.numpy()
            expect_array(found[0], before[0], "the row that the step writes last")
            expect_array(found[2], (after if phases else before)[2], "the row that its second phase writes")


@case(MANY, SLICED)
def a_timeout_ends_a_loop_of_queued_phases(bench: Bench) -> None:
    seconds = bench.size(simulator=0.02, cpu=0.02, gpu=0.002)
    expect(bench.run(guarded(_rows(40), 2**30, seconds, _NEVER, _NEVER, _NEVER)), -1, "the handler's result")

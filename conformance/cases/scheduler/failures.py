"""A failure ends its own run, says where, and leaves the executor usable."""

import time
import traceback
from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY, ONE_SLICED


class Trouble(IntEnum):
    ONE_BAD_LEAF = auto()
    ALL_FAIL = auto()
    SIBLINGS_NEVER_END = auto()
    ENDLESS_RECURSION = auto()
    ENDLESS_LOOPS = auto()


def inspect_leaf(index: int, bad: int) -> None:
    if index == bad:
        raise ValueError(f"leaf {index} is bad")


@va.task
async def search(marks: va.Array[int], start: int, stop: int, bad: int) -> int:
    if stop - start == 1:
        marks[start] = 1
        inspect_leaf(start, bad)
        return 1
    middle = (start + stop) // 2
    a, b = await va.join(search(marks, start, middle, bad), search(marks, middle, stop, bad))
    return a + b


@va.task
async def read(marks: va.Array[int], index: int) -> int:
    return int(marks[index])


@va.task
async def linger(marks: va.Array[int], yields: bool) -> None:
    while va.atomic_load(marks, 0) >= 0:
        if yields:
            await va.yield_now()


@va.task
async def divide_late(divisor: int) -> int:
    await va.yield_now()
    return 1 // divisor


@va.task
async def descend(depth: int) -> int:
    return 0 if depth < 0 else depth + await descend(depth + 1)


@program
@va.task
async def provoke(trouble: int, marks: va.Array[int], number: int) -> int:
    if trouble == Trouble.ONE_BAD_LEAF:
        return await search(marks, 0, len(marks), number)
    if trouble == Trouble.ALL_FAIL:
        return await va.sum(read(marks, len(marks) + i) for i in range(number))
    if trouble == Trouble.SIBLINGS_NEVER_END:
        await va.join(linger(marks, False), linger(marks, True), divide_late(number))
    elif trouble == Trouble.ENDLESS_RECURSION:
        return await va.sum(descend(i) for i in range(number))
    else:
        await va.each(linger(marks, i % 2 == 1) for i in range(number))
    return 0


def _check_still_usable(bench: Bench) -> None:
    expect(bench.executor.stats.live_frames, 0, "stats.live_frames after the failure")
    marks = np.zeros(bench.size(4, 1024, 1024), np.int32)
    expect(
        bench.run(provoke(Trouble.ONE_BAD_LEAF, marks, -1), tasks=2 * len(marks)), len(marks), "the next run"
    )
    expect_array(marks, np.ones_like(marks), "the next run's marks")


@case(*EVERY_SCHEDULE)
def exception_has_a_traceback(bench: Bench) -> None:
    levels = bench.size(bench.width.bit_length() + 2, 15, 20)
    marks, bad = np.zeros(1 << levels, np.int32), int(bench.random.integers(1 << levels))
    error = bench.raises(ValueError, provoke(Trouble.ONE_BAD_LEAF, marks, bad))
    expect(str(error), f"leaf {bad} is bad", "the message")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == __file__]
    expected = [("provoke", "return await search"), *[("search", "a, b = await va.join")] * levels]
    expected += [("search", "inspect_leaf"), ("inspect_leaf", "raise ValueError")]
    expect(
        [(frame.name, (frame.line or "").partition("(")[0]) for frame in frames], expected, "the traceback"
    )
    expect_array(marks, np.zeros_like(marks), "the NumPy argument of the failed run")
    _check_still_usable(bench)


@case(*EVERY_SCHEDULE)
def many_tasks_fail_at_once(bench: Bench) -> None:
    count = bench.size(3 * bench.width, 10_000, 1_000_000)
    bench.raises(IndexError, provoke(Trouble.ALL_FAIL, np.zeros(3, np.int32), count))
    _check_still_usable(bench)


@case(*EVERY_SCHEDULE)
def failure_ends_endless_siblings(bench: Bench) -> None:
    bench.raises(ZeroDivisionError, provoke(Trouble.SIBLINGS_NEVER_END, np.zeros(1, np.int32), 0))
    _check_still_usable(bench)


@case(MANY, ONE_SLICED)
def out_of_frames(bench: Bench) -> None:
    bench.memory = bench.size(2048, 2 << 20, 2 << 20)
    chains = bench.size(3, 50, 500)
    error = bench.raises(va.OutOfFrames, provoke(Trouble.ENDLESS_RECURSION, np.zeros(1, np.int32), chains))
    require(f"memory={bench.memory}" in str(error), f"the message does not name the setting: {error}")
    _check_still_usable(bench)


@case(*EVERY_SCHEDULE)
def timeout_ends_endless_loops(bench: Bench) -> None:
    _check_still_usable(bench)  # some drivers compile during the first dispatch
    timeout, count = bench.size((0.002, 3), (0.05, 100), (0.05, 10_000))
    started = time.perf_counter()
    bench.raises(TimeoutError, provoke(Trouble.ENDLESS_LOOPS, np.zeros(1, np.int32), count), timeout=timeout)
    seconds = time.perf_counter() - started
    require(timeout <= seconds < timeout + 5, f"a timeout of {timeout} s came after {seconds:.3f} s")
    _check_still_usable(bench)

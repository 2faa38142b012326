"""Many submissions of one program at once, some of which fail, never end or call the host."""

from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import MANY, SLICED

_HANG_SECONDS = 600
_FAILS, _ENDLESS, _ASKS = -1, -2, -3


@va.host
def look_up(index: int, key: int) -> int:
    return key + index


@program
@va.task
async def add_keys(marks: va.Array[int], start: int, stop: int, key: int) -> int:
    """Gives `key` for each mark, and adds it to the mark. A negative key stands for something else."""
    if stop - start > 1:
        middle = (start + stop) // 2
        a, b = await va.join(add_keys(marks, start, middle, key), add_keys(marks, middle, stop, key))
        return a + b
    while key == _ENDLESS:
        pass
    if key == _FAILS:
        raise ValueError(len(marks))
    marks[start] += await look_up(start, key) if key == _ASKS else key
    return key


def _check(future: va.Future[Any], marks: Any, key: int) -> None:
    if key == _FAILS:
        expect(repr(future.exception(_HANG_SECONDS)), repr(ValueError(len(marks))), "a failure")
        expect_array(marks, np.zeros_like(marks), "the marks of a submission that failed")
        return
    expect(future.result(_HANG_SECONDS), key * len(marks), "a result")
    expect_array(marks, key + np.arange(len(marks)) * (key == _ASKS), "a submission's marks")


@case(MANY, SLICED)
def submissions_keep_apart(bench: Bench) -> None:
    ex, (count, largest) = bench.executor, bench.size((10, 3 * bench.width), (100, 2000), (1000, 100_000))
    endless = ex.submit(add_keys(np.zeros(1, np.int32), 0, bench.size(2, 100, 100_000), _ENDLESS))
    keys = [(_FAILS, _ASKS)[n % 2] if n % 5 == 3 else n for n in range(count)]
    marks = [
        np.zeros(bench.random.integers(1, min(largest, 50) if key < 0 else largest), np.int32) for key in keys
    ]
    futures = [ex.submit(add_keys(own, 0, len(own), key)) for own, key in zip(marks, keys, strict=True)]
    for each in zip(futures, marks, keys, strict=True):
        _check(*each)
    require(endless.cancel(), "an endless submission ended")


@case(MANY)
def map_runs_each_item_once(bench: Bench) -> None:
    ex, count = bench.executor, bench.size(12, 5000, 100_000)
    ends = np.cumsum(bench.random.integers(1, 3 * bench.width, count))
    starts, marks = np.append(0, ends[:-1]), ex.zeros(int(ends[-1]), int)
    results = ex.map(add_keys, [marks] * count, starts, ends, range(count))
    expect_array(results, (ends - starts) * np.arange(count), "the results")
    expect_array(marks.numpy(), np.repeat(np.arange(count), ends - starts), "the marks")


@case()
def resident_submissions_see_earlier_writes(bench: Bench) -> None:
    with va.Executor(bench._rig.choice, bench.width, resident=True) as ex:
        if not ex.resident:
            raise Skip("a running dispatch cannot talk to the host here")
        length, rounds = bench.size((1, 1), (100, 100), (4000, 2000))
        marks = ex.zeros(length, int)
        for key in range(rounds):
            expect(ex.run(add_keys(marks, 0, length, key), _HANG_SECONDS), key * length, "a result")
        expect(ex.run(add_keys(marks, 0, length, _ASKS), _HANG_SECONDS), _ASKS * length, "a result")
        expect_array(marks.numpy(), sum(range(rounds)) + _ASKS + np.arange(length), "the marks")

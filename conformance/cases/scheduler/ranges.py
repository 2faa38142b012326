"""`each`, `sum` and `reduce` run every item exactly once, however the range is split."""

from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY

MOST_ITEMS = (1 << 31) - 1
SPARSE_SHIFT = 21


class Form(IntEnum):
    SUM = auto()
    FILTERED = auto()
    TRIANGLE = auto()
    REDUCE = auto()
    SPARSE = auto()


@va.task
async def visit(visits: va.Array[int], index: int) -> va.u32:
    """Some items pause, so that lanes fall out of step. The sum of the results wraps."""
    if index % 13 == 5:
        await va.yield_now()
    va.atomic_add(visits, index, 1)
    return va.u32(index)


@va.task
async def bounds(visits: va.Array[int], index: int) -> tuple[int, int, int]:
    value = int(await visit(visits, index))
    return value, value, 1


def widen(a: tuple[int, int, int], b: tuple[int, int, int]) -> tuple[int, int, int]:
    return min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2]


@program
@va.task
async def sweep(form: int, visits: va.Array[int], start: int, stop: int, step: int) -> tuple[int, int, int]:
    if form == Form.SUM:
        return va.i32(await va.sum(visit(visits, i) for i in range(start, stop, step))), 0, 0
    if form == Form.FILTERED:
        await va.each(visit(visits, i) for i in range(stop) if i % step == 0 or i > start)
    elif form == Form.TRIANGLE:
        await va.each(
            visit(visits, (i * stop + j) * step + k)
            for i in range(stop)
            for j in range(i)
            for k in range(step)
        )
    elif form == Form.REDUCE:
        return await va.reduce(widen, (bounds(visits, i) for i in range(start, stop)), (1 << 30, -5, 1000))
    else:
        await va.each(
            visit(visits, i >> SPARSE_SHIFT) for i in range(stop) if ~i % (1 << SPARSE_SHIFT) == step
        )
    return 0, 0, 0


def _check_sum(bench: Bench, items: range) -> None:
    indices = np.arange(items.start, items.stop, items.step)
    visits = np.zeros(max(items.start, items.stop) + 2, np.int32)
    total, _, _ = bench.run(
        sweep(Form.SUM, visits, items.start, items.stop, items.step), tasks=1 + len(items)
    )
    expect_array(visits, np.bincount(indices, minlength=len(visits)), f"the visits of {items}")
    expect(total, va.i32(indices.sum()), f"the sum of {items}")


@case(*EVERY_SCHEDULE, CROWDED)
def ranges_of_awkward_sizes(bench: Bench) -> None:
    width = bench.width
    sizes = [0, 1, 2, 3, width - 1, width, width + 1, 2 * width - 1, 2 * width + 1, 5 * width + 3]
    sizes += bench.size([], [1023, 4097, 65_535, 100_003], [1023, 65_537, (1 << 22) - 1, 3_000_017])
    if bench.seed is not None:
        sizes = [int(bench.random.choice(sizes)), int(bench.random.integers(4 * width, 16 * width))]
    for size in sizes:
        _check_sum(bench, range(size))


@case(*EVERY_SCHEDULE)
def ranges_with_steps(bench: Bench) -> None:
    end = bench.size(6 * bench.width, 50_000, 2_000_000) + int(bench.random.integers(50))
    for items in (range(7, end, 5), range(end, -1, -7), range(9, 3)):
        _check_sum(bench, items)


@case(*EVERY_SCHEDULE)
def filtered_range(bench: Bench) -> None:
    """Long stretches have nothing to start, and the end has everything."""
    size = bench.size(20 * bench.width, 200_000, 5_000_000) + int(bench.random.integers(50))
    visits, index, dense = np.zeros(size, np.int32), np.arange(size), size - size // 20
    expected = (index % 37 == 0) | (index > dense)
    bench.run(sweep(Form.FILTERED, visits, dense, size, 37), tasks=1 + int(expected.sum()))
    expect_array(visits, expected, "the visits")


@case(*EVERY_SCHEDULE)
def nested_ranges(bench: Bench) -> None:
    side, depth = bench.size((4 + bench.width // 4, 3), (131, 7), (701, 11))
    visits = np.zeros((side, side, depth), np.int32)
    expected = np.broadcast_to(np.tri(side, k=-1, dtype=np.int32)[:, :, None], visits.shape)
    bench.run(sweep(Form.TRIANGLE, visits.reshape(-1), 0, side, depth), tasks=1 + int(expected.sum()))
    expect_array(visits, expected, "the visits")


@case(*EVERY_SCHEDULE)
def reduce_takes_its_initial_value_once(bench: Bench) -> None:
    stop = bench.size(4 * bench.width + 3, 70_001, 1_000_003)
    visits = np.zeros(stop, np.int32)
    found = bench.run(sweep(Form.REDUCE, visits, 3, stop, 1), tasks=1 + 2 * (stop - 3))
    expect(found, (3, stop - 1, 1000 + stop - 3), "(least, most, count)")
    expect_array(visits, np.arange(stop) >= 3, "the visits")
    expect(bench.run(sweep(Form.REDUCE, visits, 0, 0, 1), tasks=1), (1 << 30, -5, 1000), "an empty reduction")


@case(MANY, quick=False)
def longest_range(bench: Bench) -> None:
    """Positions and strides come close to wrapping. The filter passes the last index of each stretch."""
    if bench.kind in ("simulator", "cpu"):
        raise Skip("only a GPU gets through two billion items in time")
    visits = np.zeros(1 << 31 - SPARSE_SHIFT, np.int32)
    bench.run(sweep(Form.SPARSE, visits, 0, MOST_ITEMS, 0), tasks=len(visits))
    expect_array(visits, np.arange(len(visits)) < len(visits) - 1, "the visits")

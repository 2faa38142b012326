"""Items that are inlined, interleaved, dealt over lanes or drawn by ticket still run once each."""

import traceback
from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY


class Form(IntEnum):
    GATHER = auto()
    DIGITS = auto()
    ENDLESS = auto()
    CALLING = auto()


@va.task
async def gather(source: va.Array[int], places: va.Array[int], index: int) -> int:
    """Short and with no loop, so that several run interleaved."""
    value = source[places[index]]
    places[index] = value
    return value


@va.task
async def commonest_digit(source: va.Array[int], index: int) -> int:
    """Its counts must start at zero for every item, and survive a preemption."""
    counts, rest = va.local(int, 4), source[index]
    if rest == 0:
        return -1
    while rest != 0:
        counts[rest & 3] += 1
        rest >>= 2
    return max(counts[0], counts[1], counts[2], counts[3])


@va.task
async def endless_or_failing(source: va.Array[int], index: int) -> int:
    rest = source[index]
    while rest > 0:
        rest = rest % 5 + 1
    assert rest == 0
    return 0


@va.task
async def triangle(n: int) -> int:
    total = 0
    for i in range(n):
        total += i + 1
    return total


@va.task
async def triangle_of(source: va.Array[int], index: int) -> int:
    """Not inlined, but sure to end. Those that take long leave the other lanes to draw without them."""
    source[index] = await triangle(source[index])
    return 1


@program
@va.task
async def flat_sum(form: int, source: va.Array[int], places: va.Array[int]) -> int:
    if form == Form.GATHER:
        return await va.sum(gather(source, places, i) for i in range(len(places)))
    if form == Form.CALLING:
        return await va.sum(triangle_of(source, i) for i in range(len(source)))
    if form == Form.ENDLESS:
        return await va.sum(endless_or_failing(source, i) for i in range(len(source)))
    return await va.sum(commonest_digit(source, i) for i in range(len(source)))


@case(*EVERY_SCHEDULE, CROWDED)
def interleaved_items_run_once(bench: Bench) -> None:
    size = bench.size(150 * bench.width, 50_000, 3_000_000) + int(bench.random.integers(50))
    source = bench.random.integers(100, size=size, dtype=np.int32)
    places = bench.random.permutation(size).astype(np.int32)
    expected = source[places]
    expect(bench.run(flat_sum(Form.GATHER, source, places), tasks=1 + size), source.sum(), "the total")
    expect_array(places, expected, "the gathered values")


@case(*EVERY_SCHEDULE)
def inlined_items_have_their_own_locals(bench: Bench) -> None:
    size = bench.size(8 * bench.width, 5_000, 300_000)
    source = bench.random.integers(1 << 30, size=size, dtype=np.int32) >> np.arange(size, dtype=np.int32) % 31
    rests = source[:, None] >> np.arange(0, 30, 2)
    counts = [((rests & 3 == digit) & (rests != 0)).sum(axis=1) for digit in range(4)]
    expected = np.where(source == 0, -1, np.max(counts, axis=0)).sum()
    total = bench.run(flat_sum(Form.DIGITS, source, np.zeros(1, np.int32)), tasks=1 + size)
    expect(total, expected, "the total")


@case(*EVERY_SCHEDULE)
def uneven_calling_items_run_once(bench: Bench) -> None:
    size, longest = bench.size((20 * bench.width + 3, 600), (5_003, 6_000), (300_007, 30_000))
    source = bench.random.choice([1, 2, 9, longest], size, p=[0.4, 0.3, 0.27, 0.03]).astype(np.int32)
    expected = source * (source + 1) // 2
    expect(
        bench.run(flat_sum(Form.CALLING, source, np.zeros(1, np.int32)), tasks=1 + 2 * size),
        size,
        "the count",
    )
    expect_array(source, expected, "the sums")


@case(MANY)
def an_interleaved_item_reports_its_own_fault(bench: Bench) -> None:
    size = bench.size(100 * bench.width, 50_000, 3_000_000)
    places = np.zeros(size, np.int32)
    places[bench.random.integers(size // 2)] = 77
    error = bench.raises(IndexError, flat_sum(Form.GATHER, np.zeros(5, np.int32), places))
    expect(str(error), "index 77 is out of bounds for axis 0 with size 5", "the message")
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    expect(names[-1], "gather", "the end of the traceback")


@case(MANY)
def endless_items_do_not_hide_a_later_failure(bench: Bench) -> None:
    source = np.zeros(bench.size(8 * bench.width, 500, 100_000), np.int32)
    source[:: bench.size(4, 16, 2_000)], source[-1] = 1, -1
    bench.raises(AssertionError, flat_sum(Form.ENDLESS, source, np.zeros(1, np.int32)))

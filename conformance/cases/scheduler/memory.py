"""Plain writes are ordered by starting and finishing tasks; local arrays and the heap hold what they should."""

from enum import IntEnum, auto

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, MANY, ONE, SLICED

# In words. Just over a power of two, they take much of the heap for little work.
SMALL_LOCAL, LARGE_LOCAL = 65, 1025
RECYCLED_LEVELS = 5


class Job(IntEnum):
    DOWN_AND_UP = auto()
    WAVES = auto()
    LEND = auto()
    RECYCLE = auto()
    HOARD = auto()


@va.task
async def down_and_up(heap: va.Array[va.u32], node: int) -> None:
    """In a binary heap: reads what its parent wrote, then what its children wrote, and overwrites both."""
    left = 2 * node + 1
    if left + 1 < len(heap):
        heap[left], heap[left + 1] = 3 * heap[node] + 1, 5 * heap[node] + 2
        await va.join(down_and_up(heap, left), down_and_up(heap, left + 1))
        heap[node] += heap[left] ^ heap[left + 1]
        heap[left] += 1
    else:
        heap[node] *= 7


@va.task
async def blend(source: va.Array[va.u32], target: va.Array[va.u32], index: int) -> None:
    target[index] = 3 * source[-1 - index] + source[(7 * index + 1) % len(source)]


@va.task
async def lend(borrowed: va.Array[va.u32], slot: int, key: va.u32, levels: int) -> None:
    """Children write into their parent's local array. A block that is reused must be zeroed again."""
    own = va.local(va.u32, 5)
    own[2] += key
    if levels:
        await va.join(lend(own, 0, 2 * key, levels - 1), lend(own, 4, 2 * key + 1, levels - 1))
    borrowed[slot] += 3 * own[0] + own[1] + own[2] + own[3] + 5 * own[4]
    own[1], own[3] = key, key


@va.task
async def hoard(key: va.u32, levels: int, words: va.Const[int]) -> va.u32:
    """Every level holds an array until all below it have ended."""
    own = va.local(va.u32, words)
    own[0], own[-1] = key, ~key
    if levels:
        own[1] = await hoard(key + 1, levels - 1, words)
    else:
        await va.yield_now()
    return va.u32(own[0] + 2 * ~own[-1] + own[1] + own[words // 2])


@program
@va.task
async def work(job: int, cells: va.Array[va.u32], size: int) -> va.u32:
    if job == Job.DOWN_AND_UP:
        await down_and_up(cells, 0)
    elif job == Job.WAVES:
        source, target = cells[: len(cells) // 2], cells[len(cells) // 2 :]
        for _ in range(size):
            await va.each(blend(source, target, i) for i in range(len(source)))
            source, target = target, source
    elif job == Job.LEND:
        await lend(cells, 0, 1, size)
    elif job == Job.RECYCLE:
        total = va.u32(0)
        for _ in range(size):
            total += await va.sum(hoard(key, RECYCLED_LEVELS, SMALL_LOCAL) for key in cells)
        return total
    else:
        return await va.sum(hoard(key, size, LARGE_LOCAL) for key in cells)
    return 0


@case(*EVERY_SCHEDULE)
def parents_and_children_see_plain_writes(bench: Bench) -> None:
    levels = bench.size(bench.width.bit_length() + 2, 15, 21)
    heap = np.zeros((2 << levels) - 1, np.uint32)
    heap[0] = bench.random.integers(1 << 32)
    expected = heap.copy()
    rows = [expected[(1 << level) - 1 : (2 << level) - 1] for level in range(levels + 1)]
    for level in range(levels):
        rows[level + 1][0::2], rows[level + 1][1::2] = 3 * rows[level] + 1, 5 * rows[level] + 2
    rows[levels] *= 7
    for level in reversed(range(levels)):
        rows[level] += rows[level + 1][0::2] ^ rows[level + 1][1::2]
        rows[level + 1][0::2] += 1
    bench.run(work(Job.DOWN_AND_UP, heap, 0), tasks=1 + len(heap))
    expect_array(heap, expected, "the heap")


@case(*EVERY_SCHEDULE)
def each_sees_the_wave_before_it(bench: Bench) -> None:
    size, waves = bench.size((3 * bench.width + 1, 3), (5_003, 20), (100_003, 40))
    halves = bench.random.integers(1 << 32, size=(2, size), dtype=np.uint32)
    expected = halves.copy()
    for wave in range(waves):
        source = expected[wave % 2]
        expected[1 - wave % 2] = 3 * source[::-1] + source[(7 * np.arange(size) + 1) % size]
    bench.run(work(Job.WAVES, halves.reshape(-1), waves), tasks=1 + size * waves)
    expect_array(halves, expected, "the last two waves")


@case(*EVERY_SCHEDULE)
def local_arrays_lent_to_children(bench: Bench) -> None:
    levels = bench.size(bench.width.bit_length() + 1, 14, 19)
    totals = np.zeros(2 << levels, np.uint32)
    for level in reversed(range(levels + 1)):
        totals = np.arange(1 << level, 2 << level, dtype=np.uint32) + 3 * totals[0::2] + 5 * totals[1::2]
    cells = np.zeros(1, np.uint32)
    bench.run(work(Job.LEND, cells, levels), tasks=2 << levels)
    expect_array(cells, totals, "the total")


def _hoarded(chains: int, levels: int) -> int:
    return 3 * sum(range(levels + 1)) * chains + 3 * (levels + 1) * sum(range(chains))


@case(ONE, MANY, SLICED)
def freed_blocks_serve_other_lanes(bench: Bench) -> None:
    chains, waves = bench.size((bench.width // 2 + 4, 2), (300, 20), (20_000, 20))
    call = work(Job.RECYCLE, np.arange(chains, dtype=np.uint32), waves)
    found = bench.run(call, tasks=1 + waves * chains * (RECYCLED_LEVELS + 1))
    expect(found, va.u32(waves * _hoarded(chains, RECYCLED_LEVELS)), "the total")


@case(ONE, MANY, quick=False)
def heap_grows(bench: Bench) -> None:
    """One chain alone outgrows the first segment, so the heap grows under any schedule."""
    on_gpu = bench.kind not in ("simulator", "cpu")
    chains, levels = (3, 8_300) if on_gpu else bench.size((2, 3), (5, 700), (0, 0))
    keys = np.arange(chains, dtype=np.uint32)
    found = bench.run(work(Job.HOARD, keys, levels), tasks=1 + chains * (levels + 1))
    expect(found, va.u32(_hoarded(chains, levels)), "the total")
    peak = bench.executor.stats.peak_memory
    require(peak >= 4 * LARGE_LOCAL * levels, f"stats.peak_memory is {peak}, less than the arrays held")

"""Trees of tasks: irregular, wide and deep."""

from enum import IntEnum, auto
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY, SLICED

MASK = 0xFFFFFFFF
FIBONACCI = {8: 21, 25: 75_025, 36: 14_930_352}
CHILDREN = (0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 9)  # by the top four bits of a key
QUEENS = {4: 2, 9: 352, 13: 73_712}


class Shape(IntEnum):
    IRREGULAR = auto()
    FIBONACCI = auto()
    QUEENS = auto()
    CHAIN = auto()
    COMB = auto()


def child_key(key: Any, index: Any) -> Any:
    """For a u32, or a NumPy array of them."""
    mixed = (key + index + 1) * 0x9E3779B1
    return (mixed ^ mixed >> 15) * 0x85EBCA6B


@va.task
async def irregular(key: va.u32, levels: int) -> va.u32:
    """Child i counts 2i + 3 times, so results that change places are noticed."""
    count = va.u32(CHILDREN[key >> 28]) if levels else 0
    if count == 0:
        return key
    if count == 1:
        return key + 3 * await irregular(child_key(key, 0), levels - 1)
    if count == 2:
        a, b = await va.join(
            irregular(child_key(key, 0), levels - 1), irregular(child_key(key, 1), levels - 1)
        )
        return key + 3 * a + 5 * b
    if count == 3:
        a, b, c = await va.join(
            irregular(child_key(key, 0), levels - 1),
            irregular(child_key(key, 1), levels - 1),
            irregular(child_key(key, 2), levels - 1),
        )
        return key + 3 * a + 5 * b + 7 * c
    return key + await va.sum(weighted(key, i, levels - 1) for i in range(count))


@va.task
async def weighted(parent: va.u32, index: va.u32, levels: int) -> va.u32:
    return (2 * index + 3) * await irregular(child_key(parent, index), levels)


@va.task
async def fibonacci(n: int) -> va.u32:
    if n < 2:
        return va.u32(n)
    a, b = await va.join(fibonacci(n - 1), fibonacci(n - 2))
    return a + b


@va.task
async def queens(n: int, row: int, columns: int, left: int, right: int) -> va.u32:
    if row == n:
        return 1
    return await va.sum(
        queens(n, row + 1, columns | 1 << c, (left | 1 << c) << 1, (right | 1 << c) >> 1)
        for c in range(n)
        if ~(columns | left | right) >> c & 1
    )


@va.task
async def chain_even(key: va.u32, levels: int) -> va.u32:
    return key if levels == 0 else key + 3 * await chain_odd(5 * key + 1, levels - 1)


@va.task
async def chain_odd(key: va.u32, levels: int) -> va.u32:
    """Its frame is larger than its partner's, so the stack overflows at varying offsets."""
    if levels == 0:
        return key
    a, b, c = key & 0xFF, key & 0xFFFF00, key & 0xFF000000
    return 3 * await chain_even(5 * key + 1, levels - 1) + a + b + c


@va.task
async def comb(key: va.u32, levels: int) -> va.u32:
    """Every level leaves a sibling behind, before or after the deep child."""
    if levels == 0:
        return key
    first_is_deep = key >> 20 & 1 == 0
    a, b = await va.join(
        comb(5 * key + 1 if first_is_deep else key, levels - 1 if first_is_deep else 0),
        comb(key if first_is_deep else 5 * key + 1, 0 if first_is_deep else levels - 1),
    )
    return 3 * a + b if first_is_deep else a + 3 * b


@program
@va.task
async def grow(shape: int, key: va.u32, size: int, roots: va.u32 = 0) -> va.u32:
    if shape == Shape.IRREGULAR:
        return await va.sum(weighted(key, i, size) for i in range(roots))
    if shape == Shape.FIBONACCI:
        return await fibonacci(size)
    if shape == Shape.QUEENS:
        return await queens(size, 0, 0, 0, 0)
    if shape == Shape.CHAIN:
        return await chain_even(key, size)
    return await comb(key, size)


def _walk(key: int, roots: int, least_tasks: int) -> tuple[int, int, int]:
    """Adds levels until there are that many tasks or the tree dies out. Gives (levels, total, tasks)."""
    keys, weights, counts = np.array([key], np.uint32), np.ones(1, np.uint32), np.array([roots])
    levels, total, tasks = -1, 0, 1
    while counts.any() and tasks < least_tasks:
        index = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)).astype(np.uint32)
        keys = child_key(np.repeat(keys, counts), index)
        weights = np.repeat(weights, counts) * (2 * index + 3)
        levels, total = levels + 1, total + int((keys * weights).sum(dtype=np.uint32))
        tasks += keys.size + int(counts[counts > 3].sum())
        counts = np.array(CHILDREN)[keys >> 28]
    return levels, total & MASK, tasks


def _check_irregular_tree(bench: Bench, least_tasks: int) -> None:
    """Its root fills a workgroup at once; else on the simulator the others leave before there is work to steal."""
    roots, tasks = bench.width + 1, 0
    while tasks < least_tasks:
        key = int(bench.random.integers(1 << 32))
        levels, total, tasks = _walk(key, roots, least_tasks)
    expect(bench.run(grow(Shape.IRREGULAR, key, levels, roots), tasks=tasks), total, "the total")


def _chain_total(key: int, levels: int) -> int:
    total, weight = 0, 1
    for _ in range(levels + 1):
        total, weight, key = total + weight * key, 3 * weight & MASK, 5 * key + 1 & MASK
    return total & MASK


@case(*EVERY_SCHEDULE, CROWDED)
def irregular_tree(bench: Bench) -> None:
    before = bench.executor.stats.dispatches
    _check_irregular_tree(bench, bench.size(25 * bench.width, 200_000, 4_000_000))
    if bench.setup.slice_ms and not bench.is_python:
        require(bench.executor.stats.dispatches > before + 1, "tiny slices never ended a dispatch")


@case(MANY, SLICED, quick=False)
def tree_in_little_memory(bench: Bench) -> None:
    """Sharing must give way, not fail, when the heap cannot grow. Fair turns need some room regardless."""
    bench.memory = bench.size(2048 * bench.width, 16_384 * bench.width, 4 << 20)
    _check_irregular_tree(bench, bench.size(25 * bench.width, 100_000, 1_000_000))
    require(bench.executor.stats.peak_memory <= bench.memory, "stats.peak_memory is over `memory`")


@case(*EVERY_SCHEDULE, quick=False)
def published_answers(bench: Bench) -> None:
    n = bench.size(*FIBONACCI)
    calls, earlier = 1, 1
    for _ in range(n - 1):
        calls, earlier = 1 + calls + earlier, calls
    expect(bench.run(grow(Shape.FIBONACCI, 0, n), tasks=1 + calls), FIBONACCI[n], f"fib({n})")
    n = bench.size(*QUEENS)
    expect(bench.run(grow(Shape.QUEENS, 0, n)), QUEENS[n], f"the number of ways to place {n} queens")


@case(*EVERY_SCHEDULE)
def deep_recursion(bench: Bench) -> None:
    key, levels = int(bench.random.integers(1 << 32)), bench.size(40, 10_000, 10_000)
    expect(
        bench.run(grow(Shape.CHAIN, key, levels), tasks=levels + 2), _chain_total(key, levels), "the total"
    )


@case(*EVERY_SCHEDULE)
def deep_recursion_with_siblings(bench: Bench) -> None:
    key, levels = int(bench.random.integers(1 << 32)), bench.size(24, 5_000, 5_000)
    found = bench.run(grow(Shape.COMB, key, levels), tasks=2 * levels + 2)
    expect(found, _chain_total(key, levels), "the total")

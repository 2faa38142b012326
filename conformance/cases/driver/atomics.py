"""Atomics lose no update when all tasks contend for one element."""

from collections.abc import Callable
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, optional_program, program
from vkasync.device.probes import words

HEADROOM = 18  # bits, so that the sum of all the values fits
RETRIERS = 64  # a compare-and-swap loop takes time in the square of their number


def contend(cells: Any, reals: Any, olds: Any, value: Any, index: int) -> None:
    olds[0], olds[1] = va.atomic_add(cells, 0, 1), va.atomic_exchange(cells, 1, value)
    va.atomic_add(cells, 2, value >> HEADROOM)
    va.atomic_min(cells, 3, value)
    va.atomic_max(cells, 4, value)
    va.atomic_xor(cells, 5, value)
    va.atomic_or(cells, 6, value & value >> 1 & 0x0F0F)
    va.atomic_and(cells, 7, value | ~0x0F0F)
    if index < RETRIERS:
        seen = va.atomic_load(cells, 8)
        while (found := va.atomic_cas(cells, 8, seen, type(seen)(seen + value))) != seen:
            seen = found
        va.atomic_add(reals, 0, index + 0.5)
        va.atomic_min(reals, 1, 9.5 - index)
        va.atomic_max(reals, 2, index - 9.5)


@va.task
async def one_32(cells: va.Array[int], reals: va.Array[float], row: va.Array[int], index: int) -> None:
    contend(cells, reals, row, row[2], index)


@program
@va.task
async def atomics_32(cells: va.Array[int], reals: va.Array[float], rows: va.Array2[int]) -> None:
    await va.each(one_32(cells, reals, rows[i], i) for i in range(len(rows)))


@va.task
async def one_64(cells: va.Array[va.i64], reals: va.Array[va.f64], row: va.Array[va.i64], index: int) -> None:
    contend(cells, reals, row, row[2], index)


@optional_program
@va.task
async def atomics_64(cells: va.Array[va.i64], reals: va.Array[va.f64], rows: va.Array2[va.i64]) -> None:
    await va.each(one_64(cells, reals, rows[i], i) for i in range(len(rows)))


def _check(bench: Bench, task: Callable[[Any, Any, Any], va.Call[None]], bits: int) -> None:
    count, dtype = bench.size(RETRIERS + 2 * bench.width, 20_000, 200_000), np.dtype(f"int{bits}")
    rows = bench.random.integers(-1 << bits - 1, 1 << bits - 1, (count, 3)).astype(dtype)
    cells, reals = np.array([0, 0, 0, 0, 0, 0, 0, -1, 0], dtype), np.zeros(3, f"float{bits}")
    bench.run(task(cells, reals, rows))
    tickets, exchanged, values = rows.T
    expect_array(np.sort(tickets), np.arange(count), "the old values of atomic_add")
    expect_array(np.sort([*exchanged, cells[1]]), np.sort([0, *values]), "the old values of atomic_exchange")
    expected = [
        (values >> HEADROOM).sum(dtype=dtype),
        values.min(),
        values.max(),
        np.bitwise_xor.reduce(values),
    ]
    expected += [0x0F0F, ~0x0F0F, values[:RETRIERS].sum(dtype=dtype)]
    expect_array(cells[2:], expected, "add, min, max, xor, or, and, cas")
    expect_array(reals, [RETRIERS**2 / 2, 10.5 - RETRIERS, RETRIERS - 10.5], "float add, min, max")


@case()
def contended_atomics_32(bench: Bench) -> None:
    _check(bench, atomics_32, 32)


@case(quick=False)
def contended_atomics_64(bench: Bench) -> None:
    _check(bench, atomics_64, 64)


@program
def count_among_extremes() -> None:
    """The minimum and the maximum change nothing."""
    for _ in range(words()[1]):
        va.atomic_max(words(), 0, 0)
        va.atomic_add(words(), 0, 1)
        va.atomic_min(words(), 0, 0xFFFFFFFF)


@case()
def unlike_atomics_exclude_each_other(bench: Bench) -> None:
    """A channel's guard is taken by a minimum and given back by a swap."""
    groups, rounds = bench.size((2, 3), (16, 1_000), (256, 100))
    count = bench.probe(count_among_extremes, groups, [0, rounds])[0]
    expect(int(count), groups * bench.width * rounds, "the count")

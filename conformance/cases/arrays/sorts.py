"""The sorts and the scan agree with NumPy, however their blocks are scheduled."""

from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, DEFAULT, SLICED

SPECIAL = (np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45)


@program
@va.task
async def sort_rows(rows: va.Array2[int]) -> None:
    await va.each(va.sort(row) for row in rows)


@program
@va.task
async def order_of(keys: va.Array[va.f32], order: va.Array[int]) -> None:
    await va.argsort(keys[::-1], order)


@program
@va.task
async def offsets(counts: va.Array[int], shift: int) -> None:
    await va.cumsum(counts[: len(counts) - shift], counts[shift:])


def _sizes(bench: Bench) -> tuple[int, ...]:
    """For one lane, for one subgroup, and for several with a last block that is not full."""
    return 0, 9, 3 * bench.width + 25, bench.size(65 * bench.width + 1, 100_003, 10_000_019)


@case(DEFAULT, SLICED, CROWDED)
def sort_of_integers(bench: Bench) -> None:
    for size in _sizes(bench):
        rows = bench.random.integers(-(2**31), 2**31, (2, size), np.int32)
        rows[1] >>= 26
        expected = np.sort(rows)
        bench.run(sort_rows(rows))
        expect_array(rows, expected, f"two sorted rows of {size}")


@case(DEFAULT, SLICED, quick=False)
def argsort_is_stable_with_nans_last(bench: Bench) -> None:
    for size in _sizes(bench):
        pool = np.array([*SPECIAL, *bench.random.standard_normal(size // 8)], np.float32)
        keys, order = bench.random.choice(pool, size), np.zeros(size, np.int32)
        bench.run(order_of(keys, order))
        expect_array(order, np.argsort(keys[::-1], kind="stable"), f"the order of {size} keys")


@case(DEFAULT, SLICED, CROWDED)
def cumsum_overlaps_and_overflows(bench: Bench) -> None:
    for size in _sizes(bench)[1:]:
        for shift in (0, 1):
            counts: Any = bench.random.integers(-99, 100, size, np.int32)
            expected = np.concatenate([counts[:shift], counts[: size - shift].cumsum()])
            bench.run(offsets(counts, shift))
            expect_array(counts, expected, f"the sums of {size}, shifted by {shift}")
        counts[:] = 0
        counts[[0, -3, -2]] = 2**31 - 1, 1, -1
        bench.raises(OverflowError, offsets(counts, 0))

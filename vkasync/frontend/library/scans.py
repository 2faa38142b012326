"""`va.cumsum`, in three phases: add up each block, scan those totals, and scan each block from its total.

That reads the array twice. A scan in one pass would have each block wait for those before it, which no worker may do.
Signed sums wrap here. The first element at which the true sum leaves its type is still found, from the wrapped sums.
"""

from typing import Any

from vkasync.frontend.intrinsics import _device_only
from vkasync.frontend.library import collectives
from vkasync.frontend.library.blocks import (
    block_count,
    block_length,
    block_of,
    clashes,
    load_at,
    position,
    rows_at_once,
    spare,
    steps_over,
    store_at,
    tabulated,
)
from vkasync.lang.functions import each, sum
from vkasync.lang.subgroup import subgroup
from vkasync.lang.task import task
from vkasync.lang.types import u32

_MOST_BLOCKS = 4096  # one subgroup scans their totals, while all others are idle


def has_overflowed(total: Any, item: Any, out: Any) -> bool:
    """Whether adding `item` took a sum that fitted the elements of `out` to one that does not."""
    _device_only()


def _depth() -> Any:
    """A row needs fewer registers here than in the sort, so a GPU can have more in flight."""
    return rows_at_once() * (2 if subgroup.size >= 32 else 1)


def _rows(a: Any, first: u32, zero: Any) -> Any:
    def item(row: Any) -> Any:
        at = position(first, row)
        return load_at(a, at) if at < u32(len(a)) else zero

    return tabulated(item, _depth())


@task(scope="subgroup")
async def scan(a: Any, out: Any, before: Any, zero: Any) -> u32:
    """Adds on from `before`, in its type, and gives 1 if a sum does not fit. `zero` is that of `a`."""
    # A driver's own scan may start from 0.0 and lose the sign of -0.0, and NVIDIA's does not overlap with the next.
    carry, overflowed = before, False
    for first in steps_over(a, _depth()):
        for row, item in enumerate(_rows(a, first, zero)):
            total = carry + collectives.inclusive_sum(type(before)(item))
            carry = subgroup.broadcast(total, subgroup.size - 1)
            overflowed |= has_overflowed(total, item, out)
            if position(first, row) < u32(len(a)):
                store_at(out, position(first, row), total)
    return u32(subgroup.any(overflowed))


@task(scope="subgroup")
async def _add_up(a: Any, copy: Any, totals: Any, block: int, before: Any, zero: Any) -> None:
    """Also fills `copy`, unless that is empty."""
    total = before
    for first in steps_over(a, _depth()):
        for row, item in enumerate(_rows(a, first, zero)):
            total += type(before)(item)
            if position(first, row) < u32(len(copy)):
                store_at(copy, position(first, row), item)
    store_at(totals, block, collectives.combined(total, lambda x, y: x + y))


@task
async def cumsum(a: Any, out: Any, nothing: Any, zero: Any) -> bool:
    """Says whether a sum did not fit. `nothing` is the sum of no elements, and `zero` that in the type of `a`."""
    size, must_copy = block_length(len(a), _MOST_BLOCKS, _depth()), clashes(out, a)
    if len(a) <= size and not must_copy:
        return await scan(a, out, nothing, zero) != 0
    blocks = block_count(len(a), size)
    copy, totals = spare(a, len(a) if must_copy else 0), spare(type(nothing), blocks)
    await each(
        _add_up(block_of(a, block, size), block_of(copy, block, size), totals, block, nothing, zero)
        for block in range(blocks)
    )
    await scan(totals, totals, nothing, nothing)
    source = copy if must_copy else a
    overflows = await sum(
        scan(
            block_of(source, block, size),
            block_of(out, block, size),
            load_at(totals, block - 1) if block else nothing,
            zero,
        )
        for block in range(blocks)
    )
    return overflows != 0

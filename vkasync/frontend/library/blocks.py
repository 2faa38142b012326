"""The intrinsics behind operations on whole arrays, and how the sort and the scan divide one among subgroups.

A subgroup takes one block of neighbouring elements, a *row* at a time: one element for each lane. It loads several
rows before it uses any, so that their loads are in flight together.
"""

from collections.abc import Callable
from typing import Any

from vkasync.frontend.intrinsics import _device_only
from vkasync.lang.subgroup import subgroup
from vkasync.lang.types import u32

_MOST_ROWS_ALONE = 64  # up to here, one subgroup is done before the work could have spread
_FEWEST_ROWS = 32


def load_at(array: Any, position: int) -> Any:
    """`array[position]`, unchecked. It also takes a list."""
    _device_only()


def store_at(array: Any, position: int, value: Any) -> None:
    """`array[position] = value`, unchecked."""
    _device_only()


def spare(like: Any, length: int) -> Any:
    """As `va.alloc`, but not zeroed. `like` is a scalar type, or an array of the elements that are wanted."""
    _device_only()


def clashes(target: Any, source: Any) -> bool:
    """Whether writing `target[i]` may change an element of `source` other than `source[i]`."""
    _device_only()


def may_overlap(a: Any, b: Any) -> bool:
    _device_only()


def tabulated(function: Callable[[int], Any], count: int) -> Any:
    """The tuple of `function(0)`, `function(1)` and so on, for a constant count."""
    _device_only()


def permuted(rows: Any, ranks: Any) -> Any:
    """The same rows, with each element at the position among them that is its rank. No two ranks may be equal."""
    _device_only()


def as_array(items: Any, like: Any) -> Any:
    array = spare(like, len(items))
    for index in range(len(array)):
        store_at(array, index, load_at(items, index))
    return array


def rows_at_once() -> Any:
    """Narrow subgroups are mostly those of CPUs, which gain nothing from more.

    On NVIDIA 12 rows sort a tenth faster than 8, but their registers can slow the rest of the program by a third.
    """
    return min(subgroup.size // 4, 8)


def block_length(length: int, most_blocks: int, rows: Any) -> int:
    step = rows * subgroup.size
    if length <= _MOST_ROWS_ALONE * subgroup.size:
        return _MOST_ROWS_ALONE * subgroup.size
    return max(((length - 1) // (most_blocks * step) + 1) * step, _FEWEST_ROWS * subgroup.size)


def block_count(length: int, size: int) -> int:
    return int((u32(length) + u32(size - 1)) // u32(size))


def block_of(array: Any, block: int, size: int) -> Any:
    return array[block * size :][:size]


def steps_over(array: Any, rows: Any) -> Any:
    """The position of the first element of each set of rows."""
    return range(u32(0), u32(len(array)), rows * subgroup.size)


def following(first: u32) -> u32:
    """For loading a step ahead. Where a row needs many registers, NVIDIA would put each load off until its use."""
    return first + u32(rows_at_once() * subgroup.size)


def position(first: u32, row: Any) -> u32:
    """That of this lane's element."""
    return first + row * subgroup.size + u32(subgroup.lane)

"""Every function of `va.subgroup` agrees with NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, optional_program, program

_OF_NUMBERS = ("sum", "min", "max", "inclusive_sum", "exclusive_sum", "broadcast", "shuffle", "shuffle_xor")
_OF_FLAGS = ("any", "all", "count", "Mask.count", "Mask.first", "Mask[lane]", "bool(Mask)")


def _on_numbers(row: va.Array[Any], out: va.Array2[Any], source: int) -> None:
    lanes, lane = va.subgroup, va.subgroup.lane
    x = row[lane]
    reduced = lanes.sum(x), lanes.min(x), lanes.max(x), lanes.inclusive_sum(x), lanes.exclusive_sum(x)
    moved = (
        lanes.broadcast(x, source),
        lanes.shuffle(x, (3 * lane + 1) % lanes.size),
        lanes.shuffle_xor(x, source),
    )
    for index, value in enumerate((*reduced, *moved)):
        out[index, lane] = value


@program
@va.task(scope="subgroup")
async def narrow(
    ints: va.Array2[int], floats: va.Array2[float], of_ints: va.Array3[int], of_floats: va.Array3[float]
) -> None:
    lanes = va.subgroup
    for row in range(len(ints)):
        _on_numbers(ints[row], of_ints[row], lanes.size - 1 - row % lanes.size)
        _on_numbers(floats[row], of_floats[row], lanes.size - 1 - row % lanes.size)
        flag = ints[row, lanes.lane] < 0
        mask = lanes.ballot(flag)
        votes = lanes.any(flag), lanes.all(flag), lanes.count(flag), mask.count(), mask.first()
        for index, vote in enumerate(
            (*votes, mask[lanes.size - 1 - lanes.lane], bool(mask)), len(_OF_NUMBERS)
        ):
            of_ints[row, index, lanes.lane] = vote


@optional_program
@va.task(scope="subgroup")
async def wide(
    ints: va.Array2[va.i64],
    floats: va.Array2[va.f64],
    of_ints: va.Array3[va.i64],
    of_floats: va.Array3[va.f64],
) -> None:
    for row in range(len(ints)):
        _on_numbers(ints[row], of_ints[row], va.subgroup.size - 1 - row % va.subgroup.size)
        _on_numbers(floats[row], of_floats[row], va.subgroup.size - 1 - row % va.subgroup.size)


def _expect_numbers(found: NDArray[Any], x: NDArray[Any]) -> None:
    lane, rows = np.arange(x.shape[1]), np.arange(len(x))[:, None]
    source, scan = lane[-1] - rows % len(lane), np.cumsum(x, axis=1, dtype=x.dtype)
    reduced = (
        scan[:, -1:],
        x.min(1, keepdims=True),
        x.max(1, keepdims=True),
        scan,
        np.pad(scan[:, :-1], ((0, 0), (1, 0))),
    )
    moved = x[rows, source], x[:, (3 * lane + 1) % len(lane)], x[rows, lane ^ source]
    for index, expected in enumerate((*reduced, *moved)):
        expect_array(
            found[:, index], np.broadcast_to(expected, x.shape), f"{_OF_NUMBERS[index]} of {x.dtype}"
        )


def _check(
    bench: Bench, root: Any, integer: type[np.signedinteger[Any]], real: type[np.floating[Any]]
) -> Any:
    """The floats are small and whole, so their sums are exact in any order."""
    limits, shape = np.iinfo(integer), (6, bench.width)
    ints = bench.random.integers(limits.min, limits.max, shape, integer)
    ints >>= bench.width.bit_length() - 1  # so that their sums fit
    ints[1:4] &= limits.max // bench.width
    ints[2] = ~ints[2]
    ints[3, -1] = -7  # only the last word of a mask has a flag
    floats = bench.random.integers(1, 1000, shape).astype(real) * bench.random.choice([-1, 1], shape).astype(
        real
    )
    floats[1], floats[2, -2], floats[3, 1], floats[4, -1] = -abs(floats[1]), np.nan, np.inf, -np.inf
    of_ints, of_floats = (
        np.zeros((6, len(_OF_NUMBERS + _OF_FLAGS), bench.width), t) for t in (integer, real)
    )
    bench.run(root(ints, floats, of_ints, of_floats), tasks=1)
    _expect_numbers(of_ints, ints)
    _expect_numbers(of_floats, floats)
    return ints < 0, of_ints[:, len(_OF_NUMBERS) :]


@case()
def collectives(bench: Bench) -> None:
    flags, found = _check(bench, narrow, np.int32, np.float32)
    some, count = flags.any(1, keepdims=True), flags.sum(1, keepdims=True)
    first = np.where(some, flags.argmax(1)[:, None], -1)
    for index, expected in enumerate((some, count == bench.width, count, count, first, flags[:, ::-1], some)):
        expect_array(found[:, index], np.broadcast_to(expected, flags.shape), _OF_FLAGS[index])


@case(quick=False)
def collectives_of_64_bits(bench: Bench) -> None:
    _check(bench, wide, np.int64, np.float64)

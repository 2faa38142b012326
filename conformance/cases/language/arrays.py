"""Indexing, views and element types agree with NumPy, and so do the errors."""

from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, optional_program, program

SHAPE = (2, 3, 4, 5)


def rearrange(block: Any, line: Any, low: int, high: int) -> None:
    block[-1, 1, -2, 3] = block[0][2][1][-5] + len(block[0]) * block.shape[3]
    plane = block[1, 2]
    for i in range(len(plane)):
        plane[i, i] -= plane[-1 - i][0]
    block.reshape(6, 20)[3, 17] += 1000
    part = line[low:high]
    for i, value in enumerate(part):
        part[i] = 2 * value + len(part)
    line[1:][:-1][0] += 1


@program
@va.task
async def views(block: va.Array4[int], line: va.Array[int], other: va.Array[int], low: int, high: int) -> int:
    rearrange(block, line, low, high)
    return int(other[1])


def risky(line: Any, which: int, number: int) -> int:
    if which == 0:
        return int(line[number])
    if which == 1:
        return 7 // number
    if which == 2:
        return 7 % number
    if which == 3:
        return 7 << number
    if number > 2:
        raise KeyError(number)
    return number


@program
@va.task
async def checked(line: va.Array[int], which: int, number: int) -> int:
    line[0] = 99
    return risky(line, which, number)


@va.task
async def bump(
    i: int,
    i8: va.Array[va.i8],
    u8: va.Array[va.u8],
    i16: va.Array[va.i16],
    u16: va.Array[va.u16],
    f16: va.Array[va.f16],
    flags: va.Array[bool],
) -> None:
    i8[i], i16[i] = va.i8(i8[i] // 2 + 100), va.i16(i16[i] // 2 - 30_000)
    u8[i], u16[i] = u8[i] // 2 + 200, u16[i] // 2 - 9
    f16[i], flags[i] = f16[i] * 2 + 1, not flags[i]


@optional_program
@va.task
async def small_elements(
    i8: va.Array[va.i8],
    u8: va.Array[va.u8],
    i16: va.Array[va.i16],
    u16: va.Array[va.u16],
    f16: va.Array[va.f16],
    flags: va.Array[bool],
) -> None:
    await va.each(bump(i, i8, u8, i16, u16, f16, flags) for i in range(len(i8)))


def _numbers(bench: Bench, *shape: int) -> Any:
    return bench.random.integers(-999, 999, shape, np.int32)


def _check_views(bench: Bench, block: Any, line: Any, low: int = 1, high: int = 6) -> None:
    expected_block, expected_line = block.copy(), line.copy()
    rearrange(expected_block, expected_line, low, high)
    expect(bench.run(views(block, line, line, low, high)), expected_line[1], "an array that was passed twice")
    expect_array(block, expected_block, "the block")
    expect_array(line, expected_line, f"the line after changing [{low}:{high}]")


@case()
def indices_and_views(bench: Bench) -> None:
    for low, high in ((0, 9), (2, 5), (-4, -1), (5, 2), (-99, 99), (9, 12)):
        _check_views(bench, _numbers(bench, *SHAPE), _numbers(bench, 9), low, high)


@case()
def host_layouts(bench: Bench) -> None:
    _check_views(bench, np.flip(_numbers(bench, *SHAPE, 2)[..., 0]), _numbers(bench, 27)[::-3])
    _check_views(bench, _numbers(bench, *SHAPE).astype(">i4"), _numbers(bench, 9, 2)[:, 1])


@case()
def device_arrays_keep_their_contents(bench: Bench) -> None:
    block, line = _numbers(bench, *SHAPE), _numbers(bench, 12)
    device_block, device_line = bench.executor.array(block), bench.executor.array(line)
    for _ in range(2):
        bench.run(views(device_block, device_line[3:], device_line, 1, 6))
        rearrange(block, line[3:], 1, 6)
    expect_array(device_block.numpy(), block, "the block")
    expect_array(device_line.numpy(), line, "the line")


@case()
def errors_are_pythons(bench: Bench) -> None:
    for which in range(5):
        for number in (-(1 << 31), -4, -3, -1, 0, 2, 3):
            line = np.array([1, 2, 3], np.int32)
            try:
                expected = risky([99, 2, 3], which, number)
            except (LookupError, ArithmeticError, ValueError) as error:
                bench.raises(type(error), checked(line, which, number))
                expect(line[0], 1, "a NumPy argument after a failure")
            else:
                expect(bench.run(checked(line, which, number)), expected, f"risky({which}, {number})")


@case(quick=False)
def small_elements_wrap_and_leave_neighbours_alone(bench: Bench) -> None:
    count = bench.size(2 * bench.width + 3, 10_001, 100_001)
    bits = bench.random.integers(1 << 16, size=count)
    integers = [bits.astype(dtype) for dtype in ("int8", "uint8", "int16", "uint16")]
    expected = [
        (each.astype(int) // 2 + by) for each, by in zip(integers, (100, 200, -30_000, -9), strict=True)
    ]
    halves, flags = (bits % 512 / 4 - 64).astype(np.float16), bits & 1 == 1
    expected += [halves * 2 + 1, ~flags]
    arrays: list[Any] = [*integers, halves, flags]
    bench.run(small_elements(*arrays))
    for found, answer in zip(arrays, expected, strict=True):
        expect_array(found, answer.astype(found.dtype), f"the {found.dtype} array")

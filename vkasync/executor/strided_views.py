"""References to arrays whose type has strides, between the device and the host."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.device_array import DeviceArray
from vkasync.frontend.type_system.types import ArrayType, TextType


def c_order(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def packed_strides(shape: Sequence[int], kind: ArrayType) -> bytes:
    """The words that follow the shape in a reference to an array that has no gaps."""
    return struct.pack(f"<I{kind.gaps}i", 0, *c_order(shape[: kind.rank])[: kind.gaps]) if kind.gaps else b""


def view_at(
    array_at: Callable[..., Any],
    address: int,
    shape: tuple[int, ...],
    kind: ArrayType,
    start: int,
    leading: list[int],
) -> Any:
    """It gives `array_at` the strides too, in elements, unless they leave no gaps."""
    packed, address = c_order(shape), address + start * (kind.element.bits // 8)
    strides, plain = leading + packed[kind.gaps :], ArrayType(kind.element, kind.rank)
    if 0 in shape or all(
        n == 1 or own == usual for n, own, usual in zip(shape, strides, packed, strict=True)
    ):
        return array_at(address, shape, plain)
    return array_at(address, shape, plain, strides)


def merged_axes(array: NDArray[Any]) -> list[tuple[int, int]]:
    """The fewest lengths and strides that give its elements in C order."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(array.shape, array.strides, strict=True):
        if length != 1:
            axes.append(
                (length * axes.pop()[0] if axes and axes[-1][1] == length * stride else length, stride)
            )
    return axes


def view_within(array: NDArray[Any], first: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The elements at those positions in the array's C order, or None if no view of it has them."""
    lengths, own_strides = np.array(merged_axes(array) or [(1, 0)]).T
    seconds = [first + stride * (length > 1) for length, stride in zip(shape, strides, strict=True)]
    corner, *others = np.transpose(np.unravel_index([first, *seconds], lengths))
    reaches = (steps := np.array(others) - corner) * (np.array(shape)[:, None] - 1)
    if (corner + reaches.clip(max=0).sum(0) < 0).any() or (
        corner + reaches.clip(min=0).sum(0) >= lengths
    ).any():
        return None
    start = array[tuple(slice(index, None) for index in np.unravel_index(first, array.shape))]
    return np.lib.stride_tricks.as_strided(start, shape, steps @ own_strides)


def extent_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How many elements lie before a view's first one, and how many between its ends."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return -sum(min(each, 0) for each in reaches), sum(map(abs, reaches)) + 1


def view_of_line(
    array_at: Callable[..., Any],
    address: int,
    shape: tuple[int, ...],
    kind: ArrayType | TextType,
    strides: Sequence[int],
) -> Any:
    """It asks `array_at` for all between the view's ends. A device array can have no gaps, so it is copied."""
    before, extent = extent_of(shape, strides)
    line = array_at(address - before * (kind.element.bits // 8), (extent,), ArrayType(kind.element, 1))
    line = line.numpy() if isinstance(line, DeviceArray) else line
    if isinstance(line, np.ma.MaskedArray):
        return line[before + np.tensordot(strides, np.indices(shape), 1)]
    steps = [*(each * line.strides[0] for each in strides), *line.strides[1:]]
    return np.lib.stride_tricks.as_strided(line[before:], (*shape, *line.shape[1:]), steps)

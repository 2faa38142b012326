"""References to arrays whose type has strides, between the device and the host."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vkasync.executor.device_array import DeviceArray
from vkasync.frontend.type_system.types import ArrayType


def _c_order(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def packed_strides(shape: Sequence[int], kind: ArrayType) -> bytes:
    """The words that follow the shape in a reference to an array that has no gaps."""
    return struct.pack(f"<I{kind.gaps}i", 0, *_c_order(shape[: kind.rank])[: kind.gaps]) if kind.gaps else b""


def view_at(
    array_at: Callable[..., Any],
    address: int,
    shape: tuple[int, ...],
    kind: ArrayType,
    start: int,
    leading: list[int],
) -> Any:
    """It asks `array_at` once, for all between the view's ends. A device array can have no gaps, so it is copied."""
    packed, item_bytes = _c_order(shape), kind.element.bits // 8
    strides = leading + packed[kind.gaps :]
    if 0 in shape or all(
        n == 1 or own == usual for n, own, usual in zip(shape, strides, packed, strict=True)
    ):
        return array_at(address + start * item_bytes, shape, ArrayType(kind.element, kind.rank))
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    before, extent = -sum(min(each, 0) for each in reaches), sum(map(abs, reaches)) + 1
    line = array_at(address + (start - before) * item_bytes, (extent,), ArrayType(kind.element, 1))
    if line is None:  # the caller only notes where the arrays are
        return None
    line = line.numpy() if isinstance(line, DeviceArray) else line
    if isinstance(line, np.ma.MaskedArray):
        return line[before + np.tensordot(strides, np.indices(shape), 1)]
    steps = [*(each * line.strides[0] for each in strides), *line.strides[1:]]
    return np.lib.stride_tricks.as_strided(line[before:], (*shape, *line.shape[1:]), steps)

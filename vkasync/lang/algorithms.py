"""Steps that the whole device takes together. The compiler knows each by identity and never reads these bodies."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from vkasync.lang.functions import _device_only
from vkasync.lang.types import Array


def sort(a: Array[Any]) -> Awaitable[None]:
    """Sorts the array in place, in ascending order with NaNs last. Equal elements keep their order."""
    _device_only("sort")


def argsort(keys: Array[Any], order: Array[int]) -> Awaitable[None]:
    """Fills `order` with the indices that sort `keys`. Of equal keys, the earlier comes first."""
    _device_only("argsort")


def cumsum(a: Array[float], out: Array[float]) -> Awaitable[None]:
    """Sets `out[i]` to the sum of `a[: i + 1]`, added in the type of `out`. They may be the same array."""
    _device_only("cumsum")

"""`va.sort`, `va.argsort` and `va.cumsum`, by NumPy, since their own tasks need the lanes of a subgroup."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.debug.python_device.memory import Array
from vkasync.debug.python_device.natives import NATIVES
from vkasync.debug.python_device.ports import checkpoint
from vkasync.debug.python_device.scheduler import Awaitable
from vkasync.lang import algorithms


class _Step(Awaitable):
    def __init__(self, name: str, run: Callable[..., None], *arrays: Array) -> None:
        self._name, self._run, self._arrays = name, run, arrays

    async def begin(self) -> None:
        first, last = len(self._arrays[0]), len(self._arrays[-1])
        if first != last:
            raise ValueError(f"va.{self._name} needs arrays of one length, not {first} and {last}")
        checkpoint(self.where)
        with np.errstate(all="ignore"):
            self._run(*(each.numpy() for each in self._arrays))


def _columns(keys: NDArray[Any]) -> list[NDArray[Any]]:
    if keys.dtype.names:
        return [column for name in keys.dtype.names for column in _columns(keys[name])]
    return [keys if keys.dtype.kind in "biu" else keys.astype(np.float64)]


def _order_of(keys: NDArray[Any]) -> NDArray[np.intp]:
    return np.lexsort(_columns(keys)[::-1])


def _sort(a: NDArray[Any]) -> None:
    a[:] = a[_order_of(a)]


def _argsort(keys: NDArray[Any], order: NDArray[Any]) -> None:
    order[:] = _order_of(keys)


def _cumsum(a: NDArray[Any], out: NDArray[Any]) -> None:
    if out.dtype.kind not in "iu":
        out[:] = np.cumsum(a.astype(np.float64))
        return
    exact = np.cumsum(a.astype(object)) if out.dtype.kind == "i" else np.zeros(0)
    out[:] = np.cumsum(a.astype(out.dtype), dtype=out.dtype)
    if len(exact) and (exact != out).any():
        remedy = "give `out` a wider type, or an unsigned one to wrap"
        raise OverflowError(f"a sum does not fit in an array of i{8 * out.itemsize}; {remedy}")


NATIVES[algorithms.sort] = lambda site, a: _Step("sort", _sort, a)
NATIVES[algorithms.argsort] = lambda site, keys, order: _Step("argsort", _argsort, keys, order)
NATIVES[algorithms.cumsum] = lambda site, a, out: _Step("cumsum", _cumsum, a, out)

"""How a workload and its peers are described."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import vkasync as va

_PIECE = 1 << 21  # elements
Figures = Callable[[float], dict[str, float]]  # from a run's seconds, just after it


class Unavailable(Exception):
    """This machine lacks what a workload or a peer needs. The message says what."""


@dataclass(frozen=True)
class Prepared:
    """Ready to be timed, with its data on the device. The answers never come from vkasync."""

    call: va.Call[Any] | Callable[[], Any]  # a function must return only when the device has finished
    is_right: Callable[[Any], bool]
    figures: Figures = lambda seconds: {}
    reset: Callable[[], None] = lambda: None  # before a checked run, so that it cannot pass on an old answer
    peers: Sequence[Peer | Published] = ()  # the one to beat comes first


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[ExitStack], Prepared]  # the stack is closed after the last run


@dataclass(frozen=True)
class Published:
    """Somebody else's figure, from other hardware."""

    name: str
    milliseconds: float


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[va.Executor], Prepared]
    options: Mapping[str, Any] = field(default_factory=dict)  # of its executor
    percentile: int = 50
    family: str = ""  # workloads of one family run the same program, so it is compiled ahead only once


def fixed(name: str, call: va.Call[int], answer: int, figures: Figures = lambda seconds: {}) -> Workload:
    return Workload(name, lambda executor: Prepared(call, lambda result: result == answer, figures))


def pieces(array: va.DeviceArray, period: int = 1) -> Iterator[va.DeviceArray]:
    """Flat views that start at multiples of `period`. Copying a large array whole wastes seconds on page faults."""
    flat, length = array.reshape(-1), -(-_PIECE // period) * period
    return (flat[start : start + length] for start in range(0, len(flat), length))


def filling(array: va.DeviceArray, pattern: ArrayLike) -> Callable[[], None]:
    """Gives a function that repeats a number, or some, all over the array."""
    period = np.asarray(pattern, array.dtype).ravel()
    views = list(pieces(array, len(period)))
    block = np.tile(period, -(-len(views[0]) // len(period)))

    def fill() -> None:
        for view in views:
            view[...] = block[: len(view)]

    return fill


def repeats(array: va.DeviceArray, pattern: NDArray[Any], tolerance: float = 0) -> bool:
    """Whether the array holds the pattern over and over, to a relative tolerance."""
    views = list(pieces(array, pattern.size))
    first = views[0].numpy()
    expected = np.resize(pattern, len(first))

    def is_right(found: NDArray[Any]) -> bool:
        return np.allclose(found, expected[: len(found)], rtol=tolerance, atol=0)

    others = (view.numpy() for view in views[1:])
    return is_right(first) and all(np.array_equal(each, first) or is_right(each) for each in others)

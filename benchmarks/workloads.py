"""How a workload and its peers are described."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import vkasync as va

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
    prepare: Callable[[va.Executor], Prepared | None]  # None if it needs a clock, and the device has none
    options: Mapping[str, Any] = field(default_factory=dict)  # of its executor
    percentile: int = 50


def fixed(name: str, call: va.Call[int], answer: int, figures: Figures = lambda seconds: {}) -> Workload:
    return Workload(name, lambda executor: Prepared(call, lambda result: result == answer, figures))


def filling(array: va.DeviceArray, value: float) -> Callable[[], None]:
    def fill() -> None:
        array[...] = value

    return fill

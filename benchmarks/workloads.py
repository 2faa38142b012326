"""What is timed, with answers that do not come from vkasync."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import vkasync as va
from examples import uts
from examples.fib import fib
from examples.queens import queens

QUEENS = {6: 4, 14: 365_596}  # published


Figures = Callable[[float], dict[str, float]]  # from a run's seconds, just after it


@dataclass(frozen=True)
class Prepared:
    call: va.Call[Any]
    is_right: Callable[[Any], bool]
    figures: Figures


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[va.Executor], Prepared | None]  # None if this device cannot measure it


def fixed(name: str, call: va.Call[int], answer: int, figures: Figures = lambda seconds: {}) -> Workload:
    return Workload(name, lambda executor: Prepared(call, lambda result: result == answer, figures))


def host_fib(n: int) -> int:
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def host_tree_size(seed: int, children: Callable[[int, float], int]) -> int:
    """Walks a UTS tree with hashlib. `children` takes a node's depth and its random number."""
    nodes, pending = 0, [(hashlib.sha1(bytes(16) + struct.pack(">I", seed)).digest(), 0)]
    while pending:
        state, depth = pending.pop()
        nodes += 1
        count = children(depth, (int.from_bytes(state[-4:]) & 0x7FFFFFFF) / 2**31)
        pending += ((hashlib.sha1(state + struct.pack(">I", i)).digest(), depth + 1) for i in range(count))
    return nodes


def full() -> list[Workload]:
    return [
        *(fixed(f"fib({n})", fib(n), host_fib(n)) for n in (1, 35, 40)),
        fixed("N-Queens 14", queens(14), QUEENS[14]),
        *(fixed(f"UTS {name}", call, nodes) for name, (call, nodes) in uts.TREES.items()),
    ]


def quick() -> list[Workload]:
    """Small enough for the simulator."""
    depth, root_children, probability, children = 4, 40, 0.11, 8

    def geometric(level: int, u: float) -> int:
        return (
            min(int(math.log(1 - u) / math.log(1 - 1 / (1 + uts.MEAN_CHILDREN))), 100) if level < depth else 0
        )

    def binomial(level: int, u: float) -> int:
        return root_children if level == 0 else children if u < probability else 0

    return [
        fixed("fib(16)", fib(16), host_fib(16)),
        fixed("N-Queens 6", queens(6), QUEENS[6]),
        fixed("UTS geometric", uts.geometric_tree(uts.root_digest(19), depth), host_tree_size(19, geometric)),
        fixed(
            "UTS binomial",
            uts.binomial_call(42, root_children, probability, children),
            host_tree_size(42, binomial),
        ),
    ]

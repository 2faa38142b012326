"""Recursive fork and join."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np

import vkasync as va
from benchmarks import glsl
from benchmarks.workloads import Peer, Prepared, Published, Workload, filling, fixed
from examples import uts
from examples.fib import fib
from examples.queens import queens
from examples.skynet import skynet

_QUEENS = {7: 40, 14: 365_596, 16: 14_772_512}  # published
_HASHES_AN_INVOCATION = 32


def _host_fib(n: int) -> int:
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def _host_tree_size(seed: int, children: Callable[[int, float], int]) -> int:
    """Walks a UTS tree with hashlib. `children` takes a node's depth and its random number."""
    nodes, pending = 0, [(hashlib.sha1(bytes(16) + struct.pack(">I", seed)).digest(), 0)]
    while pending:
        state, depth = pending.pop()
        nodes += 1
        count = children(depth, (int.from_bytes(state[-4:]) & 0x7FFFFFFF) / 2**31)
        pending += ((hashlib.sha1(state + struct.pack(">I", i)).digest(), depth + 1) for i in range(count))
    return nodes


def _flat_hashes(executor: va.Executor, hashes: int, cleanup: ExitStack) -> Prepared:
    """Each invocation hashes a chain, so that no hash can be left out. About a thousand chains are checked."""
    chains = math.ceil(hashes / _HASHES_AN_INVOCATION)
    ends = executor.zeros(chains, np.uint32)

    def end_of(chain: int) -> int:
        state = bytes(20)
        for index in range(chain, hashes, chains):
            state = hashlib.sha1(state + struct.pack(">I", index)).digest()
        return int.from_bytes(state[-4:])

    sample = [*range(0, chains, chains // 1000 + 1), chains - 1]
    expected = [end_of(chain) for chain in sample]
    dispatch = glsl.Dispatch(glsl.kernel("sha1"), (math.ceil(chains / 256),), (ends, chains, hashes))
    run = glsl.recorded(executor, [dispatch], cleanup)
    return Prepared(run, lambda _: ends.numpy()[sample].tolist() == expected, reset=filling(ends, 0))


def _tree_search(name: str, call: va.Call[int], nodes: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        peer = Peer("as many SHA-1s in flat GLSL", partial(_flat_hashes, executor, nodes))
        return Prepared(call, lambda result: result == nodes, peers=[peer])

    return Workload(name, prepare)


def _beside(name: str, call: va.Call[int], answer: int, peer: Published) -> Workload:
    return Workload(name, lambda executor: Prepared(call, lambda result: result == answer, peers=[peer]))


def _full() -> list[Workload]:
    gtap, leaves = partial(Published, "GTaP on a GH200"), 10**8
    return [
        *(fixed(f"fib({n})", fib(n), _host_fib(n)) for n in (1, 35)),
        _beside("fib(40)", fib(40), _host_fib(40), gtap(76.8)),
        fixed("N-Queens 14, a task per placement", queens(14, 14), _QUEENS[14]),
        _beside("N-Queens 16, serial below row 7", queens(16, 7), _QUEENS[16], gtap(115.7)),
        _beside("Skynet 10^8", skynet(0, leaves), math.comb(leaves, 2), Published("citor on 64 cores", 24.9)),
        *(_tree_search(f"UTS {name}", *uts.TREES[name]) for name in ("T1", "T1L")),
        *(fixed(f"UTS {name}", *uts.TREES[name]) for name in ("T3", "T3L")),
    ]


def _quick() -> list[Workload]:
    depth, root_children, probability, children = 4, 40, 0.11, 8

    def geometric(level: int, u: float) -> int:
        return (
            min(int(math.log(1 - u) / math.log(1 - 1 / (1 + uts.MEAN_CHILDREN))), 100) if level < depth else 0
        )

    def binomial(level: int, u: float) -> int:
        return root_children if level == 0 else children if u < probability else 0

    return [
        fixed("fib(16)", fib(16), _host_fib(16)),
        fixed("N-Queens 7, serial below row 2", queens(7, 2), _QUEENS[7]),
        fixed("Skynet 10^3", skynet(0, 1000), math.comb(1000, 2)),
        _tree_search(
            "UTS geometric", uts.geometric_tree(uts.root_digest(19), depth), _host_tree_size(19, geometric)
        ),
        fixed(
            "UTS binomial",
            uts.binomial_call(42, root_children, probability, children),
            _host_tree_size(42, binomial),
        ),
    ]


def workloads(*, quick: bool) -> list[Workload]:
    return _quick() if quick else _full()

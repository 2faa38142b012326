"""Eight equally costly kinds of task, shuffled, beside the same tasks sorted by kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

import vkasync as va
from benchmarks.workloads import Peer, Prepared, Workload, filling

_KINDS = 8
_SEEDS = 1021


def scramble(x: Any, kind: int, wrap: Any) -> Any:
    """For an int on the device, and for an array of them on the host."""
    return wrap((x ^ x >> 9 + kind) * (0x2C1B3C6D + 2 * kind) + 1)


@va.task
async def job(kind: va.Const[int], seed: int, rounds: int) -> int:
    """Each kind is compiled to its own code."""
    for _ in range(rounds):
        seed = scramble(seed, kind, va.i32)
    return seed


@va.task
async def run_job(kinds: va.Array[int], results: va.Array[int], i: int, rounds: int) -> None:
    wanted = kinds[i]
    for kind in va.static_range(_KINDS):
        if wanted == kind:
            results[i] = await job(kind, i % _SEEDS, rounds)
            return


@va.task
async def mix(kinds: va.Array[int], results: va.Array[int], rounds: int) -> None:
    await va.each(run_job(kinds, results, i, rounds) for i in range(len(kinds)))


def _mix(count: int, rounds: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        answers = np.tile(np.arange(_SEEDS, dtype=np.int32), (_KINDS, 1))
        for kind in range(_KINDS):
            for _ in range(rounds):
                answers[kind] = scramble(answers[kind], kind, np.int32)
        shuffled = np.random.default_rng(0).integers(0, _KINDS, count, np.int32)

        def in_order(kinds: np.typing.NDArray[np.int32]) -> Prepared:
            results, expected = executor.zeros(count, np.int32), answers[kinds, np.arange(count) % _SEEDS]
            call = mix(executor.array(kinds), results, rounds)
            return Prepared(
                call, lambda _: np.array_equal(results.numpy(), expected), reset=filling(results, 0)
            )

        peer = Peer("vkasync, sorted by kind", lambda cleanup: in_order(np.sort(shuffled)))
        return replace(in_order(shuffled), peers=[peer])

    return Workload(f"shuffled mix of eight kinds, {rounds:,} turns", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    return [_mix(64, 5)] if quick else [_mix(1 << 22, 1000), _mix(1 << 21, 3000), _mix(1 << 20, 10_000)]

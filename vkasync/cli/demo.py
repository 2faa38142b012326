"""`vkasync demo`: three small programs, sized to the device and checked against the host."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import vkasync as va


@va.task
async def fib(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(fib(n - 1), fib(n - 2))
    return a + b


@va.task
async def collatz_steps(start: va.u32) -> int:
    steps = 0
    while start != 1:
        start = 3 * start + 1 if start & 1 else start >> 1
        steps += 1
    return steps


@va.task
async def longest_collatz(starts: va.Array[va.u32]) -> int:
    return await va.reduce(max, (collatz_steps(start) for start in starts), 0)


@va.task
async def count(log: va.Array[int], name: int, up_to: int) -> None:
    for _ in range(up_to):
        log[1 + va.atomic_add(log, 0, 1)] = name
        await va.yield_now()


@va.task
async def take_turns(log: va.Array[int], up_to: int) -> int:
    await va.join(count(log, 1, up_to), count(log, 2, up_to), count(log, 3, up_to))
    return int(log[0])


def _host_fib(n: int) -> int:
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a


def _host_longest_collatz(starts: Any) -> int:
    steps = 0
    while (starts := starts[starts != 1]).size:
        starts, steps = np.where(starts & 1, 3 * starts + 1, starts >> 1), steps + 1
    return steps


def _show(executor: va.Executor, title: str, call: va.Call[int], expected: int) -> bool:
    before, started = executor.stats, time.perf_counter()
    result = executor.run(call)
    milliseconds, after = 1000 * (time.perf_counter() - started), executor.stats
    verdict = "ok" if result == expected else f"WRONG, expected {expected:,}"
    print(f"{title}: {result:,} ({verdict})")
    print(
        f"    {after.tasks - before.tasks:,} tasks, {after.dispatches - before.dispatches} dispatch(es), "
        f"{milliseconds:,.1f} ms"
    )
    return result == expected


def run_demo(executor: va.Executor) -> bool:
    """Whether every answer was right."""
    print(f"Running on {executor.device.name}, subgroup size {executor.subgroup_size}.\n")
    n, items = {"simulator": (15, 100), "cpu": (30, 100_000)}.get(executor.device.kind, (40, 100_000))
    starts, log = np.arange(1, items + 1, dtype=np.uint32), np.zeros(1 + 3 * 4, np.int32)
    for warm_up in (fib(2), longest_collatz(starts[:1]), take_turns(log, 0)):
        executor.run(warm_up)  # compiles
    right = [
        _show(executor, f"fib({n}), a task for every call", fib(n), _host_fib(n)),
        _show(
            executor,
            f"Longest Collatz chain from 1 to {items:,}",
            longest_collatz(starts),
            _host_longest_collatz(starts),
        ),
        _show(executor, "Turns taken by three tasks that yield", take_turns(log, 4), 12),
    ]
    print(f"    in the order {' '.join(map(str, log[1:]))}")
    return all(right)

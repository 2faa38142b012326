"""A service under traffic: many clients, several kinds of request, and a long job beside them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import vkasync as va
from benchmarks.service import successor
from benchmarks.workloads import Prepared, Workload
from examples.fib import fib

_CLIENTS = 32
_TABLE, _SUMMED, _GATHERED = 100_000, 1000, 64
_REQUEST_TIMEOUT, _LONG_JOB_TIMEOUT = 60, 0.05


@va.task
async def cell(table: va.Array[int], index: int) -> int:
    return table[index]


@va.task
async def total(table: va.Array[int], start: int) -> int:
    return await va.sum(cell(table, index) for index in range(start, start + _SUMMED))


@va.task
async def gather(table: va.Array[int], places: va.Array[int]) -> va.Array[int]:
    found = va.alloc(int, len(places))
    for index in range(len(places)):
        found[index] = table[places[index]]
    return found


@va.task
async def tail(row: va.Array[int]) -> va.Array[int]:
    row[1] += 1
    return row[1:]


def _requests(executor: va.Executor) -> list[tuple[Callable[[], va.Call[Any]], Any]]:
    """The three kinds in turn, each with its answer."""
    random = np.random.default_rng(0)
    values = random.integers(0, 1000, _TABLE, np.int32)
    table, requests = executor.array(values), list[tuple[Callable[[], va.Call[Any]], Any]]()
    for start in random.integers(0, _TABLE - _SUMMED, 33).tolist():
        places = random.integers(0, _TABLE, _GATHERED, np.int32)
        requests.append((partial(total, table, start), values[start : start + _SUMMED].sum()))
        requests.append((partial(gather, table, places), values[places]))
        requests.append((partial(fib, 12), 144))
    return requests


def _mix(each_client: int, executor: va.Executor, *, has_long_job: bool) -> Prepared:
    requests, latencies = _requests(executor), list[float]()
    outcomes: list[tuple[Any, Any]] = []
    executor.prepare(total, gather, fib)

    async def client(first: int) -> None:
        for make, expected in itertools.islice(itertools.cycle(requests), first, first + each_client):
            started = time.perf_counter()
            async with asyncio.timeout(_REQUEST_TIMEOUT):
                result = await executor.submit(make())
            latencies.append(time.perf_counter() - started)
            outcomes.append((result, expected))

    async def long_job() -> None:
        while has_long_job:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONG_JOB_TIMEOUT):
                    await executor.submit(fib(70))

    async def serve() -> None:
        latencies.clear()
        outcomes.clear()
        beside = asyncio.create_task(long_job())
        try:
            await asyncio.gather(*map(client, range(_CLIENTS)))
        finally:
            beside.cancel()

    return Prepared(
        lambda: asyncio.run(serve()),
        lambda _: len(outcomes) == _CLIENTS * each_client and all(np.array_equal(*each) for each in outcomes),
        lambda seconds: {
            "a second": len(latencies) / seconds,
            "ms p99": 1e3 * float(np.percentile(latencies, 99)),
        },
    )


def _beside_a_long_job(executor: va.Executor) -> Prepared:
    executor.prepare(fib, successor)
    long_job, numbers = executor.submit(fib(70)), itertools.count()
    time.sleep(0.01)
    return Prepared(
        lambda: (n := next(numbers), executor.submit(successor(n)).result()),
        lambda pair: pair[1] == pair[0] + 1 and not long_job.done(),
    )


def _lone_run(pause: float, executor: va.Executor) -> Prepared:
    """After a pause no dispatch is left over from the run before, unless the executor is resident."""
    numbers = itertools.count()
    return Prepared(
        lambda: (n := next(numbers), executor.run(successor(n))),
        lambda pair: pair[1] == pair[0] + 1,
        reset=partial(_spin, pause),
    )


def _spin(seconds: float) -> None:
    """A core that has slept is slow for a while."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def _map_of_views(rows: int, executor: va.Executor) -> Prepared:
    """The figure compares ten times the rows with the first tenth of them."""
    matrix, seconds = np.zeros((rows, 4), np.int32), list[tuple[float, float]]()

    def run() -> list[Any]:
        started = time.perf_counter()
        executor.map(tail, matrix[: rows // 10])
        middle = time.perf_counter()
        views = executor.map(tail, matrix)
        seconds.append((middle - started, time.perf_counter() - middle))
        return views

    def figures(_: float) -> dict[str, float]:
        tenth, whole = np.median(seconds, axis=0)
        return {"times as long for ten times the rows": float(whole / tenth)}

    return Prepared(
        run,
        lambda views: (
            np.array_equal(views, matrix[:, 1:]) and np.shares_memory(views[-1], matrix) and views[-1][0] == 1
        ),
        figures,
        reset=partial(matrix.fill, 0),
    )


def workloads(*, quick: bool) -> list[Workload]:
    requests, rows = (3, 20) if quick else (150, 3000)
    resident = {"resident": True}
    return [
        Workload("mix of 32 clients", partial(_mix, requests, has_long_job=False)),
        Workload(
            "mix beside a long job", partial(_mix, requests, has_long_job=True), family="mix of 32 clients"
        ),
        Workload("request beside a long job, resident", _beside_a_long_job, resident),
        Workload("request beside a long job, p99", _beside_a_long_job, resident, 99, "successor"),
        Workload("lone run", partial(_lone_run, 0), family="successor"),
        Workload("lone run after a pause", partial(_lone_run, 1e-3), family="successor"),
        Workload("lone run, resident", partial(_lone_run, 0), resident, family="successor"),
        Workload(f"map of {rows:,} views", partial(_map_of_views, rows)),
    ]

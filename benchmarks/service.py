"""An executor that serves: round trips, bulk submission, and small queries beside a large tenant."""

from __future__ import annotations

import itertools
import time
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import vkasync as va
from benchmarks import cuda
from benchmarks.orders import SMALL, Query, Tables, answer, random_queries, random_tables, upload, with_numpy
from benchmarks.workloads import Peer, Prepared, Workload

_CUDA_SUCCESSOR = 'extern "C" __global__ void successor(int* result, int n) { *result = n + 1; }'


@va.task
async def successor(n: int) -> int:
    return n + 1


@va.task
async def fill_the_device(tables: Tables) -> va.i64:
    """A billion queries over all the orders. It is never waited for."""
    return await va.sum(answer(0, len(tables.prices), 0, 0, tables) for _ in range(10**9))


def _is_successor(pair: tuple[int, int]) -> bool:
    return pair[1] == pair[0] + 1


def _launch_and_read(executor: va.Executor, cleanup: ExitStack) -> Prepared:
    cupy, numbers = cuda.cupy(executor), itertools.count()
    kernel, result = cupy.RawKernel(_CUDA_SUCCESSOR, "successor"), cupy.zeros(1, np.int32)

    def run() -> tuple[int, int]:
        kernel((1,), (1,), (result, np.int32(n := next(numbers))))
        return n, result.item()

    return Prepared(run, _is_successor)


def _round_trip(executor: va.Executor) -> Prepared:
    numbers = itertools.count()
    return Prepared(
        lambda: (n := next(numbers), executor.submit(successor(n)).result()),
        _is_successor,
        peers=[Peer("CuPy: launch, and read one value", partial(_launch_and_read, executor))],
    )


def _mapped(count: int, executor: va.Executor) -> Prepared:
    numbers, expected = np.arange(count, dtype=np.int32), list(range(1, count + 1))
    return Prepared(lambda: executor.map(successor, numbers), lambda results: results == expected)


def _submitted(count: int, executor: va.Executor) -> Prepared:
    figures = {}

    def run() -> list[int]:
        started = time.perf_counter()
        futures = [executor.submit(successor(n)) for n in range(count)]
        figures["µs a submit"] = 1e6 * (time.perf_counter() - started) / count
        return [future.result() for future in futures]

    return Prepared(run, lambda results: results == list(range(1, count + 1)), lambda seconds: dict(figures))


def _torch_answer(torch: Any, tables: Any, query: Query) -> Any:
    """The steps of `with_numpy`. The total stays on the device."""
    orders = (tables.prices[query.start : query.stop] >= query.least_price).nonzero()[:, 0] + query.start
    orders = orders[tables.regions[tables.customers[orders]] == query.region]
    firsts, ends = tables.first_items[orders], tables.first_items[1:][orders]
    counts = ends - firsts
    items = (ends - counts.cumsum(0)).repeat_interleave(counts)
    return tables.quantities[items + torch.arange(len(items), device="cuda")].sum()


def _small_queries(count: int, orders: int, executor: va.Executor) -> Prepared:
    tables, queries = (
        random_tables(orders),
        random_queries(count, orders, SMALL),
    )
    expected = [with_numpy(query, tables) for query in queries]
    resident, columns = upload(executor, tables), np.array(queries, np.int32).T

    def with_torch(cleanup: ExitStack) -> Prepared:
        torch = cuda.torch(executor)
        on_device = Tables(*(torch.tensor(column).cuda() for column in tables))
        return Prepared(
            lambda: torch.stack([_torch_answer(torch, on_device, query) for query in queries]).tolist(),
            lambda totals: totals == expected,
        )

    return Prepared(
        lambda: executor.map(answer, *columns, tables=resident),
        lambda totals: totals == expected,
        peers=[Peer("PyTorch, the same steps", with_torch)],
    )


def _beside_a_tenant(orders: int, executor: va.Executor) -> Prepared:
    tables, queries = (
        random_tables(orders),
        random_queries(100, orders, SMALL),
    )
    expected = {query: with_numpy(query, tables) for query in queries}
    resident, asked = upload(executor, tables), itertools.cycle(queries)
    tenant, tasks = executor.submit(fill_the_device(resident)), executor.stats.tasks
    while executor.stats.tasks == tasks and not tenant.done():
        time.sleep(0.01)
    return Prepared(
        lambda: (query := next(asked), executor.submit(answer(*query, resident)).result()),
        lambda reply: reply[1] == expected[reply[0]] and not tenant.done(),
    )


def workloads(*, quick: bool) -> list[Workload]:
    mapped, submitted, queries, orders = (20, 10, 5, 40) if quick else (100_000, 10_000, 10_000, 1 << 22)
    return [
        Workload("round trip", _round_trip, family="successor"),
        Workload("round trip, resident", _round_trip, {"resident": True}),
        Workload(f"map of {mapped:,}", partial(_mapped, mapped), family="successor"),
        Workload(f"submit of {submitted:,}", partial(_submitted, submitted), family="successor"),
        Workload(f"{queries:,} small queries", partial(_small_queries, queries, orders)),
        Workload(
            "small query beside a tenant, p99", partial(_beside_a_tenant, orders), {"resident": True}, 99
        ),
    ]

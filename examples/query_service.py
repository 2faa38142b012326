"""A query service: the tables stay on the device, and many tenants share one executor through asyncio.

A query filters orders by price, joins them with their customers and their line items, and adds up the
quantities. How many rows each step yields depends on the data, and the host is never asked.
"""

import argparse
import asyncio
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

import vkasync as va

REGIONS, DEAREST = 5, 1000
SMALL = 1000  # most orders that a small query looks at


class Tables(NamedTuple):
    prices: va.Array[int]  # of each order
    customers: va.Array[int]  # of each order
    first_items: va.Array[int]  # of each order, and last the number of items
    regions: va.Array[int]  # of each customer
    quantities: va.Array[int]  # of each item


class Query(NamedTuple):
    start: int  # with `stop`, a range of orders
    stop: int
    least_price: int
    region: int


@va.task
async def quantity_of(tables: Tables, order: int, region: int) -> va.i64:
    total = va.i64(0)
    if tables.regions[tables.customers[order]] == region:
        for item in range(tables.first_items[order], tables.first_items[order + 1]):
            total += tables.quantities[item]
    return total


@va.task
async def answer(start: int, stop: int, least_price: int, region: int, tables: Tables) -> va.i64:
    return await va.sum(
        quantity_of(tables, order, region)
        for order in range(start, stop)
        if tables.prices[order] >= least_price
    )


def with_numpy(query: Query, tables: Any) -> int:
    orders = query.start + np.flatnonzero(tables.prices[query.start : query.stop] >= query.least_price)
    orders = orders[tables.regions[tables.customers[orders]] == query.region]
    firsts = tables.first_items[orders]
    counts = tables.first_items[orders + 1] - firsts
    items = np.arange(counts.sum()) + np.repeat(firsts + counts - counts.cumsum(), counts)
    return int(tables.quantities[items].sum())


def random_tables(orders: int) -> Tables:
    random, customers = np.random.default_rng(0), orders // 10 + 1
    first_items = np.append(0, random.geometric(1 / 4, orders).cumsum()).astype(np.int32)
    return Tables(
        random.integers(0, DEAREST, orders, np.int32),
        random.integers(0, customers, orders, np.int32),
        first_items,
        random.integers(0, REGIONS, customers, np.int32),
        random.integers(1, 50, first_items[-1], np.int32),
    )


def random_queries(count: int, orders: int, longest: int, seed: int = 0) -> list[Query]:
    random = np.random.default_rng(seed)
    lengths = random.integers(min(longest, orders) // 2, min(longest, orders), count, endpoint=True)
    starts = random.integers(0, orders - lengths, endpoint=True)
    columns = starts, starts + lengths, random.integers(0, DEAREST, count), random.integers(0, REGIONS, count)
    return [Query(*row) for row in np.transpose(columns).tolist()]


def upload(ex: va.Executor, tables: Tables) -> Tables:
    return Tables(*(ex.array(np.asarray(column)) for column in tables))


async def tenant(ex: va.Executor, tables: Tables, queries: list[Query]) -> list[tuple[int, float]]:
    """Asks one query after another. Gives each answer, and the seconds that it took."""
    replies = []
    for query in queries:
        started = time.perf_counter()
        total = await ex.submit(answer(*query, tables))
        replies.append((total, time.perf_counter() - started))
    return replies


async def serve(tables: Tables, demands: list[list[Query]]) -> list[list[tuple[int, float]]]:
    with va.Executor() as ex:
        resident = upload(ex, tables)
        await ex.submit(answer(0, 0, 0, 0, resident))  # compiles it
        return await asyncio.gather(*(tenant(ex, resident, queries) for queries in demands))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=1_000_000)
    parser.add_argument("--tenants", type=int, default=16, help="the first asks about most of the orders")
    parser.add_argument("--queries", type=int, default=20, help="of each tenant")
    options = parser.parse_args()
    if min(options.orders, options.tenants, options.queries) < 1:
        parser.error("the numbers must be positive")
    tables = random_tables(options.orders)
    demands = [
        random_queries(options.queries, options.orders, SMALL if index else options.orders, index)
        for index in range(options.tenants)
    ]
    for index, replies in enumerate(asyncio.run(serve(tables, demands))):
        totals, seconds = zip(*replies, strict=True)
        if list(totals) != [with_numpy(query, tables) for query in demands[index]]:
            raise SystemExit(f"the answers of tenant {index} differ from NumPy's")
        print(
            f"tenant {index}: {len(totals)} right answers, in a median of {1000 * statistics.median(seconds):.2f} ms"
        )


if __name__ == "__main__":
    main()

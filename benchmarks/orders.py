"""A query with no containers, by which `service` times the executor itself.

It filters orders by price, joins them with their customers and their line items, and adds up the quantities.
"""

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

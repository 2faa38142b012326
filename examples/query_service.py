"""An analytics service over a Parquet file of payments, for many tenants at once. It needs pyarrow and DuckDB.

The table stays on the device. Each query is a small task that builds its own dicts and sets there, so the host is
never asked how large a step's result is. The answers are Arrow tables, and are checked against DuckDB's.
"""

import argparse
import asyncio
import statistics
import time
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

import vkasync as va

CITIES = "Zürich", "Lagos", "São Paulo", "Osaka"
CATEGORIES = "food", "rent", "travel", "books and music", None
PAYMENTS_PER_ACCOUNT = 10


class Payments(NamedTuple):
    """The edges of a graph of accounts, in the order of their senders."""

    sender: va.Array[va.i64]
    receiver: va.Array[va.i64]
    cents: va.Array[va.i64 | None]
    city: va.Array[str | None]
    category: va.Array[str | None]

    def first_from(self, account: va.i64) -> int:
        low, high = 0, len(self.sender)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.sender[middle] < account else (low, middle)
        return low

    def rows_of(self, account: va.i64) -> tuple[int, int]:
        """Where its payments start and end."""
        end = start = self.first_from(account)
        while end < len(self.sender) and self.sender[end] == account:
            end += 1
        return start, end


@va.task
async def spending(account: va.i64, city: str, payments: Payments) -> dict[str, va.i64]:
    """What the account has spent in a city, by category: a filter and a group-by."""
    totals: dict[str, va.i64] = {}
    for row in range(*payments.rows_of(account)):
        if payments.city[row] == city:
            category = payments.category[row] or "other"
            totals[category] = totals.get(category, 0) + (payments.cents[row] or 0)
    return totals


def count_shared(account: va.i64, city: str, payments: Payments) -> dict[va.i64, int]:
    """Whom the account has paid in a city, each with the payments that came from the others of them: a hash join."""
    paid = {payments.receiver[row] for row in range(*payments.rows_of(account)) if payments.city[row] == city}
    counts: dict[va.i64, int] = {}
    for payee in paid:
        for row in range(*payments.rows_of(payee)):
            if (receiver := payments.receiver[row]) in paid:
                counts[receiver] = counts.get(receiver, 0) + 1
    return counts


@va.task
async def circle(account: va.i64, city: str, payments: Payments) -> dict[va.i64, int]:
    return count_shared(account, city, payments)


@va.task
async def reach(account: va.i64, city: str, payments: Payments) -> dict[va.i64, int]:
    """For each member of that circle, how many accounts are two payments away from it."""
    members = count_shared(account, city, payments)

    async def traverse(member: va.i64) -> None:
        found: set[va.i64] = set()
        for first in range(*payments.rows_of(member)):
            for second in range(*payments.rows_of(payments.receiver[first])):
                found.add(payments.receiver[second])
        members[member] = len(found)

    await va.each(traverse(member) for member in list(members))
    return members


_CIRCLE = """
    WITH paid AS (SELECT DISTINCT receiver AS payee FROM payments WHERE sender = $account AND city = $city)
    SELECT receiver, count(*) FROM payments
    JOIN paid AS a ON sender = a.payee JOIN paid AS b ON receiver = b.payee GROUP BY receiver"""


class Kind(NamedTuple):
    task: va.Task[[va.i64, str, Payments], Any]
    schema: pa.Schema  # of its answers
    sql: str


KINDS = {
    "spending": Kind(
        spending,
        pa.schema({"category": pa.string(), "cents": pa.int64()}),
        """SELECT coalesce(nullif(category::TEXT, ''), 'other'), sum(coalesce(cents, 0)) FROM payments
        WHERE sender = $account AND city = $city GROUP BY 1""",
    ),
    "circle": Kind(circle, pa.schema({"account": pa.int64(), "payments": pa.int32()}), _CIRCLE),
    "reach": Kind(
        reach,
        pa.schema({"account": pa.int64(), "reached": pa.int32()}),
        f"""SELECT member, count(DISTINCT b.receiver) FROM ({_CIRCLE}) AS circle(member)
        LEFT JOIN payments AS a ON a.sender = member LEFT JOIN payments AS b ON b.sender = a.receiver GROUP BY 1""",
    ),
}


class Query(NamedTuple):
    kind: str
    account: int
    city: str


def upload(ex: va.Executor, database: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> Payments:
    """The database keeps a copy, to check answers against."""
    rows.to_table("payments")
    return ex.table(database.table("payments").order("sender"), Payments)


async def ask(ex: va.Executor, payments: Payments, query: Query) -> pa.Table:
    kind = KINDS[query.kind]
    answer = await ex.submit(kind.task(query.account, query.city, payments))
    return pa.table([list(answer), list(answer.values())], schema=kind.schema)


async def tenant(ex: va.Executor, payments: Payments, queries: list[Query]) -> list[tuple[pa.Table, float]]:
    """Asks one query after another. Gives each answer, and the seconds that it took."""
    replies = []
    for query in queries:
        started = time.perf_counter()
        replies.append((await ask(ex, payments, query), time.perf_counter() - started))
    return replies


async def serve(ex: va.Executor, payments: Payments, demands: list[list[Query]]) -> list[Any]:
    return list(await asyncio.gather(*(tenant(ex, payments, queries) for queries in demands)))


def with_duckdb(database: duckdb.DuckDBPyConnection, query: Query) -> dict[Any, int]:
    return dict(
        database.execute(KINDS[query.kind].sql, {"account": query.account, "city": query.city}).fetchall()
    )


def sample(count: int) -> pa.Table:
    """Accounts pay their neighbours, so they have payees in common. Their numbers are too large for a float."""
    random, accounts = np.random.default_rng(0), count // PAYMENTS_PER_ACCOUNT + 1
    senders = random.integers(accounts, size=count)
    receivers = (senders + random.integers(-10, 11, count)) % accounts
    return pa.table(
        {
            "sender": 10**17 + 7 * senders,
            "receiver": 10**17 + 7 * receivers,
            "cents": pa.array(random.integers(1, 100_000, count), mask=random.random(count) < 0.02),
            "city": pa.array(CITIES).take(random.integers(len(CITIES), size=count)),
            "category": pa.array(CATEGORIES).take(random.integers(len(CATEGORIES), size=count)),
        }
    )


def random_queries(payments: Payments, count: int, seed: int) -> list[Query]:
    """Each is about the sender and the city of some payment."""
    random = np.random.default_rng(seed)
    rows, kinds = (
        random.integers(len(payments.sender), size=count),
        random.permutation(np.resize(list(KINDS), count)),
    )
    return [
        Query(str(kind), int(payments.sender[row]), payments.city[row] or "")
        for kind, row in zip(kinds, rows.tolist(), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help=f"with the columns {', '.join(Payments._fields)}")
    parser.add_argument("--payments", type=int, default=1_000_000, help="in the sample, if no file is given")
    parser.add_argument("--tenants", type=int, default=16)
    parser.add_argument("--queries", type=int, default=20, help="of each tenant")
    options = parser.parse_args()
    if min(options.payments, options.tenants, options.queries) < 1:
        parser.error("the numbers must be positive")
    file, database = options.file, duckdb.connect()
    with va.Executor() as ex:
        try:
            rows = database.read_parquet(file) if file else database.from_arrow(sample(options.payments))
            payments = upload(ex, database, rows)
        except (duckdb.Error, OverflowError, TypeError, ValueError) as error:
            parser.error(f"cannot use {file}: {error}")
        if not len(payments.sender):
            parser.error(f"{file} has no payments")
        demands = [random_queries(payments, options.queries, seed) for seed in range(options.tenants)]
        ex.prepare(*(kind.task for kind in KINDS.values()))
        served = asyncio.run(serve(ex, payments, demands))
    for index, (queries, replies) in enumerate(zip(demands, served, strict=True)):
        for query, (answer, _) in zip(queries, replies, strict=True):
            if dict(zip(*answer.to_pydict().values(), strict=True)) != with_duckdb(database, query):
                raise SystemExit(f"the answer to {query} differs from DuckDB's")
        median = statistics.median(seconds for _, seconds in replies)
        print(f"tenant {index}: {len(replies)} right answers, in a median of {1000 * median:.2f} ms")
    print(f"{demands[0][0]} gave {served[0][0][0].to_pydict()}")


if __name__ == "__main__":
    main()

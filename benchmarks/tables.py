"""Users' own data: uploading an Arrow table, the queries of the example's service, and a PyTorch tensor."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Unavailable, Workload

_CHUNKS = 8
_MODULUS = 1_000_003
_CHECKED_QUERIES = 100  # of each run; DuckDB would take minutes over all


class Events(NamedTuple):
    user: va.Array[va.i64]
    time: va.Array[va.i64]
    price: va.Array[va.f64 | None]
    is_paid: va.Array[bool]
    country: va.Array[str]
    page: va.Array[str]


def _optional(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(f"{error.name} is not installed") from error


def _upload(rows: int, text: str, executor: va.Executor) -> Prepared:
    pa, random = _optional("pyarrow"), np.random.default_rng(0)
    pages = pa.array([f"/shop/{'x' * (number % 30)}{number}" for number in range(1000)])

    def chunk(count: int) -> Any:
        return pa.table(
            {
                "user": random.integers(1 << 62, size=count),
                "time": np.arange(count).astype("datetime64[us]"),
                "price": pa.array(random.random(count), mask=random.random(count) < 0.1),
                "is_paid": random.random(count) < 0.5,
                "country": pages[:200].take(random.integers(200, size=count)).dictionary_encode(),
                "page": pages.take(random.integers(len(pages), size=count)).cast(text),
            }
        )

    table = pa.concat_tables([chunk(rows // _CHUNKS) for _ in range(_CHUNKS)])
    ends = table[-50:].set_column(1, "time", table["time"][-50:].cast("int64")).to_pydict()

    def with_numpy(cleanup: ExitStack) -> Prepared:
        arrays = [np.ones(column.get_total_buffer_size(), np.uint8) for column in table.columns]
        return Prepared(
            lambda: list(map(executor.array, arrays)), lambda found: all(a[-1] == 1 for a in found)
        )

    return Prepared(
        lambda: executor.table(table, Events),
        lambda found: {name: list(column[-50:]) for name, column in found._asdict().items()} == ends,
        lambda seconds: {"GB/s": table.get_total_buffer_size() / seconds / 1e9},
        peers=[Peer("NumPy arrays of those sizes", with_numpy)],
    )


class _TorchService:
    """The steps of the example's queries, on whole tensors. Strings are numbered beforehand."""

    def __init__(self, torch: Any, table: Any, device: str) -> None:
        def numbered(column: Any) -> tuple[Any, list[str]]:
            coded = column.combine_chunks().dictionary_encode()
            return torch.tensor(coded.indices.to_numpy(), device=device).long(), coded.dictionary.to_pylist()

        table, self._torch = table.sort_by("sender"), torch
        self._sender, self._receiver, self._cents = (
            torch.tensor(table[name].fill_null(0).to_numpy(), device=device)
            for name in ("sender", "receiver", "cents")
        )
        self._city, self._cities = numbered(table["city"])
        self._category, self._categories = numbered(table["category"].fill_null("other"))

    def _rows_of(self, accounts: Any) -> tuple[Any, Any]:
        """The rows of their payments, and for each the place of its account among these."""
        torch = self._torch
        starts, ends = (torch.searchsorted(self._sender, accounts, right=right) for right in (False, True))
        owners = torch.repeat_interleave(counts := ends - starts)
        return (ends - counts.cumsum(0))[owners] + torch.arange(len(owners), device=owners.device), owners

    def _filtered(self, account: int, city: str) -> Any:
        rows, _ = self._rows_of(self._sender.new_tensor([account]))
        return rows[self._city[rows] == self._cities.index(city)]

    def _circle(self, account: int, city: str) -> Any:
        paid = self._receiver[self._filtered(account, city)].unique()
        receivers = self._receiver[self._rows_of(paid)[0]]
        return receivers[self._torch.isin(receivers, paid)].unique(return_counts=True)

    def spending(self, account: int, city: str) -> dict[str, int]:
        rows = self._filtered(account, city)
        categories, groups = self._category[rows].unique(return_inverse=True)
        totals = self._torch.zeros_like(categories).index_add_(0, groups, self._cents[rows])
        return dict(
            zip((self._categories[each] for each in categories.tolist()), totals.tolist(), strict=True)
        )

    def circle(self, account: int, city: str) -> dict[int, int]:
        return dict(zip(*(each.tolist() for each in self._circle(account, city)), strict=True))

    def reach(self, account: int, city: str) -> dict[int, int]:
        members, _ = self._circle(account, city)
        firsts, owners = self._rows_of(members)
        seconds, through = self._rows_of(self._receiver[firsts])
        pairs = self._torch.stack([owners[through], self._receiver[seconds]])
        counts = (pairs.unique(dim=1) if len(seconds) else pairs)[0].bincount(minlength=len(members))
        return dict(zip(members.tolist(), counts.tolist(), strict=True))


def _torch_beside(executor: va.Executor) -> tuple[Any, str]:
    """PyTorch, and the name that it has for the executor's device."""
    return (_optional("torch"), "cpu") if executor.device.kind == "cpu" else (cuda.torch(executor), "cuda")


def _queries(count: int, edges: int, executor: va.Executor) -> Prepared:
    service = _optional("examples.query_service")
    table, database = service.sample(edges), service.duckdb.connect()
    payments = service.upload(executor, database, database.from_arrow(table))
    queries = sorted(service.random_queries(payments, count, 0), key=lambda query: query.kind)
    checked = slice(None, None, -(-count // _CHECKED_QUERIES))
    expected = [service.with_duckdb(database, query) for query in queries[checked]]
    maps: list[Callable[[], list[Any]]] = []
    for name in sorted(service.KINDS):
        own = [query for query in queries if query.kind == name]
        arguments = [query.account for query in own], [query.city for query in own]
        maps.append(partial(executor.map, service.KINDS[name].task, *arguments, payments=payments))

    def is_right(answers: list[Any]) -> bool:
        return len(answers) == count and answers[checked] == expected

    def with_torch(cleanup: ExitStack) -> Prepared:
        torch, device = _torch_beside(executor)
        peer = _TorchService(torch, table, device)
        return Prepared(lambda: [getattr(peer, kind)(*rest) for kind, *rest in queries], is_right)

    return Prepared(
        lambda: [answer for run in maps for answer in run()],
        is_right,
        peers=[Peer("PyTorch, the same steps", with_torch)],
    )


@va.task
async def negate(values: va.Array[float]) -> None:
    async def one(index: int) -> None:
        values[index] = -values[index]

    await va.each(one(index) for index in range(len(values)))


def _tensor(count: int, origin: str, executor: va.Executor) -> Prepared:
    torch, device = _torch_beside(executor)
    try:
        with executor.torch_memory() if origin == "pool" else nullcontext():
            tensor = executor.zeros(count).torch() if origin == "array" else torch.zeros(count, device=device)
    except BufferError as error:
        raise Unavailable(str(error)) from error
    return Prepared(negate(tensor), lambda result: bool((tensor == -1).all()), reset=lambda: tensor.fill_(1))


@va.task
async def increment(values: va.Array[int]) -> None:
    async def one(index: int) -> None:
        values[index] += 1

    await va.each(one(index) for index in range(len(values)))


def _turns(count: int, executor: va.Executor) -> Prepared:
    """Any step that overtook another would spoil all that follow."""
    torch, expected = cuda.torch(executor), 0
    for _ in range(count):
        expected = expected * 3 % _MODULUS + 1
    stream, growth = torch.cuda.Stream(), dict[str, float]()

    def megabytes() -> tuple[float, float]:
        return -torch.cuda.mem_get_info()[0] / 1e6, _optional("psutil").Process().memory_info().rss / 1e6

    def run() -> list[int]:
        with torch.cuda.stream(stream):
            tensor = torch.zeros(1 << 18, dtype=torch.int32, device="cuda")
            for turn in range(count):
                if turn == count // 10:
                    before = megabytes()
                executor.run(increment(tensor.mul_(3).remainder_(_MODULUS)))
            growth.update(
                zip(
                    ("MB more on the GPU", "MB more on the host"),
                    np.subtract(megabytes(), before),
                    strict=True,
                )
            )
            return list(tensor.unique().tolist())

    return Prepared(run, lambda found: found == [expected], lambda seconds: dict(growth))


def workloads(*, quick: bool) -> list[Workload]:
    rows, queries, edges, floats = (800, 6, 100, 64) if quick else (19_000_000, 10_000, 10**7, 1 << 26)
    return [
        Workload("upload of an Arrow table", partial(_upload, rows, "string")),
        Workload("upload of an Arrow table with views", partial(_upload, rows, "string_view")),
        Workload(f"{queries:,} queries of the service", partial(_queries, queries, edges)),
        Workload(f"{queries:,} turns of PyTorch and a task", partial(_turns, queries)),
        Workload("a task on PyTorch's own tensor", partial(_tensor, floats, "torch"), family="negate"),
        Workload("a task on a tensor from a.torch()", partial(_tensor, floats, "array"), family="negate"),
        Workload("a task on a tensor of torch_memory()", partial(_tensor, floats, "pool"), family="negate"),
    ]

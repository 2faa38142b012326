"""The arguments and results of `map`, a column at a time."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Memory
from vkasync.executor import containers, marshal, tables
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.device_column import DeviceColumn
from vkasync.executor.rows import Column, decode_at_once, encode_at_once, is_plain
from vkasync.executor.transfers import Transfers, identity_of, region_in
from vkasync.frontend import signatures
from vkasync.frontend.table_contents import Contents, parts_that_can_change
from vkasync.frontend.type_system.container_types import ContainerType
from vkasync.frontend.type_system.types import STR, ArrayType, TextType, parts_of
from vkasync.ir.builder import word_count
from vkasync.lang.task import Call, Task
from vkasync.link.program import Program


class Table(NamedTuple):
    """The calls of one `map`."""

    task: Task[..., Any]
    columns: dict[str, Column]
    common: dict[str, Any]
    items: Sequence[int]  # where each stood among those that the caller gave

    def call(self, row: int) -> Call[Any]:
        return Call(self.task, {name: column[row] for name, column in self.columns.items()} | self.common)

    def rows(self, rows: Sequence[int]) -> Table:
        picked = {name: [column[row] for row in rows] for name, column in self.columns.items()}
        return Table(self.task, dict(picked), self.common, [self.items[row] for row in rows])


class _Watch:
    """Notices an iterator that changes what it has yielded, such as a buffer. A map reads its items only at the end."""

    def __init__(self) -> None:
        self._first: dict[object, tuple[Any, Contents]] = {}
        self._times = Counter[object]()

    def over(self, iterable: Iterable[Any]) -> Iterable[Any]:
        return (
            iterable if isinstance(iterable, list | tuple | range | np.ndarray) else map(self._note, iterable)
        )

    def _note(self, item: Any) -> Any:
        for part in () if isinstance(item, int | float | str) else parts_that_can_change(item):
            key = identity_of(part) if isinstance(part, np.ndarray) else id(part)
            self._times[key] += 1
            if (times := self._times[key]) == 1:
                self._first[key] = part, Contents(part)
            elif times.bit_count() == 1:  # a large one may be given to every item
                self._check(*self._first[key])
        return item

    def check_all(self) -> None:
        for part, first in self._first.values():
            self._check(part, first)

    def _check(self, part: Any, first: Contents) -> None:
        if Contents(part) != first:
            raise ValueError(
                f"an iterable changed the {type(part).__name__} that it had given to map; yield a .copy() each time"
            )


def table_of(task: object, iterables: Sequence[Iterable[Any]], keywords: dict[str, Any]) -> Table:
    """As the built-in `map`, it stops with the shortest."""
    if not isinstance(task, Task):
        given = "a call of one" if isinstance(task, Call) else type(task).__name__
        raise TypeError(f"map takes a @va.task function, as in ex.map(task, xs, ys), not {given}")
    if not iterables:
        raise TypeError("map needs at least one iterable of arguments, as in ex.map(task, xs, ys)")
    lists = [_on_host(each) for each in iterables]
    if all(isinstance(each, list | tuple | range) or type(each) is np.ndarray for each in lists):
        count = min(len(each) for each in lists)
        columns: list[Column] = [each[:count] for each in lists]
    else:  # some may be endless
        watch = _Watch()
        rows = list(zip(*map(watch.over, lists), strict=False))
        watch.check_all()
        count, columns = len(rows), list(zip(*rows, strict=True)) or [()] * len(lists)
    marks = [object() for _ in columns]
    bound = task(*marks, **keywords)._arguments
    names = list(bound)[: len(marks)]
    common = {name: value for name, value in bound.items() if name not in names}
    return Table(task, dict(zip(names, columns, strict=True)), common, range(count))


def _on_host(iterable: Any) -> Any:
    if hasattr(iterable, "to_pylist"):  # an Arrow column, whose own items are no numbers
        return iterable.to_pylist()
    if isinstance(iterable, DeviceColumn):
        return list(iterable)
    return iterable.numpy() if isinstance(iterable, DeviceArray) and iterable.ndim == 1 else iterable


def with_columns_read(table: Table) -> Table:
    """As `marshal.with_columns_read`, for every call."""
    kinds = signatures.signature(table.task).parameters
    common, read = marshal.with_columns_read(Call(table.task, table.common)), dict(table.columns)
    for name, values in table.columns.items():
        if not (is_plain(kinds[name]) or isinstance(kinds[name], TextType)):
            label = marshal.argument_name(common, name)
            read[name] = [
                tables.read(f"{label}, in item {n},", each, kinds[name]) for n, each in enumerate(values)
            ]
    return table._replace(columns=read, common=common._arguments)


def encode_arguments(table: Table, program: Program, transfers: Transfers) -> NDArray[np.uint32]:
    """A row of words for each item."""
    signature, call, count = program.signature, table.call(0), len(table.items)
    blocks, written = [np.zeros((count, 0), "<u4")], iter(program.written)
    for name, kind in signature.parameters.items():
        if name in signature.constants:
            continue
        label, flags = marshal.argument_name(call, name), [next(written) for _ in parts_of(kind)]
        if name in table.common:
            data = marshal.encode(label, table.common[name], kind, iter(flags), transfers) * count
        elif kind == STR and set(map(type, texts := table.columns[name])) == {str}:  # they often repeat
            items = dict(zip(texts, table.items, strict=True))
            known = {
                text: marshal.encode(f"{label}, in item {item},", text, kind, iter(flags), transfers)
                for text, item in items.items()
            }
            data = b"".join(map(known.__getitem__, texts))
        elif (data := encode_at_once(table.columns[name], kind)) is None:  # type: ignore[assignment]
            data = b"".join(
                marshal.encode(f"{label}, in item {item},", value, kind, iter(flags), transfers)
                for item, value in zip(table.items, table.columns[name], strict=True)
            )
        blocks.append(np.frombuffer(data, "<u4").reshape(count, word_count(parts_of(kind))))
    return np.concatenate(blocks, axis=1)


def arrays_in_heap(
    row: NDArray[np.uint32], program: Program, transfers: Transfers, heap: Sequence[Memory]
) -> list[Any]:
    """For each array in an item's result, a copy if it lies in the heap, which will be used again, or else None."""
    found: list[Any] = []

    def note(
        address: int, shape: tuple[int, ...], kind: ArrayType | TextType | ContainerType, *strides: Any
    ) -> Any:
        is_copied = not isinstance(kind, ArrayType) or region_in(heap, address, 0)
        found.append(
            containers.copy_out(transfers, heap, address, shape, kind, *strides) if is_copied else None
        )
        return found[-1]

    with contextlib.suppress(TypeError):  # `decode_results` will raise it
        marshal.decode_result(row.tobytes(), program, note)
    return found


def decode_results(
    rows: NDArray[np.uint32], program: Program, transfers: Transfers, rescued: dict[int, list[Any]]
) -> list[Any]:
    """`rescued` has, for some items, what `arrays_in_heap` gave."""
    kind = program.signature.result
    if is_plain(kind):
        return decode_at_once(rows, kind)

    def array_at(copies: Iterator[Any], *where: Any) -> Any:
        copy = next(copies, None)
        return transfers.array_at((), *where) if copy is None else copy

    return [
        marshal.decode_result(row.tobytes(), program, partial(array_at, iter(rescued.get(n, ()))))
        for n, row in enumerate(rows)
    ]

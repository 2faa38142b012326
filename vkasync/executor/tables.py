"""Reads tables, columns and lists of strings as the types that are declared for them.

Reading comes before a call's program is chosen, because that depends on the arrays' sizes and a stream can be read
only once. It leaves arrays on the host, which `Transfers` or `uploads` then copies.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vkasync.executor import dtypes
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.device_column import NO_NULLS, ColumnData, DeviceColumn, with_nulls_apart
from vkasync.executor.interop import arrow, strings
from vkasync.executor.interop.chunks import Chunks, in_one_piece
from vkasync.frontend import advice
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.types import ArrayType, ColumnType, TextType, TupleType, ValueType
from vkasync.ir.nodes import Type
from vkasync.lang import structs


def read(name: str, value: Any, kind: ValueType) -> Any:
    """Whatever needs no reading stays as it is, and is checked later."""
    if isinstance(kind, ColumnType):
        return column_data(name, value, kind)
    if isinstance(kind, ArrayType) and type(value) not in (np.ndarray, DeviceArray):
        return _array(name, value, kind)
    if not isinstance(kind, TupleType):
        return value
    if kind.cls is Maybe:
        return value if value is None else read(name, value, kind.items[1])
    if isinstance(given := structs.items_of(value), tuple) and len(given) == len(kind.items):
        labels = structs.fields_of(kind.cls) or range(len(given))
        items = list(map(read, (f"item {label} of {name}" for label in labels), given, kind.items))
        is_same = all(new is old for new, old in zip(items, given, strict=True))
        return value if is_same else structs.make(type(value), items)
    return _table(name, value, kind) if is_table(kind) and _has_columns(value) else value


def is_table(kind: ValueType) -> bool:
    return (
        isinstance(kind, TupleType)
        and bool(structs.fields_of(kind.cls))
        and all(isinstance(item, ArrayType | ColumnType) or is_table(item) for item in kind.items)
    )


def _has_columns(value: object) -> bool:
    return isinstance(value, Mapping) or arrow.is_arrow(value)


def _table(name: str, table: Any, kind: Any) -> Any:
    columns = list(table.items()) if isinstance(table, Mapping) else arrow.columns_of(name, table)
    labels, found = [str(label) for label, _ in columns], []
    for field, item in zip(structs.fields_of(kind.cls), kind.items, strict=True):
        if field not in labels:
            remedy = advice.for_name(field, labels, f"it has {', '.join(labels) or 'none'}")
            raise TypeError(f"{name} has no column `{field}`, which {kind} needs; {remedy}")
        if labels.count(field) > 1:
            raise TypeError(f"{name} has {labels.count(field)} columns named `{field}`; rename or drop some")
        label = f"the column `{field}` of {name}"
        found.append(read(label, columns[labels.index(field)][1], item))
    return structs.make(kind.cls, found)


def _array(name: str, value: Any, kind: ArrayType) -> Any:
    if isinstance(value, DeviceColumn):
        raise TypeError(f"{name} is an {value._kind}, not an {kind}; annotate it so")
    if arrow.is_plain_pandas(value) and kind.rank == 1:
        return _as(name, in_one_piece(np.asarray(value)), NO_NULLS, kind, False)
    if not arrow.is_arrow(value):
        return value
    column, shape = arrow.Column(name, value).only_field().flattened()
    numbers = _of_numbers(column, kind).require_values().numbers()
    if len(shape) > 1 or kind.rank > 1:  # the check of its dtype and rank comes later
        return numbers.joined().reshape(shape)
    return _as(column.name, numbers, NO_NULLS, kind, False)


def _of_numbers(column: arrow.Column, kind: ArrayType | ColumnType) -> arrow.Column:
    element = kind.element if isinstance(kind, ArrayType) else kind.item
    column = column.typed_if_null(element.value if isinstance(element, Type) else "float32")
    if column.dtype is None:
        raise _wrong_type(column, kind)
    return column


def _wrong_type(column: arrow.Column, kind: ValueType) -> TypeError:
    remedy = "cast it to a number or a string first"
    if column.cls or column.dtype is not None:
        remedy = f"annotate its elements as {column.cls.__name__ if column.cls else dtypes.annotation(column.dtype)}"
    elif str(column.type).startswith("struct"):
        remedy = "pass one column, or declare a NamedTuple of arrays for the table"
    return TypeError(f"{column.name} must be an {kind}, not Arrow's {column.type}; {remedy}")


def _as(name: str, numbers: Chunks, nulls: Any, kind: ArrayType | ColumnType, converts: bool) -> Any:
    """Integers take any type that holds them all. Other numbers change their type only if it `converts`."""
    wanted = (kind.element if isinstance(kind, ArrayType) else kind.item).dtype  # type: ignore[union-attr]
    if numbers.dtype == wanted:
        return numbers
    if not (converts or (numbers.dtype.kind in "iu" and wanted.kind in "iu")):
        raise TypeError(
            f"{name} must be an {kind}, not a column of {numbers.dtype.name}; "
            f"cast it, or annotate its elements as {dtypes.annotation(numbers.dtype)}"
        )
    values = numbers.joined()
    if nulls.size:
        values = np.where(nulls.joined(), values.dtype.type(0), values)
    return in_one_piece(converted(name, values, wanted))


def converted(name: str, values: Any, dtype: np.dtype[Any]) -> Any:
    try:
        return dtypes.converted(values, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise type(error)(f"in {name}, {error}") from None


def column_data(name: str, value: Any, kind: ColumnType, *, converts: bool = False) -> ColumnData:
    item = kind.item
    if isinstance(value, ColumnData):
        return value
    if isinstance(value, DeviceColumn):
        if value._kind.item != item or (len(value._data.nulls) and not kind.is_optional):
            raise TypeError(f"{name} is an {value._kind}, not an {kind}; annotate it so")
        return value._data
    if arrow.is_plain_pandas(value) and isinstance(item, Type) and value.dtype.kind != "f":
        return ColumnData(_as(name, in_one_piece(np.asarray(value)), NO_NULLS, kind, converts), NO_NULLS)
    if arrow.is_arrow(value):
        return _from_arrow(arrow.Column(name, value).only_field(), kind, converts)
    if isinstance(item, TextType):
        return _from_strings(name, value, kind, item.python)
    if isinstance(value, np.ma.MaskedArray) and not converts:  # a task can write both its values and its mask
        return ColumnData(value.data, NO_NULLS if value.mask is np.ma.nomask else value.mask)
    is_objects = isinstance(value, np.ndarray) and value.dtype.kind == "O"
    if not (converts or is_objects or isinstance(value, list | tuple)):
        return ColumnData(value, NO_NULLS)
    values, nulls = with_nulls_apart(value if isinstance(value, list | tuple) else _on_host(value), False)
    given, wanted = np.asarray(values), item.dtype
    if given.ndim != 1 or not (converts or not given.size or np.can_cast(given.dtype, wanted, "same_kind")):
        if given.ndim != 1 or given.dtype.kind not in "iu" or wanted.kind not in "iu":
            raise TypeError(f"{name} must be an {kind}, not {given.dtype.name} of shape {given.shape}")
    return ColumnData(in_one_piece(converted(name, values, wanted)), in_one_piece(nulls))


def _on_host(values: Any) -> Any:
    return np.from_dlpack(values) if not hasattr(values, "__array__") else np.asanyarray(values)


def _from_arrow(column: arrow.Column, kind: ColumnType, converts: bool) -> ColumnData:
    if not isinstance(kind.item, TextType):
        column = _of_numbers(column, kind)
        return ColumnData(_as(column.name, column.numbers(), column.nulls(), kind, converts), column.nulls())
    column = column.typed_if_null("string" if kind.item.python is str else "binary")
    if column.cls is not kind.item.python:
        raise _wrong_type(column, kind)
    return ColumnData(column.strings(), (column if kind.is_optional else column.require_values()).nulls())


def _from_strings(name: str, value: Any, kind: ColumnType, cls: type) -> ColumnData:
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)):
        shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
        raise TypeError(
            f"{name} must be a list, a NumPy array of one dimension or a column of {cls.__name__}, "
            f"not {type(value).__name__}{shape}"
        )
    items, nulls = with_nulls_apart(value, cls())
    if nulls.any() and not kind.is_optional:
        raise ValueError(
            f"item {nulls.argmax()} of {name} is None; replace it, or declare the elements as `{cls.__name__} | None`"
        )
    return ColumnData(strings.from_list(name, items, cls), in_one_piece(nulls) if nulls.any() else NO_NULLS)

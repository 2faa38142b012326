"""Makes device arrays and tables from whatever the user has, and chooses their types where none is given."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from vkasync.executor import dtypes
from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray, array_from, new_array
from vkasync.executor.device_column import NO_NULLS, ColumnData, DeviceColumn
from vkasync.executor.interop import arrow
from vkasync.executor.interop.chunks import Chunks
from vkasync.executor.tables import column_data, converted, is_table, read
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.types import (
    ArrayType,
    ColumnType,
    TextType,
    TupleType,
    ValueType,
    as_parameter,
)
from vkasync.ir.nodes import Type
from vkasync.lang import structs
from vkasync.lang.types import Array


def _upload(connection: Connection, name: str, value: Any, kind: ValueType) -> Any:
    """For what `tables.read` has given."""
    if isinstance(kind, TupleType):
        if not isinstance(value := structs.items_of(value), tuple) or len(value) != len(kind.items):
            raise TypeError(f"{name} must be a table, or a dict of columns, not {type(value).__name__}")
        cls: Any = kind.cls
        names = (f"the column `{field}` of {name}" for field in structs.fields_of(cls))
        return structs.make(
            cls, (_upload(connection, *each) for each in zip(names, value, kind.items, strict=True))
        )
    if isinstance(kind, ColumnType):
        values, nulls = value
        if isinstance(kind.item, TextType):
            values = values._replace(words=_copy(connection, values.words))
        else:
            values = _upload(connection, name, values, ArrayType(kind.item, 1))
            nulls = nulls if nulls.size else np.zeros(len(values), np.bool_)  # a task may store None
        return DeviceColumn(kind, ColumnData(values, _copy(connection, nulls) if nulls.size else NO_NULLS))
    assert isinstance(kind, ArrayType)
    if isinstance(value, list | tuple):
        value = converted(name, value, kind.element.dtype)
    dtypes.check_argument(name, array := _copy(connection, value), kind)
    return array


def _copy(connection: Connection, values: Any) -> DeviceArray:
    if not isinstance(values, Chunks):
        return array_from(connection, values, None)
    array = new_array(connection, values.shape, dtypes.on_device(values.dtype))
    for offset, piece in values.placed():
        array._storage.write(offset, piece)
    return array


def _declared(annotation: object) -> ValueType:
    try:
        return as_parameter(hints.resolve(annotation, None, ()))
    except hints.BadAnnotation as error:
        raise TypeError(f"{error}; {error.remedy}") from None


def table_on(connection: Connection, table: object, columns: type) -> Any:
    """`Executor.table`."""
    if not (hints.is_struct(columns) and is_table(kind := _declared(columns))):
        raise TypeError(
            f"the columns must be given as a NamedTuple class whose fields are arrays, not {columns!r}"
        )
    return _upload(connection, "the table", read("the table", table, kind), kind)


def column_type(dtype: Any) -> ColumnType | None:
    """If that `dtype` argument asks for one."""
    if dtype is str or dtype is bytes or type(None) in getattr(dtype, "__args__", ()):
        with contextlib.suppress(TypeError):
            return kind if isinstance(kind := _declared(Array[dtype]), ColumnType) else None
    return None


def array_on(connection: Connection, values: Any, dtype: Any) -> DeviceArray:
    """`Executor.array`."""
    name, kind = "the array", column_type(dtype)
    if isinstance(values, DeviceColumn):
        values, kind = values.numpy(), values._kind if dtype is None else kind
    elif arrow.is_arrow(values) and not arrow.is_plain_pandas(values) and not _is_matrix(values):
        column = arrow.Column("the column", values).only_field()
        name, values, kind = column.name, column.data, _own_type(column) if dtype is None else kind
        if kind is None:
            return _plain_array(connection, column, dtype)
    elif dtype is None:
        kind = _type_of_strings(values)
    if kind is None:
        return array_from(connection, values, dtype)
    array: DeviceArray = _upload(connection, name, column_data(name, values, kind, converts=True), kind)
    return array


def _is_matrix(values: Any) -> bool:
    """Whether it is a table that NumPy makes an array of two dimensions from."""
    return hasattr(values, "__array__") and len(getattr(values, "shape", ())) == 2


def _own_type(column: arrow.Column) -> ColumnType | None:
    """None for one that needs no more than a plain array."""
    has_nulls = column.data.null_count > 0
    if column.cls:
        return ColumnType(TextType(column.cls), has_nulls)
    return ColumnType(Type(column.dtype.name), True) if has_nulls and column.dtype is not None else None


def _plain_array(connection: Connection, column: arrow.Column, dtype: Any) -> DeviceArray:
    column, shape = column.flattened()
    if column.require_values().dtype is None:
        if dtype is None or not str(column.type).startswith("decimal"):
            remedy = "for a table use ex.table(...), and cast anything else to numbers or strings"
            raise TypeError(
                f"{column.name} has the type {column.type}, which this array cannot hold; {remedy}"
            )
        return array_from(connection, np.asarray(column.data), dtype)
    numbers = column.numbers()
    if len(shape) > 1 or (dtype is not None and dtypes.element_dtype(dtype) != numbers.dtype):
        return array_from(connection, numbers.joined().reshape(shape), dtype)
    return _copy(connection, numbers)


def _type_of_strings(values: object) -> ColumnType | None:
    if isinstance(values, np.ndarray) and values.dtype.kind in "SUTO" and values.ndim == 1:
        if not len(values) and values.dtype.kind != "O":
            return ColumnType(TextType(bytes if values.dtype.kind == "S" else str), False)
    elif not isinstance(values, list | tuple):
        return None
    first = next((each for each in values if each is not None), None)
    if not isinstance(first, str | bytes):
        return None
    return ColumnType(
        TextType(str if isinstance(first, str) else bytes), any(each is None for each in values)
    )


def nulls_on(connection: Connection, length: int, kind: ColumnType) -> DeviceColumn:
    """`Executor.zeros` of an optional type: every element is None, as in a task's new array."""
    if isinstance(kind.item, TextType):
        raise TypeError(f"an {kind} cannot be changed, so make it from its strings, with ex.array(...)")
    values, nulls = (new_array(connection, (length,), each.dtype) for each in (kind.item, Type.BOOL))
    values._storage.clear()
    nulls[:] = True
    return DeviceColumn(kind, ColumnData(values, nulls))

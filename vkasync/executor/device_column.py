"""Device arrays of strings, and of numbers with nulls."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.device_array import DeviceArray
from vkasync.executor.dtypes import converted
from vkasync.executor.interop import arrow, strings
from vkasync.executor.interop.strings import Strings
from vkasync.frontend.type_system.types import ColumnType, TextType

NO_NULLS: NDArray[np.bool_] = np.zeros(0, np.bool_)


class ColumnData(NamedTuple):
    """What a `ColumnType` refers to. Its arrays may be on the host or on a device."""

    values: Any  # an array of numbers, or `Strings`
    nulls: Any  # true for each null; empty if there can be none

    def to_numpy(self, kind: ColumnType) -> NDArray[Any]:
        """Objects for strings, with None for a null. Numbers are a masked array."""
        nulls = np.asarray(self.nulls)
        if isinstance(kind.item, TextType):
            return np.array(strings.to_list(self.values, nulls, kind.item.python), object)
        return np.ma.MaskedArray(np.asarray(self.values), nulls if len(nulls) else False)


def with_nulls_apart(values: Any, stand_in: Any) -> tuple[Any, NDArray[np.bool_]]:
    """A masked array, or a sequence with Nones, as its values and its nulls."""
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return values.filled(stand_in), np.ma.getmaskarray(values)
    items = values.tolist() if isinstance(values, np.ndarray) else values
    if type(None) not in set(map(type, items)):
        return items, NO_NULLS
    return [stand_in if each is None else each for each in items], np.array([each is None for each in items])


class DeviceColumn(DeviceArray):
    """A device array of one dimension for a `va.Array[str]`, a `va.Array[bytes]` or a `va.Array[T | None]`."""

    def __init__(self, kind: ColumnType, data: ColumnData) -> None:
        self._kind, self._data = kind, data
        if isinstance(values := data.values, Strings):
            super().__init__(values.words._storage, 0, (values.length,), np.dtype(object))
        else:
            super().__init__(values._storage, values._offset, values.shape, values.dtype)

    @cached_property
    def _reference(self) -> bytes:
        """The words by which a task refers to it."""

        def place(array: DeviceArray) -> bytes:
            return struct.pack("<Qi", array._storage.memory.address + array._offset, len(array))

        values, nulls = self._data
        data = (
            place(values.words) + struct.pack("<4I", *values[1:])
            if isinstance(values, Strings)
            else place(values)
        )
        return data + (place(nulls) if len(nulls) else bytes(12)) * self._kind.is_optional

    @property
    def nbytes(self) -> int:
        """A slice of strings counts all the bytes that it keeps alive."""
        values, nulls = self._data
        return int(getattr(values, "words", values).nbytes + nulls.nbytes)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host: an array of objects for strings, and a masked array for numbers."""
        return self._data.to_numpy(self._kind)

    def _view(self, first: int, shape: tuple[int, ...]) -> DeviceColumn:
        if len(shape) > 1:
            raise ValueError(f"an {self._kind} has one dimension, and cannot have shape {shape}")
        (values, nulls), count = self._data, shape[0] if shape else 1
        rows = slice(first, first + count)
        is_text = isinstance(values, Strings)
        values = values._replace(first=values.first + first, length=count) if is_text else values[rows]
        view = DeviceColumn(self._kind, ColumnData(values, nulls[rows]))
        view._shape = shape
        return view

    def __getitem__(self, key: Any, /) -> Any:
        view = self._select(key)
        return view if view.ndim else next(iter(view))

    def __iter__(self) -> Iterator[Any]:
        items: list[Any] = self.numpy().tolist()
        return iter(items)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if isinstance(self._kind.item, TextType):
            raise TypeError(f"an {self._kind} cannot be changed; make a new one with ex.array(...)")
        view: Any = self._select(key)
        if isinstance(value, DeviceArray) or arrow.is_arrow(value):
            value = (
                value.numpy() if isinstance(value, DeviceArray) else arrow.Column("the value", value).masked()
            )
        given, nulls = with_nulls_apart(value if np.ndim(value) else [value], 0)
        view._data.values[:] = converted(given, self._dtype)
        view._data.nulls[:] = nulls if len(nulls) else False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if np.ma.is_masked(values := self.numpy()):
            raise ValueError("this array has nulls, which NumPy's cannot hold; .numpy() gives a masked array")
        if copy is False:
            raise ValueError("a device array cannot come to the host without a copy")
        return np.asarray(values, dtype)

    def _to_arrow(self) -> Any:
        if not isinstance(item := self._kind.item, TextType):
            return super()._to_arrow()
        return arrow.library().array(self.numpy(), "large_string" if item.python is str else "large_binary")

    def _shared(self) -> NoReturn:
        raise BufferError(f"a tensor cannot be an {self._kind}; use .numpy() or pyarrow.array(...)")

    def __dlpack__(self, **options: Any) -> NoReturn:
        self._shared()

    def __copy__(self) -> DeviceColumn:
        values, nulls = self._data
        values = values if isinstance(values, Strings) else values.__copy__()  # strings never change
        return DeviceColumn(self._kind, ColumnData(values, nulls.__copy__() if len(nulls) else nulls))

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self._shape}, dtype={self._kind.element_name})"

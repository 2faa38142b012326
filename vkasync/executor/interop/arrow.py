"""Reads the columns and tables of any library that has Arrow's PyCapsule interface, through pyarrow.

Nothing here is imported or copied before it is needed. The columns' buffers are viewed where they lie.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.executor.interop import strings
from vkasync.executor.interop.chunks import Chunks
from vkasync.frontend.library.text import VIEW_WORDS
from vkasync.frontend.type_system.maybe import Maybe

_EXPORTS = ("__arrow_c_array__", "__arrow_c_stream__", "__arrow_array__")
_TEXT = {"string": str, "large_string": str, "string_view": str}
_CLASSES = _TEXT | {name.replace("string", "binary"): bytes for name in _TEXT}
_SAMPLED = 61  # one view in so many is looked at, to estimate their total size
_NO_BYTES = np.empty(0, np.uint8)


def library() -> Any:
    try:
        return importlib.import_module("pyarrow")
    except ImportError as error:
        raise ImportError("Arrow data needs pyarrow; install it with `pip install vkasync[arrow]`") from error


def _is_pandas(value: object, *classes: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, name) for name in classes))


def is_arrow(value: object) -> bool:
    """Whether it is another library's column or table."""
    if type(value).__module__.partition(".")[0] == "vkasync":
        return False
    if hasattr(type(value), "to_numpy_ndarray"):  # pyarrow's tensors, whose shape only DLPack tells
        return False
    return any(hasattr(type(value), name) for name in _EXPORTS) or _is_pandas(value, "Index", "Categorical")


def is_plain_pandas(value: Any) -> bool:
    """Whether it is only a label on a NumPy array of numbers. That has no nulls, and its NaNs are values."""
    return (
        _is_pandas(value, "Series", "Index")
        and isinstance(value.dtype, np.dtype)
        and value.dtype.kind in "biufc"
    )


def _imported(name: str, value: Any) -> Any:
    """As a `ChunkedArray`. That of a table has a struct for each row."""
    pa = library()
    try:
        if isinstance(value, pa.ChunkedArray):
            return value
        if _is_pandas(value, "Series") or not hasattr(value, "__arrow_c_stream__"):
            value = pa.array(value)
            return value if isinstance(value, pa.ChunkedArray) else pa.chunked_array([value])
        return pa.chunked_array(value)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError) as error:
        raise TypeError(f"{name} cannot be read as Arrow data: {error}") from error


def columns_of(name: str, table: Any) -> list[tuple[Any, Any]]:
    """The name and the contents of each. A stream is read to its end."""
    # These two would convert every column to export a table, and fail if any cannot be.
    if _is_pandas(table, "DataFrame"):
        return list(table.items())
    if type(table).__module__.startswith("polars.") and hasattr(table, "get_columns"):
        return [(column.name, column) for column in table.get_columns()]
    rows = _imported(name, table)
    if not library().types.is_struct(rows.type):
        raise TypeError(f"{name} must be a table, not a single column of {rows.type}")
    return list(zip((field.name for field in rows.type), rows.flatten(), strict=True))


def refuse_nulls(name: str, value: Any) -> None:
    """For data that NumPy is about to convert, since it would make NaNs of them."""
    if _is_pandas(value, "DataFrame"):
        columns = columns_of(name, value)
    elif is_plain_pandas(value):
        return
    else:
        data = Column(name, value).flattened()[0].require_values().data
        columns = columns_of(name, data) if library().types.is_struct(data.type) else []
    for label, column in columns:
        refuse_nulls(f"the column `{label}` of {name}", column)


class Column:
    """`name` is what errors call it."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.data = name, _unwrapped(_imported(name, value))
        self._chunks = [chunk for chunk in self.data.chunks if len(chunk)]
        self.is_coded = library().types.is_dictionary(self.data.type)
        self.type = self.data.type.value_type if self.is_coded else self.data.type
        #: `str` or `bytes`, if it holds those.
        self.cls: type | None = _CLASSES.get(str(self.type))

    def only_field(self) -> Column:
        """A table with one column stands for that, as DuckDB has no other way to give one."""
        if not library().types.is_struct(self.type) or self.type.num_fields != 1:
            return self
        return Column(f"the column `{self.type[0].name}` of {self.name}", self.data.flatten()[0])

    def flattened(self) -> tuple[Column, tuple[int, ...]]:
        """The items of its lists, if those have a fixed size, and the shape that they make."""
        if not library().types.is_fixed_size_list(self.type):
            return self, (len(self.data),)
        items = [chunk.flatten() for chunk in self.require_values().data.chunks]
        inner, shape = Column(self.name, library().chunked_array(items, self.type.value_type)).flattened()
        return inner, (len(self.data), self.type.list_size, *shape[1:])

    def typed_if_null(self, name: str) -> Column:
        """A column that has nothing but nulls, or no rows, may have no type. It takes the one with this name."""
        is_null = library().types.is_null(self.type)
        return Column(self.name, library().nulls(len(self.data), name)) if is_null else self

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """Of its numbers, if it holds numbers. Those of dates and times count in their own unit."""
        types = library().types
        if types.is_temporal(self.type) and not types.is_interval(self.type):
            return np.dtype(f"int{self.type.bit_width}")
        if types.is_boolean(self.type):
            return np.dtype(np.bool_)
        tests = {"i": types.is_signed_integer, "u": types.is_unsigned_integer, "f": types.is_floating}
        return next(
            (np.dtype(f"{kind}{self.type.byte_width}") for kind in tests if tests[kind](self.type)), None
        )

    def require_values(self) -> Column:
        if count := self.data.null_count:
            row = self.data.is_null().index(True).as_py()
            raise ValueError(
                f"{self.name} has {count:,} null(s), the first in row {row}; "
                "fill or drop them, or declare its elements as `T | None`"
            )
        return self

    def nulls(self) -> Chunks:
        """True for each null. It is empty if there is none."""

        def pieces() -> Iterator[NDArray[Any]]:
            for chunk in self._chunks if self.data.null_count else ():
                yield _bits(chunk, 0, np.invert) if chunk.null_count else np.zeros(len(chunk), np.bool_)

        return Chunks(np.dtype(np.bool_), len(self.data) if self.data.null_count else 0, pieces)

    def numbers(self) -> Chunks:
        """What stands in the place of a null is undefined."""
        dtype = self.dtype
        assert dtype is not None
        read = partial(_bits, index=1) if dtype.kind == "b" else partial(_items, dtype=dtype)
        return Chunks(dtype, len(self.data), lambda: map(read, self._chunks))

    def masked(self) -> NDArray[Any]:
        """A copy of its numbers."""
        if self.dtype is None:
            raise TypeError(f"{self.name} must hold numbers, not Arrow's {self.type}")
        return np.ma.MaskedArray(self.numbers().joined(), self.data.null_count > 0 and self.nulls().joined())

    def strings(self) -> strings.Strings:
        if not self.is_coded:
            return strings.packed(self.name, _runs(self._chunks))
        numbers: dict[object, int] = {}  # chunks often share a dictionary, which goes to the device once
        dictionaries: list[Any] = []
        coded = []
        for chunk in self._chunks:
            words, indices = chunk.dictionary, chunk.indices
            key = (words.offset, len(words), *(getattr(each, "address", 0) for each in words.buffers()))
            if numbers.setdefault(key, len(numbers)) == len(dictionaries):
                dictionaries.append(words)
            coded.append((_items(indices, np.dtype(f"u{indices.type.byte_width}")), numbers[key]))
        return strings.packed(self.name, _runs(dictionaries), coded)


def _unwrapped(data: Any) -> Any:
    """Without encodings, except for a dictionary of strings. Its nulls are then those that its bitmaps show."""
    pa, kind = library(), data.type
    if isinstance(kind, pa.BaseExtensionType):
        chunks, kind = [chunk.storage for chunk in data.chunks], kind.storage_type
    elif pa.types.is_run_end_encoded(kind):
        chunks, kind = list(map(_as_dictionary, data.chunks)), pa.dictionary(pa.int64(), kind.value_type)
    elif pa.types.is_dictionary(kind) and (
        str(kind.value_type) not in _CLASSES or any(chunk.dictionary.null_count for chunk in data.chunks)
    ):
        values = _unwrapped(pa.chunked_array([chunk.dictionary for chunk in data.chunks], kind.value_type))
        kind = _without_views(values.type)  # pyarrow cannot `take` from views
        pairs = zip(values.chunks, data.chunks, strict=True)
        chunks = [own.cast(kind).take(chunk.indices) for own, chunk in pairs]
    else:
        return data
    return _unwrapped(pa.chunked_array(chunks, kind))


def _as_dictionary(runs: Any) -> Any:
    """pyarrow's own decoder takes no views, dictionaries or extension types."""
    first, count = runs.find_physical_offset(), runs.find_physical_length()
    ends = runs.run_ends.slice(first, count).to_numpy() - runs.offset
    indices = np.repeat(np.arange(count, dtype=np.int64), np.diff(ends.clip(max=len(runs)), prepend=0))
    return library().DictionaryArray.from_arrays(indices, runs.values.slice(first, count))


def _without_views(kind: Any) -> Any:
    name, is_view, _ = str(kind).partition("_view")
    return library().type_for_alias(f"large_{name}") if is_view and name in _CLASSES else kind


def _bytes(buffer: Any) -> NDArray[np.uint8]:
    return _NO_BYTES if buffer is None else np.frombuffer(buffer, np.uint8)


def _items(chunk: Any, dtype: np.dtype[Any], more: int = 0) -> NDArray[Any]:
    """Its own part of its second buffer."""
    return np.frombuffer(chunk.buffers()[1], dtype, len(chunk) + more, chunk.offset * dtype.itemsize)


def _bits(chunk: Any, index: int, change: Callable[[Any], Any] = np.asarray) -> NDArray[np.bool_]:
    start, skipped = divmod(chunk.offset, 8)
    packed = _bytes(chunk.buffers()[index])[start : start + (skipped + len(chunk) + 7) // 8]
    return np.unpackbits(change(packed), bitorder="little")[skipped : skipped + len(chunk)].view(np.bool_)


def _runs(chunks: list[Any]) -> list[strings.Run]:
    runs = list(map(_run, chunks))
    if not (chunks and runs[0].entries.ndim == 2):
        return runs
    # A slice or a selection of views still has all the buffers of the column that it came from.
    held = sum({each.ctypes.data: len(each) for run in runs for each in run.buffers}.values())
    sizes = (
        run.entries[::_SAMPLED, 0].mean() * run.length + run.entries.nbytes for run in runs if run.length
    )
    if held and held > 2 * sum(sizes):
        return [_run(chunk.cast(_without_views(chunk.type))) for chunk in chunks]
    return runs


def _run(chunk: Any) -> strings.Run:
    name = str(chunk.type)
    entry = np.dtype((np.uint32, VIEW_WORDS) if name.endswith("view") else "i8" if "large" in name else "i4")
    if not len(chunk):  # it need have no buffers
        return strings.Run(np.zeros(0 if entry.shape else 1, entry), [] if entry.shape else [_NO_BYTES])
    return strings.Run(_items(chunk, entry, more=not entry.shape), [*map(_bytes, chunk.buffers()[2:])])


def with_mask(values: NDArray[Any]) -> NDArray[Any]:
    """A task's own array of `T | None` has a record for each element. For numbers, this gives a masked array."""
    if values.dtype.names == Maybe._fields and not values.dtype["value"].names:
        return np.ma.MaskedArray(values["value"], ~values["is_present"])
    return values


def exported(values: NDArray[Any]) -> Any:
    """A pyarrow array. A structure becomes a struct, a further dimension a list, and a masked element a null."""
    pa = library()
    if values.ndim > 1:
        inner = exported(values.reshape(len(values) * values.shape[1], *values.shape[2:]))
        return pa.Array.from_buffers(
            pa.list_(inner.type, values.shape[1]), len(values), [None], children=[inner]
        )
    values = with_mask(values)
    if names := values.dtype.names:
        return pa.StructArray.from_arrays([exported(values[name]) for name in names], names)
    return pa.array(values.astype(np.float32) if values.dtype.name == "bfloat16" else values)

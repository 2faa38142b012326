"""Which NumPy dtypes can stand for which elements, and the layout that they have on the device."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vkasync.executor.interop import arrow
from vkasync.frontend.type_system import host_arrays
from vkasync.frontend.type_system.hints import is_struct
from vkasync.frontend.type_system.types import ArrayType, Element, scalars_of
from vkasync.ir.nodes import Type
from vkasync.lang import structs
from vkasync.lang.scalars import NAMED_TYPES
from vkasync.lang.types import SCALAR_TYPES
from vkasync.lang.vectors import CLASSES

_ANNOTATIONS = {kind.value: "bool" if kind is Type.BOOL else f"va.{kind}" for kind in Type}


@functools.lru_cache(maxsize=256)
def on_device(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The same items, in native byte order and aligned as in C."""
    if dtype.names:
        return np.dtype([(name, _field_on_device(dtype[name])) for name in dtype.names], align=True)
    if dtype.name not in NAMED_TYPES:
        raise TypeError(
            f"a device array cannot hold {dtype}; it can hold {', '.join(NAMED_TYPES)}, and structures of those"
        )
    return dtype.newbyteorder("=")


def _field_on_device(field: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype((on_device(field.base), field.shape)) if field.shape else on_device(field)


def element_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype on the device for a NumPy dtype or a type of the language, where `int` and `float` have 32 bits."""
    if (isinstance(dtype, type) and (dtype in SCALAR_TYPES or is_struct(dtype))) or hasattr(
        dtype, "__args__"
    ):
        return host_arrays.dtype(dtype)
    return on_device(
        NAMED_TYPES[dtype].dtype if isinstance(dtype, str) and dtype in NAMED_TYPES else np.dtype(dtype)
    )


def holds(dtype: np.dtype[Any], element: Element) -> bool:
    """Fields must agree in order, type and name. A field of n numbers can stand for a tuple of them."""
    if isinstance(element, Type):
        return dtype.name == element.value
    if dtype.shape:
        return dtype.shape == (len(element.items),) and all(holds(dtype.base, item) for item in element.items)
    names = dtype.names or ()
    return (
        len(names) == len(element.items)
        and names == (structs.fields_of(element.cls) or names)
        and all(holds(dtype[name], item) for name, item in zip(names, element.items, strict=True))
    )


def holds_components(array: Any, element: Element) -> bool:
    """Whether the elements are vectors or matrices, and the array's last dimensions have their components."""
    shape = component_shape(element)
    is_alike = bool(shape) and array.dtype.name == scalars_of(element)[0].value
    return is_alike and array.shape[-len(shape) :] == shape


def component_shape(element: Element) -> tuple[int, ...]:
    cls: Any = getattr(element, "cls", None)
    return cls._shape if cls in CLASSES.values() else ()


def can_convert(array: object, kind: ArrayType) -> bool:
    """Whether it can stand for such an array where that is only read. NumPy's integers have 64 bits by default."""
    if type(array) is np.ndarray:
        return array.dtype == np.int64 and kind.element is Type.I32
    return isinstance(array, list | range)


def as_argument(name: str, values: Any, kind: ArrayType) -> NDArray[Any]:
    """Nothing may be lost but a float's last digits."""
    dtype = kind.element.dtype
    try:
        refuse_masks(values := list(values) if isinstance(values, range) else values)
        given = np.asarray(values) if not dtype.names else None
        allowed = "b" if dtype.kind == "b" else "biu" if dtype.kind in "iu" else "biuf"
        if given is not None and given.size and given.dtype.kind not in allowed:
            if dtype.kind == "b" or not all(isinstance(each, int) for each in np.array(values, object).flat):
                raise TypeError(f"it holds {given.dtype.name if given.dtype.kind == 'f' else 'other things'}")
        return converted(values, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(f"{name} cannot be an {kind}: {error}") from None


def check_argument(name: str, array: Any, kind: ArrayType) -> None:
    by_components = holds_components(array, kind.element)
    if not (by_components or holds(array.dtype, kind.element)):
        wanted, code = _described(kind.element)
        given = _shown(array.dtype)
        if shape := component_shape(kind.element):
            given += f" and shape {array.shape}"
            last = f"dimension is {shape[0]}" if len(shape) == 1 else f"dimensions are {shape}"
            remedy = f"give {scalars_of(kind.element)[0].value}s whose last {last}, or dtype={code}"
        elif not isinstance(array, np.ndarray) or kind.element.dtype.names:
            remedy = f"make it with dtype={code}"
        else:
            remedy = f"convert it with .astype({code})"
            if array.dtype.name in _ANNOTATIONS:
                remedy += f", or annotate its elements as {_ANNOTATIONS[array.dtype.name]}"
        raise TypeError(f"{name} must be an array of {wanted} ({kind}), not of {given}; {remedy}")
    if array.ndim != (rank := kind.rank + by_components * len(component_shape(kind.element))):
        raise TypeError(f"{name} must have {rank} dimension(s) ({kind}), not shape {array.shape}")


def annotation(dtype: Any) -> str:
    return _ANNOTATIONS.get(dtype.name, "another type")


def _described(element: Element) -> tuple[str, str]:
    """For messages: the dtype, and the code that makes it."""
    dtype = element.dtype
    if isinstance(element, Type):
        return str(dtype), f"{'ml_dtypes' if element is Type.BF16 else 'np'}.{dtype.type.__name__}"
    return _shown(dtype), f"va.dtype({'va.' * (element.cls in CLASSES.values())}{element})"


def _shown(dtype: np.dtype[Any]) -> str:
    if dtype.names:
        return f"({', '.join(f'{name}: {_shown(dtype[name])}' for name in dtype.names)})"
    return f"{_shown(dtype.base)}{list(dtype.shape)}" if dtype.shape else dtype.name


def refuse_masks(values: object) -> None:
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("a device array has no mask; say what goes in its place with .filled(value)")
    if (
        hasattr(values, "__array__")
        and not isinstance(values, np.ndarray | np.generic)
        and arrow.is_arrow(values)
    ):
        arrow.refuse_nulls("the value", values)
    if values is None:  # NumPy would make it False or NaN
        raise TypeError("a device array cannot hold None; say what goes in its place")
    if isinstance(values, list | tuple) and not set(map(type, values)) <= {int, float, bool}:
        for item in values:
            refuse_masks(item)


def _require_fit(source: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """NumPy's casts wrap integers, and make infinities of large floats."""
    if dtype.names:
        for name in dtype.names:
            _require_fit(source[name], dtype[name].base)
        return
    if source.dtype.kind == "c":
        raise TypeError(f"complex numbers do not fit in {dtype}; take .real or .imag")
    if source.dtype.name == Type.BF16.value and source.dtype != dtype:
        source = source.astype(np.float32)
    if source.dtype.kind not in "iuf" or dtype.kind == "b" or np.can_cast(source.dtype, dtype):
        return
    is_float = "float" in dtype.name  # NumPy gives a bfloat16 no kind
    if is_float and source.dtype.kind == "f":
        source = source[np.isfinite(source)]
    for extreme in (source.min().item(), source.max().item()) if source.size else ():
        with np.errstate(over="ignore"):
            fits = (
                np.isfinite(dtype.type(extreme))
                if is_float
                else np.iinfo(dtype).min - 1 < extreme < np.iinfo(dtype).max + 1
            )
        if not fits:
            raise OverflowError(
                f"{extreme} does not fit in {dtype}; use a wider dtype, or cast it with .astype"
            )


def converted(values: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """As `np.asarray`, but it refuses what would be lost, and puts no plain number in all the fields of a structure."""
    refuse_masks(values)
    if dtype.names and not (hasattr(values, "dtype") and values.dtype.names):
        return _from_fields(values, dtype)
    source = np.asarray(values)
    if dtype.names and source.dtype.names != dtype.names:
        raise TypeError(f"cannot convert {_shown(source.dtype)} to {_shown(dtype)}: the fields differ")
    is_list = isinstance(values, list | tuple)
    # NumPy infers floats for a list of integers that no one type holds, but checks those itself.
    if not (is_list and source.dtype.kind == "f" and dtype.kind in "iu"):
        _require_fit(source, dtype)
    return np.asarray(values if is_list else source, dtype)


def _as_tuples(values: Any) -> Any:
    """With a tuple in place of each dataclass."""
    if isinstance(values, list):
        return list(map(_as_tuples, values))
    items = structs.items_of(values)
    return tuple(map(_as_tuples, items)) if isinstance(items, tuple) else values


def _from_fields(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """From tuples, or from numbers whose last dimension has the fields."""
    first = values = _as_tuples(values)
    while isinstance(first, list) and first:
        first = first[0]
    if isinstance(first, tuple | list | np.void) or np.ndim(values) == 0:
        return np.asarray(values, dtype)
    columns, names = np.asarray(values), dtype.names or ()
    if columns.shape[-1] != len(names) or any(dtype[name].kind == "V" for name in names):
        raise TypeError(
            f"numbers of shape {columns.shape} do not fill elements of {_shown(dtype)}; give tuples"
        )
    array = np.zeros(columns.shape[:-1], dtype)
    for position, name in enumerate(names):
        array[name] = converted(columns[..., position], dtype[name])
    return array

"""The functions that tasks call. The compiler knows each by identity and never reads these bodies.

Those that make sense without a device also work on the host, so plain functions can be tried in Python.
"""

from __future__ import annotations

import operator
from collections.abc import AsyncIterable, Awaitable, Callable, Hashable, Iterable
from typing import Any, NoReturn, TypeVar, overload

import numpy as np

from vkasync.lang.matrices import mat2, mat2d, mat3, mat3d, mat4, mat4d
from vkasync.lang.types import SCALAR_TYPES, Array
from vkasync.lang.vectors import vec2, vec2d, vec3, vec3d, vec4, vec4d

_T = TypeVar("_T")
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
_D = TypeVar("_D")
_Number = TypeVar("_Number", int, float)
_Summand = TypeVar(
    "_Summand", int, float, vec2, vec3, vec4, vec2d, vec3d, vec4d, mat2, mat3, mat4, mat2d, mat3d, mat4d
)
_Items = Iterable[_T] | AsyncIterable[_T]  # a generator expression with an `await` in it is the second


def _device_only(name: str) -> NoReturn:
    raise TypeError(f"va.{name} works only inside a task; put it in an `async def` marked with @va.task")


@overload
def join(a: Awaitable[_A], b: Awaitable[_B], /) -> Awaitable[tuple[_A, _B]]: ...
@overload
def join(a: Awaitable[_A], b: Awaitable[_B], c: Awaitable[_C], /) -> Awaitable[tuple[_A, _B, _C]]: ...
@overload
def join(
    a: Awaitable[_A], b: Awaitable[_B], c: Awaitable[_C], d: Awaitable[_D], /
) -> Awaitable[tuple[_A, _B, _C, _D]]: ...
@overload
def join(*calls: Awaitable[Any]) -> Awaitable[tuple[Any, ...]]: ...
def join(*calls: Awaitable[Any]) -> Awaitable[tuple[Any, ...]]:
    """Runs the calls concurrently and gives their results in order. They may be spread from a generator."""
    _device_only("join")


def each(items: _Items[object], /) -> Awaitable[None]:
    """Computes the items of a generator expression in parallel, and awaits those that are calls."""
    _device_only("each")


@overload
def sum(items: _Items[Awaitable[_Summand]], /) -> Awaitable[_Summand]: ...
@overload
def sum(items: _Items[_Summand], /) -> Awaitable[_Summand]: ...
def sum(items: Any, /) -> Awaitable[Any]:
    """As `each`, and adds up the results in any order."""
    _device_only("sum")


@overload
def reduce(op: Callable[[_T, _T], _T], calls: _Items[Awaitable[_T]], initial: _T) -> Awaitable[_T]: ...
@overload
def reduce(op: Callable[[_T, _T], _T], calls: _Items[_T], initial: _T) -> Awaitable[_T]: ...
def reduce(op: Any, calls: Any, initial: Any) -> Awaitable[Any]:
    """As `each`, and combines `initial` and the results by `op`, which is associative and commutative."""
    _device_only("reduce")


def yield_now() -> Awaitable[None]:
    """Lets other tasks run."""
    _device_only("yield_now")


def static_range(*bounds: int) -> range:
    """A `range` with constant bounds, over which a loop is always unrolled."""
    return range(*bounds)


def free(array: Any) -> None:
    """Gives back an array from `alloc`. Nothing may use it, or a view of it, afterwards."""


def bitcast(to: type[_Number], value: float) -> _Number:
    """Reinterprets the bits of `value` as a type of the same width."""
    target = SCALAR_TYPES[to]
    family = "float" if isinstance(value, float | np.floating) else "int" if value < 0 else "uint"
    return to(np.array(value, f"{family}{target.bits}").view(target.dtype).item())


def _update(array: Any, index: Hashable, combine: Callable[[Any, Any], Any], value: _T) -> _T:
    old: _T = array[index]
    array[index] = combine(old, value)
    return old


@overload
def atomic_load(array: Array[_T], index: int) -> _T: ...
@overload
def atomic_load(array: list[_T], index: int) -> _T: ...
@overload
def atomic_load(array: Any, index: tuple[int, ...]) -> Any: ...
def atomic_load(array: Any, index: Hashable) -> Any:
    """Reads an element. Like all atomics it is relaxed: it orders no other access."""
    return array[index]


def atomic_store(array: Any, index: Hashable, value: float) -> None:
    """Writes an element."""
    array[index] = value


def atomic_exchange(array: Any, index: Hashable, value: _Number) -> _Number:
    """Writes an element and gives its old value."""
    return _update(array, index, lambda old, new: new, value)


def atomic_cas(array: Any, index: Hashable, expected: int, new: int) -> int:
    """Writes `new` if the element equals `expected`, and gives its old value."""
    return _update(array, index, lambda old, new: new if old == expected else old, new)


def atomic_add(array: Any, index: Hashable, value: _Number) -> _Number:
    """Adds to an element and gives its old value. In a plain dict, a key that is missing counts as 0."""
    if isinstance(array, dict) and not hasattr(array, "__missing__"):
        array.setdefault(index, 0)
    return _update(array, index, operator.add, value)


def atomic_min(array: Any, index: Hashable, value: _Number) -> _Number:
    """Lowers an element to `value` and gives its old value."""
    return _update(array, index, min, value)


def atomic_max(array: Any, index: Hashable, value: _Number) -> _Number:
    """Raises an element to `value` and gives its old value."""
    return _update(array, index, max, value)


def atomic_and(array: Any, index: Hashable, value: int) -> int:
    """Applies `&=` to an element and gives its old value."""
    return _update(array, index, operator.and_, value)


def atomic_or(array: Any, index: Hashable, value: int) -> int:
    """Applies `|=` to an element and gives its old value."""
    return _update(array, index, operator.or_, value)


def atomic_xor(array: Any, index: Hashable, value: int) -> int:
    """Applies `^=` to an element and gives its old value."""
    return _update(array, index, operator.xor, value)

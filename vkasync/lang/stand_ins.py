"""Functions of Python and NumPy that a task can call because they are written here, in the language.

The front end swaps each for its stand-in as it captures it, and compiles that as it would a user's function. So it
has a user's checks, and `device="python"` needs nothing for it.
"""

from __future__ import annotations

import bisect
import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from vkasync.lang.functions import static_range

#: By the id of the function that it stands for, since what a task captures need not be hashable.
STAND_INS: dict[int, Callable[..., Any]] = {}
#: These are also the methods of arrays with the same names.
METHODS: dict[str, Callable[..., Any]] = {}


def _for(*originals: Callable[..., Any], is_method: bool = False) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        STAND_INS.update({id(each): function for each in originals})
        if is_method:
            METHODS[function.__name__] = function
        return function

    return register


@_for(builtins.map)
def map(function: Any, iterable: Any, /, *others: Any) -> Any:
    if len(others) == 0:  # `zip` would not take a generator that has an `if`
        return (function(item) for item in iterable)
    return (function(*items) for items in zip(iterable, *others))  # noqa: B905


@_for(builtins.filter)
def filter(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@_for(functools.reduce)
def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    if len(initial) != 0:
        (total,) = initial
        for item in iterable:
            total = function(total, item)
        return total
    so_far = None
    for item in iterable:
        so_far = (item,) if so_far is None else (function(so_far[0], item),)
    if so_far is None:
        raise TypeError("reduce() of empty iterable with no initial value")
    return so_far[0]


@_for(operator.itemgetter)
def itemgetter(first: Any, /, *others: Any) -> Any:
    return lambda items: items[first] if len(others) == 0 else tuple(items[key] for key in (first, *others))


def _bisect(a: Any, x: Any, lo: Any, hi: Any, key: Any, is_right: bool) -> Any:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    low, high = lo, len(a) if hi is None else hi
    while low < high:
        middle = (low + high) // 2
        item = a[middle] if key is None else key(a[middle])
        if (not x < item) if is_right else item < x:
            low = middle + 1
        else:
            high = middle
    return low


@_for(bisect.bisect_left)
def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, x, lo, hi, key, False)


@_for(bisect.bisect_right)
def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(a, x, lo, hi, key, True)


@_for(bisect.insort_left)
def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, False), x)


@_for(bisect.insort_right)
def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(_bisect(a, x if key is None else key(x), lo, hi, key, True), x)


@_for(np.arange)
def arange(*bounds: Any, dtype: Any = int) -> Any:
    result = np.empty(len(range(*bounds)), int)
    for index, number in enumerate(range(*bounds)):
        result[index] = number
    return result if dtype is int else result.astype(dtype)


@_for(np.eye, np.identity)
def eye(n: Any, /, *, dtype: Any = float) -> Any:
    result = np.zeros((n, n), dtype)
    for index in range(n):
        result[index, index] = 1
    return result


@_for(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None) -> Any:
    return (a != 0).sum(axis)


@_for(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    flags = a if a.ndim == 1 else (a != 0).flatten()
    found, count = np.empty(count_nonzero(flags), int), 0
    for index, flag in enumerate(flags):
        if flag:
            found[count] = index
            count += 1
    return found


@_for(np.nonzero, is_method=True)
def nonzero(a: Any) -> Any:
    found = flatnonzero(a)
    if a.ndim == 1:
        return (found,)
    return tuple(found // math.prod(a.shape[axis + 1 :]) % a.shape[axis] for axis in static_range(a.ndim))


@_for(np.var, is_method=True)
def var(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    mean = a.mean() if axis is None else a.mean(axis, keepdims=True)
    if keepdims:
        return np.square(a - mean).mean(axis, keepdims=True)
    return np.square(a - mean).mean(axis)


@_for(np.std, is_method=True)
def std(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sqrt(var(a, axis, keepdims=keepdims))

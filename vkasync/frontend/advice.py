"""Remedies for what Python and NumPy programmers write out of habit."""

from __future__ import annotations

import difflib
import types
import typing
from collections.abc import Iterable

import numpy as np

from vkasync.lang.types import ARRAY_RANKS

TEXT = "a task can compare, search and slice strings, but makes new ones only as f-strings in print, raise or assert"
PARSING = "a task does not parse strings: go over the digits, as in `for c in s.encode()`, or convert it on the host"
BY_ELEMENT = "work on one element at a time, in a loop or with va.each"
COPY_TABLE = (
    "make a container of it, with list(table), set(table), dict(table.items()) or [list(row) for row in table]; "
    "a slice of it is still a table"
)
NESTED_DICTS = (
    "dicts cannot nest to any depth: number the nodes, and keep the edges in one dict, "
    "as in `node = edges.setdefault((node, key), len(edges) + 1)`"
)
PLAIN_FUNCTION = "write it as a plain function of numbers and arrays, or use the math module"
_RANDOM = "use va.random_f32(key, counter) or va.random_u32(key, counter), with a new counter for each number"
_CONCURRENCY = "use va.join, va.select, va.sleep, va.TaskGroup, va.Channel, va.Lock or va.Event"
_HOST = "do it on the host: before the run, or in a function marked with @va.host that the task awaits"
_LAMBDA = "write a lambda or a plain function"
_LOOP = "write it as a `for` loop"
_GROWING = "an array has a fixed length: use a list for items that come and go"
_RECORD = "use a typing.NamedTuple or a frozen dataclass for a record"
_WHOLE_DEVICE = "write `await va.sort(a)`, `await va.argsort(keys, order)` or `await va.cumsum(a, out)`"
_EXTREME = "write min(a, b) or max(a, b); they also take a whole one-dimensional array"


def _each(names: str, remedy: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), remedy)


#: By package, for those that a task cannot call into: the remedy for each name, and under "" for any other.
_CALLS: dict[str, dict[str, str]] = {
    "builtins": {
        "": PLAIN_FUNCTION,
        "complex": "use a va.vec2, or a NamedTuple with __add__ and __mul__",
        "bin": "use x.bit_count(), x.bit_length() or shifts",
        "bytearray": "use a list, or va.alloc(va.u8, size)",
        "frozenset": "use a set, or as a key a tuple or the bits of an integer",
        **_each("str bytes repr format chr hex", TEXT),
        **_each("open input", _HOST),
    },
    "numpy": {
        "": "write it with the operations in docs/arrays.md, or " + BY_ELEMENT,
        **_each(
            "zeros_like empty_like ones_like full_like copy", "give it an array, or use np.zeros(shape, type)"
        ),
        **_each("min max amin amax", _EXTREME),
        **_each("sum mean any all argmin argmax", "give it an array, or use Python's own function"),
        **_each("dot norm cross matmul outer", "for vectors, use va.dot, va.length, va.cross and @"),
        **_each("det inv", "for up to four rows, use va.det or va.inverse of a va.mat2 to va.mat4"),
        **_each("sort argsort cumsum", _WHOLE_DEVICE),
        "asarray": "write np.array(...)",
        "transpose": "write a.T",
        **{name: f"write math.{name}(...), for one number at a time" for name in ("fmod", "isclose")},
        "linspace": "write low + np.arange(n) * step",
    },
    "numpy.random": {"": _RANDOM},
    "random": {"": _RANDOM},
    "time": {"": "measure time on the host", "sleep": "write `await va.sleep(seconds)`"},
    "math": _each("fsum sumprod", _LOOP),
    "itertools": {
        "": _LOOP,
        "count": "write `while True:`, with a counter",
        "pairwise": "write zip(items, items[1:])",
        **_each("product combinations", "write nested `for` loops; va.each also takes several `for` clauses"),
    },
    "copy": {"": "use .copy(), or for nested lists [row.copy() for row in rows]"},
    "operator": {"": _LAMBDA},
    "functools": {"": _LAMBDA},
    "dataclasses": {"": "name the fields, as in (p.x, p.y)"},
    "heapq": {"": "write sorted([*a, *b])"},
    "collections": {
        "": _RECORD,
        "fromkeys": "write dict.fromkeys(keys, value)",
        "OrderedDict": "use a dict, which keeps its order",
    },
    "vkasync": {"run": "write `await task(...)`", **_each("Executor compile devices dtype", _HOST)},
    **{name: {"": _CONCURRENCY} for name in ("asyncio", "threading", "queue")},
    **{name: {"": _HOST} for name in ("io", "os", "posix", "logging")},
}
_ARRAY_ATTRIBUTES = {
    **_each("append extend insert pop remove", _GROWING),
    **_each("flatten ravel", "write a.reshape(-1), or for a view with gaps a.copy().reshape(-1)"),
    **_each("sort argsort cumsum", _WHOLE_DEVICE),
    "transpose": "write a.T",
    "tolist": "write list(a)",
    "dtype": "name the elements' type itself",
}


def package_of(function: object) -> str:
    function = getattr(function, "__func__", function)
    owner = function.__self__ if isinstance(function, types.BuiltinMethodType) else None
    if isinstance(function, np.ufunc) or not (owner is None or isinstance(owner, types.ModuleType)):
        function = type(function if owner is None else owner)
    module = str(getattr(function, "__module__", ""))
    return "numpy.random" if module.startswith("numpy.random") else module.partition(".")[0].lstrip("_")


def for_call(function: object) -> str | None:
    """For a function or class that the compiler has no handler for. None if it may be the user's."""
    remedies = _CALLS.get(package_of(function), {})
    if isinstance(function, type) and issubclass(function, BaseException):
        return None
    if isinstance(function, types.FunctionType) and package_of(function) == "builtins":  # from `exec`
        return None
    return remedies.get(getattr(function, "__name__", "")) or remedies.get("")


def for_array_attribute(name: str) -> str:
    return _ARRAY_ATTRIBUTES.get(name, BY_ELEMENT)


def for_field(name: str) -> str:
    return f"write a[i].{name}: a field is an attribute of one element"


def for_name(name: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(name, [each for each in known if not each.startswith("_")], 1, 0.75)
    return f"did you mean `{close[0]}`?" if close else otherwise


def for_annotation(annotation: object) -> str:
    base = typing.get_origin(annotation) or annotation
    name = getattr(base, "__name__", "")
    if name in ("ndarray", "NDArray", "Sequence", "DeviceArray", "Tensor") or any(
        base is c for c in ARRAY_RANKS
    ):
        return "give the elements' type and the rank, as in va.Array[va.f32] or va.Array2[int], and pass an array"
    if base in (typing.Union, types.UnionType):
        return "the only union is `T | None`; for a number of either kind, use float"
    if isinstance(base, type) and hasattr(base, "__dataclass_fields__"):
        return f"define {name} with @dataclass(frozen=True), since a task copies its values"
    specific = {
        "tuple": "give each item's type, as in tuple[int, float]; for any length, use a list or va.Array[...]",
        **_each("OrderedDict Mapping", "annotate it as a dict, as in dict[int, float]"),
        "frozenset": "annotate it as a set, as in set[int]",
        "Callable": "define the task inside a function that takes the callable, and use it as a closure value",
        "complex": _CALLS["builtins"]["complex"],
        "HostChannel": "annotate it as the tasks see it, as in va.Channel[int]",
        "Tile": "a tile stays in its task: store it in an array and pass that, or use a plain function",
    }
    return specific.get(name) or (
        "use bool, int, float, a va scalar type or vector, str, va.Array[...] to va.Array4[...], "
        "a tuple of fixed length, a NamedTuple, an Enum, or a list, deque, dict or set"
    )

"""Host values as compile-time constants, and noticing when they change."""

from __future__ import annotations

import builtins
import enum
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType

import numpy as np

from vkasync.frontend import hints
from vkasync.frontend.context import Context
from vkasync.frontend.types import Static
from vkasync.frontend.values import Array, Member, Scalar, Tuple, Value, boolean, literal
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Buffer, Const, Type
from vkasync.ir.tasks import LANE, Register
from vkasync.lang.linked import Linked
from vkasync.lang.subgroup import LaneIndex

MISSING = object()


def from_host(cx: Context, obj: object) -> Value:
    match obj:
        case bool() | np.bool_():
            return boolean(bool(obj))
        case enum.Enum() if not isinstance(obj, int):
            if obj not in list(type(obj)):
                cx.refuse(f"{obj} is a combination of flags", "derive the class from enum.IntFlag")
            return Member(type(obj), Const(Type.I32, list(type(obj)).index(obj)))
        case int() | float() | np.integer() | np.floating():
            number = int(obj) if isinstance(obj, int | np.integer) else float(obj)
            # NumPy's own default types arise by accident, as from np.sqrt(2), so they count as literals.
            plain = type(obj) in (int, float, np.int64, np.float64)
            kind = None if plain else hints.scalar_type(type(obj))
            return Scalar(constant(kind.loaded, number)) if kind else literal(number)
        case tuple():
            cls = type(obj) if hints.is_struct(type(obj)) else None
            try:
                hints.check_struct(type(obj))
            except hints.BadAnnotation as error:
                cx.refuse(str(error), error.remedy)
            return Tuple(tuple(from_host(cx, item) for item in obj), cls)
        case list() | dict() | set():
            cx.refuse(
                f"a task cannot use a {type(obj).__name__}",
                "make it a tuple if it is constant, or pass a NumPy array as an argument",
            )
        case np.ndarray():
            cx.refuse("a task cannot capture an array", "pass it as an argument, annotated as va.Array[...]")
        case Linked():
            return from_host(cx, getattr(cx.unit.options, obj.name))
        case LaneIndex():
            return Scalar(cx.snapshot(LANE))
        case Register():
            return Scalar(cx.snapshot(obj))
        case Buffer():
            return Array(obj.element, ir.u32(0), ir.u32(0), (Const(Type.I32, obj.length),), obj)
    return Static(obj)


def _capture(cx: Context, key: Hashable, read: Callable[[], object]) -> object:
    value = read()
    if not cx.span.is_privileged:
        cx.unit.captures[key] = (read, value)
    return value


def capture_name(cx: Context, function: FunctionType, name: str) -> object:
    """The closure value, global or built-in of that name, or MISSING."""
    cell, names = hints.closure_of(function).get(name), function.__globals__

    def read() -> object:
        if cell is None:
            return names[name] if name in names else getattr(builtins, name, MISSING)
        try:
            return cell.cell_contents
        except ValueError:
            return MISSING

    return _capture(cx, (id(names if cell is None else cell), name), read)


def capture_attribute(cx: Context, owner: object, name: str) -> object:
    try:
        return _capture(cx, (id(owner), name), lambda: getattr(owner, name, MISSING))
    except RecursionError:
        raise
    except Exception as error:
        cx.refuse(
            f"reading `{name}` while compiling raised {error!r}", "compute the value before the task runs"
        )


def unchanged(captures: Iterable[tuple[Callable[[], object], object]]) -> bool:
    try:
        return all(_equivalent(read(), value) for read, value in captures)
    except Exception:  # compiling again will report it
        return False


def _equivalent(a: object, b: object) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_equivalent, a, b))
    if isinstance(a, float | np.floating):
        return repr(a) == repr(b)
    return (isinstance(a, int | np.integer | str | range) or callable(a)) and a == b

"""Host values as compile-time constants."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from types import FunctionType, ModuleType, NoneType
from typing import cast

import numpy as np

from vkasync.frontend import reads
from vkasync.frontend.coerce import pick
from vkasync.frontend.context import Context
from vkasync.frontend.reads import MISSING as MISSING
from vkasync.frontend.traced_floats import Varying
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.types import Static, int_enum_type
from vkasync.frontend.type_system.values import Array, Literal, Member, Scalar, Tuple, Value, boolean
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Buffer, Const, Type
from vkasync.ir.tasks import LANE, Register, Registers
from vkasync.lang import structs
from vkasync.lang.errors import CompileError
from vkasync.lang.linked import Linked
from vkasync.lang.privilege import is_own_function, is_own_module
from vkasync.lang.stand_ins import STAND_INS
from vkasync.lang.subgroup import LaneIndex


def from_host(cx: Context, obj: object) -> Value:
    # The most common kinds come first.
    if type(obj) is int:
        return Literal((obj,), float_type=cx.float_type)
    match obj:
        case FunctionType() | Registers():
            return Static(STAND_INS.get(id(obj), obj))
        case Register():
            return Scalar(cx.snapshot(obj))
        case Linked():
            if not cx.span.is_privileged:
                cx.unit.options.shows_width = True
            return from_host(cx, getattr(cx.unit.options, obj.name))
        case Varying():
            varying = Literal((cast(float, obj),), float_type=cx.float_type)
            kind = None if obj.cls in (float, np.float64) else hints.scalar_type(obj.cls)
            return Scalar(pick(cx, varying, kind.loaded)) if kind else varying
        case bool() | np.bool_():
            return boolean(bool(obj))
        case np.generic() if obj.dtype.name == Type.BF16.value:
            return Scalar(constant(Type.F32, float(obj)))
        case enum.Enum() if not isinstance(obj, int):
            if obj not in list(type(obj)):
                cx.refuse(f"{obj} is a combination of flags", "derive the class from enum.IntFlag")
            return Member(type(obj), Const(Type.I32, list(type(obj)).index(obj)))
        case int() | float() | np.integer() | np.floating():
            number = int(obj) if isinstance(obj, int | np.integer) else float(obj)
            cx.unit.names_infinity |= abs(number) == math.inf and not cx.span.is_privileged
            # NumPy's own default types arise by accident, as from np.sqrt(2), so they count as literals.
            plain = type(obj) in (int, float, np.int64, np.float64)
            kind = None if plain else hints.scalar_type(type(obj))
            if kind:
                return Scalar(constant(kind.loaded, number))
            if isinstance(obj, enum.Enum) and int_enum_type(type(obj)):
                require_checked(cx, hints.check_int_enum, type(obj))
                return Literal((number,), cls=type(obj))
            if not plain and (name := hints.overridden(type(obj), type(number))):
                cx.refuse(
                    f"a task cannot use a {type(obj).__name__}, which is a number with a `{name}` of its own",
                    f"convert it with {type(number).__name__}(...), or make it a NamedTuple",
                )
            return Literal((number,), float_type=cx.float_type)
        case tuple():
            cls = type(obj) if hints.is_struct(type(obj)) else None
            require_checked(cx, hints.check_struct, type(obj))
            return Tuple(tuple(from_host(cx, item) for item in obj), cls)
        case np.ndarray() if obj.ndim == 0:
            cx.refuse("a task cannot capture an array with no dimensions", "capture its .item()")
        case list() | dict() | set() | frozenset() | np.ndarray():
            return cx.call(capture_table, Static(obj))
        case LaneIndex():
            return Scalar(cx.snapshot(LANE))
        case Buffer():
            return Array(obj.element, ir.u32(0), ir.u32(0), (Const(Type.I32, obj.length),), obj)
    if structs.is_dataclass(type(obj)) and not is_own_module(type(obj).__module__):
        if record := _dataclass_from_host(cx, obj):
            return record
    if not isinstance(obj, str | type | NoneType) and (
        hasattr(type(obj), "__bool__") or hasattr(type(obj), "__len__")
    ):
        reads.read(reads.truth, obj, "<truth>")  # a task may test it
    return Static(STAND_INS.get(id(obj), obj))


def require_checked(cx: Context, check: Callable[[type], None], cls: type) -> None:
    try:
        if not is_own_module(cls.__module__):
            check(cls)
    except hints.BadAnnotation as error:
        cx.refuse(str(error), error.remedy)


def capture_table(table: object) -> None:
    """An intrinsic; see `captured_tables`."""


def _dataclass_from_host(cx: Context, obj: object) -> Tuple | None:
    """None if it cannot be a value. It is then an object like any other, whose attributes are constants."""
    cls, fields = type(obj), structs.fields_of(type(obj))
    if not reads.read(reads.has_only, obj, fields):
        return None
    try:
        hints.resolve(cls, cx.scope.function, cx.scope.namespace)
        return Tuple(tuple(from_host(cx, capture_attribute(cx, obj, name)) for name in fields), cls)
    except (hints.BadAnnotation, CompileError):
        return None


def capture_name(cx: Context, function: FunctionType, name: str) -> object:
    """The closure value, global or built-in of that name, or MISSING."""
    return reads.variable(function, name)


def capture_attribute(cx: Context, owner: object, name: str) -> object:
    """Or MISSING."""
    try:
        if _is_fixed(cx, owner):
            return getattr(owner, name, MISSING)
        return reads.attribute(owner, name)
    except RecursionError:
        raise
    except Exception as error:
        cx.refuse(
            f"reading `{name}` while compiling raised {error!r}", "compute the value before the task runs"
        )


def _is_fixed(cx: Context, owner: object) -> bool:
    """Whether the object is one of vkasync's own, whose attributes never change."""
    if isinstance(owner, type):
        return is_own_module(owner.__module__)
    is_ours = isinstance(owner, ModuleType) or is_own_module(type(owner).__module__)
    return is_ours and is_own_function(cx.scope.function)

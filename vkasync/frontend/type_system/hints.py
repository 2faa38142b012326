"""Turns Python annotations into types."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import typing
from collections.abc import Sequence
from types import FunctionType, NoneType, UnionType
from typing import Annotated, Any

import numpy as np

from vkasync.frontend import advice, reads
from vkasync.frontend.type_system.annotations import Namespace, evaluate_text
from vkasync.frontend.type_system.container_types import CONTAINERS, declared_type
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.strides import as_declared
from vkasync.frontend.type_system.types import (
    NONE,
    ArrayType,
    ColumnType,
    Element,
    EnumType,
    Record,
    ReferenceType,
    TextType,
    TupleType,
    ValueType,
    int_enum_type,
    optional_of,
)
from vkasync.ir.nodes import Type
from vkasync.lang import structs, sync
from vkasync.lang.annotations import annotations_of, expand_alias
from vkasync.lang.matrices import Matrix
from vkasync.lang.privilege import is_own_module
from vkasync.lang.scalars import NAMED_TYPES
from vkasync.lang.subgroup import Mask
from vkasync.lang.types import ARRAY_RANKS, CONST_MARK, SCALAR_TYPES, Array
from vkasync.lang.vectors import Vector

_TUPLE_BEHAVIOUR = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "bool", "len", "getitem", "iter", "reversed", "contains", "getattribute"),
        *("iadd", "isub", "imul", "imatmul", "itruediv", "ifloordiv", "imod", "ipow"),
        *("ilshift", "irshift", "iand", "ior", "ixor"),
    )
)
_CONVERSIONS = [f"__{name}__" for name in "bool int float index round trunc floor ceil".split()]
_KNOWN_PACKAGES = ("builtins", "collections", "enum", "numpy", "vkasync")
_WITHOUT_BEHAVIOUR = frozenset(
    f"__{name}__"
    for name in (
        "module doc slots dict weakref annotations annotate_func annotations_cache firstlineno static_attributes "
        "orig_bases match_args new init repr str format hash reduce reduce_ex getnewargs getstate dir"
    ).split()
)


class BadAnnotation(Exception):
    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy or advice.for_annotation(object)


def scalar_type(annotation: object) -> Type | None:
    """The type that a class such as `int`, `va.u32` or `np.uint32` names."""
    if not isinstance(annotation, type):
        return None
    if issubclass(annotation, np.generic):
        return NAMED_TYPES.get(annotation.__name__.rstrip("_"))
    return SCALAR_TYPES.get(annotation)


def is_struct(cls: object) -> bool:
    return (
        isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")
    ) or structs.is_dataclass(cls)


def is_const(annotation: object) -> bool:
    return typing.get_origin(annotation) is Annotated and CONST_MARK in typing.get_args(annotation)[1:]


def evaluate(annotation: object, function: FunctionType | None, namespace: Namespace) -> object:
    """Evaluates an annotation that was left as a string, also one that was quoted twice, and expands an alias."""
    while type(annotation) is not type:
        text = annotation.__forward_arg__ if isinstance(annotation, typing.ForwardRef) else annotation
        try:
            found = evaluate_text(text, function, namespace) if isinstance(text, str) else expand_alias(text)
        except Exception as error:
            is_missing = isinstance(error, NameError | AttributeError)
            remedy = "define or import its names before the task runs" if is_missing else ""
            raise BadAnnotation(f"cannot evaluate the annotation {text!r}: {error}", remedy) from None
        if found is annotation:
            break
        annotation = found
    return annotation


def resolve(
    annotation: object,
    function: FunctionType | None,
    namespace: Namespace,
    floats: Type = Type.F32,
    within: tuple[type, ...] = (),
) -> ValueType:
    """The type for an annotation written in or on `function`. `floats` is what `float` means, but for an array's."""

    def inner(part: object) -> ValueType:
        return resolve(part, function, namespace, floats, within)

    annotation = evaluate(annotation, function, namespace)
    if (scalar := scalar_type(annotation)) is not None:
        if scalar.loaded is not scalar and not within:
            raise BadAnnotation(
                f"{scalar} is only for array elements, which load as {scalar.loaded}",
                f"annotate this as {'float' if scalar.is_float else 'int'}",
            )
        return floats if annotation is float else scalar.loaded
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is None or annotation is type(None):
        return NONE
    if (contents := _beside_none(annotation)) is not None:
        return optional_of(inner(contents))
    if origin is Annotated or origin is typing.Final:
        return inner(arguments[0])
    if (origin or annotation) in sync.CLASSES:
        cls: Any = origin or annotation
        if cls in sync.WITH_ITEMS and not arguments:
            raise BadAnnotation(
                f"{cls.__name__} needs the type of what it gives", f"write it as in va.{cls.__name__}[int]"
            )
        return ReferenceType(cls, inner(arguments[0]) if arguments else NONE)
    if origin in (Array, Sequence) and (found := _set_of(evaluate(arguments[0], function, namespace))):
        return inner(found)
    if annotation is str or annotation is bytes:
        return TextType(annotation)
    if origin is Array and (column := _column_of_text(evaluate(arguments[0], function, namespace))):
        return column
    if (origin or annotation) in CONTAINERS:
        cls = origin or annotation
        if len(arguments) != CONTAINERS[cls]:
            example = f"{cls.__name__}[{', '.join(['int'] * CONTAINERS[cls])}]"
            raise BadAnnotation(
                f"{cls.__name__} needs the types of what it holds", f"write it as in {example}"
            )
        return declared_type(cls, [*map(inner, arguments)])
    if origin in ARRAY_RANKS:
        return as_declared(ArrayType(element_type(arguments[0], function, namespace), ARRAY_RANKS[origin]))
    if origin is tuple and Ellipsis not in arguments:
        return TupleType(tuple(map(inner, arguments)))
    if isinstance(annotation, type) and is_struct(annotation):
        fields, names = _fields_of(annotation, namespace, within)
        items = (resolve(field, function, names, floats, (*within, annotation)) for field in fields)
        return TupleType(tuple(items), annotation)
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        if not issubclass(annotation, int):
            return EnumType(annotation)
        check_int_enum(annotation)
        return int_enum_type(annotation) or Type.I32
    raise BadAnnotation(
        f"a task cannot hold a value of type {_name(annotation)}", advice.for_annotation(annotation)
    )


def element_type(
    annotation: object,
    function: FunctionType | None,
    namespace: Namespace,
    within: tuple[type, ...] = (),
) -> Element:
    annotation = evaluate(annotation, function, namespace)
    origin, items, cls = typing.get_origin(annotation), typing.get_args(annotation), None
    if (contents := _beside_none(annotation)) is not None:
        return Record((Type.BOOL, element_type(contents, function, namespace, within)), Maybe)
    if origin is Annotated:
        return element_type(items[0], function, namespace, within)
    if (scalar := scalar_type(annotation)) is not None:
        return scalar
    if isinstance(annotation, enum.EnumMeta) and issubclass(annotation, int):
        return Type.I32
    if isinstance(annotation, type) and is_struct(annotation):
        items, namespace = _fields_of(annotation, namespace, within)
        cls, within = annotation, (*within, annotation)
    if not items or Ellipsis in items or not (cls or origin is tuple):
        raise BadAnnotation(
            f"an array's elements cannot {'hold' if within else 'be'} {_name(annotation)}",
            "for rows of one length use va.Array2, and for ragged ones a second array of offsets"
            if origin in ARRAY_RANKS
            else "use scalar types, IntEnums, vectors, or tuples and NamedTuples of those",
        )
    return Record(tuple(element_type(item, function, namespace, within) for item in items), cls)


def _column_of_text(element: object) -> ColumnType | None:
    is_union = typing.get_origin(element) in (typing.Union, UnionType)
    match [each for each in (typing.get_args(element) if is_union else [element]) if each is not NoneType]:
        case [item] if item is str or item is bytes:
            return ColumnType(TextType(item), is_optional=is_union)
    return None


def _beside_none(annotation: object) -> object:
    """The `T` of `T | None`, or None for any other annotation."""
    options = (
        typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, UnionType) else ()
    )
    return options[options[0] is NoneType] if len(options) == 2 and NoneType in options else None


def _set_of(member: object) -> object:
    """A set of events, locks or channels may also be annotated as a sequence of them."""
    for cls, member_class in sync.SETS.items():
        if (typing.get_origin(member) or member) is member_class:
            return cls[typing.get_args(member)] if typing.get_args(member) else cls  # type: ignore[index]
    return None


def check_struct(cls: type) -> None:
    """Refuses special methods that the compiler would overlook, treating the struct as a plain tuple."""
    if structs.is_dataclass(cls):
        _check_dataclass(cls)
        return
    for base in cls.__mro__[: cls.__mro__.index(tuple)]:
        for name in _TUPLE_BEHAVIOUR.intersection(vars(base) if base not in (Vector, Matrix, Mask) else ()):
            if name != "__new__" or "_fields" not in vars(base):
                raise BadAnnotation(
                    f"a task cannot use {cls.__name__}, which defines `{name}`",
                    "give the method an ordinary name, and call it",
                )


def check_int_enum(cls: type) -> None:
    """Refuses special methods that the compiler would overlook, treating a member as its number."""
    for name in _CONVERSIONS:
        if isinstance(method := reads.attribute(cls, name), FunctionType) and method.__module__ != "enum":
            raise BadAnnotation(
                f"a task cannot use {cls.__name__}, which defines `{name}`",
                "give the method an ordinary name, and call it",
            )


def _check_dataclass(cls: Any) -> None:
    methods = ((name, method) for base in cls.__mro__[:-1] for name, method in vars(base).items())
    for name, method in methods:
        is_generated = isinstance(method, FunctionType) and structs.is_generated(method)
        if name in _TUPLE_BEHAVIOUR | {"__getattr__", "__call__"} and not is_generated:
            raise BadAnnotation(
                f"a task cannot use {cls.__name__}, which defines `{name}`",
                "give the method an ordinary name, and call it",
            )
    fields = dataclasses.fields(cls)
    is_plain = all(each.init and each.compare and each.hash is not False for each in fields)
    if not is_plain or len(inspect.signature(cls).parameters) != len(fields):
        raise BadAnnotation(
            f"a task cannot use {cls.__name__}, which does not treat all its fields alike",
            "leave out `InitVar`, and the options `init`, `compare` and `hash` of its fields",
        )


def overridden(cls: type, base: type) -> str | None:
    """A name that `base` has and `cls` gives another meaning. A task that takes it for a `base` would miss that."""
    own = (each for each in cls.__mro__ if each not in base.__mro__)
    foreign = (each for each in own if each.__module__.partition(".")[0] not in _KNOWN_PACKAGES)
    names = (name for each in foreign for name in vars(each) if name not in _WITHOUT_BEHAVIOUR)
    fields = structs.fields_of(cls) if base is tuple else ()
    return next(
        (name for name in names if (hasattr(base, name) or name == "__bool__") and name not in fields), None
    )


def _fields_of(
    cls: type, namespace: Namespace, within: tuple[type, ...]
) -> tuple[tuple[object, ...], Namespace]:
    """The fields' annotations, and the names that they can use."""
    check_struct(cls)
    if cls in within:
        raise BadAnnotation(f"{cls.__name__} contains itself", "link records by their indices in an array")
    declared = next((found for base in cls.__mro__ if (found := annotations_of(base))), {})
    fields = structs.fields_of(cls)
    if dataclasses.is_dataclass(cls):  # its bases may have some of them
        declared = {
            name: each for base in reversed(cls.__mro__) for name, each in annotations_of(base).items()
        }
    if any(name not in declared for name in fields):
        raise BadAnnotation(f"the fields of {cls.__name__} have no types; define it with typing.NamedTuple")
    if not is_own_module(cls.__module__):
        # Reloading a class in place replaces these.
        reads.attribute(cls, "_fields" if issubclass(cls, tuple) else "__dataclass_fields__")
    module = inspect.getmodule(cls)
    return tuple(declared[name] for name in fields), (*namespace, *([vars(module)] if module else ()))


def _name(annotation: object) -> str:
    return (
        annotation.__name__
        if isinstance(annotation, type)
        else str(annotation).replace("vkasync.lang.types.", "va.")
    )

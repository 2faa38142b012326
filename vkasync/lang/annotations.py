"""Reads annotations and `type` aliases, which newer Pythons evaluate only when they are asked for."""

from __future__ import annotations

import inspect
import sys
import typing
from types import FunctionType
from typing import Any


def annotations_of(owner: FunctionType | type) -> dict[str, Any]:
    """Those that name something undefined, such as an import for type checkers, are replaced with their text.

    The owner is then as if its module had `from __future__ import annotations`, so `inspect` and picklers can read it.
    """
    try:
        return owner.__annotations__ if isinstance(owner, FunctionType) else inspect.get_annotations(owner)
    except NameError:
        if sys.version_info < (3, 14):
            raise
        else:
            import annotationlib

            owner.__annotations__ = annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
            return annotations_of(owner)


def is_alias(thing: object) -> bool:
    return type(thing).__name__ == "TypeAliasType"  # from `typing` or `typing_extensions`


def expand_alias(annotation: object) -> object:
    """What an alias stands for, with its arguments filled in. Anything else is returned as it is."""
    alias: Any = typing.get_origin(annotation) or annotation
    if not is_alias(alias):
        return annotation
    _refuse_circle(alias, ())
    value, wanted, given = alias.__value__, alias.__type_params__, typing.get_args(annotation)
    given += tuple(each.__default__ for each in wanted[len(given) :] if getattr(each, "has_default", bool)())
    if len(given) != len(wanted):
        raise TypeError(f"{alias.__name__} needs {len(wanted)} type argument{'s' * (len(wanted) != 1)}")
    chosen = dict(zip(wanted, given, strict=True))
    if isinstance(value, typing.TypeVar):
        return chosen[value]
    unfilled = getattr(value, "__parameters__", ()) if typing.get_origin(value) else ()
    return value[tuple(chosen[each] for each in unfilled)] if unfilled else value


def _refuse_circle(annotation: Any, within: tuple[object, ...]) -> None:
    if is_alias(alias := typing.get_origin(annotation) or annotation):
        if alias in within:
            raise TypeError(f"{alias.__name__} refers to itself")
        _refuse_circle(alias.__value__, (*within, alias))
    for argument in typing.get_args(annotation):
        _refuse_circle(argument, within)

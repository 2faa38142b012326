"""Digests of IR, and of the package that lowers it. Both give None rather than leave something out."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import os
import struct
import sys
import time
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from vkasync.frontend import Splice
from vkasync.ir.nodes import Span
from vkasync.lang import LOADED_AT

_PACKAGE = Path(__file__).parents[2]
_FILE_CLOCK_SLACK = 0.05  # seconds


def fingerprint(root: object) -> bytes | None:
    """Equal for two structures only if they differ in nothing but spans, which no SPIR-V holds."""
    tokens: list[str] = []
    # By `id`. Variables, buffers and blocks are told apart by identity, so they get numbers.
    known: dict[int, str] = {id(None): "None"}
    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        cls: Any = type(value)
        if token := known.get(id(value)):
            tokens.append(token)
        elif cls is Span:
            tokens.append("span")
        elif cls is tuple or cls is list:
            tokens.append(f"{cls.__name__} {len(value)}")
            pending += value
        elif cls is int or cls is str or cls is bool or cls is bytes:
            tokens.append(repr(value))
        elif (fields := _fields_of(cls)) is not None:
            tokens.append(cls.__qualname__)
            pending += [getattr(value, name) for name in fields]
            if cls.__eq__ is object.__eq__:
                known[id(value)] = f"#{len(known)}"
        elif cls is dict and all(type(key) is str for key in value):
            tokens.append("dict")
            pending.append(sorted(value.items()))
        elif token := _token_of(value):
            tokens.append(token)
            if isinstance(value, enum.Enum):
                known[id(value)] = token
        else:
            return None
    return hashlib.sha256("\0".join(tokens).encode()).digest()


def _token_of(value: object) -> str | None:
    name = type(value).__qualname__
    if isinstance(value, float):
        return f"{name} {struct.pack('<d', value).hex()}"
    if isinstance(value, frozenset) and all(type(item) is int for item in value):
        return f"{name} {sorted(value)}"
    if isinstance(value, FunctionType | type) and _is_ours(value) and "<" not in value.__qualname__:
        return f"{value.__module__}.{value.__qualname__}"
    return f"{name} {value!r}" if isinstance(value, enum.Enum | int) and _is_ours(type(value)) else None


def _is_ours(thing: type | FunctionType) -> bool:
    return thing.__module__.partition(".")[0] == "vkasync"


@functools.cache
def _fields_of(cls: type) -> tuple[str, ...] | None:
    if cls is Splice:
        return ("body",)
    if dataclasses.is_dataclass(cls) and _is_ours(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) and _is_ours(cls) else None


def _source_files() -> list[str]:
    walk = os.walk(_PACKAGE)
    return sorted(
        os.path.join(place, name) for place, _, names in walk for name in names if name.endswith(".py")
    )


def is_package_unchanged() -> bool:
    """Whether the files on disk are still the code that is running."""
    try:
        times = [when for each in map(os.stat, _source_files()) for when in (each.st_mtime, each.st_ctime)]
    except OSError:
        return False
    now = time.time()  # a later time is another machine's, from before the file came here
    return bool(times) and not any(LOADED_AT - _FILE_CLOCK_SLACK <= when <= now + 1 for when in times)


@functools.cache
def package_fingerprint() -> bytes | None:
    digest = hashlib.sha256(f"{sys.version} {np.__version__}".encode())
    try:
        for path in _source_files():
            with open(path, "rb", buffering=0) as file:
                digest.update(
                    path.removeprefix(str(_PACKAGE)).encode() + hashlib.sha256(file.read()).digest()
                )
    except OSError:
        return None
    return digest.digest() if is_package_unchanged() else None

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

from vkasync._cache import LOADED_AT
from vkasync.compiler.frontend import Splice
from vkasync.compiler.ir import Instr, Span

_PACKAGE = Path(__file__).parents[1]
_FILE_CLOCK_SLACK = 0.05  # seconds


class _Unknown(Exception):
    pass


def fingerprint(value: object) -> bytes | None:
    """Equal for two structures only if they differ in nothing but spans, which no SPIR-V holds."""
    writer = _Writer()
    try:
        writer.write(value)
    except (_Unknown, RecursionError):
        return None
    return hashlib.sha256("\0".join(writer.tokens).encode()).digest()


class _Writer:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self._numbers: dict[
            int, str
        ] = {}  # of variables, buffers and blocks, which are told apart by identity

    def write(self, value: object) -> None:
        add, cls = self.tokens.append, type(value)
        if number := self._numbers.get(id(value)):
            add(number)
        elif value is None or cls is int or cls is bool or cls is str or cls is bytes:
            add(repr(value))
        elif cls is list or cls is tuple:
            assert isinstance(value, list | tuple)
            add(f"{cls.__name__} {len(value)}")
            for item in value:
                self.write(item)
        elif cls is not Span:
            self._compound(value)

    def _compound(self, value: object) -> None:
        add = self.tokens.append
        cls: Any = type(value)
        add(cls.__qualname__)
        if (fields := _fields_of(cls)) is not None:
            if cls is not Instr and cls.__eq__ is object.__eq__:
                self._numbers[id(value)] = f"#{len(self._numbers)}"
            for name in fields:
                self.write(getattr(value, name))
        elif isinstance(value, enum.Enum) and _is_ours(cls):
            add(repr(value._value_))
        elif isinstance(value, float):
            add(struct.pack("<d", value).hex())
        elif isinstance(value, int) and _is_ours(cls):
            add(str(int(value)))
        elif isinstance(value, frozenset) and all(type(item) is int for item in value):
            self.write(sorted(value))
        elif isinstance(value, dict) and all(type(key) is str for key in value):
            self.write(sorted(value.items()))
        elif isinstance(value, FunctionType | type) and _is_ours(value) and "<" not in value.__qualname__:
            add(f"{value.__module__}.{value.__qualname__}")
        else:
            raise _Unknown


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

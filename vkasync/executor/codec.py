"""The quick way for the commonest arguments and results. It judges nothing: what it doubts goes to `marshal`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.device_column import DeviceColumn
from vkasync.executor.marshal import argument_name
from vkasync.executor.transfers import Transfers
from vkasync.frontend.type_system.types import (
    NONE,
    STR,
    ArrayType,
    OpaqueType,
    TupleType,
    ValueType,
    parts_of,
)
from vkasync.ir.nodes import Type
from vkasync.ir.writes import Use
from vkasync.lang import structs
from vkasync.lang.task import Call
from vkasync.link.program import Program

_SMALL_BYTES = 1 << 31  # larger arrays need another program
_FEW_BYTES = 1 << 16  # that are copied twice if a later argument turns out to need `marshal`
_SCALARS: dict[object, tuple[str, type]] = {
    Type.BOOL: ("?3x", bool),
    Type.I32: ("i", int),
    Type.U32: ("I", int),
    Type.I64: ("q", int),
    Type.U64: ("Q", int),
    Type.F32: ("f", float),
    Type.F64: ("d", float),
}


def _reference(value: Any, kind: OpaqueType, connection: Connection, transfers: Transfers) -> bytes | None:
    """For a short string, or a device column of just that type."""
    if kind == STR and type(value) is str and len(value) <= _FEW_BYTES and value.isprintable():
        address, shape = transfers.place_of_text(value.encode())
        return struct.pack("<Qi", address, *shape)
    if type(value) is not DeviceColumn or value._kind != kind:
        return None
    memory = value._storage.memory
    if value._storage.connection is not connection or memory.nbytes >= _SMALL_BYTES:
        return None
    transfers.on_device[memory.address, ()] = value
    return value._reference


class Codec:
    def __init__(self, program: Program, constants: dict[str, object]) -> None:
        signature, result = program.signature, program.signature.result
        items = getattr(result, "items", [] if result == NONE else [result])
        self._constants = list(constants.items())
        #: Whether it covers every parameter, and whether the result too.
        self.applies = not program.host_sites and all(type(each) is int for each in constants.values())
        self.decodes = all(each in _SCALARS for each in items)
        self._arrays: dict[str, tuple[ArrayType, Use]] = {}
        self._parameters: list[tuple[str, Any, Any, int]] = []  # with an array's dtype and rank
        self._tuples: list[tuple[str, Any, list[str]]] = []  # with their items' names; the outer ones first
        uses = iter(program.written)
        formats = [
            self._add(name, kind, uses)
            for name, kind in signature.parameters.items()
            if name not in signature.constants
        ]
        self._pack = struct.Struct("<" + "".join(formats)).pack
        self._unpack = struct.Struct(
            "<" + "".join(_SCALARS[each][0] for each in items if self.decodes)
        ).unpack
        self._cls, self._is_scalar, self._is_none = (
            getattr(result, "cls", None),
            result in _SCALARS,
            result == NONE,
        )

    def _add(self, name: str, kind: ValueType, uses: Iterator[Use]) -> str:
        """Notes a parameter, or an item of one, and gives its format."""
        if isinstance(kind, TupleType) and issubclass(kind.cls or tuple, tuple):
            labels = getattr(kind.cls, "_fields", range(len(kind.items)))
            names = [f"item {label} of {name}" for label in labels]
            self._tuples.append((name, kind.cls or tuple, names))
            return "".join([self._add(*each, uses) for each in zip(names, kind.items, strict=True)])
        own = [next(uses) for _ in parts_of(kind)] if self.applies else []
        if own and isinstance(kind, ArrayType):
            self._parameters.append((name, DeviceArray, kind.element.dtype, kind.rank))
            self._arrays[name] = kind, own[1]
            return f"Q{kind.rank}i"
        if own and isinstance(kind, OpaqueType):
            self._parameters.append((name, None, kind, 0))
            return f"{4 * len(own)}s"
        if kind in _SCALARS:
            self._parameters.append((name, _SCALARS[kind][1], None, 0))
            return _SCALARS[kind][0]
        self.applies = False
        return ""

    def encode(
        self, call: Call[Any], connection: Connection, transfers: Transfers | None = None
    ) -> bytes | None:
        """Without `transfers`, it takes no NumPy arrays."""
        arguments = call._arguments
        for name, value in self._constants:
            if type(arguments[name]) is not int or arguments[name] != value:
                return None
        if self._tuples:
            arguments = dict(arguments)
            for name, cls, names in self._tuples:
                values: Any = arguments[name]
                if type(values) is not cls or len(values) != len(names):
                    return None
                arguments.update(zip(names, values, strict=True))
        numbers: list[Any] = []
        for name, cls, dtype, rank in self._parameters:
            value = arguments[name]
            if cls is None:
                if (
                    transfers is None
                    or (reference := _reference(value, dtype, connection, transfers)) is None
                ):
                    return None
                numbers.append(reference)
                continue
            if type(value) is not cls:
                if (
                    transfers is None
                    or connection.shared
                    or not rank
                    or type(value) is not np.ndarray
                    or value.nbytes > _FEW_BYTES
                ):
                    return None
                items, space, parameter = name.rpartition(" ")
                label = items + space + argument_name(call, parameter)
                address, shape = transfers.place_of(label, value, *self._arrays[name])
                numbers += (address, *shape[:rank])
                continue
            if not rank:
                numbers.append(value)
                continue
            storage, shape = value._storage, value._shape
            memory = storage.memory
            if storage.connection is not connection or memory.nbytes >= _SMALL_BYTES:
                return None
            if len(shape) != rank or (value._dtype is not dtype and value._dtype != dtype):
                return None
            if storage.cuda is not None:
                storage.cuda.wait()
            if transfers is not None:
                transfers.on_device[memory.address + value._offset, shape] = value
            numbers += (memory.address + value._offset, *shape)
        try:
            return self._pack(*numbers)
        except (struct.error, OverflowError):
            return None

    def decode(self, words: bytes) -> Any:
        numbers = self._unpack(words)
        if self._is_scalar:
            return numbers[0]
        cls = self._cls
        return structs.make(cls, numbers) if cls else None if self._is_none else numbers

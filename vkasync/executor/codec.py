"""The quick way for the commonest arguments and results. It judges nothing: what it doubts goes to `marshal`."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from vkasync.executor.connection import Connection
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.marshal import argument_name
from vkasync.executor.transfers import Transfers
from vkasync.frontend.types import NONE, ArrayType, dtype_of, parts_of
from vkasync.ir.nodes import Type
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


class Codec:
    def __init__(self, program: Program, constants: dict[str, object]) -> None:
        signature, result = program.signature, program.signature.result
        items = getattr(result, "items", [] if result == NONE else [result])
        self._constants = list(constants.items())
        #: Whether it covers every parameter, and whether the result too.
        self.applies = not program.host_sites and all(type(each) is int for each in constants.values())
        self.decodes = all(each in _SCALARS for each in items)
        self._arrays: dict[str, tuple[ArrayType, bool]] = {}  # with whether each may be written
        part = 0
        self._parameters: list[tuple[str, Any, Any, int]] = []  # with an array's dtype and rank
        formats = "<"
        for name, kind in signature.parameters.items():
            if name in signature.constants:
                continue
            if isinstance(kind, ArrayType):
                self._parameters.append((name, DeviceArray, dtype_of(kind.element), kind.rank))
                self._arrays[name] = kind, program.written[part + 1]
                formats += f"Q{kind.rank}i"
            elif kind in _SCALARS:
                self._parameters.append((name, _SCALARS[kind][1], None, 0))
                formats += _SCALARS[kind][0]
            else:
                self.applies = False
                break
            part += len(parts_of(kind))
        self._pack = struct.Struct(formats).pack
        self._unpack = struct.Struct(
            "<" + "".join(_SCALARS[each][0] for each in items if self.decodes)
        ).unpack
        self._cls, self._is_scalar, self._is_none = (
            getattr(result, "cls", None),
            result in _SCALARS,
            result == NONE,
        )

    def encode(
        self, call: Call[Any], connection: Connection, transfers: Transfers | None = None
    ) -> bytes | None:
        """Without `transfers`, it takes no NumPy arrays."""
        arguments = call._arguments
        for name, value in self._constants:
            if type(arguments[name]) is not int or arguments[name] != value:
                return None
        numbers: list[Any] = []
        for name, cls, dtype, rank in self._parameters:
            value = arguments[name]
            if type(value) is not cls:
                if (
                    transfers is None
                    or not rank
                    or type(value) is not np.ndarray
                    or value.nbytes > _FEW_BYTES
                ):
                    return None
                address, shape = transfers.place_of(argument_name(call, name), value, *self._arrays[name])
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
        return cls(*numbers) if cls else None if self._is_none else numbers

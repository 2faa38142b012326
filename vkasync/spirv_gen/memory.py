"""Writes loads, stores, atomics and fences.

Invariants:
- Every access to device or shared memory is non-private, so fences order it. None is available or visible
  by itself: the fences do that, once for a whole batch.
- A device address is a pair of words, so addressing needs no 64-bit integers.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import ATOMICS, RELEASING, SWAPS, Buffer, Instr, Kernel, Op, Type, Var, walk
from vkasync.ir.spirv_spec import Decoration, MemoryAccess, Scope, Semantics, StorageClass
from vkasync.ir.tiles import ALIGNED_WORDS, Transient
from vkasync.spirv_gen import disguise
from vkasync.spirv_gen.arithmetic import NO_RESULT, UNSIGNED, Writer, convert, reinterpret
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.target import Feature

_SIGNED_AND_UNSIGNED_ATOMICS = {
    Op.ATOMIC_LOAD: (spec.OpAtomicLoad, spec.OpAtomicLoad),
    Op.ATOMIC_STORE: (spec.OpAtomicStore, spec.OpAtomicStore),
    Op.ATOMIC_EXCHANGE: (spec.OpAtomicExchange, spec.OpAtomicExchange),
    Op.ATOMIC_ADD: (spec.OpAtomicIAdd, spec.OpAtomicIAdd),
    Op.ATOMIC_ADD_RELEASE: (spec.OpAtomicIAdd, spec.OpAtomicIAdd),
    Op.ATOMIC_MIN: (spec.OpAtomicSMin, spec.OpAtomicUMin),
    Op.ATOMIC_MAX: (spec.OpAtomicSMax, spec.OpAtomicUMax),
    Op.ATOMIC_AND: (spec.OpAtomicAnd, spec.OpAtomicAnd),
    Op.ATOMIC_OR: (spec.OpAtomicOr, spec.OpAtomicOr),
    Op.ATOMIC_XOR: (spec.OpAtomicXor, spec.OpAtomicXor),
    Op.ATOMIC_CAS: (spec.OpAtomicCompareExchange, spec.OpAtomicCompareExchange),
    Op.ATOMIC_CAS_RELEASE: (spec.OpAtomicCompareExchange, spec.OpAtomicCompareExchange),
}
_STORED_AS = {Type.BOOL: Type.U8, Type.BF16: Type.U16}
_FENCES = {
    Op.RELEASE: Semantics.Release | Semantics.MakeAvailable | Semantics.UniformMemory,
    Op.ACQUIRE: Semantics.Acquire | Semantics.MakeVisible | Semantics.UniformMemory,
}
_BUFFER_BARRIER = (
    Semantics.AcquireRelease | Semantics.MakeAvailable | Semantics.MakeVisible | Semantics.WorkgroupMemory
)
_LANE_BARRIER = _BUFFER_BARRIER | Semantics.UniformMemory


class Accesses:
    def __init__(self, out: Builder, kernel: Kernel) -> None:
        self.shared_bytes = 0
        self._out, self._width = out, kernel.width
        self._side_by_side = _side_by_side(kernel, out.target.room_for_lanes)
        self._buffers: dict[Buffer, int] = {}
        self._pointer_types: dict[Type, tuple[int, int]] = {}

    def writers(self) -> dict[Op, Writer]:
        return {
            Op.LOAD: self._load,
            Op.STORE: self._store,
            Op.SYNC_LANES: _sync_lanes,
            Op.SYNC_BUFFERS: _sync_buffers,
            **dict.fromkeys(_FENCES, _fence),
            **dict.fromkeys(ATOMICS, self._atomic),
        }

    def _load(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        if instr.buffer is not None:
            pointer, access = self.in_buffer(instr.buffer, operands[0])
            return out.compute(spec.OpLoad, out.scalar(instr.buffer.element), pointer, *access)
        assert instr.element is not None
        element = _STORED_AS.get(instr.element, instr.element)
        pointer = self.on_device(element, operands)
        value = out.compute(spec.OpLoad, out.scalar(element), pointer, *_device_access(element))
        if instr.element is Type.BOOL:
            byte = convert(out, value, element, Type.U32)
            return out.compute(spec.OpINotEqual, out.scalar(Type.BOOL), byte, out.word(0))
        if instr.element is Type.BF16:
            bits = out.compute(
                spec.OpShiftLeftLogical, out.u32, convert(out, value, element, Type.U32), out.word(16)
            )
            return reinterpret(out, bits, Type.U32, Type.F32)
        return value if element.bits >= 32 else convert(out, value, element, element.loaded)

    def _store(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        if instr.buffer is not None:
            pointer, access = self.in_buffer(instr.buffer, operands[0])
            out.emit(spec.OpStore, pointer, operands[1], *access)
        else:
            assert instr.element is not None
            element = _STORED_AS.get(instr.element, instr.element)
            value = operands[3] if element.bits >= 32 else _narrow(out, operands[3], instr.element)
            out.emit(spec.OpStore, self.on_device(element, operands), value, *_device_access(element))
        return NO_RESULT

    def _atomic(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        element = instr.element
        assert element is not None
        semantics = _FENCES[Op.RELEASE] if instr.op in RELEASING else Semantics.Relaxed
        order = [out.word(Scope.Device), out.word(semantics)]
        if element.is_float and instr.op is Op.ATOMIC_ADD:
            out.features.add(Feature.FLOAT32_ATOMIC_ADD if element.bits == 32 else Feature.FLOAT64_ATOMIC_ADD)
            pointer = self.on_device(element, operands)
            return out.compute(spec.OpAtomicFAddEXT, out.scalar(element), pointer, *order, operands[3])

        # The other float atomics only move bits, and more devices can do that with integers.
        integer = UNSIGNED[element.bits] if element.is_float else element
        if integer.bits == 64:
            out.features.add(Feature.INT64_ATOMICS)
        opcode = _SIGNED_AND_UNSIGNED_ATOMICS[instr.op][0 if integer.is_signed else 1]
        pointer = self.on_device(integer, operands)
        values = [reinterpret(out, value, element, integer) for value in operands[3:]]
        if instr.op is Op.ATOMIC_STORE:
            out.emit(opcode, pointer, *order, *values)
            return NO_RESULT
        if instr.op in SWAPS:
            expected, new = values
            values = [out.word(Semantics.Relaxed), new, expected]
        old = out.compute(opcode, out.scalar(integer), pointer, *order, *values)
        return reinterpret(out, old, integer, element)

    def in_buffer(self, buffer: Buffer, index: int, *, is_quad: bool = False) -> tuple[int, tuple[int, ...]]:
        """A pointer to the element or the quad, and the memory operands of an access through it."""
        out = self._out
        if buffer in self._side_by_side:
            lane = out.load_built_in(spec.BuiltIn.SubgroupLocalInvocationId, out.u32)
            row = out.compute(spec.OpIMul, out.u32, index, out.word(self._width))
            buffer, index = self._side_by_side[buffer], out.compute(spec.OpIAdd, out.u32, row, lane)
        elif buffer.shared:
            index = disguise.place(out, index)
        path = [index]
        storage = StorageClass.Workgroup if buffer.shared else StorageClass.Function
        element = stored = out.scalar(buffer.element)
        if in_quads(buffer):
            stored = out.words(4)
            if not is_quad:
                pairs = (spec.OpShiftRightLogical, 2), (spec.OpBitwiseAnd, 3)
                path = [out.compute(opcode, out.u32, index, out.word(word)) for opcode, word in pairs]
        if buffer not in self._buffers:
            length = _padded_length(buffer)
            self.shared_bytes += _shared_bytes(buffer)
            array = out.type(spec.OpTypeArray, stored, out.word(length // 4 if in_quads(buffer) else length))
            self._buffers[buffer] = out.variable(storage, array)
        kind = out.pointer(storage, stored if is_quad else element)
        pointer = out.reuse(spec.OpAccessChain, kind, self._buffers[buffer], *path)
        return pointer, (MemoryAccess.NonPrivatePointer,) if buffer.shared else ()

    def on_device(self, element: Type, place: list[int]) -> int:
        out = self._out
        if element not in self._pointer_types:
            self._pointer_types[element] = (
                out.pointer(StorageClass.PhysicalStorageBuffer, out.array_block(element, None)),
                out.pointer(StorageClass.PhysicalStorageBuffer, out.scalar(element)),
            )
        to_array, to_element = self._pointer_types[element]
        base = out.join_words(to_array, disguise.place(out, place[0]), place[1], is_pointer=True)
        return out.compute(spec.OpAccessChain, to_element, base, out.word(0), place[2])


def _padded_length(buffer: Buffer) -> int:
    """Drivers lay shared buffers end to end, so matrices in one are aligned only if all the others are padded."""
    return buffer.length + (-buffer.length % ALIGNED_WORDS if buffer.shared else 0)


def _shared_bytes(buffer: Buffer) -> int:
    return _padded_length(buffer) * buffer.element.bits // 8 if buffer.shared else 0


def _side_by_side(kernel: Kernel, room: int) -> dict[Buffer, Buffer]:
    """Shared buffers for all lanes' copies of those that are written at unknown places, as far as there is room."""
    if room == 0:
        return {}
    accesses: list[Any] = [each for each in walk(kernel.body) if getattr(each, "buffer", None)]
    room -= sum(map(_shared_bytes, {each.buffer for each in accesses}))
    stores = (each for each in accesses if isinstance(each, Instr) and each.op is Op.STORE)
    moved = {}
    for buffer, _ in Counter(each.buffer for each in stores if isinstance(each.args[0], Var)).most_common():
        if buffer and not buffer.shared and buffer.element.bits == 32:
            shared = Buffer(buffer.name, buffer.element, buffer.length * kernel.width, shared=True)
            if _shared_bytes(shared) <= room:
                moved[buffer], room = shared, room - _shared_bytes(shared)
    return moved


def in_quads(buffer: Buffer) -> bool:
    return isinstance(buffer, Transient) and buffer.in_quads


def _device_access(element: Type) -> tuple[int, int]:
    return MemoryAccess.Aligned | MemoryAccess.NonPrivatePointer, element.bits // 8


def _narrow(out: Builder, value: int, element: Type) -> int:
    if element is Type.F16:
        half = out.compute(spec.OpFConvert, out.scalar(element), value)
        out.decorate(half, Decoration.FPRoundingMode, spec.FPRoundingMode.RTE)
        return half
    if element is Type.BF16:
        return out.compute(spec.OpUConvert, out.scalar(Type.U16), _bfloat_bits(out, value))
    if element.is_signed:
        return out.compute(spec.OpSConvert, out.scalar(element), value)
    if element is Type.BOOL:
        byte = out.compute(spec.OpSelect, out.u32, value, out.word(1), out.word(0))
        return out.compute(spec.OpUConvert, out.scalar(Type.U8), byte)
    return out.compute(spec.OpUConvert, out.scalar(element), reinterpret(out, value, Type.I32, Type.U32))


def _bfloat_bits(out: Builder, value: int) -> int:
    """Rounds an f32 to the nearest bf16, and to the even one at a tie. A NaN is made quiet, so that it stays one."""

    def word(opcode: int, *operands: int) -> int:
        return out.compute(opcode, out.u32, *operands)

    bits = reinterpret(out, value, Type.F32, Type.U32)
    is_odd = word(spec.OpBitwiseAnd, word(spec.OpShiftRightLogical, bits, out.word(16)), out.word(1))
    rounded = word(spec.OpIAdd, word(spec.OpIAdd, bits, out.word(0x7FFF)), is_odd)
    size = word(spec.OpBitwiseAnd, bits, out.word(0x7FFFFFFF))
    is_nan = out.compute(spec.OpULessThan, out.scalar(Type.BOOL), out.word(0x7F800000), size)
    chosen = word(spec.OpSelect, is_nan, word(spec.OpBitwiseOr, bits, out.word(0x400000)), rounded)
    return word(spec.OpShiftRightLogical, chosen, out.word(16))


def _fence(out: Builder, instr: Instr, operands: list[int]) -> int:
    out.emit(spec.OpMemoryBarrier, out.word(Scope.Device), out.word(_FENCES[instr.op]))
    return NO_RESULT


def _barrier(out: Builder, reach: int, semantics: int) -> int:
    if out.target.runs_in_lockstep:
        out.emit(spec.OpMemoryBarrier, out.word(reach), out.word(semantics))
    else:
        out.emit(spec.OpControlBarrier, out.word(Scope.Subgroup), out.word(reach), out.word(semantics))
    return NO_RESULT


def _sync_buffers(out: Builder, instr: Instr, operands: list[int]) -> int:
    return _barrier(out, Scope.Subgroup, _BUFFER_BARRIER)


def _sync_lanes(out: Builder, instr: Instr, operands: list[int]) -> int:
    # Without chains, one lane's fence cannot carry on what others made available to the subgroup alone.
    return _barrier(out, Scope.Subgroup if out.target.visibility_chains else Scope.Device, _LANE_BARRIER)

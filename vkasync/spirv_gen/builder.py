"""The sections of a SPIR-V module with one function: ids, types, constants, variables and code.

Invariants:
- A type or constant is declared once, at first use, and declaring it asks for the feature that it needs.
  So a module needs no feature that its kernel does not use.
- Signed and unsigned integers are distinct types, as glslang has them, since drivers are tested on that.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator
from contextlib import contextmanager

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Type
from vkasync.ir.spirv_spec import Capability, Decoration, ExecutionMode, StorageClass
from vkasync.spirv_gen.target import Feature, Module, Target

_CAPABILITIES = {
    Feature.INT8: Capability.Int8,
    Feature.INT16: Capability.Int16,
    Feature.INT64: Capability.Int64,
    Feature.FLOAT16: Capability.Float16,
    Feature.FLOAT64: Capability.Float64,
    Feature.STORAGE_8_BIT: Capability.StorageBuffer8BitAccess,
    Feature.STORAGE_16_BIT: Capability.StorageBuffer16BitAccess,
    Feature.INT64_ATOMICS: Capability.Int64Atomics,
    Feature.FLOAT32_ATOMIC_ADD: Capability.AtomicFloat32AddEXT,
    Feature.FLOAT64_ATOMIC_ADD: Capability.AtomicFloat64AddEXT,
    Feature.CLOCK: Capability.ShaderClockKHR,
    Feature.SUBGROUP_CLOCK: Capability.ShaderClockKHR,
    Feature.MATRICES: Capability.CooperativeMatrixKHR,
    Feature.BFLOAT16: Capability.BFloat16TypeKHR,
    Feature.BFLOAT16_MATRICES: Capability.BFloat16CooperativeMatrixKHR,
}
_EXTENSIONS = {
    Feature.FLOAT32_ATOMIC_ADD: "SPV_EXT_shader_atomic_float_add",
    Feature.FLOAT64_ATOMIC_ADD: "SPV_EXT_shader_atomic_float_add",
    Feature.CLOCK: "SPV_KHR_shader_clock",
    Feature.SUBGROUP_CLOCK: "SPV_KHR_shader_clock",
    Feature.MATRICES: "SPV_KHR_cooperative_matrix",
    Feature.BFLOAT16: "SPV_KHR_bfloat16",
}
# Storage alone is not enough for the small types: it allows no bitcast to a pointer to them.
_TYPE_FEATURES = {
    Type.I64: (Feature.INT64,),
    Type.U64: (Feature.INT64,),
    Type.F64: (Feature.FLOAT64,),
    Type.I8: (Feature.INT8, Feature.STORAGE_8_BIT),
    Type.U8: (Feature.INT8, Feature.STORAGE_8_BIT),
    Type.I16: (Feature.INT16, Feature.STORAGE_16_BIT),
    Type.U16: (Feature.INT16, Feature.STORAGE_16_BIT),
    Type.F16: (Feature.FLOAT16, Feature.STORAGE_16_BIT),
}


def _encode(opcode: int, *operands: int) -> tuple[int, ...]:
    return (len(operands) + 1 << 16 | opcode, *operands)


def _string(text: str) -> array[int]:
    return array("I", text.encode().ljust(len(text) // 4 * 4 + 4, b"\0"))


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.features: set[Feature] = set()
        self.capabilities = {
            Capability.Shader,
            Capability.GroupNonUniform,
            Capability.VulkanMemoryModel,
            Capability.VulkanMemoryModelDeviceScope,
            Capability.PhysicalStorageBufferAddresses,
        }
        self._last_id = 0
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._locals: list[int] = []
        self._prologue: list[int] = []
        self._code: list[int] = []
        self._in_block: dict[tuple[int, ...], int] = {}
        self._interface: list[int] = []
        self._declared: dict[tuple[int, ...], int] = {}
        self._scalars: dict[Type, int] = {}
        self._constants: dict[tuple[int, int | bytes], int] = {}
        self._built_ins: dict[int, int] = {}
        self._glsl = self.new_id()
        self.u32 = self.scalar(Type.U32)
        self.chain_lengths: dict[object, int] = {}  # by variable; see `disguise.break_chain`
        self.varying_zero: int | None = None  # see `disguise.place`

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def emit(self, opcode: int, *operands: int) -> None:
        self._code += (len(operands) + 1 << 16 | opcode, *operands)

    def compute(self, opcode: int, result_type: int, *operands: int) -> int:
        """Emits an instruction that has a result, and returns its id."""
        result = self._last_id = self._last_id + 1
        self._code += (len(operands) + 3 << 16 | opcode, result_type, result, *operands)
        return result

    def reuse(self, *instruction: int) -> int:
        """As `compute`, but gives the result of the same instruction if the block has one already."""
        result = self._in_block.get(instruction)
        if result is None:
            result = self._in_block[instruction] = self.compute(*instruction)
        return result

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is computed inside stands at the start of the function, so every block can use it."""
        code, self._code = self._code, self._prologue
        yield
        self._code = code

    def start_block(self, label: int) -> None:
        self.emit(spec.OpLabel, label)
        self._in_block.clear()

    def glsl(self, function: int, result_type: int, *operands: int) -> int:
        return self.compute(spec.OpExtInst, result_type, self._glsl, function, *operands)

    def decorate(self, target: int, decoration: int, *literals: int) -> None:
        self._decorations += _encode(spec.OpDecorate, target, decoration, *literals)

    def type(self, opcode: int, *operands: int) -> int:
        key = (opcode, *operands)
        if key not in self._declared:
            self._declared[key] = self._distinct_type(opcode, *operands)
        return self._declared[key]

    def scalar(self, kind: Type) -> int:
        declared = self._scalars.get(kind)
        if declared is None:
            self.features.update(_TYPE_FEATURES.get(kind, ()))
            if kind is Type.BOOL:
                declared = self.type(spec.OpTypeBool)
            elif kind.is_float:
                declared = self.type(spec.OpTypeFloat, kind.bits)
            else:
                declared = self.type(spec.OpTypeInt, kind.bits, kind.is_signed)
            self._scalars[kind] = declared
        return declared

    def words(self, count: int) -> int:
        """The type of a vector of u32."""
        return self.type(spec.OpTypeVector, self.u32, count)

    def pointer(self, storage: int, pointee: int) -> int:
        return self.type(spec.OpTypePointer, storage, pointee)

    def array_block(self, element: Type, length: int | None) -> int:
        """A struct around one packed array. Its types are new: those of variables may have no layout."""
        if length is None:
            items = self._distinct_type(spec.OpTypeRuntimeArray, self.scalar(element))
        else:
            items = self._distinct_type(spec.OpTypeArray, self.scalar(element), self.word(length))
        block = self._distinct_type(spec.OpTypeStruct, items)
        self.decorate(items, Decoration.ArrayStride, element.bits // 8)
        self.decorate(block, Decoration.Block)
        self._decorations += _encode(spec.OpMemberDecorate, block, 0, Decoration.Offset, 0)
        return block

    def _distinct_type(self, opcode: int, *operands: int) -> int:
        result = self.new_id()
        self._declarations += _encode(opcode, result, *operands)
        return result

    def word(self, value: int) -> int:
        return self._constants.get((self.u32, value)) or self.constant(Type.U32, value)

    def constant(self, kind: Type, value: float) -> int:
        result_type = self._scalars.get(kind) or self.scalar(kind)
        # Floats go by their bits: as numbers, -0.0 would be taken for 0.0.
        bits = struct.pack("<f" if kind.bits == 32 else "<d", value) if kind.is_float else int(value)
        result = self._constants.get((result_type, bits))
        if result is None:
            result = self._constants[result_type, bits] = self.new_id()
            if kind is Type.BOOL:
                opcode = spec.OpConstantTrue if value else spec.OpConstantFalse
                self._declarations += _encode(opcode, result_type, result)
            else:
                number = bits if isinstance(bits, int) else int.from_bytes(bits, "little")
                literals = (number >> shift & 0xFFFFFFFF for shift in range(0, kind.bits, 32))
                self._declarations += _encode(spec.OpConstant, result_type, result, *literals)
        return result

    def join_words(self, result_type: int, low: int, high: int, *, is_pointer: bool = False) -> int:
        """A 64-bit number, or a pointer to device memory, from its halves."""
        if not self.target.avoids_packing:
            pair = self.reuse(spec.OpCompositeConstruct, self.words(2), low, high)
            return self.reuse(spec.OpBitcast, result_type, pair)
        u64 = self.scalar(Type.U64)
        upper = self.compute(
            spec.OpShiftLeftLogical, u64, self.compute(spec.OpUConvert, u64, high), self.word(32)
        )
        joined = self.compute(spec.OpIAdd, u64, upper, self.compute(spec.OpUConvert, u64, low))
        if result_type == u64:
            return joined
        return self.compute(spec.OpConvertUToPtr if is_pointer else spec.OpBitcast, result_type, joined)

    def variable(self, storage: int, pointee: int) -> int:
        result = self.new_id()
        declaration = _encode(spec.OpVariable, self.pointer(storage, pointee), result, storage)
        if storage == StorageClass.Function:
            self._locals += declaration
        else:
            self._declarations += declaration
            self._interface.append(result)
        return result

    def load_built_in(self, built_in: int, value_type: int) -> int:
        if built_in not in self._built_ins:
            self._built_ins[built_in] = self.variable(StorageClass.Input, value_type)
            self.decorate(self._built_ins[built_in], Decoration.BuiltIn, built_in)
        return self.compute(spec.OpLoad, value_type, self._built_ins[built_in])

    def finish(self, width: int, shared_bytes: int) -> Module:
        """Wraps the code so far, which must end its last block, in the entry point."""
        main, entry = self.new_id(), self.new_id()
        void = self.type(spec.OpTypeVoid)
        signature = self.type(spec.OpTypeFunction, void)
        modes = [(ExecutionMode.LocalSize, width, 1, 1), *self._float_modes()]

        words = array("I", [spec.MAGIC, spec.VERSION_1_5, 0, self._last_id + 1, 0])
        for capability in sorted(self.capabilities | {_CAPABILITIES[feature] for feature in self.features}):
            words.extend(_encode(spec.OpCapability, capability))
        for extension in sorted({name for feature, name in _EXTENSIONS.items() if feature in self.features}):
            words.extend(_encode(spec.OpExtension, *_string(extension)))
        for section in (
            _encode(spec.OpExtInstImport, self._glsl, *_string("GLSL.std.450")),
            _encode(
                spec.OpMemoryModel, spec.AddressingModel.PhysicalStorageBuffer64, spec.MemoryModel.Vulkan
            ),
            _encode(
                spec.OpEntryPoint, spec.ExecutionModel.GLCompute, main, *_string("main"), *self._interface
            ),
            *(_encode(spec.OpExecutionMode, main, *mode) for mode in modes),
            self._decorations,
            self._declarations,
            _encode(spec.OpFunction, void, main, 0, signature),
            _encode(spec.OpLabel, entry),
            self._locals,
            self._prologue,
            self._code,
            _encode(spec.OpFunctionEnd),
        ):
            words.extend(section)
        return Module(words.tobytes(), frozenset(self.features), shared_bytes)

    def _float_modes(self) -> list[tuple[int, int]]:
        used = {kind.bits for kind in self._scalars if kind.is_float}
        target, modes = self.target, []
        for offered, capability, mode in (
            (
                target.preserves_specials,
                Capability.SignedZeroInfNanPreserve,
                ExecutionMode.SignedZeroInfNanPreserve,
            ),
            (target.preserves_denormals, Capability.DenormPreserve, ExecutionMode.DenormPreserve),
            (target.rounds_to_even, Capability.RoundingModeRTE, ExecutionMode.RoundingModeRTE),
        ):
            for bits in sorted(used & offered):
                self.capabilities.add(capability)
                modes.append((mode, bits))
        return modes

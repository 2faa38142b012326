"""Where a kernel's variables are kept. Temporaries are SPIR-V values, and the rest are in `Function` storage.

A driver makes registers of those, unless they are elements of an array that is written at an unknown index. That serves
two ends. For `Target.masks_assignments` all are in such arrays. For `Target.pins_variables` some are arrays of one, and
every access has an unknown index.
"""

from __future__ import annotations

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Const, Operand, Stmt, Type, Var
from vkasync.ir.spirv_spec import MemoryAccess, StorageClass
from vkasync.ir.variables import leaving_loops, stored_variables
from vkasync.spirv_gen import disguise
from vkasync.spirv_gen.builder import Builder

_ARRAY_LENGTH = 32


class Variables:
    def __init__(self, out: Builder, body: list[Stmt]) -> None:
        self._out, self._stored = out, stored_variables(body)
        # Pinning all would overflow the stack frame that SwiftShader allows a large program.
        self._pinned = leaving_loops(body) if out.target.pins_variables else set[Var]()
        # Otherwise Mesa would spend long on looking for accesses to drop.
        self._access = (MemoryAccess.Volatile,) if out.target.masks_assignments else ()
        self._values: dict[Var, int] = {}
        self._in_block: dict[Var, int] = {}  # what stored variables hold here, which saves loading them again
        self._storage: dict[Var, int] = {}
        self._vacant: dict[Type, list[int]] = {}  # pointers to the elements that no variable has yet

    def pin(self, var: Var) -> None:
        """For one that the kernel does not have."""
        self._stored.add(var)
        self._pinned.add(var)

    def start_block(self) -> None:
        self._in_block.clear()

    def read(self, operand: Operand) -> int:
        if isinstance(operand, Const):
            return disguise.constant(self._out, operand)
        value = self._values.get(operand) or self._in_block.get(operand)
        if value is None:
            out, kept = self._out, self._kept_as(operand)
            value = out.compute(spec.OpLoad, out.scalar(kept), self._pointer(operand, kept), *self._access)
            if kept is not operand.type:
                value = out.compute(spec.OpINotEqual, out.scalar(Type.BOOL), value, out.word(0))
            self._in_block[operand] = value
        return value

    def assign(self, var: Var, value: int) -> None:
        if var in self._stored:
            out, kept, self._in_block[var] = self._out, self._kept_as(var), value
            if kept is not var.type:
                value = out.compute(spec.OpSelect, out.u32, value, out.word(0xFFFFFFFF), out.word(0))
            out.emit(spec.OpStore, self._pointer(var, kept), value, *self._access)
        else:
            self._values[var] = value

    def _kept_as(self, var: Var) -> Type:
        """Lavapipe would narrow a bool to a byte, and its mask with it."""
        return Type.U32 if var.type is Type.BOOL and self._out.target.masks_assignments else var.type

    def _pointer(self, var: Var, kind: Type) -> int:
        out, is_pinned = self._out, var in self._pinned
        if var not in self._storage:
            if is_pinned:
                self._storage[var] = self._array(kind, 1)
            elif out.target.masks_assignments:
                self._storage[var] = self._vacant_element(kind)
            else:
                self._storage[var] = out.variable(StorageClass.Function, out.scalar(kind))
        storage = self._storage[var]
        return self._element(storage, kind, disguise.unknown_zero(out)) if is_pinned else storage

    def _vacant_element(self, kind: Type) -> int:
        if not self._vacant.get(kind):
            out, array = self._out, self._array(kind, _ARRAY_LENGTH)
            with out.at_entry():
                unknown = self._element(array, kind, disguise.unknown_zero(out))
                out.emit(spec.OpStore, unknown, out.constant(kind, 0), *self._access)
                self._vacant[kind] = [self._element(array, kind, out.word(at)) for at in range(_ARRAY_LENGTH)]
        return self._vacant[kind].pop()

    def _array(self, kind: Type, length: int) -> int:
        out = self._out
        return out.variable(
            StorageClass.Function, out.type(spec.OpTypeArray, out.scalar(kind), out.word(length))
        )

    def _element(self, array: int, kind: Type, index: int) -> int:
        out = self._out
        return out.compute(
            spec.OpAccessChain, out.pointer(StorageClass.Function, out.scalar(kind)), array, index
        )

"""Writes the statements of `ir.tiles`. A matrix exists only within one statement, and drivers remove the copies."""

from __future__ import annotations

from collections.abc import Sequence

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Type
from vkasync.ir.spirv_spec import (
    CooperativeMatrixLayout,
    CooperativeMatrixUse,
    FPEncoding,
    MemoryAccess,
    Scope,
    StorageClass,
)
from vkasync.ir.tiles import (
    FragmentAccess,
    FragmentLength,
    MatrixProduct,
    MatrixStmt,
    Placement,
    QuadAccess,
    TileStmt,
    WideAccess,
)
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.memory import Accesses, in_quads
from vkasync.spirv_gen.target import Feature


class TileWriter:
    def __init__(self, out: Builder, accesses: Accesses) -> None:
        self._out, self._accesses = out, accesses

    def write(self, statement: TileStmt, operands: list[int]) -> list[int]:
        """Gives the ids of the targets' values."""
        match statement:
            case WideAccess():
                return self._wide(len(statement.targets), operands[:3], operands[3:])
            case QuadAccess():
                pointer, access = self._accesses.in_buffer(statement.buffer, operands[0], is_quad=True)
                return self._move(pointer, access, len(statement.targets), operands[1:])
            case FragmentLength():
                return [
                    self._out.compute(
                        spec.OpCooperativeMatrixLengthKHR, self._out.u32, self._sums_type(statement)
                    )
                ]
            case FragmentAccess(targets=()):
                pointer, *layout = self._place(statement, statement.place)
                self._out.emit(
                    spec.OpCooperativeMatrixStoreKHR, pointer, self._fragment(statement, operands), *layout
                )
                return []
            case FragmentAccess():
                fragment = self._load(statement, self._sums_type(statement), statement.place)
                return self._components(fragment, len(statement.targets))
        assert isinstance(statement, MatrixProduct), "see `validate`"
        return self._product(statement, operands)

    def _wide(self, loaded: int, place: list[int], stored: list[int]) -> list[int]:
        out, count = self._out, loaded or len(stored)
        pointer = self._accesses.on_device(Type.U32, place)
        if count > 1:
            kind = out.words(count)
            if out.target.casts_through_words:
                pointer = out.compute(spec.OpBitcast, out.words(2), pointer)
            pointer = out.compute(
                spec.OpBitcast, out.pointer(StorageClass.PhysicalStorageBuffer, kind), pointer
            )
        access = MemoryAccess.Aligned | MemoryAccess.NonPrivatePointer, 4 * count
        return self._move(pointer, access, loaded, stored)

    def _move(self, pointer: int, access: tuple[int, ...], loaded: int, stored: list[int]) -> list[int]:
        out, count = self._out, loaded or len(stored)
        kind = out.words(count) if count > 1 else out.u32
        if stored:
            value = out.compute(spec.OpCompositeConstruct, kind, *stored) if count > 1 else stored[0]
            out.emit(spec.OpStore, pointer, value, *access)
            return []
        value = out.compute(spec.OpLoad, kind, pointer, *access)
        return (
            [out.compute(spec.OpCompositeExtract, out.u32, value, n) for n in range(count)]
            if count > 1
            else [value]
        )

    def _type(self, element: Type, rows: int, columns: int, use: int) -> int:
        out = self._out
        out.features.add(Feature.MATRICES)
        if element is Type.BF16:
            out.features |= {Feature.BFLOAT16, Feature.BFLOAT16_MATRICES}
            component = out.type(spec.OpTypeFloat, element.bits, FPEncoding.BFloat16KHR)
        else:
            component = out.scalar(element)
        return out.type(
            spec.OpTypeCooperativeMatrixKHR, component, *map(out.word, (Scope.Subgroup, rows, columns, use))
        )

    def _sums_type(self, statement: MatrixStmt) -> int:
        units = statement.units
        return self._type(Type.F32, units.rows, units.columns, CooperativeMatrixUse.MatrixAccumulatorKHR)

    def _place(self, statement: MatrixStmt, place: Placement) -> tuple[int, ...]:
        out, unit = self._out, 4 if in_quads(statement.buffer) else 1
        pointer, access = self._accesses.in_buffer(
            statement.buffer, out.word(place.start // unit), is_quad=unit == 4
        )
        order = (
            CooperativeMatrixLayout.ColumnMajorKHR
            if place.by_columns
            else CooperativeMatrixLayout.RowMajorKHR
        )
        return pointer, out.word(order), out.word(place.stride // unit), *access

    def _load(self, statement: MatrixStmt, kind: int, place: Placement) -> int:
        return self._out.compute(spec.OpCooperativeMatrixLoadKHR, kind, *self._place(statement, place))

    def _fragment(self, statement: MatrixStmt, components: Sequence[int]) -> int:
        kind = self._sums_type(statement)
        # The value that fills a new matrix must be the same in all lanes.
        fragment = self._out.compute(spec.OpCompositeConstruct, kind, self._out.constant(Type.F32, 0.0))
        for index, component in enumerate(components):
            fragment = self._out.compute(spec.OpCompositeInsert, kind, component, fragment, index)
        return fragment

    def _components(self, fragment: int, count: int) -> list[int]:
        out = self._out
        return [out.compute(spec.OpCompositeExtract, out.scalar(Type.F32), fragment, n) for n in range(count)]

    def _product(self, product: MatrixProduct, operands: list[int]) -> list[int]:
        units, kind = product.units, self._sums_type(product)
        left_type = self._type(product.element, units.rows, units.depth, CooperativeMatrixUse.MatrixAKHR)
        right_type = self._type(product.element, units.depth, units.columns, CooperativeMatrixUse.MatrixBKHR)
        size = len(operands) // (len(product.left) * len(product.right))
        sums = [self._fragment(product, operands[at : at + size]) for at in range(0, len(operands), size)]
        for step in range(len(product.left[0])):
            lefts = [self._load(product, left_type, row[step]) for row in product.left]
            rights = [self._load(product, right_type, column[step]) for column in product.right]
            pairs = ((left, right) for left in lefts for right in rights)
            sums = [
                self._out.compute(spec.OpCooperativeMatrixMulAddKHR, kind, *pair, total)
                for pair, total in zip(pairs, sums, strict=True)
            ]
        return [component for total in sums for component in self._components(total, size)]

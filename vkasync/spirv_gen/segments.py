"""Writes the address that a handle stands for; see `Op.SEGMENT_LOW`.

Lanes may not index the parameters with different numbers. So the segment is chosen by selects, or is looked up in a
copy in shared memory, which takes fewer instructions. Either way is safe for a handle that is garbage.
"""

from __future__ import annotations

from collections.abc import Callable

from vkasync.ir import spirv_spec as spec
from vkasync.ir.builder import Builder as IrBuilder
from vkasync.ir.nodes import SEGMENT_SHIFT, Buffer, Instr, Op, Stmt, Type, u32, walk
from vkasync.spirv_gen.arithmetic import Writer
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.invocation import known
from vkasync.spirv_gen.memory import Accesses

_SEGMENTS = 4
_GRANULE_SHIFT = 32 - SEGMENT_SHIFT
_OPS = (Op.SEGMENT_LOW, Op.SEGMENT_HIGH)


class Segments:
    def __init__(self, looks_up: bool, accesses: Accesses, parameter: Callable[[int], int]) -> None:
        self._looks_up, self._accesses, self._parameter = looks_up, accesses, parameter
        self._table = Buffer("segments", Type.U64, _SEGMENTS, shared=True)

    def writers(self) -> dict[Op, Writer]:
        return dict.fromkeys(_OPS, self._looked_up if self._looks_up else self._selected)

    def prologue(self, body: list[Stmt]) -> list[Stmt]:
        """Fills the table with each segment's address, less what its number in a handle will add."""
        uses = (each for each in walk(body) if isinstance(each, Instr) and each.op in _OPS)
        code = IrBuilder()
        if self._looks_up and (use := next(uses, None)):
            with code.when(code.op(Op.EQ, code.emit(Op.LANE, Type.U32), 0)):
                for segment in range(_SEGMENTS):
                    at = known(use.args[1]) + 2 * segment
                    words = (code.emit(Op.PARAMETER, Type.U32, u32(at + word)) for word in range(2))
                    start = code.emit(Op.PACK, Type.U64, *words)
                    code.store(self._table, u32(segment), code.op(Op.SUB, start, segment << 32))
            code.add(Instr(Op.SYNC_BUFFERS, None, ()))
        return code.out

    def _looked_up(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        handle, u64 = operands[0], out.scalar(Type.U64)
        top = out.reuse(spec.OpShiftRightLogical, out.u32, handle, out.word(SEGMENT_SHIFT))
        segment = out.reuse(spec.OpBitwiseAnd, out.u32, top, out.word(_SEGMENTS - 1))
        pointer, access = self._accesses.in_buffer(self._table, segment)
        start, wide = out.reuse(spec.OpLoad, u64, pointer, *access), out.reuse(spec.OpUConvert, u64, handle)
        offset = out.reuse(spec.OpIMul, u64, wide, out.constant(Type.U64, 1 << _GRANULE_SHIFT))
        address = out.reuse(spec.OpBitcast, out.words(2), out.reuse(spec.OpIAdd, u64, start, offset))
        return out.reuse(spec.OpCompositeExtract, out.u32, address, _OPS.index(instr.op))

    def _selected(self, out: Builder, instr: Instr, operands: list[int]) -> int:
        handle, first, truth = operands[0], known(instr.args[1]), out.scalar(Type.BOOL)
        odd_bit = out.reuse(spec.OpBitwiseAnd, out.u32, handle, out.word(1 << SEGMENT_SHIFT))
        is_odd = out.reuse(spec.OpINotEqual, truth, odd_bit, out.word(0))
        is_upper = out.reuse(spec.OpULessThanEqual, truth, out.word(2 << SEGMENT_SHIFT), handle)

        def of_segment(word: int) -> int:
            a, b, c, d = (self._parameter(first + 2 * segment + word) for segment in range(_SEGMENTS))
            upper, lower = (out.reuse(spec.OpSelect, out.u32, is_odd, *pair) for pair in ((d, c), (b, a)))
            return out.reuse(spec.OpSelect, out.u32, is_upper, upper, lower)

        offset = out.reuse(spec.OpShiftLeftLogical, out.u32, handle, out.word(_GRANULE_SHIFT))
        low = out.reuse(spec.OpIAdd, out.u32, of_segment(0), offset)
        if instr.op is Op.SEGMENT_LOW:
            return low
        has_wrapped = out.reuse(spec.OpULessThan, truth, low, offset)
        carry = out.reuse(spec.OpSelect, out.u32, has_wrapped, out.word(1), out.word(0))
        return out.reuse(spec.OpIAdd, out.u32, of_segment(1), carry)

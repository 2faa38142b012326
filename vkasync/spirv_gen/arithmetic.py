"""Writes the operations that only compute: arithmetic, comparisons and conversions."""

from __future__ import annotations

from collections.abc import Callable

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import OVERFLOWS, Const, Instr, Op, Type
from vkasync.ir.spirv_spec import Decoration, Glsl
from vkasync.lang.scalars import limits, normalise
from vkasync.spirv_gen import disguise
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.rounding import round_by_addition

#: Takes an instruction and its operands' ids; returns its result's id, or `NO_RESULT`.
Writer = Callable[[Builder, Instr, list[int]], int]
NO_RESULT = 0

_SIGNED = {32: Type.I32, 64: Type.I64}
UNSIGNED = {32: Type.U32, 64: Type.U64}


def target_type(instr: Instr) -> Type:
    assert instr.target is not None, f"{instr.op.name} needs a target"
    return instr.target.type


def reinterpret(out: Builder, value: int, source: Type, target: Type) -> int:
    return value if source is target else out.compute(spec.OpBitcast, out.scalar(target), value)


def convert(out: Builder, value: int, source: Type, target: Type) -> int:
    """Also widens the small element types."""
    if source is target:
        return value
    if source.is_float and target.is_float:
        opcode = spec.OpFConvert
    elif source.is_float:
        opcode = spec.OpConvertFToS if target.is_signed else spec.OpConvertFToU
    elif target.is_float:
        opcode = spec.OpConvertSToF if source.is_signed else spec.OpConvertUToF
    else:
        resized = (_SIGNED if source.is_signed else UNSIGNED)[target.bits]
        if resized is not source:
            opcode = spec.OpSConvert if source.is_signed else spec.OpUConvert
            value = out.compute(opcode, out.scalar(resized), value)
        return reinterpret(out, value, resized, target)
    return out.compute(opcode, out.scalar(target), value)


def _plain(signed: int, unsigned: int = 0, *, floats: int = 0, bools: int = 0) -> Writer:
    """One instruction, chosen by the type of the first operand."""

    def write(out: Builder, instr: Instr, operands: list[int]) -> int:
        kind, target = instr.args[0].type, target_type(instr)
        if kind.is_integer:
            opcode = signed if kind.is_signed else unsigned or signed
        else:
            opcode = floats if kind.is_float else bools
        result = out.compute(opcode, out.scalar(target), *operands)
        if target.is_float:
            out.decorate(result, Decoration.NoContraction)
        return result

    return write


def _library(function: int, *, unsigned: int = 0) -> Writer:
    def write(out: Builder, instr: Instr, operands: list[int]) -> int:
        kind = target_type(instr)
        chosen = unsigned if kind.is_integer and not kind.is_signed else function
        result = out.glsl(chosen, out.scalar(kind), *operands)
        if kind.is_float:
            out.decorate(result, Decoration.NoContraction)
        return result

    return write


def _shift(signed: int, unsigned: int = 0) -> Writer:
    plain = _plain(signed, unsigned)

    def write(out: Builder, instr: Instr, operands: list[int]) -> int:
        return plain(out, instr, [operands[0], disguise.shift_count(out, target_type(instr), operands[1])])

    return write


def _of_factors(write: Writer) -> Writer:
    def with_disguises(out: Builder, instr: Instr, operands: list[int]) -> int:
        return write(
            out, instr, [disguise.factor(out, *pair) for pair in zip(instr.args, operands, strict=True)]
        )

    return with_disguises


def _to_whole(function: int) -> Writer:
    native = _library(function)

    def write(out: Builder, instr: Instr, operands: list[int]) -> int:
        if out.target.emulates_rounding:
            return round_by_addition(out, instr.op, target_type(instr), operands[0])
        return native(out, instr, operands)

    return write


def _copy(out: Builder, instr: Instr, operands: list[int]) -> int:
    return operands[0]


def _select(out: Builder, instr: Instr, operands: list[int]) -> int:
    return out.compute(spec.OpSelect, out.scalar(target_type(instr)), *operands)


def _high_half(out: Builder, kind: Type, operands: list[int]) -> int:
    opcode, half = spec.OpSMulExtended if kind.is_signed else spec.OpUMulExtended, out.scalar(kind)
    halves = out.compute(opcode, out.type(spec.OpTypeStruct, half, half), *operands)
    return out.compute(spec.OpCompositeExtract, half, halves, 1)


def _multiply_high(out: Builder, instr: Instr, operands: list[int]) -> int:
    return _high_half(out, target_type(instr), operands)


def _overflows(out: Builder, instr: Instr, operands: list[int]) -> int:
    kind, (a, b) = instr.args[0].type, operands
    number, flag = out.scalar(kind), out.scalar(Type.BOOL)
    for position, arg in enumerate(instr.args):
        if isinstance(arg, Const) and arg.value:
            safe = _safe_beside(instr.op, kind, int(arg.value), is_first=position == 0)
            return _is_outside(out, kind, operands[1 - position], *safe)
    if instr.op is Op.MUL_OVERFLOWS:
        low, last_bit = out.compute(spec.OpIMul, number, a, b), out.word(kind.bits - 1)
        sign = out.compute(
            spec.OpShiftRightArithmetic, number, low, disguise.shift_count(out, kind, last_bit)
        )
        return out.compute(spec.OpINotEqual, flag, _high_half(out, kind, operands), sign)
    # A sum is below `a` exactly if `b` is negative, and a difference is above it, unless it has wrapped.
    is_sum = instr.op is Op.ADD_OVERFLOWS
    result = out.compute(spec.OpIAdd if is_sum else spec.OpISub, number, a, b)
    moved = out.compute(spec.OpSLessThan, flag, *((result, a) if is_sum else (a, result)))
    is_negative = out.compute(spec.OpSLessThan, flag, b, _bound(out, kind, 0))
    return out.compute(spec.OpLogicalNotEqual, flag, moved, is_negative)


def _safe_beside(op: Op, kind: Type, known: int, *, is_first: bool) -> tuple[int, int]:
    """The least and the greatest other operand with which the result fits."""
    least, most = limits(kind)
    if op is Op.MUL_OVERFLOWS:
        below, above = (least, most) if known > 0 else (most, least)
        low, high = -(-below // known), above // known
    elif op is Op.ADD_OVERFLOWS:
        low, high = least - known, most - known
    else:
        low, high = (known - most, known - least) if is_first else (least + known, most + known)
    return max(low, least), min(high, most)


def _is_outside(out: Builder, kind: Type, value: int, low: int, high: int) -> int:
    flag, (least, most) = out.scalar(Type.BOOL), limits(kind)
    if low == least:
        return out.compute(spec.OpSLessThan, flag, _bound(out, kind, high), value)
    if high == most:
        return out.compute(spec.OpSLessThan, flag, value, _bound(out, kind, low))
    offset = out.compute(spec.OpISub, out.scalar(kind), value, _bound(out, kind, low))
    return out.compute(spec.OpULessThan, flag, _bound(out, kind, normalise(kind, high - low)), offset)


def _bound(out: Builder, kind: Type, value: float) -> int:
    return disguise.constant(out, Const(kind, value))


def _bit_length(out: Builder, instr: Instr, operands: list[int]) -> int:
    highest = out.glsl(Glsl.FindUMsb, out.scalar(Type.I32), *operands)  # -1 for zero
    return out.compute(spec.OpIAdd, out.u32, reinterpret(out, highest, Type.I32, Type.U32), out.word(1))


def _convert(out: Builder, instr: Instr, operands: list[int]) -> int:
    result = convert(out, operands[0], instr.args[0].type, target_type(instr))
    if result != operands[0] and (instr.args[0].type.is_float or target_type(instr).is_float):
        out.decorate(result, Decoration.NoContraction)  # or Mesa drops the rounding in i64(f32(x))
    return result


def _bitcast(out: Builder, instr: Instr, operands: list[int]) -> int:
    return reinterpret(out, operands[0], instr.args[0].type, target_type(instr))


def _pack(out: Builder, instr: Instr, operands: list[int]) -> int:
    return out.join_words(out.scalar(target_type(instr)), *operands)


def _unpack(out: Builder, instr: Instr, operands: list[int]) -> int:
    pair = out.compute(spec.OpBitcast, out.words(2), *operands)
    return out.compute(spec.OpCompositeExtract, out.u32, pair, 1 if instr.op is Op.HIGH_WORD else 0)


def _pack_halves(out: Builder, instr: Instr, operands: list[int]) -> int:
    kind = out.type(spec.OpTypeVector, out.scalar(Type.F32), 2)

    def packed(*pair: int) -> int:
        return out.glsl(Glsl.PackHalf2x16, out.u32, out.compute(spec.OpCompositeConstruct, kind, *pair))

    def word(opcode: int, *words: int) -> int:
        return out.compute(opcode, out.u32, *words)

    def half(value: int) -> int:
        bits = reinterpret(out, value, Type.F32, Type.U32)
        size, truth = word(spec.OpBitwiseAnd, bits, out.word(0x7FFFFFFF)), out.scalar(Type.BOOL)
        sign = word(spec.OpShiftRightLogical, word(spec.OpBitwiseXor, bits, size), out.word(16))
        is_finite, is_infinite = (
            out.compute(each, truth, size, out.word(0x7F800000)) for each in (spec.OpULessThan, spec.OpIEqual)
        )
        special = word(spec.OpSelect, is_infinite, out.word(0x7C00), out.word(0x7E00))
        finite = packed(value, out.constant(Type.F32, 0.0))
        return word(spec.OpSelect, is_finite, finite, word(spec.OpBitwiseOr, sign, special))

    if not out.target.packs_only_finite_halves:
        return packed(*operands)
    low, high = map(half, operands)
    return word(spec.OpBitwiseOr, low, word(spec.OpShiftLeftLogical, high, out.word(16)))


def _round_halves(out: Builder, instr: Instr, operands: list[int]) -> int:
    floats, halves = (out.type(spec.OpTypeVector, out.scalar(each), 2) for each in (Type.F32, Type.F16))
    pair = out.compute(spec.OpFConvert, halves, out.compute(spec.OpCompositeConstruct, floats, *operands))
    return disguise.rounded_halves(out, out.compute(spec.OpBitcast, out.u32, pair))


def _unpack_half(out: Builder, instr: Instr, operands: list[int]) -> int:
    pair = out.glsl(Glsl.UnpackHalf2x16, out.type(spec.OpTypeVector, out.scalar(Type.F32), 2), *operands)
    return out.compute(spec.OpCompositeExtract, out.scalar(Type.F32), pair, 0)


ARITHMETIC: dict[Op, Writer] = {
    Op.COPY: _copy,
    Op.SELECT: _select,
    Op.ADD: _plain(spec.OpIAdd, floats=spec.OpFAdd),
    Op.SUB: _plain(spec.OpISub, floats=spec.OpFSub),
    Op.MUL: _of_factors(_plain(spec.OpIMul, floats=spec.OpFMul)),
    Op.NEG: _plain(spec.OpSNegate, floats=spec.OpFNegate),
    Op.DIV: _plain(spec.OpUDiv, floats=spec.OpFDiv),
    Op.REM: _plain(spec.OpUMod),
    Op.MUL_HIGH: _of_factors(_multiply_high),
    **dict.fromkeys(OVERFLOWS, _overflows),
    Op.MIN: _library(Glsl.SMin, unsigned=Glsl.UMin),
    Op.MAX: _library(Glsl.SMax, unsigned=Glsl.UMax),
    Op.AND: _plain(spec.OpBitwiseAnd, bools=spec.OpLogicalAnd),
    Op.OR: _plain(spec.OpBitwiseOr, bools=spec.OpLogicalOr),
    Op.XOR: _plain(spec.OpBitwiseXor, bools=spec.OpLogicalNotEqual),
    Op.NOT: _plain(spec.OpNot, bools=spec.OpLogicalNot),
    Op.SHL: _shift(spec.OpShiftLeftLogical),
    Op.SHR: _shift(spec.OpShiftRightArithmetic, spec.OpShiftRightLogical),
    Op.BIT_COUNT: _plain(spec.OpBitCount),
    Op.BIT_LENGTH: _bit_length,
    Op.EQ: _plain(spec.OpIEqual, floats=spec.OpFOrdEqual, bools=spec.OpLogicalEqual),
    Op.NE: _plain(spec.OpINotEqual, floats=spec.OpFUnordNotEqual, bools=spec.OpLogicalNotEqual),
    Op.LT: _plain(spec.OpSLessThan, spec.OpULessThan, floats=spec.OpFOrdLessThan),
    Op.LE: _plain(spec.OpSLessThanEqual, spec.OpULessThanEqual, floats=spec.OpFOrdLessThanEqual),
    Op.MAY_DIFFER: _plain(spec.OpINotEqual),
    Op.CONVERT: _convert,
    Op.BITCAST: _bitcast,
    Op.PACK: _pack,
    Op.LOW_WORD: _unpack,
    Op.HIGH_WORD: _unpack,
    Op.PACK_HALVES: _pack_halves,
    Op.ROUND_HALVES: _round_halves,
    Op.UNPACK_HALF: _unpack_half,
    Op.ABS: _library(Glsl.FAbs),
    Op.FLOOR: _to_whole(Glsl.Floor),
    Op.TRUNC: _to_whole(Glsl.Trunc),
    Op.ROUND_EVEN: _to_whole(Glsl.RoundEven),
    Op.SQRT: _library(Glsl.Sqrt),
    Op.FMA: _library(Glsl.Fma),
    Op.EXP2: _library(Glsl.Exp2),
    Op.LOG2: _library(Glsl.Log2),
    Op.SIN: _library(Glsl.Sin),
    Op.COS: _library(Glsl.Cos),
}

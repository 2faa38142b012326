"""Keeps certain values from drivers whose optimisers mishandle them; `Target` says which constants.

The disguise is a zero that no compiler can know for one: the workgroup's row, of which a dispatch has one.
"""

from __future__ import annotations

import math

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import COPY, Const, Instr, Operand, Type, Var
from vkasync.lang.scalars import normalise
from vkasync.spirv_gen.builder import Builder

_LONGEST_CHAIN = 64


def constant(out: Builder, const: Const) -> int:
    kind = const.type
    if kind.is_float:
        if const.value == 0 and out.target.hides_float_zeros:
            zero = out.compute(spec.OpConvertUToF, out.scalar(kind), unknown_zero(out))
            is_negative = math.copysign(1, const.value) < 0
            return out.compute(spec.OpFNegate, out.scalar(kind), zero) if is_negative else zero
    elif kind.bits == 64 and (out.target.avoids_packing or out.target.hides_wide_constants):
        # An operation with a known mask would be done by halves, which are then packed.
        zero = out.compute(spec.OpUConvert, out.scalar(Type.U64), unknown_zero(out))
        return out.compute(spec.OpIAdd, out.scalar(kind), out.constant(kind, const.value), zero)
    return out.constant(kind, const.value)


def rounded_halves(out: Builder, word: int) -> int:
    """NVIDIA drops a rounding to f16 if it sees the result widened again."""
    return out.compute(spec.OpBitwiseOr, out.u32, word, unknown_zero(out))


def factor(out: Builder, given: Operand, value: int) -> int:
    """NVIDIA gives the wrong sign for a 64-bit product with 2**31 or -2**31, so no such number may reach it."""
    if isinstance(given, Const) and given.type.bits == 64 and given.type.is_integer:
        if 2**31 <= abs(normalise(Type.I64, given.value)) < 2**32:
            zero = out.compute(spec.OpUConvert, out.scalar(Type.U64), unknown_zero(out))
            return out.compute(spec.OpIAdd, out.scalar(given.type), value, zero)
    return value


def place(out: Builder, word: int) -> int:
    """For an index, or the low word of an address.

    Lavapipe runs some code with no lane active, and masks a load there only if its address seems to vary.
    """
    if not out.target.hides_uniform_addresses:
        return word
    if out.varying_zero is None:
        with out.at_entry():
            lane = out.load_built_in(spec.BuiltIn.SubgroupLocalInvocationId, out.u32)
            out.varying_zero = out.compute(spec.OpBitwiseAnd, out.u32, lane, unknown_zero(out))
    return out.reuse(spec.OpIAdd, out.u32, word, out.varying_zero)


def broadcast_word(out: Builder, kind: Type, word: int) -> int:
    if kind is Type.U32 and out.target.hides_broadcast_words:
        return out.compute(spec.OpIAdd, out.u32, word, unknown_zero(out))
    return word


def loop_bound(out: Builder, bound: int) -> int:
    """NVIDIA unrolls a loop whose length it knows, whatever it is told."""
    return out.compute(spec.OpIAdd, out.u32, bound, unknown_zero(out))


def shift_count(out: Builder, shifted: Type, count: int) -> int:
    if shifted.bits == 64 and out.target.avoids_packing:  # two shifts by known counts would become a mask
        return out.compute(spec.OpIAdd, out.u32, count, unknown_zero(out))
    return count


def break_chain(out: Builder, instr: Instr, target: Var, result: int) -> int:
    """Hides an integer that a long run of operations has led to.

    Mesa multiplies out a run such as `x * 3 + 1`, repeated, in time that grows far faster than its length, and then
    runs out of stack.
    """
    length = 0
    for arg in instr.args:
        if type(arg) is not Const and (known := out.chain_lengths.get(arg, 0)) > length:
            length = known
    length += instr.op is not COPY
    out.chain_lengths[target] = length % _LONGEST_CHAIN
    if length < _LONGEST_CHAIN:
        return result
    kind, zero = out.scalar(target.type), unknown_zero(out)
    if target.type.bits == 64:
        zero = out.compute(spec.OpUConvert, out.scalar(Type.U64), zero)
    return out.compute(spec.OpBitwiseXor, kind, result, zero)


def unknown_zero(out: Builder) -> int:
    position = out.load_built_in(spec.BuiltIn.WorkgroupId, out.words(3))
    return out.compute(spec.OpCompositeExtract, out.u32, position, 1)

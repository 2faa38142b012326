"""Keeps certain constants from drivers whose optimisers mishandle them; `Target` says which.

The disguise is a zero that no compiler can know for one: the workgroup's row, of which a dispatch has one.
"""

from __future__ import annotations

import math

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Const, Type
from vkasync.spirv_gen.builder import Builder


def constant(out: Builder, const: Const) -> int:
    kind = const.type
    if kind.is_float:
        if const.value == 0 and out.target.hides_float_zeros:
            zero = out.compute(spec.OpConvertUToF, out.scalar(kind), _zero(out))
            is_negative = math.copysign(1, const.value) < 0
            return out.compute(spec.OpFNegate, out.scalar(kind), zero) if is_negative else zero
    elif kind.bits == 64 and (out.target.avoids_packing or out.target.hides_wide_constants):
        # An operation with a known mask would be done by halves, which are then packed.
        zero = out.compute(spec.OpUConvert, out.scalar(Type.U64), _zero(out))
        return out.compute(spec.OpIAdd, out.scalar(kind), out.constant(kind, const.value), zero)
    return out.constant(kind, const.value)


def shift_count(out: Builder, shifted: Type, count: int) -> int:
    if shifted.bits == 64 and out.target.avoids_packing:  # two shifts by known counts would become a mask
        return out.compute(spec.OpIAdd, out.u32, count, _zero(out))
    return count


def _zero(out: Builder) -> int:
    position = out.load_built_in(spec.BuiltIn.WorkgroupId, out.words(3))
    return out.compute(spec.OpCompositeExtract, out.u32, position, 1)

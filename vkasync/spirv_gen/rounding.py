"""Rounds floats to whole numbers without the driver's help.

Where a subgroup is wider than the CPU's vectors, lavapipe's own rounding drops the sign of a zero, takes ties
towards zero, and leaves an f64 above 2**24 as it is.
"""

from __future__ import annotations

from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Op, Type
from vkasync.ir.spirv_spec import Decoration, Glsl
from vkasync.spirv_gen.builder import Builder


def round_by_addition(out: Builder, op: Op, kind: Type, value: int) -> int:
    """`op` is `FLOOR`, `TRUNC` or `ROUND_EVEN`."""
    number, one = out.scalar(kind), out.constant(kind, 1.0)

    def exact(opcode: int, left: int, right: int) -> int:
        result = out.compute(opcode, number, left, right)
        out.decorate(result, Decoration.NoContraction)
        return result

    def if_less(left: int, right: int, then: int, otherwise: int) -> int:
        is_less = out.compute(spec.OpFOrdLessThan, out.scalar(Type.BOOL), left, right)
        return out.compute(spec.OpSelect, number, is_less, then, otherwise)

    # From `shift` on a float has no fraction, so adding that much rounds it away.
    shift = out.constant(kind, 2.0**23 if kind is Type.F32 else 2.0**52)
    size = out.glsl(Glsl.FAbs, number, value)
    whole = nearest = if_less(size, shift, exact(spec.OpFSub, exact(spec.OpFAdd, size, shift), shift), size)
    if op is not Op.ROUND_EVEN:
        whole = if_less(size, nearest, exact(spec.OpFSub, nearest, one), nearest)
    if op is Op.FLOOR:
        outwards = if_less(nearest, size, exact(spec.OpFAdd, nearest, one), nearest)
        whole = if_less(value, size, outwards, whole)
    return _with_sign_of(out, kind, whole, value)


def _with_sign_of(out: Builder, kind: Type, size: int, signed: int) -> int:
    if kind is Type.F64:
        top = out.compute(
            spec.OpCompositeExtract, out.u32, out.compute(spec.OpBitcast, out.words(2), signed), 1
        )
    else:
        top = out.compute(spec.OpBitcast, out.u32, signed)
    is_positive = out.compute(spec.OpULessThan, out.scalar(Type.BOOL), top, out.word(1 << 31))
    negated = out.compute(spec.OpFNegate, out.scalar(kind), size)
    return out.compute(spec.OpSelect, out.scalar(kind), is_positive, size, negated)

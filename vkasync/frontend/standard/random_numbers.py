"""`va.random_u32` and `va.random_f32`."""

from __future__ import annotations

from vkasync.frontend import intrinsics
from vkasync.frontend.coerce import integer, machine_type, pick
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.numeric.operators import cast
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Literal, Scalar, Tuple, Value, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang import random
from vkasync.lang.philox import COUNTER_WORDS, FRACTION_BITS, KEY_WORDS, philox


def _halves(cx: Context, value: Scalar | Literal) -> list[Operand]:
    """The integer as 64 bits, with no need for that type."""
    if isinstance(value, Literal):
        upper = Literal(tuple(int(option) >> 32 for option in value.options), value.selector)
        return [pick(cx, half, Type.U32) for half in (value, upper)]
    whole = value.operand
    signs = [cx.op(Op.SHR, whole, 31)] if whole.type is Type.I32 else []
    return cx.to_words([whole, *signs])


def _words(cx: Context, name: str, value: Value, count: int) -> Tuple:
    if isinstance(value, Tuple):
        items = [integer(cx, item) for item in value.items]
        is_wide = any(machine_type(item).bits == 64 for item in items) and not cx.unit.widths.has_widened
        if len(items) > count or is_wide:
            cx.refuse(
                f"a {name} that is a tuple holds up to {count} integers of 32 bits",
                "combine some of them, or convert with va.u32(...)",
            )
        words = [cast(cx, Type.U32, item).operand for item in items]
    else:
        words = _halves(cx, integer(cx, value))
    return Tuple(tuple(map(Scalar, [*words, *[ir.u32(0)] * (count - len(words))])))


@FUNCTIONS.on(random.random_u32)
def _random_u32(cx: Context, key: Value, counter: Value) -> Scalar:
    words = _words(cx, "key", key, KEY_WORDS), _words(cx, "counter", counter, COUNTER_WORDS)
    return Scalar(operands_of(cx.call(philox, *words, Static(intrinsics.multiply_high)))[0])


@FUNCTIONS.on(random.random_f32)
def _random_f32(cx: Context, key: Value, counter: Value) -> Value:
    bits = cx.op(Op.SHR, _random_u32(cx, key, counter).operand, 32 - FRACTION_BITS)
    return Scalar(cx.op(Op.MUL, cx.convert(bits, Type.F32), 2.0**-FRACTION_BITS))

"""`va.atomic_add` and its kin."""

from __future__ import annotations

import functools
from dataclasses import replace

from vkasync.frontend import intrinsics, opaque
from vkasync.frontend.coerce import element_operand, misuse, operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.library import atomics
from vkasync.frontend.memory.arrays import offset_of_element
from vkasync.frontend.memory.elements import access, view
from vkasync.frontend.overflow import fail_if
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.types import Record
from vkasync.frontend.type_system.values import Array, Scalar, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Const, Op, Type
from vkasync.lang import functions


def _atomic(op: Op, cx: Context, array: Value, index: Value, *values: Value) -> Value:
    if is_container(array):
        result: Value = opaque.apply(
            cx, "atomic", array, op, index, values, functools.partial(_atomic, op, cx)
        )
        return result
    if not isinstance(array, Array):
        cx.refuse(misuse(array, "an array")[0], "pass the array and the index apart: va.atomic_add(a, i, v)")
    element = array.element
    if isinstance(element, Record):
        cx.refuse(f"there are no atomics on {element}", "keep that field in an array of its own")
    if element.bits < 32:
        cx.refuse(f"there are no atomics on {element}", "use an array of a 32-bit or 64-bit type")
    if element.is_float and op in (Op.ATOMIC_AND, Op.ATOMIC_OR, Op.ATOMIC_XOR):
        cx.refuse(f"there are no bitwise atomics on {element}", "use an array of integers")
    offset = offset_of_element(cx, array, index)
    operands = [element_operand(cx, value, element, wraps=op in _ARITHMETIC) for value in values]
    if op is Op.ATOMIC_ADD and element.is_signed and not cx.span.is_privileged:
        old = access(cx, op, array, offset, *operands)
        message = (
            f"the sum does not fit in an array of {element}; use a wider type, or an unsigned one to wrap"
        )
        fail_if(cx, cx.op(Op.ADD_OVERFLOWS, operand(cx, old), *operands), message)
        return old
    if not element.is_float or (op is Op.ATOMIC_ADD and element.bits in cx.unit.float_atomic_add):
        return access(cx, op, array, offset, *operands)
    # Few devices have float atomics, so these work on the bits.
    unsigned = Type.U64 if element.bits == 64 else Type.U32
    bits = replace(array, element=unsigned)
    if op in _FLOAT_UPDATES:
        cell = view(cx, bits, offset, (), (Const(Type.I32, 1),))
        return cx.call(_FLOAT_UPDATES[op], cell, Scalar(operands[0]))
    old = access(cx, op, bits, offset, *(cx.emit(Op.BITCAST, unsigned, each) for each in operands))
    return Scalar(cx.emit(Op.BITCAST, element, old.operand)) if isinstance(old, Scalar) else old


_ARITHMETIC = (Op.ATOMIC_ADD, Op.ATOMIC_AND, Op.ATOMIC_OR, Op.ATOMIC_XOR)
_FLOAT_UPDATES = {Op.ATOMIC_ADD: atomics.add, Op.ATOMIC_MIN: atomics.lower, Op.ATOMIC_MAX: atomics.raise_to}
for _op in ir.ATOMICS:
    _module = intrinsics if _op.name.endswith("_RELEASE") else functions
    FUNCTIONS[getattr(_module, _op.name.lower())] = functools.partial(_atomic, _op)

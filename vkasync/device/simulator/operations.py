"""Python source for the instructions that only compute.

In a template `{t}` is the target and `{a}`, `{b}` and `{c}` are the operands. The target may be one of the
operands, so no template reads an operand after it has assigned the target. Unless the operation only moves
data, the template applies an operator to every operand, which is what makes `Poison` fail.
"""

import math

from vkasync.device.simulator.scalars import TO_BITS, WORD, limits
from vkasync.ir.nodes import OVERFLOWS, Const, Instr, Op, Type

#: CPython's fast paths take integers up to this, so testing against it beats wrapping every result.
_SMALL = (1 << 30) - 1

_ARITHMETIC = {Op.ADD: "{a} + {b}", Op.SUB: "{a} - {b}", Op.MUL: "{a} * {b}", Op.NEG: "-{a}"}
_COMPARISONS = {Op.EQ: "{a} == {b}", Op.NE: "not {a} == {b}", Op.LT: "{a} < {b}", Op.LE: "{a} <= {b}"}
_NEVER_OVERFLOWING = {
    Op.COPY: "{a}",
    Op.AND: "{a} & {b}",
    Op.OR: "{a} | {b}",
    Op.XOR: "{a} ^ {b}",
    Op.REM: "{a} % {b}",
    Op.MIN: "{a} if {a} < {b} else {b}",
    Op.MAX: "{b} if {a} < {b} else {a}",
    Op.BIT_COUNT: "(+{a}).bit_count()",
    Op.BIT_LENGTH: "(+{a}).bit_length()",
    Op.MAY_DIFFER: "type({a}) is Poison or type({b}) is Poison or {a} != {b}",
    Op.ABS: "abs({a})",
    Op.FLOOR: "floor({a})",
    Op.TRUNC: "trunc({a})",
    Op.ROUND_EVEN: "round_even({a})",
}
_REAL_FUNCTIONS = {Op.SQRT: "sqrt", Op.EXP2: "exp2", Op.LOG2: "log2", Op.SIN: "sin", Op.COS: "cos"}


def literal(constant: Const) -> str:
    kind, value = constant.type, constant.value
    if kind is Type.BOOL:
        return str(bool(value))
    if kind.is_float and not math.isfinite(value):
        return f"f64_from_bits({TO_BITS[Type.F64](value)})"
    text = repr(float(value) if kind.is_float else int(value))
    return f"({text})" if text.startswith("-") else text


def condition(instr: Instr) -> str | None:
    """The template of an expression that an `if` can test in place of the instruction's target."""
    if instr.op is Op.NOT and instr.args[0].type is Type.BOOL:
        return "not {a}"
    return _COMPARISONS.get(instr.op)


def computation(instr: Instr) -> list[str]:
    """The templates of the lines that carry out `instr`."""
    assert instr.target is not None
    op, kind, source = instr.op, instr.target.type, instr.args[0].type
    if op in _NEVER_OVERFLOWING:
        return _assign(_NEVER_OVERFLOWING[op])
    if op in _ARITHMETIC:
        return _rounded(_ARITHMETIC[op], kind) if kind.is_float else _wrapped(_ARITHMETIC[op], kind, op)
    if op is Op.NE and any(isinstance(arg, Const) and arg.value == 0 for arg in instr.args):
        return _assign("{a} != {b}")
    if test := condition(instr):
        return _assign(test)
    if op in _REAL_FUNCTIONS:
        return _rounded(_REAL_FUNCTIONS[op] + "({a})", kind)
    if op in OVERFLOWS:
        return _assign(f"not {limits(source)[0]} <= {_ARITHMETIC[OVERFLOWS[op]]} <= {limits(source)[1]}")
    match op:
        case Op.MUL_HIGH:
            return _assign(f"{{a}} * {{b}} >> {kind.bits}")
        case Op.SELECT if all(isinstance(arm, Const) for arm in instr.args[1:]):
            if isinstance(instr.args[0], Const):
                return _assign("{b} if {a} else {c}")
            return _assign("{c} if {a} is False else {b} if {a} is True else {a}")
        case Op.SELECT:
            return _assign("{b} if {a} else {c}")
        case Op.DIV if kind.is_float:
            return _rounded("{a} / {b} if {b} else divide_by_zero({a}, {b})", kind)
        case Op.DIV:
            return _assign("{a} // {b}")
        case Op.NOT:
            return _assign("~{a}" if kind.is_signed else f"{limits(kind)[1]} - {{a}}")
        case Op.SHL | Op.SHR:
            return _shift(instr, kind)
        case Op.FMA:
            return _assign(f"fma_{kind}({{a}}, {{b}}, {{c}})")
        case Op.CONVERT:
            return _convert(source, kind)
        case Op.BITCAST:
            return _assign(_bitcast(source, kind))
        case Op.PACK:
            return _assign(f"pack({{a}}, {{b}}, {kind}_from_bits)")
        case Op.PACK_HALVES:
            return _assign("exact_half(+{a}) | exact_half(+{b}) << 16")
        case Op.ROUND_HALVES:
            return _assign("f16_to_bits(+{a}) | f16_to_bits(+{b}) << 16")
        case Op.UNPACK_HALF:
            return _assign("f16_from_bits({a} & 0xFFFF)")
        case Op.LOW_WORD | Op.HIGH_WORD:
            shift = 32 if op is Op.HIGH_WORD else 0
            bits = "f64_to_bits({a})" if source.is_float else "{a}"
            return _assign(f"({{a}}).field({shift}, {WORD}) if {_POISONED} else {bits} >> {shift} & {WORD}")
    raise NotImplementedError(op)


_POISONED = "type({a}) is Poison"


def _assign(expression: str) -> list[str]:
    return ["{t} = " + expression]


def _rounded(expression: str, kind: Type) -> list[str]:
    """A double has enough bits that rounding its +, -, *, / or square root again gives the exact f32."""
    return [f"single[0] = {expression}", "{t} = single[0]"] if kind is Type.F32 else _assign(expression)


def _wrapped(expression: str, kind: Type, op: Op) -> list[str]:
    least, greatest = limits(kind)
    if kind.is_signed:
        wrap = f"{{t}} = ({{t}} + {-least} & {greatest - least}) - {-least}"
        return [*_assign(expression), f"if {{t}} > {_SMALL} or {{t}} < -{_SMALL}: {wrap}"]
    if op is Op.CONVERT:
        return _assign(f"{expression} & {greatest}")
    overflow = "< 0" if op in (Op.SUB, Op.NEG) else f"> {_SMALL}"
    return [*_assign(expression), f"if {{t}} {overflow}: {{t}} &= {greatest}"]


def _shift(instr: Instr, kind: Type) -> list[str]:
    lines = _wrapped("{a} << {b}", kind, Op.SHL) if instr.op is Op.SHL else _assign("{a} >> {b}")
    count = instr.args[1]
    if isinstance(count, Const) and count.value < kind.bits:
        return lines
    return [f"if {{b}} >= {kind.bits}: bad_shift({{b}}, {kind.bits})", *lines]


def _convert(source: Type, kind: Type) -> list[str]:
    if kind is Type.F32 and source.is_integer and source.bits == 64:
        return _assign("integer_to_f32({a})")
    if kind.is_float:
        return _rounded("float({a})", kind)
    least, greatest = limits(kind)
    if source.is_float:
        return _assign(f"float_to_integer({{a}}, {least}, {greatest})")
    if least <= limits(source)[0] and limits(source)[1] <= greatest:
        return _assign("+{a}")
    return _wrapped("{a}", kind, Op.CONVERT)


def _bitcast(source: Type, kind: Type) -> str:
    if source is kind:
        return "{a}"
    if source.is_float or kind.is_float:
        return f"{{a}} if {_POISONED} else {kind}_from_bits({source}_to_bits({{a}}))"
    if source.is_signed:
        return f"{{a}} if {_POISONED} or {{a}} >= 0 else {{a}} + {1 << kind.bits}"
    return f"{{a}} if {_POISONED} or {{a}} <= {limits(kind)[1]} else {{a}} - {1 << kind.bits}"

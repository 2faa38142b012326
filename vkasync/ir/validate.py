"""Checks a `Kernel` against the invariants and operand types that `nodes` states.

Rules that depend on values (ranges, divisors, uniformity, reading before assigning) are left to the simulator.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Collection, Sequence

from vkasync.ir.nodes import (
    ATOMICS,
    MAX_PARAMETERS,
    NOWHERE,
    SWAPS,
    Break,
    Const,
    If,
    Instr,
    Kernel,
    Loop,
    Op,
    Operand,
    Stmt,
    Switch,
    Type,
    Var,
    walk,
)
from vkasync.ir.printer import format_body
from vkasync.ir.tiles import FragmentLength, MatrixStmt, QuadAccess, WideAccess


class InvalidIR(AssertionError):
    """The compiler broke one of its own rules: a bug in vkasync, not in the user's program."""


class _Broken(Exception):
    """A broken rule, before its statement is attached."""


_BOOL, _U32 = (Type.BOOL,), (Type.U32,)
_UNSIGNED = (Type.U32, Type.U64)
_INTEGERS = (Type.I32, Type.I64, *_UNSIGNED)
_FLOATS = (Type.F32, Type.F64)
_NUMBERS = _INTEGERS + _FLOATS
_VALUES = _NUMBERS + _BOOL
_NARROW = (Type.I32, Type.U32, Type.F32)
_WIDE = (Type.I64, Type.U64, Type.F64)
_FLOAT_ATOMICS = (Op.ATOMIC_LOAD, Op.ATOMIC_STORE, Op.ATOMIC_EXCHANGE, Op.ATOMIC_ADD)

# Letters are operands, and after ">" the target: `T` is one of the listed types throughout, `b` a bool,
# `u` a u32 and `n` any number.
_SIGNATURES: dict[Op, tuple[str, Collection[Type]]] = {
    op: (shape, types)
    for ops, shape, types in [
        ([Op.COPY], "T>T", _VALUES),
        ([Op.SELECT], "bTT>T", _VALUES),
        ([Op.ADD, Op.SUB, Op.MUL], "TT>T", _NUMBERS),
        ([Op.NEG], "T>T", _NUMBERS),
        ([Op.DIV], "TT>T", _UNSIGNED + _FLOATS),
        ([Op.REM], "TT>T", _UNSIGNED),
        ([Op.MUL_HIGH, Op.MIN, Op.MAX], "TT>T", _INTEGERS),
        ([Op.ADD_OVERFLOWS, Op.SUB_OVERFLOWS, Op.MUL_OVERFLOWS], "TT>b", (Type.I32, Type.I64)),
        ([Op.AND, Op.OR, Op.XOR], "TT>T", _INTEGERS + _BOOL),
        ([Op.NOT], "T>T", _INTEGERS + _BOOL),
        ([Op.SHL, Op.SHR], "Tu>T", _INTEGERS),
        ([Op.BIT_COUNT, Op.BIT_LENGTH], "u>u", ()),
        ([Op.EQ, Op.NE], "TT>b", _VALUES),
        ([Op.LT, Op.LE], "TT>b", _NUMBERS),
        ([Op.MAY_DIFFER], "uu>b", ()),
        ([Op.CONVERT, Op.BITCAST], "n>n", ()),
        ([Op.PACK], "uu>T", _WIDE),
        ([Op.LOW_WORD, Op.HIGH_WORD], "T>u", _WIDE),
        ([Op.PACK_HALVES, Op.ROUND_HALVES], "TT>u", (Type.F32,)),
        ([Op.UNPACK_HALF], "u>T", (Type.F32,)),
        ([Op.ABS, Op.FLOOR, Op.TRUNC, Op.ROUND_EVEN, Op.SQRT], "T>T", _FLOATS),
        ([Op.FMA], "TTT>T", _FLOATS),
        ([Op.EXP2, Op.LOG2, Op.SIN, Op.COS], "T>T", (Type.F32,)),
        ([Op.RELEASE, Op.ACQUIRE, Op.SYNC_LANES, Op.SYNC_BUFFERS], ">", ()),
        ([Op.ANY], "b>b", ()),
        ([Op.COUNT, Op.RANK, Op.FIRST], "b>u", ()),
        ([Op.SHUFFLE, Op.BROADCAST], "Tu>T", _NARROW),
        ([Op.BALLOT], "bu>u", ()),
        ([Op.LANE_SUM, Op.PREFIX_SUM], "T>T", _NARROW),
        ([Op.LANE_MIN, Op.LANE_MAX], "T>T", (Type.I32, Type.U32)),
        ([Op.LANE, Op.WORKGROUP, Op.CLOCK], ">u", ()),
        ([Op.PARAMETER], "u>u", ()),
        ([Op.SEGMENT_LOW, Op.SEGMENT_HIGH], "uu>u", ()),
    ]
    for op in ops
}
_LETTERS: dict[str, Collection[Type]] = {"b": _BOOL, "u": _U32, "n": _NUMBERS}


def validate(kernel: Kernel) -> None:
    """Raises `InvalidIR`, showing the first statement that breaks a rule."""
    if kernel.width not in (1, 2, 4, 8, 16, 32, 64, 128):
        raise InvalidIR(f"invalid IR: the width is {kernel.width}, not a power of two up to 128")
    assigned = {var for statement in walk(kernel.body) for var in statement.writes()}
    _check_body(kernel.body, assigned, may_break=False)


def _check_body(body: list[Stmt], assigned: set[Var], may_break: bool) -> None:
    for position, statement in enumerate(body, 1):
        try:
            for operand in statement.reads():
                _check_operand(operand, assigned)
            _check_statement(statement, may_break, is_last=position == len(body))
        except _Broken as broken:
            raise InvalidIR(_describe(statement, str(broken))) from None
        for inner in statement.bodies():
            inherits = may_break and isinstance(statement, If)
            _check_body(inner, assigned, inherits or isinstance(statement, Loop))


def _describe(statement: Stmt, problem: str) -> str:
    lines = [f"invalid IR: {problem}", *(f"    {line}" for line in format_body([statement]).split("\n")[:8])]
    if types := ", ".join(str(operand.type) for operand in statement.reads()):
        lines.append(f"  with operands of type {types}")
    if isinstance(statement, Instr | Loop) and statement.span != NOWHERE:
        lines.append(f"  from {statement.span.file}:{statement.span.line} in {statement.span.function}")
    return "\n".join(lines)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise _Broken(problem)


def _check_operand(operand: Operand, assigned: set[Var]) -> None:
    kind = operand.type
    _require(kind in _VALUES, "small types exist only as elements in device memory")
    if isinstance(operand, Var):
        if operand not in assigned:
            raise _Broken(f"nothing assigns {operand.name}")
    elif not _holds(kind, operand.value):
        raise _Broken(f"{operand.value!r} is not a value of type {kind}")


def _holds(kind: Type, value: float) -> bool:
    if kind is Type.F32 and math.isfinite(value):
        return abs(value) < 2.0**128 - 2.0**103 and struct.unpack("f", struct.pack("f", value)) == (value,)
    if kind.is_float:
        return True
    bits = 1 if kind is Type.BOOL else kind.bits
    lowest = -(1 << bits - 1) if kind.is_signed else 0
    return isinstance(value, int) and lowest <= value < lowest + (1 << bits)


def _check_statement(statement: Stmt, may_break: bool, is_last: bool) -> None:
    match statement:
        case Instr() if statement.op in _SIGNATURES:
            _check_computation(statement)
        case Instr():
            _check_access(statement)
        case If():
            _require(statement.condition.type is Type.BOOL, "the condition must be a bool")
        case Switch():
            values = [value for listed, _ in statement.cases for value in listed]
            _require(statement.selector.type is Type.U32, "the selector must be a u32")
            _require(all(listed for listed, _ in statement.cases), "a case lists no value")
            _require(all(_holds(Type.U32, value) for value in values), "a case value is not a u32")
            _require(len(set(values)) == len(values), "a case value is listed twice")
        case Break():
            _require(may_break, "a break needs a loop around it, with no switch between")
            _require(is_last, "a break must be the last statement of its list")
        case Loop():
            pass
        case WideAccess():
            moved = statement.args + statement.targets
            _require(all(each.type is Type.U32 for each in moved), "a wide access moves u32s")
            _require(len(moved) - 3 in (1, 2, 4), "expected a place, and one, two or four words")
        case QuadAccess():
            moved = statement.args + statement.targets
            _require(all(each.type is Type.U32 for each in moved), "a wide access moves u32s")
            _require(len(moved) == 5 and statement.buffer.in_quads, "expected a quad's index, and four words")
        case FragmentLength():
            pass
        case MatrixStmt():
            moved = statement.args + statement.targets
            _require(all(each.type is Type.F32 for each in moved), "a fragment holds f32s")
            _require(statement.buffer.shared and statement.buffer.element is Type.U32, "expected shared u32s")
        case _:
            raise _Broken(f"a kernel cannot hold a {type(statement).__name__}")


def _check_computation(instr: Instr) -> None:
    shape, choices = _SIGNATURES[instr.op]
    operands, _, result = shape.partition(">")
    _require(instr.buffer is None and instr.element is None, "only memory operations name a place")
    _require(len(instr.args) == len(operands), f"expected {len(operands)} operands")
    _require((instr.target is not None) == bool(result), "expected a target" if result else "gives no value")
    values = instr.args + instr.writes()
    for position, (letter, value) in enumerate(zip(operands + result, values, strict=True)):
        _check_type(instr, position, value, _LETTERS.get(letter, choices))
        if letter == "T":
            choices = (value.type,)
    if instr.op is Op.BITCAST:
        _require(values[0].type.bits == values[1].type.bits, "a bitcast keeps the width")
    if instr.op in (Op.PARAMETER, Op.SEGMENT_LOW, Op.SEGMENT_HIGH):
        index, limit = instr.args[-1], MAX_PARAMETERS - (0 if instr.op is Op.PARAMETER else 7)
        in_range = isinstance(index, Const) and index.value < limit
        _require(in_range, f"the index must be a constant below {limit}")


def _check_access(instr: Instr) -> None:
    op, buffer = instr.op, instr.buffer
    if buffer is not None:
        element, place = buffer.element, [Type.U32]
        _require(instr.element in (None, element), "the element differs from the buffer's")
        _require(op not in ATOMICS, "atomics work only on device memory")
        _require(element in (_NUMBERS if buffer.shared else _VALUES), f"this buffer cannot hold {element}")
        _require(buffer.length > 0, "the buffer is empty")
    elif instr.element is not None:
        element, place = instr.element, [Type.U32] * 3
    else:
        raise _Broken("a memory operation needs a buffer or an element")
    if op in ATOMICS:
        allowed = _NUMBERS if op in _FLOAT_ATOMICS else _INTEGERS
        _require(element in allowed, f"there is no such atomic on {element}")

    inputs = 0 if op in (Op.LOAD, Op.ATOMIC_LOAD) else 2 if op in SWAPS else 1
    _require(len(instr.args) == len(place) + inputs, f"expected {len(place) + inputs} operands")
    if op in (Op.STORE, Op.ATOMIC_STORE):
        _require(instr.target is None, "gives no value")
    elif op is Op.LOAD:
        _require(instr.target is not None, "expected a target")
    values: Sequence[Operand] = instr.args + instr.writes()
    for position, value in enumerate(values):
        _check_type(instr, position, value, _U32 if position < len(place) else (element.loaded,))


def _check_type(instr: Instr, position: int, value: Operand, allowed: Collection[Type]) -> None:
    if value.type not in allowed:
        role = f"operand {position}" if position < len(instr.args) else "the target"
        raise _Broken(f"{role} must be {' or '.join(map(str, allowed))}, not {value.type}")

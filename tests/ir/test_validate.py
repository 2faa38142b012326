"""The IR's validator and printer."""

from dataclasses import dataclass

import pytest

from vkasync.ir.nodes import (
    TRUE,
    Block,
    Break,
    Buffer,
    Const,
    Exit,
    If,
    Instr,
    Kernel,
    Loop,
    Op,
    Span,
    Stmt,
    Switch,
    Type,
    Var,
    copy,
    u32,
    zero,
)
from vkasync.ir.printer import format_body
from vkasync.ir.validate import InvalidIR, validate

B, I32, U32, I64, F32, F64 = Type.BOOL, Type.I32, Type.U32, Type.I64, Type.F32, Type.F64


def instr(op, result, *operands, **place):
    return Instr(op, result and Var("x", result), tuple(map(zero, operands)), **place)


BROKEN = [
    (instr(Op.ADD, I32, I32, U32), "operand 1 must be i32, not u32"),
    (instr(Op.ADD, I64, I32, I32), "the target must be i32, not i64"),
    (instr(Op.ADD, B, B, B), "operand 0 must be"),
    (instr(Op.ADD, I32, I32), "expected 2 operands"),
    (instr(Op.ADD, None, I32, I32), "expected a target"),
    (instr(Op.ADD, I32, I32, I32, element=I32), "only memory operations"),
    (instr(Op.DIV, I32, I32, I32), "operand 0 must be u32 or u64 or f32 or f64"),
    (instr(Op.MIN, F32, F32, F32), "operand 0 must be"),
    (instr(Op.SHL, I64, I64, I64), "operand 1 must be u32"),
    (instr(Op.LT, B, B, B), "operand 0 must be"),
    (instr(Op.SELECT, I32, I32, I32, I32), "operand 0 must be bool"),
    (instr(Op.CONVERT, I32, B), "not bool"),
    (instr(Op.BITCAST, F64, I32), "keeps the width"),
    (instr(Op.SIN, F64, F64), "must be f32"),
    (instr(Op.SHUFFLE, I64, I64, U32), "not i64"),
    (instr(Op.RELEASE, U32), "gives no value"),
    (instr(Op.COPY, Type.U8, Type.U8), "small types"),
    (Instr(Op.PARAMETER, Var("x", U32), (u32(32),)), "constant below 32"),
    (instr(Op.LOAD, I32, U32), "a buffer or an element"),
    (instr(Op.LOAD, I32, U32, element=I32), "expected 3 operands"),
    (instr(Op.LOAD, I32, U32, U32, I32, element=I32), "operand 2 must be u32"),
    (instr(Op.LOAD, U32, U32, U32, U32, element=Type.U8), "the target must be i32"),
    (instr(Op.STORE, I32, U32, U32, U32, I32, element=I32), "gives no value"),
    (instr(Op.LOAD, B, U32, buffer=Buffer("b", B, 4, shared=True)), "cannot hold bool"),
    (instr(Op.LOAD, I32, U32, buffer=Buffer("b", I32, 0)), "empty"),
    (instr(Op.ATOMIC_ADD, I32, U32, I32, buffer=Buffer("b", I32, 4)), "only on device memory"),
    (instr(Op.ATOMIC_MIN, F32, U32, U32, U32, F32, element=F32), "no such atomic on f32"),
    (copy(Var("x", U32), Const(U32, -1)), "-1 is not a value of type u32"),
    (copy(Var("x", I32), Const(I32, 2**31)), "not a value of type i32"),
    (copy(Var("x", F32), Const(F32, 0.1)), "not a value of type f32"),
    (copy(Var("x", F32), Const(F32, 1e300)), "not a value of type f32"),
    (copy(Var("x", U32), Var("ghost", U32)), "nothing assigns ghost"),
    (If(u32(1), []), "must be a bool"),
    (Switch(zero(I32), []), "must be a u32"),
    (Switch(u32(0), [((1,), []), ((2, 1), [])]), "listed twice"),
    (Switch(u32(0), [((), [])]), "lists no value"),
    (If(TRUE, [Break()]), "needs a loop"),
    (Loop([Switch(u32(0), [((0,), [If(TRUE, [Break()])])])]), "no switch between"),
    (Loop([Break(), instr(Op.RELEASE, None)]), "last statement"),
    (Loop([Block()]), "cannot hold a Block"),
]


@pytest.mark.parametrize(("statement", "problem"), BROKEN, ids=[problem for _, problem in BROKEN])
def test_broken_statements_are_refused(statement, problem):
    with pytest.raises(InvalidIR, match=problem):
        validate(Kernel([statement], 8))


def test_the_width_is_a_power_of_two():
    with pytest.raises(InvalidIR, match="width is 12"):
        validate(Kernel([], 12))


def test_the_error_shows_the_statement_and_its_source():
    statement = instr(Op.ADD, I32, I32, F32, span=Span("model.py", "step", 7))
    with pytest.raises(InvalidIR, match=r"(?s)x: i32 = add 0_i32, 0.0_f32.*model.py:7 in step"):
        validate(Kernel([Loop([statement])], 8))


@dataclass(eq=False)
class Await(Stmt):
    result: Var
    argument: Var
    body: list

    def reads(self):
        return (self.argument,)

    def writes(self):
        return (self.result,)

    def bodies(self):
        return (self.body,)


def test_the_printer_shows_every_kind_of_statement():
    x, other_x, block = Var("x", U32), Var("x", U32), Block()
    block.body = [
        Instr(Op.LOAD, x, (u32(1), u32(2), u32(3)), element=U32),
        Instr(Op.STORE, None, (x, u32(4)), buffer=Buffer("stack", U32, 8)),
        Loop([If(TRUE, [Break()], [Exit(block)])], trips=3),
        Switch(x, [((0, 1), []), ((2,), [Await(other_x, x, [Instr(Op.ACQUIRE, None, ())])])]),
    ]
    assert format_body([block]).splitlines() == [
        "block:",
        "    x: u32 = load u32@(1_u32, 2_u32)[3_u32]",
        "    store stack[x], 4_u32",
        "    loop at most 3 times:",
        "        if true:",
        "            break",
        "        else:",
        "            exit block",
        "    switch x:",
        "        case 0, 1:",
        "            pass",
        "        case 2:",
        "            x.1: u32 = Await(x):",
        "                acquire",
    ]

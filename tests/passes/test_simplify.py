"""Value numbering removes what it can, and assumes nothing that a suspension or a loop could change."""

import pytest

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.liveness import Liveness
from vkasync.ir.nodes import Const, Op, Type, Var, u32
from vkasync.ir.tasks import HEALTHY, Await, Child, Fail, Fault, Register, Return, TaskCode
from vkasync.passes.simplify import simplify

FAULT = Fault(ir.NOWHERE, (), ValueError)


class Code(Builder):
    """A task of two parameters, under construction."""

    def __init__(self):
        super().__init__()
        self.x, self.y = Var("x", Type.U32), Var("y", Type.U32)
        self.task = TaskCode("main", ir.NOWHERE, [self.x, self.y], self.out)
        self.callee = TaskCode("callee", ir.NOWHERE, [], [Return(())])

    def variable(self, name, value):
        self.assign(variable := Var(name, value.type), value)
        return variable

    def suspend(self):
        self.add(Await([Child(self.callee, (), ())], ir.NOWHERE))

    def returned(self, *values):
        """What it returns, once it has been simplified."""
        self.add(Return(values))
        self.tasks = simplify([self.task, self.callee])
        self.live = Liveness(self.task.body, prune=True)
        return self.task.body[-1].values

    def saved(self):
        return [{each.name for each in live} for live in self.live.across.values()]

    def count(self, kind):
        return sum(isinstance(each, kind) for each in ir.walk(self.task.body))


@pytest.fixture
def code():
    return Code()


def test_constants_and_duplicates_are_in_no_frame(code):
    seven, twin = code.variable("seven", u32(7)), code.variable("twin", code.x)
    code.suspend()
    assert code.returned(seven, code.x, twin) == (u32(7), code.x, code.x)
    assert code.saved() == [{"x"}]


def test_a_result_is_reused_but_not_across_a_suspension(code):
    before, again = (code.op(Op.MUL, code.x, code.y) for _ in range(2))
    code.add(Await([Child(code.callee, (before, again), ())], ir.NOWHERE))
    code.returned(code.op(Op.MUL, code.x, code.y))
    assert [getattr(each, "op", None) for each in code.task.body] == [Op.MUL, None, Op.MUL, None]
    assert code.saved() == [{"x", "y"}]


def test_a_copy_outlives_a_change_of_its_source(code):
    old = code.variable("old", code.x)
    with code.when(code.op(Op.LT, code.y, 3)):
        code.assign(code.x, u32(0))
    assert code.returned(old, code.x) == (old, code.x)


def test_a_dead_branch_takes_its_callee_with_it(code):
    with code.when(code.op(Op.NE, code.variable("handle", u32(0)), 0)):
        code.suspend()
    code.returned()
    assert code.tasks == [code.task]


def test_a_branch_knows_its_condition(code):
    result = code.variable("result", u32(5))
    with code.when(code.op(Op.EQ, code.x, 4)), code.when(code.op(Op.EQ, code.x, 4)):
        code.assign(result, code.op(Op.ADD, code.x, 1))
    assert code.returned(result, code.x) == (u32(5), code.x)


def test_a_float_that_equals_zero_may_have_either_sign(code):
    zero, negative = Const(Type.F32, 0.0), Const(Type.F32, -0.0)
    number, either = code.convert(code.x, Type.F32), code.variable("either", zero)
    same = code.variable("same", zero)
    with code.when(code.op(Op.EQ, number, zero)):
        code.assign(same, number)
        code.assign(either, negative)
    assert code.returned(same, either) == (same, either)


def test_a_loop_forgets_only_what_it_changes(code):
    changing, steady, seen = (code.variable(name, u32(1)) for name in ("changing", "steady", "seen"))
    code.add(loop := ir.Loop([]))
    with code.into(loop.body):
        code.assign(seen, changing)
        code.add(ir.If(code.op(Op.LT, code.x, changing), [ir.Break()]))
        code.assign(changing, code.op(Op.ADD, changing, steady))
    assert code.returned(steady, seen) == (u32(1), changing)


def test_the_scheduler_may_change_registers_and_the_parameters_of_a_range(code):
    code.task.combine = code.callee
    register = Register("register", Type.U32)
    for each in (register, code.x):
        code.assign(each, u32(1))
    code.suspend()
    assert code.returned(register, code.x) == (register, code.x)


def test_an_access_needs_a_guard_only_between_a_check_and_the_next_suspension(code):
    def access():
        with code.when(HEALTHY):
            code.add(ir.Instr(Op.STORE, None, (code.x, code.y, u32(0), u32(0)), element=Type.U32))

    access()
    code.add(ir.If(code.op(Op.LT, code.x, code.y), [Fail(FAULT, ())]))
    access()
    code.suspend()
    access()
    code.returned()
    assert [each.condition is HEALTHY for each in code.task.body if isinstance(each, ir.If)] == [False, True]

"""Random IR fails first at the same check, or else gives the same values, with and without its needless checks."""

import itertools
import random

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.fold import constant, fold
from vkasync.ir.nodes import Op, Type, Var
from vkasync.ir.tasks import Fail, TaskCode, WrapIndex
from vkasync.passes.needless_checks import drop_needless_checks

PROGRAMS = 100
NUMBERS = [0, 0, 1, 2, 3, 4, 7, 8, -1, -2, -8, 2**31 - 1, 2**31]
ARITHMETIC = [
    Op.ADD,
    Op.SUB,
    Op.MUL,
    Op.MIN,
    Op.MAX,
    Op.AND,
    Op.AND,
    Op.OR,
    Op.XOR,
    Op.SHL,
    Op.SHR,
    Op.DIV,
    Op.REM,
]


class Generator(Builder):
    def __init__(self, seed):
        super().__init__()
        self.choose, self.checks = random.Random(seed).choice, 0
        self.variables = [Var(name, Type.I32) for name in "xyz"]
        self.compared, self.first_check = [], self.choose(range(6))  # an early fault hides the later ones
        self.statements(2, None)

    def number(self, kind, depth=1):
        shape = self.choose(range(7 if depth else 3))
        if shape < 3:
            return (
                self.convert(self.choose(self.variables), kind)
                if shape
                else constant(kind, self.choose(NUMBERS))
            )
        if shape == 3:
            return self.select(
                self.test(0),
                self.number(kind, depth - 1),
                self.choose([ir.zero(kind), self.number(kind, 0)]),
            )
        op, first = self.choose(ARITHMETIC), self.number(kind, depth - 1)
        if op in (Op.DIV, Op.REM):
            return self.convert(self.op(op, self.convert(first, Type.U32), self.choose([1, 3, 8])), kind)
        return self.op(
            op, first, self.choose([1, 2, 29, 31]) if op in (Op.SHL, Op.SHR) else self.number(kind, 0)
        )

    def test(self, depth=1):
        if depth and (shape := self.choose(range(6))) < 3:
            first = self.test(0)
            return (
                self.op([Op.AND, Op.OR][shape], first, self.test(0)) if shape < 2 else self.op(Op.NOT, first)
            )
        kind = self.choose([Type.I32, Type.U32])
        op = self.choose([Op.LT, Op.LT, Op.LT, Op.LE, Op.LE, Op.EQ, Op.NE])
        # Tests of the same few values are the ones that can be reasoned about.
        sides = [self.number(kind, depth) for _ in "ab"]
        sides = [self.convert(self.choose([each, *self.compared[-3:]]), kind) for each in sides]
        self.compared += sides
        return self.op(op, *sides)

    def statements(self, depth, leave):
        outer = list(self.compared)
        for _ in range(self.choose([1, 2, 3, 4])):
            shape = self.choose(range(9 if depth else 5))
            if shape == 0:
                self.assign(self.choose(self.variables), self.number(Type.I32, 2))
            elif shape < 4:
                test, self.checks = self.test(), self.checks + 1
                if self.checks >= self.first_check:
                    self.add(ir.If(test, [Fail(self.checks, ())]))
            elif shape == 4:
                index, length = self.number(Type.U32), self.op(Op.AND, self.number(Type.U32), 2**31 - 1)
                self.add(
                    WrapIndex(Op.MIN, wrapped := Var("", Type.U32), (index, self.op(Op.ADD, index, length)))
                )
                self.assign(self.choose(self.variables), self.convert(wrapped, Type.I32))
            elif shape < 8:
                self.add(branch := ir.If(self.test(), []))
                for body in branch.bodies():
                    with self.into(body):
                        self.statements(depth - 1, leave)
                if leave and shape == 7:
                    self.choose(branch.bodies()).append(ir.Exit(leave))
            else:
                self.loop(depth)
        self.compared = outer

    def loop(self, depth):
        count, block = Var("", Type.U32), ir.Block([loop := ir.Loop([])])
        self.out += [ir.copy(count, ir.u32(0)), block]
        with self.into(loop.body):
            self.add(ir.If(self.op(Op.LT, count, 3), [], [ir.Exit(block)]))
            self.assign(count, self.op(Op.ADD, count, 1))
            self.statements(depth - 1, block)


def execute(body, values, faults):
    """Gives the block that it leaves, if any."""
    for each in body:
        args = tuple(values.get(arg, arg) for arg in each.reads())
        match each:
            case ir.Instr():
                values[each.target] = args[0] if each.op is Op.COPY else fold(each.op, each.target.type, args)
            case Fail():
                faults.append(each.fault)
            case ir.Exit():
                return each.block
            case _:
                inner = each.otherwise if args and not args[0].value else each.bodies()[0]
                while (left := execute(inner, values, faults)) is None and isinstance(each, ir.Loop):
                    pass
                if left not in (None, each):
                    return left
    return None


def outcome(task, inputs):
    values, faults = dict(zip(task.parameters, inputs, strict=True)), []
    execute(task.body, values, faults)
    return faults[:1], [values[each] for each in task.parameters]


def test_random_code():
    choose, dropped = random.Random(0).choice, 0
    for seed in range(PROGRAMS):
        generator, twin = Generator(seed), Generator(seed)
        before, after = (TaskCode("", ir.NOWHERE, each.variables, each.out) for each in (generator, twin))
        drop_needless_checks([after], 4)
        dropped += len(list(ir.walk(before.body))) > len(list(ir.walk(after.body)))
        for _ in range(12):
            inputs = [constant(Type.I32, choose(NUMBERS)) for _ in "xyz"]
            assert outcome(after, inputs) == outcome(before, inputs), (seed, inputs)
    assert dropped > PROGRAMS // 4


LIMITS = [
    lambda b, y: y,
    lambda b, y: constant(Type.I32, 0),
    lambda b, y: constant(Type.I32, 4),
    lambda b, y: b.op(Op.AND, y, 4),
    lambda b, y: b.op(Op.MIN, y, 4),
    lambda b, y: b.select(b.op(Op.LT, ir.zero(Type.I32), y), y, ir.zero(Type.I32)),
]


def test_each_comparison_inside_each_other():
    comparisons = list(itertools.product([Op.LT, Op.LE], [Type.I32, Type.U32], LIMITS))
    x, y, dropped = Var("x", Type.I32), Var("y", Type.I32), 0

    def compare(b, op, kind, limit):
        return b.op(op, b.convert(x, kind), b.convert(limit(b, y), kind))

    def task(outer, inner, flips):
        b = Builder()
        with b.when(b.op(Op.NOT, compare(b, *outer)) if flips else compare(b, *outer)):
            b.add(ir.If(b.op(Op.NOT, compare(b, *inner)), [Fail(1, ())]))
        return TaskCode("", ir.NOWHERE, [x, y], b.out)

    for choice in itertools.product(comparisons, comparisons, [False, True]):
        drop_needless_checks([after := task(*choice)], 4)
        if not any(isinstance(each, Fail) for each in ir.walk(after.body)):
            dropped, before = dropped + 1, task(*choice)
            for inputs in itertools.product([constant(Type.I32, n) for n in (-2, -1, 0, 3, 4, 5)], repeat=2):
                assert not outcome(before, inputs)[0], (choice, inputs)
    assert dropped > len(comparisons)

"""The part of a batch of loop iterations that can be done early and thrown away: integer arithmetic, loads and
guards.

It is divided into stages. A stage has some loads, then the arithmetic that needs them, and then guards. If a guard
fails, the batch is given up. Nothing here has an effect, and each variable is assigned once.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.fold import fold
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var
from vkasync.passes.polynomials import WORD, Polynomial, Polynomials, number


@dataclass
class _Stage:
    loads: list[Stmt] = field(default_factory=list)
    code: list[Stmt] = field(default_factory=list)
    guards: dict[Operand, None] = field(default_factory=dict)


class Speculation:
    def __init__(self) -> None:
        self._stages: dict[int, _Stage] = defaultdict(_Stage)
        self._stage_of: dict[Operand, int] = {}
        self._computed: dict[Hashable, Operand] = {}
        self._polynomials = Polynomials()
        self.definitions: dict[Operand, Instr] = {}
        self.changing: set[Operand] = set()  # may differ from batch to batch
        self.loads = 0
        #: The guards of `require_apart` that the driver cannot hoist.
        self.overlap_tests: set[Hashable] = set()
        self.is_hopeless = False
        self._overflows: list[Operand] = []

    @property
    def depth(self) -> int:
        """The length of the longest chain of loads in which each needs the one before."""
        return max(self._stages)

    def stage(self, *values: Operand) -> int:
        return max((self._stage_of.get(value, 0) for value in values), default=0)

    def snapshot(self, variable: Var, *, changing: bool) -> Var:
        kept = Var(variable.name, variable.type)
        self._stages[0].code.append(ir.copy(kept, variable))
        self.changing.update([kept] * changing)
        return kept

    def compute(self, op: Op, kind: Type, *args: Operand) -> Operand:
        if op is Op.CONVERT and (source := self.definitions.get(args[0])) and source.op is Op.CONVERT:
            if source.args[0].type is kind and kind.bits == args[0].type.bits:
                return source.args[0]
        key = (op, kind, args)
        if key not in self._computed:
            self._computed[key] = fold(op, kind, args) or self._new(Instr(op, Var("", kind), args))
        return self._computed[key]

    def _new(self, instr: Instr) -> Var:
        (target,), stage = instr.writes(), self.stage(*instr.args)
        self._stages[stage].code.append(instr)
        self._stage_of[target], self.definitions[target] = stage, instr
        self._polynomials.define(target, instr.op, instr.args)
        if not self.changing.isdisjoint(instr.args):
            self.changing.add(target)
        return target

    def load(self, instr: Instr, after: int) -> Var:
        """`after` is the last stage with a guard that the load relies on."""
        target, stage = Var("", instr.writes()[0].type), max(after, self.stage(*instr.args)) + 1
        self._stages[stage].loads.append(replace(instr, target=target))
        self._stage_of[target] = stage
        self.changing.add(target)
        self.loads += 1
        return target

    def require(self, condition: Operand, truth: bool = True) -> Operand:
        """Adds a guard that the condition has that truth value, and gives the guard."""
        test = self.definitions.get(condition)
        if test is not None and test.op is Op.NOT:
            return self.require(test.args[0], not truth)
        if not truth and test is not None and test.op in (Op.LT, Op.LE):
            condition = self.compute(Op.LE if test.op is Op.LT else Op.LT, Type.BOOL, *test.args[::-1])
        elif not truth:
            condition = self.compute(Op.NOT, Type.BOOL, condition)
        self.is_hopeless |= condition == ir.FALSE
        if not isinstance(condition, Const):
            self._stages[self.stage(condition)].guards[condition] = None
        return condition

    def require_last(self, overflowed: Operand) -> None:
        """Adds a guard that the condition is false. No load relies on it, so one test at the end serves for all
        such.
        """
        self._overflows.append(overflowed)

    def limit_of(self, guard: Operand) -> Operand:
        """The upper bound that the guard tests, such as an array's length. Any other guard is given back as it is."""
        test = self.definitions.get(guard)
        return test.args[1] if test is not None and test.op in (Op.LT, Op.LE) else guard

    def _gap(self, load: Instr, write: Instr) -> tuple[Polynomial, int]:
        """Gives two numbers. The accesses can overlap only if the first is below the second.

        The addresses' high words are left out, which can only make an overlap seem possible.
        """
        (first, size), (second, other_size) = map(self._address, (load, write))
        return first - second + number(size - 1), size + other_size - 1

    def _address(self, access: Instr) -> tuple[Polynomial, int]:
        assert access.element is not None
        low, index = (self._polynomials.of(each) for each in access.args[:3:2])
        return low + index * number(access.element.bits // 8), access.element.bits // 8

    def must_overlap(self, load: Instr, write: Instr) -> bool:
        gap, least = self._gap(load, write)
        return not gap.variable_part.terms and gap.constant % WORD < least

    def require_apart(self, load: Instr, write: Instr) -> None:
        gap, least = self._gap(load, write)
        if not gap.variable_part.terms:
            return
        factors = self._polynomials.factors
        if any(factors[each] in self.changing for term, _ in gap.terms for each in term):
            self.overlap_tests.add(gap)
        total: Operand = ir.u32(0)
        for term, coefficient in reversed(gap.terms):
            product: Operand = ir.u32(coefficient)
            for each in term:
                product = self.compute(
                    Op.MUL, Type.U32, product, self.compute(Op.CONVERT, Type.U32, factors[each])
                )
            total = self.compute(Op.ADD, Type.U32, total, product)
        self.require(self.compute(Op.LE, Type.BOOL, ir.u32(least), total))

    def _fewer(self, guards: list[Operand]) -> Iterator[Operand]:
        """Drops redundant guards: of `x < n`, `x + 1 < n` and so on, the last implies the rest if no sum wraps."""
        runs: dict[Hashable, dict[int, Operand]] = defaultdict(dict)
        for guard in guards:
            test = self.definitions.get(guard)
            if test is None or test.op is not Op.LT or test.args[0].type.bits != 32:
                yield guard
            else:
                left = self._polynomials.of(test.args[0])
                runs[left.variable_part, test.args[1]][left.constant] = guard
        for run in runs.values():
            if len(run) <= 2:
                yield from run.values()
            else:
                ends = (self.definitions[run[end]].args[0] for end in (min(run), max(run)))
                yield from (self.compute(Op.LE, Type.BOOL, *ends), run[max(run)])

    def build(self, builder: Builder, give_up: ir.Block, *, vote: bool) -> None:
        """With `vote`, all the lanes give up together."""
        stages = [stage for _, stage in sorted(self._stages.items())]
        for overflowed in self._overflows:
            stages[-1].guards[self.compute(Op.NOT, Type.BOOL, overflowed)] = None
        # This may add code to any stage, so it comes before the first is built.
        fewer = [list(self._fewer(list(stage.guards))) for stage in stages]
        for stage, guards in zip(stages, fewer, strict=True):
            builder.out += stage.loads + stage.code
            if guards:
                failed = builder.op(Op.NOT, functools.reduce(functools.partial(builder.op, Op.AND), guards))
                builder.add(ir.If(builder.op(Op.ANY, failed) if vote else failed, [ir.Exit(give_up)]))

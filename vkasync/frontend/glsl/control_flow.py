"""Rebuilds a tree of statements from a function's blocks, by their merge instructions.

A method that translates a path says whether control comes out of its end. Nothing is emitted after one that does not.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence

from vkasync.frontend.exceptions.unwinding import checkpoint_after_round
from vkasync.frontend.glsl.instructions import Activation, Invocation
from vkasync.frontend.glsl.module import Datum, Function, Instruction
from vkasync.frontend.glsl.storage import Place
from vkasync.frontend.glsl.trips import trips_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Block, Const, Op, Operand, Type, Var

_LOOP_WITHOUT_AWAITS = ast.While(ast.Constant(True), [], [])


def inline(invocation: Invocation, function: Function, arguments: Sequence[Datum | Place]) -> Datum:
    with invocation.cx.located(invocation.cx.span):
        return _Inliner(invocation, function).run(arguments)


class _Inliner(Activation):
    def __init__(self, invocation: Invocation, function: Function) -> None:
        super().__init__(invocation, function)
        self.locate(function.line)
        self._whole = Block()
        self._exits: dict[int, Block] = {}  # by the label at which `break` or `continue` goes on
        self._left: set[Block] = set()
        self._shape = invocation.shape(function.result)
        self._returned = [Var(function.name, kind) for kind in self._shape.scalars]

    def run(self, arguments: Sequence[Datum | Place]) -> Datum:
        for (_, own), argument in zip(self.function.parameters, arguments, strict=True):
            self.values[own] = argument
        self._give([ir.zero(each.type) for each in self._returned])
        self.cx.add(self._whole)
        with self.cx.into(self._whole.body):
            self._path(0, next(iter(self.function.blocks)), None)
        return Datum(self._shape, self._returned)

    def _give(self, parts: Sequence[Operand]) -> None:
        for variable, part in zip(self._returned, parts, strict=True):
            self.cx.assign(variable, part)

    def _leave(self, block: Block) -> bool:
        self.cx.add(ir.Exit(block))
        self._left.add(block)
        return False

    def _path(self, source: int, label: int, end: int | None) -> bool:
        """From the branch that leads from `source` to `label`, up to `end`."""
        while True:
            self._assign_phis(source, label)
            if label == end:
                return True
            if label in self._exits:
                return self._leave(self._exits[label])
            *body, last = self.function.blocks[label]
            merge = body.pop() if body and body[-1].name in ("SelectionMerge", "LoopMerge") else None
            if merge and merge.name == "LoopMerge":
                following = self._loop(source, label, body, merge, last)
            else:
                following = self._block(label, body, merge, last)
            if following is None:
                return False
            source, label = label if merge is None else 0, following

    def _assign_phis(self, source: int, label: int) -> None:
        for name, words, _ in self.function.blocks[label]:
            if name == "Phi" and source in words[3::2]:
                given = self.datum(words[2 + 2 * words[3::2].index(source)])
                fresh = Datum(given.shape, [Var("", kind) for kind in given.shape.scalars])
                self.values.setdefault(words[1], fresh)
                Place(*self.datum(words[1])).store(self.cx, given.parts)

    def _block(
        self, label: int, body: list[Instruction], merge: Instruction | None, last: Instruction
    ) -> int | None:
        """Gives the label at which to go on, if there is one."""
        for instruction in body:
            self.translate(instruction)
        match last.name:
            case "Branch":
                return last.words[0]
            case "BranchConditional" if merge is None:
                return self._loop_test(label, *last.words[:3])
            case "BranchConditional" | "Switch":
                assert merge is not None
                construct = self._switch if last.name == "Switch" else self._if
                return merge.words[0] if construct(label, merge.words[0], *last.words) else None
            case "ReturnValue":
                self._give(self.datum(last.words[0]).parts)
            case name if name not in ("Return", "Unreachable"):
                self.translate(last)
        self._leave(self._whole)
        return None

    def _if(self, label: int, merge: int, test: int, if_true: int, if_false: int) -> bool:
        condition = self.datum(test).parts[0]
        if isinstance(condition, Const):
            return self._path(label, if_true if condition.value else if_false, merge)
        statement, comes_out = ir.If(condition, []), False
        self.cx.add(statement)
        for body, target in zip(statement.bodies(), (if_true, if_false), strict=True):
            with self.cx.into(body):
                comes_out |= self._path(label, target, merge)
        return comes_out

    def _loop_test(self, label: int, test: int, if_true: int, if_false: int) -> int:
        condition = self.datum(test).parts[0]
        if isinstance(condition, Const):
            return if_true if condition.value else if_false
        with self.cx.when(self.cx.op(Op.NOT, condition)):
            self._leave(self._exits[if_false])
        return if_true

    def _loop(
        self, source: int, label: int, body: list[Instruction], merge: Instruction, last: Instruction
    ) -> int | None:
        cx, (after, step) = self.cx, merge.words[:2]
        self.locate(merge.line)
        whole, this_round = self._exits[after], self._exits[step] = Block(), Block()
        loop = ir.Loop([this_round], cx.span, trips_of(self.module, self.function, source, label))
        whole.body.append(loop)
        cx.add(whole)
        with cx.into(this_round.body):
            first = self._block(label, body, None, last)
            steps = (first is not None and self._path(label, first, step)) or this_round in self._left
        del self._exits[step]
        with cx.into(loop.body):
            if steps and self._path(0, step, label):
                cx.span = loop.span
                checkpoint_after_round(cx, _LOOP_WITHOUT_AWAITS, loop)
        del self._exits[after]
        return after if whole in self._left else None

    def _switch(self, label: int, merge: int, test: int, default: int, *pairs: int) -> bool:
        """The cases stand side by side. Once one is entered so are all after it, until a `break`."""
        cx, selector = self.cx, self.datum(test).parts[0]
        if selector.type.bits == 64:
            cx.refuse("a GLSL `switch` needs a 32-bit value", "convert it with int() or uint()")
        either = functools.partial(cx.op, Op.OR)
        matches: dict[int, Operand] = {}
        for value, target in zip(pairs[::2], pairs[1::2], strict=True):
            is_equal = cx.op(Op.EQ, selector, constant(selector.type, value))
            matches[target] = either(matches.get(target, ir.FALSE), is_equal)
        none: Operand = ir.FALSE
        unmatched = cx.op(Op.NOT, functools.reduce(either, matches.values(), none))
        matches[default] = either(matches.get(default, ir.FALSE), unmatched)
        whole = self._exits[merge] = Block()
        cases = sorted(matches.keys() - {merge})  # glslang numbers them in the order of the source
        cx.add(whole)
        with cx.into(whole.body):
            entered = Var("entered", Type.BOOL)
            cx.assign(entered, ir.FALSE)
            for case, following in zip(cases, [*cases[1:], merge], strict=False):
                cx.assign(entered, either(entered, matches[case]))
                with cx.when(entered):
                    self._path(label, case, following)
        del self._exits[merge]
        return True

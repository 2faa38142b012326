"""Walks a kernel's tree, writing its blocks.

Invariants:
- Every `If`, `Switch` and `Loop` becomes one structured construct with a merge block of its own.
- Code that cannot be reached is left out, and a merge block that cannot be reached is `OpUnreachable`.
"""

from __future__ import annotations

from vkasync.ir import spirv_spec as spec
from vkasync.ir.convergence import unvoted_branches
from vkasync.ir.nodes import (
    ATOMICS,
    Break,
    If,
    Instr,
    Kernel,
    Loop,
    Op,
    Stmt,
    Switch,
    Type,
    Var,
    copy,
    u32,
    walk_control,
)
from vkasync.ir.tiles import TileStmt, Transient
from vkasync.spirv_gen import disguise
from vkasync.spirv_gen.arithmetic import ARITHMETIC
from vkasync.spirv_gen.builder import Builder
from vkasync.spirv_gen.invocation import Invocation
from vkasync.spirv_gen.memory import Accesses
from vkasync.spirv_gen.segments import Segments
from vkasync.spirv_gen.target import Module, Target
from vkasync.spirv_gen.tiles import TileWriter
from vkasync.spirv_gen.variables import Variables

_NO_HINTS, _UNROLL, _DO_NOT_UNROLL = range(3)
_MOST_TRIPS_UNROLLED = 32
_EXTREMES = {Op.ATOMIC_MIN: Op.MIN, Op.ATOMIC_MAX: Op.MAX}


class KernelWriter:
    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel = kernel
        self._out = Builder(target)
        self._accesses = Accesses(self._out, kernel)
        invocation = Invocation(self._out)
        self._segments = Segments(target.looks_up_segments, self._accesses, invocation.load_parameter)
        self._writers = (
            ARITHMETIC | self._accesses.writers() | invocation.writers() | self._segments.writers()
        )
        self._tiles = TileWriter(self._out, self._accesses)
        self._variables = Variables(self._out, kernel.body)
        self._read, self._assign = self._variables.read, self._variables.assign
        self._unvoted = unvoted_branches(kernel.body) if target.proves_convergence else set[Stmt]()
        self._not_worth_unrolling: set[Stmt] = set()
        _find_not_worth_unrolling(kernel.body, self._not_worth_unrolling)
        self._loop_merges: list[int] = []
        self._left_loops: set[int] = set()
        self._hidden_bound: Instr | None = None  # the test that ends a loop which must not be unrolled

    def write(self) -> Module:
        if self._body(self._segments.prologue(self.kernel.body) + self.kernel.body):
            self._out.emit(spec.OpReturn)
        return self._out.finish(self.kernel.width, self._accesses.shared_bytes)

    def _body(self, body: list[Stmt]) -> bool:
        """Returns whether control reaches the end. If not, the last block has been ended."""
        for statement in body:
            if isinstance(statement, Instr):
                if statement.op in _EXTREMES and self._out.target.swaps_extremes:
                    self._extreme_by_swaps(statement)
                    continue
                operands = [*map(self._read, statement.args)]
                if statement is self._hidden_bound:
                    operands[1] = disguise.loop_bound(self._out, operands[1])
                result = self._writers[statement.op](self._out, statement, operands)
                if (target := statement.target) is not None:
                    if target.type.is_integer and statement.op in ARITHMETIC:
                        result = disguise.break_chain(self._out, statement, target, result)
                    self._assign(target, result)
            elif isinstance(statement, TileStmt):
                results = self._tiles.write(statement, list(map(self._read, statement.args)))
                for target, result in zip(statement.targets, results, strict=True):
                    self._assign(target, result)
            elif isinstance(statement, Switch) and self._out.target.chains_cases:
                self._chain(statement)
            elif not self._construct(statement):
                return False
        return True

    def _extreme_by_swaps(self, atomic: Instr) -> None:
        *place, value = atomic.args
        old, new, seen = (Var(name, value.type) for name in ("old", "new", "seen"))
        is_swapped = Var("is_swapped", Type.BOOL)
        self._variables.pin(old)
        attempt: list[Stmt] = [
            Instr(_EXTREMES[atomic.op], new, (old, value)),
            Instr(Op.ATOMIC_CAS, seen, (*place, old, new), element=atomic.element),
            Instr(Op.EQ, is_swapped, (seen, old)),
            If(is_swapped, [Break()]),
            copy(old, seen),
        ]
        self._not_worth_unrolling.add(loop := Loop(attempt))
        self._body([Instr(Op.ATOMIC_LOAD, old, tuple(place), element=atomic.element), loop])
        if atomic.target is not None:
            self._assign(atomic.target, self._read(old))

    def _construct(self, statement: Stmt) -> bool:
        merge = self._out.new_id()
        match statement:
            case If():
                reached = self._if(statement, merge)
            case Switch():
                self._switch(statement, merge)
                reached = True
            case Loop():
                reached = self._loop(statement, merge)
            case Break():
                self._left_loops.add(self._loop_merges[-1])
                self._out.emit(spec.OpBranch, self._loop_merges[-1])
                return False
            case _:
                raise AssertionError(f"a kernel cannot hold a {type(statement).__name__}")
        self._label(merge)
        if not reached:
            self._out.emit(spec.OpUnreachable)
        return reached

    def _if(self, statement: If, merge: int) -> bool:
        out = self._out
        condition = self._read(statement.condition)
        if statement in self._unvoted:
            condition = self._writers[Op.ANY](out, Instr(Op.ANY, None, (statement.condition,)), [condition])
        then = out.new_id()
        otherwise = out.new_id() if statement.otherwise else merge
        out.emit(spec.OpSelectionMerge, merge, _NO_HINTS)
        out.emit(spec.OpBranchConditional, condition, then, otherwise)
        after_then = self._branch(then, statement.then, merge)
        after_otherwise = otherwise == merge or self._branch(otherwise, statement.otherwise, merge)
        return after_then or after_otherwise

    def _switch(self, statement: Switch, merge: int) -> None:
        out = self._out
        selector = self._read(statement.selector)
        cases = [(out.new_id(), values, body) for values, body in statement.cases]
        table = [word for label, values, _ in cases for value in values for word in (value, label)]
        out.emit(spec.OpSelectionMerge, merge, _NO_HINTS)
        out.emit(spec.OpSwitch, selector, merge, *table)
        for label, _, body in cases:
            self._branch(label, body, merge)

    def _chain(self, statement: Switch) -> None:
        """A switch as one selection for each case."""
        out, selector = self._out, self._read(statement.selector)
        truth = out.scalar(Type.BOOL)
        for values, body in statement.cases:
            matches, *others = (
                out.compute(spec.OpIEqual, truth, selector, out.word(each)) for each in values
            )
            for other in others:
                matches = out.compute(spec.OpLogicalOr, truth, matches, other)
            then, merge = out.new_id(), out.new_id()
            out.emit(spec.OpSelectionMerge, merge, _NO_HINTS)
            out.emit(spec.OpBranchConditional, matches, then, merge)
            self._branch(then, body, merge)
            self._label(merge)

    def _loop(self, statement: Loop, merge: int) -> bool:
        out = self._out
        header, start, again = out.new_id(), out.new_id(), out.new_id()
        out.emit(spec.OpBranch, header)
        self._label(header)
        out.emit(spec.OpLoopMerge, merge, again, hint := self._hint(statement))
        if hint == _DO_NOT_UNROLL and statement.trips:
            tests = (each for each in statement.body if isinstance(each, Instr) and each.op is Op.LT)
            self._hidden_bound = next((each for each in tests if each.args[1] == u32(statement.trips)), None)
        out.emit(spec.OpBranch, start)
        self._loop_merges.append(merge)
        self._branch(start, statement.body, again)
        self._loop_merges.pop()
        self._branch(again, [], header)
        return merge in self._left_loops

    def _hint(self, loop: Loop) -> int:
        if loop in self._not_worth_unrolling:
            return _DO_NOT_UNROLL
        if not loop.span.in_scheduler or any(
            isinstance(each, Loop | Switch) for each in walk_control(loop.body)
        ):
            return _NO_HINTS
        if self._out.target.keeps_loops:
            return _DO_NOT_UNROLL
        # These copy words, and their loads should be in flight together.
        return _UNROLL if loop.trips and loop.trips <= _MOST_TRIPS_UNROLLED else _NO_HINTS

    def _branch(self, label: int, body: list[Stmt], successor: int) -> bool:
        self._label(label)
        reached = self._body(body)
        if reached:
            self._out.emit(spec.OpBranch, successor)
        return reached

    def _label(self, label: int) -> None:
        self._out.start_block(label)
        self._variables.start_block()


def _find_not_worth_unrolling(body: list[Stmt], found: set[Stmt]) -> bool:
    """Unrolling gains nothing beside an atomic or at a tile's edge, and each copy takes time to compile.

    This adds the statements that hold such code, and says whether `body` does.
    """
    has_any = False
    for each in body:
        if isinstance(each, Instr):
            if each.op in ATOMICS or (isinstance(each.buffer, Transient) and not each.buffer.shared):
                has_any = True
            continue
        for inner in each.bodies():
            if _find_not_worth_unrolling(inner, found):
                found.add(each)
                has_any = True
    return has_any

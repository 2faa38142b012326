"""Generator expressions that one task goes through by itself. Those of `va.each` and its kin are in `ranges`.

Such an expression builds nothing but its first iterable. The `for` that goes over it becomes a loop for each of its
clauses, with that statement's body innermost.

Invariant: the loops and tests belong to the scope of that `for`. The generator's own scope only evaluates
expressions, along one straight path, so its names are aliases and it is never compiled again.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from vkasync.frontend import variables
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import snapshot
from vkasync.frontend.context import EXPRESSIONS, Context
from vkasync.frontend.iteration import Iteration, Stream, all_items, iterate
from vkasync.frontend.scope import Flow, GeneratorScope, Inference, names_in, own_nodes
from vkasync.frontend.syntax.conditions import condition
from vkasync.frontend.syntax.loops import LoopBuilder, go_over, source_at, unrolling
from vkasync.frontend.syntax.narrowing import narrow
from vkasync.frontend.syntax.targets import assign_to
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Tuple, Value
from vkasync.ir.nodes import Const, Operand
from vkasync.lang.privilege import is_own_function

Comprehension = ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp


@EXPRESSIONS.on(ast.GeneratorExp)
def _generator_expression(cx: Context, node: ast.GeneratorExp) -> Value:
    first, *others = node.generators
    if any(isinstance(each, ast.Await) for each in own_nodes([node.elt, *first.ifs, *others])):
        cx.refuse(
            "with an `await` in it, Python makes this an asynchronous generator",
            "use a list comprehension, or for items in parallel va.each, va.sum or va.reduce",
        )
    return generator(cx, node)


def generator(cx: Context, node: Comprehension) -> Value:
    """A dict comprehension gives pairs."""
    if any(clause.is_async for clause in node.generators):
        cx.refuse("`async for` is not supported here", "write it as a statement")
    return Static(_Generator(cx, node))


class _Generator(Stream):
    def __init__(self, cx: Context, node: Comprehension) -> None:
        outer = cx.scope
        self.cx, self.node, self.source = cx, node, source_at(cx, node.generators[0].iter)
        names = names_in(node)
        self.frame = "generator" if isinstance(node, ast.GeneratorExp) else None
        if is_own_function(outer.function):  # it stands for something of Python's that is no generator
            self.frame = outer.name if outer.name in ("map", "filter") else None
        self.scope = GeneratorScope(
            outer.function, node, outer.name, outer.caller, Inference(), names, outer.namespace, outer
        )
        self.scope.finished = True
        for name in names.walrus:  # they stay inside, so the function must not read an older value
            outer.reached.pop(name, None)
        with cx.inside(self.scope):  # `device="python"` notes here whose scope it is
            pass

    @contextmanager
    def _inside(self, flow: Flow, rounds: tuple[tuple[int, int], ...]) -> Iterator[None]:
        """The flow is changed in place."""
        scope = self.scope
        scope.flow, scope.rounds, scope.inference, scope.slots = dict(flow), rounds, Inference(final=True), {}
        try:
            with self.cx.inside(scope), self.cx.unwinding.in_frame(self.frame):
                yield
        except variables.Restart as restart:
            if restart.scope is not scope:
                raise
            self.cx.refuse("`:=` gives one name several types in this generator", "use another name")
        flow.clear()
        flow.update(scope.reached)

    def _take(self, depth: int, item: Value, place: _Place) -> None:
        with self._inside(*place), self.cx.at(target := self.node.generators[depth].target):
            assign_to(self.cx, target, snapshot(self.cx, item), variables.alias)

    def _test(self, test: ast.expr, place: _Place) -> Operand:
        """What follows is compiled only for the items that pass."""
        with self._inside(*place):
            passes = condition(self.cx, test)
            narrow(self.cx, test, holds=True)
        return passes

    def _source(self, depth: int, place: _Place) -> Iteration | Stream:
        if depth == 0:
            return self.source
        with self._inside(*place):
            return source_at(self.cx, self.node.generators[depth].iter)

    def _element(self, place: _Place) -> Value:
        cx, node = self.cx, self.node
        with self._inside(*place):
            if isinstance(node, ast.DictComp):
                return Tuple((snapshot(cx, cx.evaluate(node.key)), cx.evaluate(node.value)))
            return cx.evaluate(node.elt)

    def produce(self, statement: ast.For, consume: Callable[[Value], None]) -> None:
        self._clause(statement, consume, 0, ({}, ()))

    def _clause(
        self, statement: ast.For, consume: Callable[[Value], None], depth: int, around: _Place
    ) -> None:
        cx, clauses = self.cx, self.node.generators
        if depth == len(clauses):
            consume(self._element(around))
            return
        source, place = self._source(depth, around), around

        def take(item: Value) -> None:
            nonlocal place
            is_unrolled = isinstance(source, Iteration) and source.unroll is not None
            place = _inner(around, depth, ~cx.unrolled[-1] if is_unrolled else None)
            self._take(depth, item, place)

        def go_on(passed: int = 0) -> None:
            if tests := clauses[depth].ifs[passed:]:
                choose(cx, self._test(tests[0], place), lambda: go_on(passed + 1), lambda: None)
            else:
                self._clause(statement, consume, depth + 1, place)

        def take_and_go_on(item: Value) -> None:
            take(item)
            go_on()

        if isinstance(source, Stream):
            source.produce(statement, take_and_go_on)
        else:
            go_over(LoopBuilder(cx, statement, go_on), source, lambda item, bind: take(item))

    def as_iteration(self) -> Iteration:
        clause, *others = self.node.generators
        if others or clause.ifs:
            self.cx.refuse(
                "this needs the number of items, which a generator with an `if` or a second `for` does not tell",
                "make it a list, with [...]",
            )
        items = iterate(self.cx, Static(self.source))

        def item(position: Operand) -> Value:
            self._take(0, items.item(position), place := _inner(({}, ()), 0, None))
            return self._element(place)

        return Iteration(items.count, item, single_use=True, reaches=items.reaches, most=items.most)

    def as_tuple(self) -> Tuple:
        return Tuple(tuple(self._expand(0, ({}, ()))))

    def _expand(self, depth: int, around: _Place) -> Iterator[Value]:
        cx, clauses = self.cx, self.node.generators
        if depth == len(clauses):
            yield snapshot(cx, self._element(around))
            return
        items = all_items(cx, Static(self._source(depth, around))).items
        with unrolling(cx, len(items), is_users=True) as outer:
            for index, item in enumerate(items):
                cx.unrolled = (*outer, ~index)
                self._take(depth, item, place := _inner(around, depth, index))
                if all(map(functools.partial(self._is_passed, place), clauses[depth].ifs)):
                    yield from self._expand(depth + 1, place)

    def _is_passed(self, place: _Place, test: ast.expr) -> bool:
        if not isinstance(passes := self._test(test, place), Const):
            self.cx.refuse(
                "a tuple's length must be a constant, but this test is decided at run time",
                "make a list, with [...]",
            )
        return bool(passes.value)


#: The generator's variables at some point, and the depth and the round of each unrolled clause around that.
_Place = tuple[Flow, tuple[tuple[int, int], ...]]


def _inner(around: _Place, depth: int, index: int | None) -> _Place:
    flow, rounds = around
    return dict(flow), rounds if index is None else (*rounds, (depth, index))

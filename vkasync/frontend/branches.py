"""Paths that part and meet again, and the values that come out of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn

from vkasync.frontend.coerce import columns_of, common_type, unify
from vkasync.frontend.context import Context, Unreachable
from vkasync.frontend.scope import Arm, Flow
from vkasync.frontend.type_system.types import NONE, TupleType
from vkasync.frontend.type_system.values import Literal, Tuple, Value, assemble, one_of, operands_of
from vkasync.frontend.variables import merge, with_storage_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import same
from vkasync.ir.nodes import Const, Op, Operand, Stmt, Type, Var

Path = Callable[[], Value | None]
Guard = Callable[[Path], object]  # compiles a test, and the path for when it holds
Joiner = Callable[[Context, Sequence[list[Stmt]], Sequence[Value]], Value]


def follow(cx: Context, body: list[Stmt], flow: Flow, path: Path) -> Arm | None:
    """Compiles one path into `body`. Gives None if control does not come out of it."""
    cx.scope.flow = dict(flow)
    try:
        with cx.into(body):
            value = path()
    except Unreachable:
        return None
    return None if cx.scope.flow is None else Arm(body, value or NONE, cx.scope.flow)


def choose(cx: Context, condition: Operand, then: Path, otherwise: Path, join: Joiner | None = None) -> Value:
    """An `if`, as a statement or as an expression."""
    if isinstance(condition, Const):
        return (then if condition.value else otherwise)() or NONE
    statement, before = ir.If(condition, []), cx.scope.reached
    cx.add(statement)
    paths = zip(statement.bodies(), (then, otherwise), strict=True)
    arms = [arm for body, path in paths if (arm := follow(cx, body, before, path))]
    cx.scope.flow = merge(cx.scope, (arm.flow for arm in arms))
    if not arms:
        raise Unreachable
    value = (join or join_values)(cx, [arm.body for arm in arms], [arm.value for arm in arms])
    _prefer_selects(cx, statement)
    return value


class Junction:
    """A place where any number of paths meet. They stand side by side, as drivers cannot take deep nesting."""

    def __init__(self, cx: Context) -> None:
        self.cx, self.block, self.arms = cx, ir.Block(), list[Arm]()

    def arrive(self, value: Value | None = None) -> NoReturn:
        """Ends the present path."""
        if self.cx.scope.flow is not None:
            end = ir.Block()  # keeps a place for the assignments that join this value with the others
            self.cx.out += [end, ir.Exit(self.block)]
            self.arms.append(Arm(end.body, value or NONE, self.cx.scope.flow))
        raise Unreachable

    def around(self, path: Path, join: Joiner | None = None) -> Value:
        """Compiles `path`, which arrives at its end, and may do so earlier."""
        cx = self.cx
        cx.add(self.block)
        with cx.into(self.block.body):
            cx.attempt(lambda: self.arrive(path()))
        cx.scope.flow = merge(cx.scope, (arm.flow for arm in self.arms))
        if not self.arms:
            raise Unreachable
        return (join or join_values)(cx, [arm.body for arm in self.arms], [arm.value for arm in self.arms])


def first_of(
    cx: Context, clauses: Sequence[tuple[Guard, Path]], otherwise: Path, join: Joiner | None = None
) -> Value:
    """Takes the path of the first clause whose guard holds."""
    done = Junction(cx)

    def take(path: Path) -> NoReturn:
        done.arrive(path())

    def try_each() -> Value | None:
        for guard, path in clauses:
            guard(functools.partial(take, path))
        return otherwise()

    return done.around(try_each, join)


def _prefer_selects(cx: Context, statement: ir.If) -> None:
    """A branch that only picks one value becomes a SELECT: drivers compile fewer blocks faster."""
    match statement.then, statement.otherwise:
        case [], []:
            cx.out.pop()
        case [ir.Instr(Op.COPY) as a], [ir.Instr(Op.COPY) as b] if a.target is b.target:
            cx.out[-1] = ir.Instr(Op.SELECT, a.target, (statement.condition, *a.args, *b.args), cx.span)


def join_values(cx: Context, bodies: Sequence[list[Stmt]], values: Sequence[Value]) -> Value:
    """The value that is `values[i]` after `bodies[i]` ran. Appends the assignments to the bodies."""
    if len(values) == 1 or all(value is NONE for value in values):
        return values[0]
    kind = common_type(cx, values, cx.float_type)
    if isinstance(kind, TupleType):
        return Tuple(tuple(join_values(cx, bodies, each) for each in columns_of(cx, values, kind)), kind.cls)
    literals = [value for value in values if isinstance(value, Literal)]
    if len(literals) == len(values):
        return _join_literals(cx, bodies, literals)
    rows = []
    for body, value in zip(bodies, values, strict=True):
        with cx.into(body):
            rows.append(operands_of(unify(cx, value, kind, "the other branch")))
    parts = (_join_operands(cx, bodies, column) for column in zip(*rows, strict=True))
    return with_storage_of(values, assemble(kind, parts))


def _join_literals(cx: Context, bodies: Sequence[list[Stmt]], literals: Sequence[Literal]) -> Literal:
    selectors, start = [], 0
    for body, value in zip(bodies, literals, strict=True):
        with cx.into(body):
            selectors.append(cx.op(Op.ADD, value.selector or ir.zero(Type.U32), start))
        start += len(value.options)
    return one_of(literals, _join_operands(cx, bodies, selectors))


def _join_operands(cx: Context, bodies: Sequence[list[Stmt]], operands: Sequence[Operand]) -> Operand:
    if all(same(operand, operands[0]) for operand in operands):
        return operands[0]
    joined = Var("", operands[0].type)
    for body, operand in zip(bodies, operands, strict=True):
        body.append(ir.copy(joined, operand, cx.span))
    return joined

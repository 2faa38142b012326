"""Copies code that has no suspension, with variables of its own."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.machine import TASKS
from vkasync.ir.nodes import Block, Buffer, Instr, Op, Operand, Span, Stmt, Var
from vkasync.ir.tasks import Await, Child, Discard, Escape, Fail, Register, Renew, Return

_KNOWN = (ir.If, ir.Loop, ir.Break, Block, ir.Exit, Fail, Return, Discard, Escape, Renew)


def can_clone(body: list[Stmt]) -> bool:
    """A relayed fault's place is not its own, so a copy of it could not show a caller."""
    return all(
        isinstance(each, _KNOWN) and not (isinstance(each, Fail) and each.fault.is_relayed)
        for each in ir.walk_control(body)
    )


class Cloner:
    """Makes one copy. The `shared` variables are not copied. With a `caller`, tracebacks show the copy as called
    from there.
    """

    def __init__(
        self, shared: Collection[Var] = (), caller: Span | None = None, *, copies_buffers: bool = True
    ) -> None:
        self._copies_buffers = copies_buffers
        self._variables = {each: each for each in shared}
        self._buffers: dict[Buffer, Buffer] = {}
        self._blocks: dict[Block, Block] = {}
        self._spans: dict[Span | None, Span | None] = {None: caller}

    def variable(self, old: Var) -> Var:
        if old not in self._variables:
            self._variables[old] = old if isinstance(old, Register) else Var(old.name, old.type)
        return self._variables[old]

    def rename(self, old: Var, new: Var) -> None:
        self._variables[old] = new

    def child(self, old: Child) -> Child:
        return Child(old.task, self._operands(old.arguments), tuple(map(self.variable, old.results)))

    def operand(self, old: Operand) -> Operand:
        return self.variable(old) if isinstance(old, Var) else old

    def _operands(self, old: Iterable[Operand]) -> tuple[Operand, ...]:
        return tuple(map(self.operand, old))

    def _buffer(self, old: Buffer) -> Buffer:
        return old if old.shared or not self._copies_buffers else self._buffers.setdefault(old, replace(old))

    def span(self, old: Span) -> Span:
        if old not in self._spans:
            caller = self.span(old.caller) if old.caller else self._spans[None]
            self._spans[old] = old.called_from(caller)
        return self._spans[old] or old

    def body(self, old: list[Stmt]) -> list[Stmt]:
        return [self._statement(each) for each in old if not isinstance(each, Escape | Renew)]

    def _statement(self, old: Stmt) -> Stmt:
        match old:
            case Instr():
                target, buffer = (
                    old.target and self.variable(old.target),
                    old.buffer and self._buffer(old.buffer),
                )
                args, span = self._operands(old.args), self.span(old.span)
                if type(old) is Instr:  # `replace` is slow, but a subclass may have more fields
                    return Instr(old.op, target, args, span, buffer, old.element)
                return replace(old, target=target, args=args, span=span, buffer=buffer)
            case ir.If():
                return ir.If(self.operand(old.condition), self.body(old.then), self.body(old.otherwise))
            case ir.Loop():
                return ir.Loop(
                    self.body(old.body), self.span(old.span), old.trips, is_unbroken=old.is_unbroken
                )
            case Block():
                block = self._blocks[old] = Block()
                block.body = self.body(old.body)
                return block
            case ir.Exit():
                return ir.Exit(self._blocks.get(old.block, old.block))
            case Fail():
                return Fail(replace(old.fault, span=self.span(old.fault.span)), self._operands(old.details))
            case Return():
                return Return(self._operands(old.values))
            case Await():
                return Await([*map(self.child, old.children)], self.span(old.span), old.traced)
            case Discard():
                return Discard(self._buffer(old.buffer))
        assert isinstance(old, ir.Break), "see `can_clone`"
        return ir.Break()


def inlined(call: Await, body: list[Stmt]) -> list[Stmt]:
    """A copy of the body, or its start, of the one task that is called. Each return sets the results."""
    (child,), cloner, builder = call.children, Cloner(caller=call.span), Builder(call.span)
    for parameter, argument in zip(child.task.parameters, child.arguments, strict=True):
        builder.assign(cloner.variable(parameter), argument)
    builder.assign(TASKS, builder.op(Op.ADD, TASKS, int(child.task.counted)))
    block = Block(cloner.body(body))
    for statements in list(ir.bodies_in(block.body)):
        for index, statement in enumerate(statements):
            if isinstance(statement, Return):
                missing = (ir.zero(each.type) for each in child.results[len(statement.values) :])
                statements[index:] = [
                    *map(ir.copy, child.results, [*statement.values, *missing]),
                    ir.Exit(block),
                ]
    return [*builder.out, block]

"""Refuses a task that is so long, after inlining and unrolling, that a driver would take many minutes over it."""

from __future__ import annotations

from dataclasses import dataclass

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Span, Stmt
from vkasync.ir.refusals import refuse_at

MOST_OPERATIONS = 1 << 17
MOST_BRANCHES = 1 << 13  # a check is one too


@dataclass
class Size:
    operations: int = 0
    branches: int = 0

    def add(self, body: list[Stmt], span: Span) -> None:
        for statement in ir.walk(body):
            self.operations += isinstance(statement, ir.Instr) and statement.op is not Op.COPY
            self.branches += isinstance(statement, ir.If | ir.Loop)
        if self.operations > MOST_OPERATIONS or self.branches > MOST_BRANCHES:
            is_long = self.operations > MOST_OPERATIONS
            excess = f"{MOST_OPERATIONS} operations" if is_long else f"{MOST_BRANCHES} branches and checks"
            refuse_at(
                span,
                f"this task has over {excess}, with its plain functions inlined and its loops unrolled",
                "use range(...) instead of unrolling, or make a task of a function that is called in many places",
            )

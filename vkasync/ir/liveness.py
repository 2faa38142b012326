"""Which variables and local arrays still matter at each suspension, and removal of code that does not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Buffer, Const, Instr, Loop, Op, Stmt, Var
from vkasync.ir.tasks import Await, Discard, Escape, Register, Renew, Return
from vkasync.ir.tiles import Transient

Live = set[Var | Buffer]
_LOAD = Op.LOAD  # looking a member up in its enum is slow


class Liveness:
    """A value is live only if something with an effect may come to read it."""

    def __init__(self, body: list[Stmt], *, prune: bool = False) -> None:
        self.at_head: dict[Loop, Live] = {}
        self.across: dict[Await | Renew, Live] = {}
        self.before: dict[Block, Live] = {}  # only for the subclasses of `Block`
        self.after: dict[Block, Live] = {}
        self._after_loop: list[Live] = []
        self._kept: list[
            tuple[list[Stmt], list[Stmt]]
        ] = []  # each list that can be pruned, and the rest reversed
        self._changed = True
        while self._changed:
            self._changed = False
            self._kept.clear()
            self.at_start, _ = self._scan(body, set())
        for statements, kept in self._kept if prune else ():
            statements[:] = reversed(kept)

    def remove_unneeded(self, chosen: Callable[[Instr], bool]) -> None:
        """Prunes only those instructions."""
        for statements, kept in self._kept:
            gone = {each for each in statements if isinstance(each, Instr) and chosen(each)}.difference(kept)
            statements[:] = (each for each in statements if each not in gone)

    def _scan(self, body: list[Stmt], live: Live) -> tuple[Live, bool]:
        """Takes `live`, which it may change, from the end of `body` to its start. Also says if `body` does anything.

        Much of a compile is spent in this loop, so it treats the most common statements itself.
        """
        kept: list[Stmt] = []
        has_marks = False
        for statement in reversed(body):
            if isinstance(statement, Instr):
                if (target := statement.target) in live:
                    live.remove(target)
                elif statement.op not in ir.EFFECTS and type(target) is not Register:
                    continue
                if (
                    statement.buffer is not None
                    and statement.op is _LOAD
                    and type(statement.buffer) is not Transient
                ):
                    live.add(statement.buffer)
                operands = statement.args
            elif isinstance(statement, ir.If):
                then, matters = self._scan(statement.then, live.copy())
                if statement.otherwise:
                    live, other_matters = self._scan(statement.otherwise, live)
                    matters |= other_matters
                live |= then
                if not matters:
                    continue
                operands = (statement.condition,)
            else:
                live, matters = self._control(statement, live)
                if not matters:
                    continue
                live.difference_update(statement.writes())
                operands = statement.reads()
                if isinstance(statement, Discard | Renew | Escape):  # only analyses need these
                    live.update(operand for operand in operands if type(operand) is Var)
                    has_marks = True
                    continue
            for operand in operands:
                if type(operand) is Var:
                    live.add(operand)
            kept.append(statement)
        if len(kept) < len(body):
            self._kept.append((body, kept))
        return live, has_marks or bool(kept)

    def _control(self, statement: Stmt, live: Live) -> tuple[Live, bool]:
        match statement:
            case ir.Switch() if not isinstance(statement, ir.FinishedSwitch):
                scans = [self._scan(inner, set(live)) for inner in statement.bodies()]
                return live.union(*(before for before, _ in scans)), any(matters for _, matters in scans)
            case Block():
                self.after[statement] = set(live)
                live, matters = self._scan(statement.body, live)
                if type(statement) is not Block:
                    self.before[statement] = set(live)
                return live, matters
            case ir.Exit():
                return set(self.after.get(statement.block, ())), True
            case Loop():
                head = self.at_head.setdefault(statement, set())
                self._after_loop.append(live)
                live, _ = self._scan(statement.body, set(head))
                self._after_loop.pop()
                self._changed |= not live <= head
                head |= live
            case ir.Break():
                return set(self._after_loop[-1]), True
            case Return():
                return set(), True
            case Await() | Renew():
                self.across[statement] = live.difference(statement.writes())
            case Discard():
                live.discard(statement.buffer)
        return live, True


def in_order(body: list[Stmt]) -> dict[Var | Buffer, int]:
    """Numbers variables and buffers by their first mention, so that layouts do not depend on hashing."""
    mentioned: list[Any] = []
    for statement in ir.walk(body):
        if isinstance(statement, Instr):
            mentioned += (*statement.args, statement.target, statement.buffer)
        else:
            mentioned += (*statement.reads(), *statement.writes(), getattr(statement, "buffer", None))
    named = dict.fromkeys([each for each in mentioned if each is not None and type(each) is not Const])
    return dict(zip(named, range(len(named)), strict=True))


def inputs_of(body: list[Stmt], *, prune: bool = False) -> list[Var]:
    """The variables that `body` may read before it assigns them."""
    live = {each for each in Liveness(body, prune=prune).at_start if isinstance(each, Var)}
    return sorted(live, key=in_order(body).__getitem__) if live else []

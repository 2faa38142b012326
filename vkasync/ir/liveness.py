"""Which variables and local arrays still matter at each suspension, and removal of code that does not."""

from __future__ import annotations

from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Block, Buffer, Instr, Loop, Op, Stmt, Var
from vkasync.ir.tasks import Await, Discard, Escape, Register, Renew, Return

Live = set[Var | Buffer]


class Liveness:
    """A value is live only if something with an effect may come to read it."""

    def __init__(self, body: list[Stmt], *, prune: bool = False) -> None:
        self.at_head: dict[Loop, Live] = {}
        self.across: dict[Await | Renew, Live] = {}
        self.before: dict[Block, Live] = {}  # only for the subclasses of `Block`
        self.after: dict[Block, Live] = {}
        self._after_loop: list[Live] = []
        self._prune, self._changed = False, True
        while self._changed:
            self._changed = False
            self.at_start, _ = self._scan(body, set())
        if prune:
            self._prune = True
            self._scan(body, set())

    def _scan(self, body: list[Stmt], live: Live) -> tuple[Live, bool]:
        """Takes `live` from the end of `body` to its start. Also says whether `body` does anything."""
        kept: list[Stmt] = []
        for statement in reversed(body):
            if isinstance(statement, Instr):
                target = statement.target
                if not (target in live or statement.op in ir.EFFECTS or isinstance(target, Register)):
                    continue
                if statement.op is Op.LOAD and statement.buffer is not None:
                    live.add(statement.buffer)
            else:
                live, matters = self._control(statement, live)
                if not matters:
                    continue
            live.difference_update(statement.writes())
            live.update(operand for operand in statement.reads() if type(operand) is Var)
            kept.append(statement)
        if self._prune:
            body[:] = (
                statement
                for statement in reversed(kept)
                if not isinstance(statement, Discard | Renew | Escape)
            )
        return live, bool(kept)

    def _control(self, statement: Stmt, live: Live) -> tuple[Live, bool]:
        match statement:
            case ir.If() | ir.Switch():
                scans = [self._scan(inner, set(live)) for inner in statement.bodies()]
                skipped = live if isinstance(statement, ir.Switch) else set()
                return skipped.union(*(before for before, _ in scans)), any(matters for _, matters in scans)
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
    order: dict[Var | Buffer, int] = {}
    for statement in ir.walk(body):
        for mentioned in (*statement.reads(), *statement.writes(), getattr(statement, "buffer", None)):
            if isinstance(mentioned, Var | Buffer):
                order.setdefault(mentioned, len(order))
    return order


def inputs_of(body: list[Stmt]) -> list[Var]:
    """The variables that `body` may read before it assigns them."""
    live = Liveness(body).at_start
    return [each for each in in_order(body) if each in live and isinstance(each, Var)] if live else []

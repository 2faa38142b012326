"""Python names for a kernel's variables.

Most variables are temporaries: assigned, then used only further down the same statement list. They share a
few names and need no initial value, which keeps a lane's frame small and quick to start in any kernel.
"""

from collections import Counter
from dataclasses import dataclass

from vkasync.ir.nodes import Loop, Stmt, Var


@dataclass(slots=True)
class _Scope:
    """A statement list. `end` is the position of its last statement, once that has been seen."""

    end: int | None = None


@dataclass(slots=True)
class _Lifetime:
    home: _Scope
    loop_depth: int
    start: int
    last_use: int
    last_loop: _Scope | None = None  # a loop that it must outlast, because it was assigned outside

    @property
    def end(self) -> int:
        loop_end = self.last_loop.end if self.last_loop else None
        return max(self.last_use, loop_end or 0)


class Variables:
    def __init__(self, body: list[Stmt]) -> None:
        self.mentions: Counter[Var] = Counter()
        self.names: dict[Var, str] = {}
        self.temporaries: list[str] = []
        self._lifetimes: dict[Var, _Lifetime] = {}
        self._loops: list[_Scope] = []
        self._position = 0
        self._survey(body, _Scope())
        self._name_temporaries()
        #: Those that may be read unassigned. The busiest come first: CPython reaches 256 locals fastest.
        self.lasting = [var for var, _ in self.mentions.most_common() if var not in self._lifetimes]
        self.names.update((var, f"v{number}") for number, var in enumerate(self.lasting))

    def is_used_once(self, var: Var) -> bool:
        return var in self._lifetimes and self.mentions[var] == 2

    def _survey(self, body: list[Stmt], scope: _Scope) -> None:
        for statement in body:
            self._position += 1
            for operand in statement.reads():
                if isinstance(operand, Var):
                    self._mention(operand)
            for var in statement.writes():
                if var not in self.mentions:
                    self._lifetimes[var] = _Lifetime(scope, len(self._loops), self._position, self._position)
                self._mention(var)
            if isinstance(statement, Loop):
                self._loops.append(_Scope())
                self._survey(statement.body, self._loops[-1])
                self._loops.pop()
            else:
                for inner in statement.bodies():
                    self._survey(inner, _Scope())
        scope.end = self._position

    def _mention(self, var: Var) -> None:
        self.mentions[var] += 1
        lifetime = self._lifetimes.get(var)
        if lifetime is None:
            return
        if lifetime.home.end is not None:
            del self._lifetimes[var]
            return
        lifetime.last_use = self._position
        if len(self._loops) > lifetime.loop_depth:
            lifetime.last_loop = self._loops[lifetime.loop_depth]

    def _name_temporaries(self) -> None:
        free: list[str] = []
        events = [(life.start, False, var) for var, life in self._lifetimes.items()]
        events += [(life.end, True, var) for var, life in self._lifetimes.items()]
        for _, ends, var in sorted(events, key=lambda event: event[:2]):
            if ends:
                free.append(self.names[var])
            elif free:
                self.names[var] = free.pop()
            else:
                self.names[var] = f"t{len(self.temporaries)}"
                self.temporaries.append(self.names[var])

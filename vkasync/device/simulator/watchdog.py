"""Tells a kernel that waits for ever from one that is slow.

A poll is an atomic that reads. A workgroup is quiet while nobody changes device memory or reads the clock,
and its own buffers stay as they are. It is stuck when, in one quiet spell,
- all its lanes come back to the same places with the same variables, which proves that they will go on so; or
- its lanes make `PATIENCE` polls between them. That is some seconds of doing nothing else, and far more than
  an idle worker makes before it leaves.

The dispatch fails when every resident workgroup is stuck, as the others cannot start until one of these ends.
A loop that never polls, or that keeps changing memory, is left to run: it may be computing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from vkasync.device.simulator.accesses import Accesses
from vkasync.device.simulator.workgroup import Workgroup

PATIENCE = 2_000_000
_FEWEST_POLLS_BETWEEN_LOOKS = 10_000


@dataclass
class _Spell:
    changes: int
    buffers: int | None  # a digest, which is not worth taking until memory has been still between two looks
    first_poll: int
    states: set[int] = field(default_factory=set)
    stuck: bool = False


class Watchdog:
    def __init__(self, memory: Accesses) -> None:
        self._memory = memory
        self._spells: dict[int, _Spell] = {}
        self._next_look: dict[int, int] = {}

    def finds_stuck(self, group: Workgroup, resident: Iterable[int]) -> bool:
        """Called after each turn of `group`. Says whether all the `resident` workgroups are stuck."""
        polls = group.timeline.polls
        if polls < self._next_look.get(group.number, _FEWEST_POLLS_BETWEEN_LOOKS):
            return False
        spell = self._look(group, polls)
        gap = 0 if spell.stuck else (polls - spell.first_poll) // 4
        self._next_look[group.number] = polls + max(gap, _FEWEST_POLLS_BETWEEN_LOOKS)
        spells = map(self._spells.get, resident)
        return all(other and other.stuck and other.changes == spell.changes for other in spells)

    def _look(self, group: Workgroup, polls: int) -> _Spell:
        changes, spell = self._memory.changes, self._spells.get(group.number)
        if spell is None or spell.changes != changes:
            spell = _Spell(changes, None, polls)
        elif spell.buffers != (buffers := _buffers(group)):
            spell = _Spell(changes, buffers, polls)
        elif not spell.stuck:
            state = hash(repr([(_place(lane), _locals(lane, "tv")) for lane in group.coroutines]))
            spell.stuck = state in spell.states or polls - spell.first_poll >= PATIENCE
            spell.states.add(state)
        self._spells[group.number] = spell
        return spell


def _buffers(group: Workgroup) -> int:
    private = [_locals(lane, "p") for lane in group.coroutines]
    return hash(repr((private, [buffer.values for buffer in group.buffers])))


def _locals(lane: Any, prefixes: str) -> list[Any]:
    return [
        value for name, value in lane.gi_frame.f_locals.items() if name[0] in prefixes and name[1:].isdigit()
    ]


def _place(lane: Any) -> list[int]:
    return [] if lane is None else [lane.gi_frame.f_lasti, *_place(lane.gi_yieldfrom)]

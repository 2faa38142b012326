"""Refuses a program that could tell that a NamedTuple and a plain tuple share a place, and so one class.

The front end notes where they meet and what it looks up in a class. All tuples of one length count as one here.
A plain tuple takes the operators of the NamedTuple that it meets, as `(0, 0)` among points is meant to.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from vkasync.ir.nodes import Span
from vkasync.ir.refusals import refuse_at

CLASS = "__name__"  # stands for what `isinstance` looks up
_Held = tuple[type, int]  # the class that a task holds it as, and its length


@dataclass
class RecordClasses:
    _true: defaultdict[_Held, set[type]] = field(default_factory=lambda: defaultdict(set))
    _uses: dict[tuple[_Held, str], Span] = field(default_factory=dict)

    def note_held(self, true: type | None, held: type | None, length: int) -> None:
        """A tuple converts to one of our own classes, such as a vector, wherever it meets one."""
        if true is not held and not any(
            each and each.__module__.startswith("vkasync.") for each in (true, held)
        ):
            self._true[held or tuple, length].add(true or tuple)

    def note_use(self, held: type | None, length: int, attribute: str, span: Span) -> None:
        self._uses.setdefault(((held or tuple, length), attribute), span)

    def confirm(self) -> None:
        for ((held, length), name), span in self._uses.items():
            for true in self._true[held, length]:
                is_meant = true is tuple and name != CLASS
                if getattr(true, name, None) != getattr(held, name, None) and not is_meant:
                    named = (true if held is tuple else held).__name__
                    refuse_at(
                        span,
                        f"this may be a {named} or a plain tuple in Python, but a task holds both as a {held.__name__}",
                        f"where the two meet, write {named}(...) around the tuple, and {named} in annotations",
                    )

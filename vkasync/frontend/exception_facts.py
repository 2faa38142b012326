"""What a whole program does with exceptions and cancellation, which decides how each part of it is compiled.

Tasks are translated one at a time, so a question may be asked before the code that changes its answer has been
seen. Every answer is therefore recorded, and the program is translated again if one turns out to be wrong. Facts
only ever grow, so that ends.
"""

from __future__ import annotations

import asyncio
import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from vkasync.frontend.retranslation import Relearn
from vkasync.frontend.type_system.types import ValueType
from vkasync.ir.nodes import Type
from vkasync.ir.tasks import CANCELLED

_Answer = TypeVar("_Answer")

# Each class that an `except` clause names has a bit. An exception's mask has the bits of those that it matches.
EVERYTHING = 1
CANCELLATION = EVERYTHING | CANCELLED  # the mask of `CancelledError`
MOST_CLASSES = 31
HAS_FIELDS = 1 << MOST_CLASSES  # in a mask: the exception's words start with its fields


class Feature(enum.Enum):
    CANCELS = "something cancels, so spawned tasks have cancel scopes"
    CLEANS_UP = "it has `finally` or catches cancellation, so every exception unwinds and the host can cancel"
    WAITS_IN_CLEAN_UP = "clean-up code waits for other tasks, so those must not be cancelled early"
    STOPS_ITERATION = "it raises `StopIteration`"
    TIMES_OUT = "it has a `va.timeout`"
    AWAITS_IN_CLEAN_UP = "clean-up code awaits, so a timeout around it may have to interrupt it"
    RAISES_CANCELLATION = "a `CancelledError` can come from something other than a cancel scope"
    WATCHES_SCOPES = "tasks or scopes wait for scopes, which therefore need wait lists"
    SELECTS = "a select has a channel or a lock, so its code can serve waits in scopes too"
    ALL_SEEN = "it has been translated to its end once"


class Field(NamedTuple):
    """A number that a handler reads from the exception that it has caught."""

    classes: int  # the handler's bits
    key: int | str  # a position in `args`, or an attribute
    guess: Type = Type.I32  # its type if only host functions raise those classes


class Construction(NamedTuple):
    """A call of an exception class. An argument's type is None unless it is a number."""

    cls: type[BaseException]
    arguments: tuple[ValueType | None, ...]
    keywords: tuple[str, ...]  # the names of the last arguments
    float_type: Type  # of a float that its constructor adds


@dataclass
class ExceptionFacts:
    features: set[Feature] = field(default_factory=set)
    caught: list[type[BaseException]] = field(default_factory=lambda: [BaseException, asyncio.CancelledError])
    caught_around_groups: int = 0  # a group can be passed to any task, so all groups share these bits
    fields: dict[Field, None] = field(default_factory=dict)
    constructions: dict[Construction, None] = field(default_factory=dict)
    _answers: dict[tuple[Any, ...], object] = field(default_factory=dict)

    def ask(self, question: Callable[..., _Answer], *arguments: object) -> _Answer:
        """Gives `question(self, *arguments)`, and notes that the translation relies on it."""
        answer = question(self, *arguments)
        self._answers.setdefault((question, *arguments), answer)
        return answer

    def confirm(self) -> None:
        """Raises `Relearn` unless every answer still holds."""
        if any(question(self, *given) != answer for (question, *given), answer in self._answers.items()):
            self._answers.clear()
            raise Relearn

    def has(self, feature: Feature) -> bool:
        return self.ask(_has, feature)

    def note(self, *features: Feature) -> None:
        is_new = not self.features.issuperset(features)
        self.features.update(features)
        if is_new and (Feature.CANCELS in features or Feature.CLEANS_UP in features):
            self.confirm()  # these change so much that going on would be wasted

    def bit_of(self, cls: type[BaseException]) -> int:
        if cls not in self.caught:
            self.caught.append(cls)
        return 1 << self.caught.index(cls)

    def mask_of(self, cls: type[BaseException]) -> int:
        return sum(1 << bit for bit, caught in enumerate(self.caught) if issubclass(cls, caught))


def _has(facts: ExceptionFacts, feature: Feature) -> bool:
    return feature in facts.features

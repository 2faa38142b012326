"""What code asks about a container's use by other tasks. `passes.sharing` and `passes.lifetimes` answer."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

from vkasync.ir.nodes import Block, Instr, Var
from vkasync.ir.tasks import Renew


class Question(Enum):
    """They are explained in `shaders.containers.layout.Access`."""

    ALONE = auto()
    CONTENDED = auto()
    WATCHED = auto()
    SCATTERED = auto()
    TALLIED = auto()


class Role(Enum):
    ADDS = auto()  # an item, or a value for a key
    SUMS = auto()  # it adds to a key's number, in a way that a tally can stand in for
    COUNTS = auto()  # it reads the length


@dataclass(eq=False, slots=True)
class Sharing(Instr):
    """Its target will be the answer, and its first operand is the container. Until then it is a test that no pass
    can decide.
    """

    question: Question = Question.ALONE
    kind: Hashable = None  # equal for any two references that may be to one container
    role: Role | None = None


@dataclass(eq=False, slots=True)
class Supersede(Renew):
    """The storage is about to hold a new container. It keeps the last one, and would free the one before that.

    `decision` assigns to `reference` whether nothing refers to that one any more.
    """

    older: Var
    decision: Block

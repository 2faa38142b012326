"""A translated kernel, and the tokens that its lanes yield.

A token is `PAUSE`, or an int that says where the lane stands. From the lowest bit up it holds the lane's
vote, the kind of meeting and the site. So lanes are at one collective exactly when their tokens differ in nothing but
the vote.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from vkasync.ir.nodes import Buffer, Instr, Op, Span, Var

PAUSE = 0
#: By kind of meeting. None is the end of the kernel.
MEETINGS = (None, Op.ANY, Op.COUNT, Op.RANK, Op.FIRST, Op.SHUFFLE, Op.LANE_SUM, Op.SYNC_LANES)
#: These meet as a SHUFFLE does: each lane gets all the operands, and works out its own answer.
EXCHANGES = frozenset({Op.BROADCAST, Op.BALLOT, Op.PREFIX_SUM, Op.LANE_MIN, Op.LANE_MAX})
SITE_BITS = 20
FILENAME = "<simulated kernel>"

Coroutine = Generator[int, Any, None]


def token(site: int, op: Op | None) -> int:
    return site << 4 | MEETINGS.index(Op.SHUFFLE if op in EXCHANGES else op) << 1


def site_of(token: int) -> int:
    return token >> 4


class Site(NamedTuple):
    """A place in the kernel. `instr` is None at a branch; `loop` is the innermost that has no known bound."""

    instr: Instr | None
    span: Span
    loop: Span | None


@dataclass(frozen=True)
class Program:
    #: Called with (`Lane`, `Workgroup`, `Accesses`, parameters, accesses until the first pause).
    start_lane: Callable[..., Coroutine]
    sites: list[Site]
    site_of_line: list[int]
    shared_buffers: list[Buffer]
    names: dict[Var, str]

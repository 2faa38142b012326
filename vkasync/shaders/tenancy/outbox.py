"""Messages to the host.

Invariants:
- The outbox is all zeros when a dispatch starts, and is only added to. Nothing orders a message's words on their
  way to the host, which waits until the bits that are set add up to the message's CHECK.
- A message is reserved and written in one step of its lane, so there is no gap when the dispatch ends.
- Tasks post only while there is room, and else end the dispatch. A worker posts at most one result and one stray
  for each lane after that, for which the host keeps room.
"""

from typing import Any

from vkasync.frontend.intrinsics import bit_count32, release, words_at
from vkasync.ir.machine import cpu
from vkasync.lang.functions import atomic_add
from vkasync.lang.types import u32
from vkasync.shaders.layout import HALF, REPORT, Area, Report
from vkasync.shaders.state import area, lane, stack_word
from vkasync.shaders.tenancy.layout import (
    ADMITTED,
    MESSAGE,
    POSTED,
    Message,
    Term,
    Topic,
)
from vkasync.shaders.tenancy.tenant_accounts import served, term

_REPORT_WORDS = len(Report)


def words() -> Any:
    return words_at(term(Term.OUTBOX_LOW), term(Term.OUTBOX_HIGH))


def admits(count: u32) -> bool:
    """Whether a message of that many words has room."""
    room = term(Term.OUTBOX_ROOM)
    fits = atomic_add(area(Area.CONTROL), ADMITTED, MESSAGE + count) < room
    lane.stopping |= not fits
    return fits


def _reserve(count: u32) -> u32:
    """It orders nothing. Where one message happens before another, it also lies before it."""
    return atomic_add(area(Area.CONTROL), POSTED, MESSAGE + count)


def _seal(box: Any, start: u32, head: tuple[u32, u32, u32], bits: u32) -> None:
    for offset, word in enumerate(head):
        box[start + Message.TOPIC + u32(offset)] = word
        bits += bit_count32(word)
    box[start + Message.CHECK] = 1 + bits


def post(topic: u32, tenant: u32, record: u32, values: Any) -> None:
    box, start, bits = words(), _reserve(u32(len(values))), u32(0)
    for offset, word in enumerate(values):
        box[start + MESSAGE + u32(offset)] = word
        bits += bit_count32(word)
    _seal(box, start, (topic | len(values) << HALF, tenant, record), bits)


def _post_many(topic: u32, tenant: u32, count: u32, word_at: Any) -> None:
    box, start, bits = words(), _reserve(count), u32(0)
    for offset in range(count):
        word = word_at(offset)
        box[start + MESSAGE + offset] = word
        bits += bit_count32(word)
    _seal(box, start, (topic | count << HALF, tenant, u32(0)), bits)


def post_result(count: u32) -> None:
    """Its words lie above the top of the stack."""
    release()  # the host or a later submission may use its arrays; pairs with the acquire in `entries`
    _post_many(Topic.RESULT, served.tenant, count, lambda offset: stack_word(cpu.top + offset))
    admits(count)


def post_report() -> None:
    _post_many(Topic.END, u32(0), u32(_REPORT_WORDS), lambda offset: area(Area.CONTROL)[REPORT + offset])

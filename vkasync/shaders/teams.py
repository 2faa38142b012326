"""Shares a wide range of independent items by ticket, which is far cheaper than stealing.

`fanning` gives each worker only a first chunk. The range task itself, the *pool*, keeps the rest and waits for all
those pieces as their parent. A worker that has nothing else becomes a *team*: its pieces draw more items as they
run out, and keep their totals. Where all have finished they draw a chunk together, so they stay in step and on
adjacent indices.

Invariants:
- While a team exists, each stack on its lanes or its shelf has a piece at the bottom, and nothing is queued. The
  scheduler then neither promotes, feeds nor delivers; a piece that has finished stays `RETURNING`.
- Drawing is optional. A team may break up at any time, and when the last piece returns the pool runs what is left.
- A team touches the pool only before its pieces return. That keeps the pool alive, and the release in
  `deliver_result` orders the access. The atomics here order nothing.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Registers,
    any_lane,
    count_lanes,
    first_lane,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.lang.functions import atomic_add, atomic_load
from vkasync.lang.types import u32
from vkasync.passes.machine import FIRST_STATE, RETURNING, cpu
from vkasync.shaders.heap import allocate, class_of, words_of
from vkasync.shaders.layout import (
    CONTENDED,
    END,
    HALF,
    HEAD,
    LOW_HALF,
    NEXT,
    PENDING,
    STRIDE,
    TOTAL,
    Head,
    Row,
    Setting,
)
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, lane, row, set_stack_word, setting, stack_word, uniform

POOLED: Any = OPTIONS.pooled  # the states in which such ranges start
EVEN: Any = OPTIONS.even  # and those where the items cost about the same
# In shared memory, the pool's state and then its inputs, so numbered as in a frame. NEXT is the last that was seen.
NOTES: Any = OPTIONS.pool_notes
_STATE = 0
_NEXT = HEAD - 1 + NEXT
# The pool keeps this many chunks of the present size for each worker, so they shrink as it does,
_CHUNKS_AHEAD, _EVEN_CHUNKS_AHEAD = 8, 2
_MOST_CHUNKS = 64  # but a worker's share is cut no finer than this, as each costs a round


class Team(Registers):
    pool: u32  # the same in all lanes; 0 if there is no team


team = Team("team")


def exists() -> bool:
    return len(POOLED) != 0 and team.pool != 0


def break_up() -> None:
    team.pool = 0


def least_chunk(state: u32) -> u32:
    return max(row(state, Row.GRAIN) * WIDTH, 1)


def chunk_size(state: u32, left: u32, items: u32) -> u32:
    ahead = left // _EVEN_CHUNKS_AHEAD if state in EVEN else left // _CHUNKS_AHEAD
    share = max(ahead, items // _MOST_CHUNKS) // (least_chunk(state) * setting(Setting.WORKERS))
    return max(share, 1) * least_chunk(state)


def handle() -> u32:
    """The pool's, or 0. It is all that a context needs."""
    return team.pool if POOLED else 0


def take_up(pool: u32, busy_workers: u32) -> None:
    """Teams share nothing, so a few would keep the rest of the device idle: they leave the pool to fan out again.

    That happens only when its slowest piece has returned, so many go on.
    """
    if POOLED and pool != 0 and 2 * busy_workers >= setting(Setting.WORKERS):
        form(pool)


def form(pool: u32) -> None:
    """For a worker that has nothing but pieces of that pool."""
    words = words_of(pool)
    state = words[Head.STATE] & LOW_HALF
    for word in range(cpu.lane, 1 + row(state, Row.INPUTS), WIDTH):
        NOTES[word] = (
            state if word == _STATE else atomic_load(words, _NEXT) if word == NEXT else words[HEAD - 1 + word]
        )
    sync_lanes()
    team.pool = pool if any_lane(NOTES[NEXT] < NOTES[END]) else 0


def draw(is_regrouping: bool, runs_a_batch: bool) -> None:
    """Gives more items to the pieces that need them, or breaks the team up if the pool has none.

    Regrouping parts the pieces, so they draw one item at a time and hide no work on the shelf. A lane that
    `runs_a_batch` draws ahead, to come to the next item's kind in the same round.
    """
    state, end = NOTES[_STATE], NOTES[END]
    has_returned, grain = cpu.state == RETURNING, row(state, Row.GRAIN)
    is_together = not (is_regrouping | any_lane(cpu.state >= FIRST_STATE))
    wants = has_returned & (is_together | (grain == 1))
    if runs_a_batch:
        wants = stack_word(lane.bottom + NEXT) >= stack_word(lane.bottom + END)
    drawers = count_lanes(wants)
    is_chunk = is_together & (drawers == (1 if grain == 0 else WIDTH))
    size = drawers
    if is_chunk:
        size = chunk_size(state, end - NOTES[NEXT], end)
    leader = first_lane(wants) if drawers != 0 else 0
    first = uniform(
        shuffle(atomic_add(words_of(team.pool), _NEXT, size) if cpu.lane == leader else 0, leader)
    )
    sync_lanes()  # the notes have been read, and whichever lane delivers a piece releases the ticket
    if first >= end:
        break_up()
        return
    if cpu.lane == 0:
        NOTES[NEXT] = min(first + size, end)
    own = first + rank_among(wants)
    if wants:
        frame = cpu.top - 1 if has_returned else lane.bottom
        if has_returned:
            _restart(state, frame)
        set_stack_word(frame + NEXT, own)
        set_stack_word(frame + END, min(first + size if is_chunk else own + 1, end))
        set_stack_word(frame + STRIDE, drawers if is_chunk else 1)
    sync_lanes()


def _restart(state: u32, frame: u32) -> None:
    """Turns a piece's result into the inputs of another, but for its items."""
    total = row(state, Row.TOTAL_WORDS)
    for word in reversed(range(total)):
        set_stack_word(frame + TOTAL + word, stack_word(cpu.top + word))
    for word in range(TOTAL + total, 1 + row(state, Row.INPUTS)):
        set_stack_word(frame + word, NOTES[word])
    cpu.state = state


def recruit() -> tuple[u32, u32]:
    """For a lane that has just shelved its piece: gives it a new one with no items, if there is memory.

    Gives the parent and place that the shelved piece must now return to.
    """
    state, shelved = NOTES[_STATE], (lane.parent, lane.place)
    total = row(state, Row.TOTAL_WORDS)
    if total == 0:
        atomic_add(words_of(lane.parent), PENDING, 1)
        cpu.state = RETURNING
    elif (block := allocate(class_of(HEAD + 2 * total), False)) != 0:
        words = words_of(block)
        words[Head.PARENT], words[Head.PLACE] = shelved
        words[Head.STATE] = row(state, Row.COMBINE) | class_of(HEAD + 2 * total) + 1 << HALF
        words[Head.SHAPE], words[PENDING] = 2 * total << HALF, 2
        lane.parent, lane.place = block, HEAD | total << HALF | CONTENDED
        shelved, cpu.state = (block, lane.place + total), RETURNING
        for word in range(total):
            set_stack_word(word, u32(0))
    cpu.caller, cpu.top, lane.bottom = RETURNING, 0, 0
    return shelved

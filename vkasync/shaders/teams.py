"""Shares a range between workers by ticket, which is far cheaper than stealing.

The worker that starts the range, its *founder*, makes a *pool*: a gather block with a ticket counter and a notice
that describes the range. It invites idle workers, and each of those becomes a *team*, as the founder does. A team
draws a chunk of items and gives each lane a piece of it. When the pieces have returned it draws again, and they keep
their totals. At last it adds those up, and returns to the pool as one piece.

Only a *leaf* range, whose items neither fork nor block, keeps its teams. Any other is cut into one chunk for each idle
worker, and the teams break up at once. That leaves ordinary tasks.

Invariants:
- While a team exists, each stack on its lanes or its shelf has a piece at the bottom, and nothing is queued. The
  scheduler then neither promotes, feeds nor delivers; a piece that has finished stays `RETURNING`.
- All the lanes of a team share one slot of the pool, until the team has *settled*: each then has its own, in a
  gather block that returns to that slot. A team settles before it breaks up or shelves a piece.
- The pool's `PENDING` starts at its number of slots: one for each invitation that the founder may send, one for the
  founder, and one for the *remainder*. The founder gives back those that it does not use, when it resigns.
- Every invited worker draws at least one chunk. The founder answers for the rest, its `surplus`: if it breaks up
  with some left, it draws them all for the remainder, an ordinary range task that lies inside the pool.
- A team touches the pool only before its pieces return. That keeps the pool alive, and the release in
  `joins.deliver_result` orders the access. The atomics here order nothing.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Registers,
    any_lane,
    count_lanes,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import FIRST_STATE, IDLE, NEVER_STALLS, RETURNING, cpu
from vkasync.lang.functions import atomic_add, atomic_load, atomic_max
from vkasync.lang.types import u32
from vkasync.shaders import gathering, invitations
from vkasync.shaders.chunks import EVEN, LEAVES, NOTES, Plan, shrinking_chunk
from vkasync.shaders.deque import forks
from vkasync.shaders.heap import allocate, class_of, words_of
from vkasync.shaders.layout import (
    CONTENDED,
    END,
    GRANULE,
    HALF,
    HEAD,
    LINE,
    NEXT,
    PENDING,
    STRIDE,
    TOTAL,
    Head,
    Row,
    granules,
)
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.pool_layout import (
    COUNTERS,
    NOTICE,
    OWN_SLOTS,
    Counter,
    Notice,
    Slot,
)
from vkasync.shaders.state import (
    DEALS,
    WIDTH,
    copy_words,
    lane,
    row,
    set_stack_word,
    stack_word,
    uniform,
    worker,
)

#: Where ranges start whose total begins with a status, which ends them early.
WITH_STATUS = OPTIONS.with_status
REGROUPED = OPTIONS.regrouped  # and those whose pieces may be shelved
_SKIPPED = HEAD - 1 + TOTAL  # words of the remainder that the notes leave out, as its taker may change them


class Team(Registers):
    """The same in all lanes."""

    notice: u32  # 0 if there is no team
    is_new: bool  # it has no pieces yet
    may_draw: bool
    is_settled: bool
    must_break_up: bool
    unused: u32  # slots that the founder still holds, the remainder's among them; 0 in any other team
    invited: u32  # workers, by the founder
    surplus: u32


team = Team("team")


def exists() -> bool:
    return DEALS and team.notice != 0


def forget() -> None:
    team.notice, team.unused, team.invited, team.surplus = 0, 0, 0, 0
    team.is_new = team.may_draw = team.is_settled = team.must_break_up = False


def found(is_founder: bool, pool: u32, depth: u32, plan: Plan) -> None:
    """Makes a pool of the range that one lane is about to start, and whose stack is already in the gather block."""
    if is_founder:
        state, slots = cpu.state, gathering.first_slot(depth)
        total_words, first = row(state, Row.TOTAL_WORDS), stack_word(cpu.top + NEXT - 1)
        NOTES[Notice.STATE], NOTES[Notice.END] = state, stack_word(cpu.top + END - 1)
        NOTES[Notice.POOL], NOTES[Notice.SLOTS], NOTES[Notice.TENANT] = pool, slots, 0
        NOTES[Notice.CHUNK], NOTES[Notice.HAS_MORE], NOTES[Notice.FIRST] = plan.chunk, plan.has_more, first

        def write(word: u32, value: u32) -> None:
            NOTES[NOTICE + word] = value

        inputs = row(state, Row.INPUTS) - (TOTAL - 1)
        copy_words(inputs, lambda word: stack_word(cpu.top + TOTAL - 1 + word), write)
        cpu.state = IDLE
    sync_lanes()
    state, pool, slots, first = (
        NOTES[Notice.STATE],
        NOTES[Notice.POOL],
        NOTES[Notice.SLOTS],
        NOTES[Notice.FIRST],
    )
    total_words = row(state, Row.TOTAL_WORDS)
    join(pool + granules(slots + plan.slots * total_words + 2 * LINE))
    for word in range(cpu.lane, NOTICE + row(state, Row.INPUTS) - (TOTAL - 1), WIDTH):
        words_of(team.notice)[_place_of_note(word)] = NOTES[word]
    for word in range(cpu.lane, total_words, WIDTH):
        words_of(pool)[slots + Slot.REMAINDER * total_words + word] = 0
    if cpu.lane <= Counter.SLOT:
        tickets = first + (plan.chunk if state in LEAVES else 0)
        _counters()[cpu.lane] = tickets if cpu.lane == Counter.TICKET else OWN_SLOTS
    items = NOTES[Notice.END] - first
    team.unused, team.surplus = plan.slots - 1, uniform(items - min(plan.chunk, items))
    sync_lanes()


def join(notice: u32) -> None:
    """For a worker with no work at all. Unless it is the founder, it must `read_notice` next."""
    forget()
    team.notice, team.is_new, team.may_draw = uniform(notice), True, True


def read_notice() -> None:
    """Its loads are in flight together. They are atomic because the founder may rewrite the tenant."""
    for word in range(cpu.lane, u32(len(NOTES)), WIDTH):
        NOTES[word] = atomic_load(words_of(team.notice), _place_of_note(word))
    sync_lanes()


def _place_of_note(word: u32) -> u32:
    return word if word < NOTICE else word + _SKIPPED


def _counters() -> Any:
    return words_of(team.notice - COUNTERS // GRANULE)


def saved_word() -> u32:
    """This lane's part of a team that is not new, for a context."""
    flags = u32(team.may_draw) | u32(team.is_settled) << 1 | u32(team.must_break_up) << 2 | team.invited << 3
    word = flags
    for index, value in enumerate((team.notice, team.unused, team.surplus)):
        word = value if cpu.lane == u32(index) else word
    return word


def restore(word: u32) -> None:
    """The caller must `read_notice` next, if there is a team."""
    team.notice, team.is_new = uniform(word), False
    team.unused, team.surplus, flags = shuffle(word, u32(1)), shuffle(word, u32(2)), shuffle(word, u32(3))
    team.may_draw, team.is_settled, team.must_break_up = flags & 1 != 0, flags & 2 != 0, flags & 4 != 0
    team.invited = flags >> 3


def starts_regrouping() -> bool:
    return team.is_new and NOTES[Notice.STATE] in REGROUPED


def advance(is_regrouping: bool, runs_a_batch: bool) -> None:
    """Invites, draws, settles and breaks up, as far as each is due. The scheduler calls it before the lanes run."""
    state = uniform(NOTES[Notice.STATE])
    if (team.unused > 1) & (team.surplus != 0):
        chunk = uniform(NOTES[Notice.CHUNK])
        wanted = min((team.surplus - 1) // chunk + 1, team.unused - 1, invitations.candidates() - 1)
        sent = invitations.invite(team.notice, wanted, team.unused - 1)
        team.unused, team.invited = team.unused - sent, team.invited + sent
        team.surplus -= min(sent * chunk, team.surplus)
    if state in WITH_STATUS and team.may_draw and not team.is_new:
        _close_if_failed()
    if team.may_draw & (team.is_new | (not team.must_break_up)):
        _draw(state, is_regrouping, runs_a_batch)
    team.must_break_up |= (state not in LEAVES) | (team.is_settled & (not team.may_draw))
    if must_settle(is_regrouping):
        team.is_settled = count_lanes(cpu.state != IDLE) == 1 or gathering.open_for_lanes(state)
    if team.must_break_up & team.is_settled:
        _break_up(state)


def must_settle(is_regrouping: bool) -> bool:
    """If this holds after `advance`, memory was short. The dispatch then ends, and the pieces wait for the next."""
    return (team.must_break_up | is_regrouping) & (not team.is_settled)


def may_regroup() -> bool:
    """Whether a worker may shelve its lanes' stacks."""
    return not exists() or team.is_settled


def filled_its_lanes() -> bool:
    """For a team that has just broken up: whether its chunk had an item for every lane, so sharing can wait."""
    was_filled = (NOTES[Notice.CHUNK] >= WIDTH) & (row(NOTES[Notice.STATE], Row.GRAIN) != 0)
    sync_lanes()  # orders these loads before the next team's stores, in `found` or `read_notice`
    return was_filled


def is_ending() -> bool:
    """Whether the team has its last items, and a lane may have several uneven ones to share."""
    state = NOTES[Notice.STATE]
    lanes = u32(1) if row(state, Row.GRAIN) == 0 else u32(WIDTH)
    return (not team.may_draw) & (state not in EVEN) & (NOTES[Notice.CHUNK] > lanes)


def _close_if_failed() -> None:
    """A piece that returns a status has dropped its other items, and the range drops those that nobody has drawn."""
    if any_lane(cpu.state == RETURNING and stack_word(cpu.top) != 0):
        if cpu.lane == 0:
            atomic_max(_counters(), Counter.TICKET, NOTES[Notice.END])
        team.may_draw, team.surplus = False, 0


def _draw(state: u32, is_regrouping: bool, runs_a_batch: bool) -> None:
    """Gives more items to the pieces that need them.

    Where all have finished they draw a chunk together, so they stay in step and on adjacent indices. Regrouping parts
    the pieces, so they draw one item at a time and hide no work on the shelf. A lane that `runs_a_batch` draws ahead,
    to come to the next item's kind in the same round.
    """
    end, size, grain = uniform(NOTES[Notice.END]), uniform(NOTES[Notice.CHUNK]), row(state, Row.GRAIN)
    is_founding, is_chunk = team.is_new & (team.unused != 0), team.is_new
    if team.is_new:
        if (state not in LEAVES) & (team.surplus > team.invited * size):  # too few are idle for another pool
            size, team.surplus = size + team.surplus, 0
        wants = has_returned = (cpu.lane == 0) | ((grain != 0) & (size != 1))
    else:
        has_returned = cpu.state == RETURNING
        is_together = not (is_regrouping | any_lane(cpu.state >= FIRST_STATE))
        wants = has_returned & (is_together | (grain == 1))
        if runs_a_batch:
            wants = stack_word(lane.bottom + NEXT) >= stack_word(lane.bottom + END)
        is_chunk = is_together & (count_lanes(wants) == (1 if grain == 0 else WIDTH))
        size = (
            min(size, shrinking_chunk(state, end - NOTES[Notice.FIRST], end))
            if is_chunk
            else count_lanes(wants)
        )
        team.surplus -= min(size, team.surplus)
        if (size != 0) & (not is_regrouping):
            worker.since_fair_turn = 0  # items are ending, so none has to wait for ever

    drawn = NOTES[Notice.FIRST] if cpu.lane == Counter.TICKET else u32(Slot.FOUNDER)
    takes_slot = team.is_new & (not is_founding)
    if (cpu.lane == Counter.SLOT) & takes_slot | (cpu.lane == Counter.TICKET) & (
        not (is_founding & (state in LEAVES))
    ):
        drawn = atomic_add(_counters(), cpu.lane, size if cpu.lane == Counter.TICKET else 1)
    first, slot = min(uniform(drawn), end), shuffle(drawn, u32(Counter.SLOT))
    seen = first + min(size, end - first)
    team.surplus = min(team.surplus, end - seen)
    team.may_draw = (seen < end) & ((uniform(NOTES[Notice.HAS_MORE]) | team.surplus) != 0)

    own, stride = first + rank_among(wants), count_lanes(wants) if is_chunk else 1
    if wants & (team.is_new | (first < end)):
        if team.is_new:
            cpu.caller, cpu.top, lane.bottom, lane.parent = RETURNING, 0, 0, NOTES[Notice.POOL]
            lane.place = gathering.place_of(NOTES[Notice.SLOTS], slot, row(state, Row.TOTAL_WORDS))
        frame = cpu.top - 1 if has_returned else lane.bottom
        if has_returned:
            _restart(state, frame)
        set_stack_word(frame + NEXT, own)
        set_stack_word(frame + END, seen if is_chunk else min(own + 1, end))
        set_stack_word(frame + STRIDE, stride)
    team.is_new = False
    sync_lanes()  # the notes have been read, and whichever lane delivers a piece releases the ticket
    if cpu.lane == 0:
        NOTES[Notice.FIRST] = seen
    sync_lanes()


def _restart(state: u32, frame: u32) -> None:
    """Turns a piece's result, if it has one, into the inputs of another, but for its items."""
    kept = 0 if team.is_new else row(state, Row.TOTAL_WORDS)
    for word in reversed(range(kept)):
        set_stack_word(frame + TOTAL + word, stack_word(cpu.top + word))
    copy_words(
        row(state, Row.INPUTS) - (TOTAL - 1) - kept,
        lambda word: NOTES[NOTICE + kept + word],
        lambda word, value: set_stack_word(frame + TOTAL + kept + word, value),
    )
    cpu.state = state


def finish() -> None:
    """Once all pieces have returned for the last time, leaves the first lane with their total, as an ordinary task."""
    if not (team.may_draw | team.is_settled | any_lane(cpu.state > RETURNING)):
        gathering.merge_pieces(uniform(NOTES[Notice.STATE]))
        if (team.unused != 0) & (team.invited == 0):
            lane.place &= ~u32(CONTENDED)  # it is the pool's only piece
        _resign(False)


def _break_up(state: u32) -> None:
    remainder = u32(0)
    if team.surplus != 0 and cpu.lane == 0:
        end, first = NOTES[Notice.END], atomic_add(_counters(), Counter.TICKET, team.surplus)
        remainder = team.notice + NOTICE // GRANULE
        words, total_words = words_of(remainder), row(state, Row.TOTAL_WORDS)
        words[Head.PARENT] = NOTES[Notice.POOL]
        words[Head.PLACE] = gathering.place_of(NOTES[Notice.SLOTS], u32(Slot.REMAINDER), total_words)
        words[Head.STATE], words[Head.SHAPE] = state, row(state, Row.INPUTS) << HALF
        words[HEAD - 1 + NEXT], words[HEAD - 1 + END] = (
            min(first, end),
            min(min(first, end) + team.surplus, end),
        )
        words[HEAD - 1 + STRIDE] = 1
    if team.surplus != 0:
        cpu.most_serial = NEVER_STALLS
    _resign(team.surplus != 0)
    forks.push(remainder)


def _resign(has_remainder: bool) -> None:
    """Ends the team. The founder gives back the slots that nobody has taken."""
    if team.unused != 0 and cpu.lane == 0:
        pool = NOTES[Notice.POOL]
        gathering.set_slots_in_use(pool, NOTES[Notice.SLOTS], OWN_SLOTS + team.invited)
        atomic_add(words_of(pool), PENDING, u32(has_remainder) - team.unused)
    forget()
    sync_lanes()  # whichever lane delivers a piece releases that


def recruit() -> tuple[u32, u32]:
    """For a lane that has just shelved its piece: gives it a new one with no items, if there is memory.

    Gives the parent and place that the shelved piece must now return to.
    """
    state, shelved = NOTES[Notice.STATE], (lane.parent, lane.place)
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

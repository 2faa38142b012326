"""Spreads a range as soon as it starts, in a worker that has no other work to give away.

Sharing is otherwise lazy, and takes a round for each halving. That is best while there is plenty of work, but a loop
of phases or a narrow tree would spend most of its time on it. So a task that calls a range of more than
`cpu.most_serial` items stops, its whole stack moves to the heap, and the first of these that is possible happens:

1. In a worker that has nothing else, the range becomes a pool for idle workers (see `teams`).
2. If there is an idle lane for each item, the items are dealt to them.
3. The range and the stack are handed to an idle worker, for which 1 or 2 is possible.
4. A wide range is dealt over a share of the idle lanes.

Otherwise the lane runs the range itself, and the worker deals nothing more in this round.

Invariants:
- Only a lane whose frames have no unstarted children takes part, so moving its stack hides no work.
- A range's total is zero where it starts, unless it is a team's piece. Those run a step before they come here.
"""

from vkasync.frontend.intrinsics import (
    any_lane,
    count_lanes,
    first_lane,
    lane_max,
    prefix_sum,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import FIRST_STATE, IDLE, NEVER_STALLS, RETURNING, STALLED, WORTH_DEALING, cpu
from vkasync.lang.types import u32
from vkasync.shaders import chunks, gathering, invitations, teams
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import CONTENDED, END, HALF, NEXT, STRIDE, WHOLE, Head, Row
from vkasync.shaders.offers import NOBODY
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import copy_stack_out, has_unstarted
from vkasync.shaders.state import (
    DEALS,
    TUNING,
    WIDTH,
    copy_words,
    first_lane_beyond,
    is_idle,
    lane,
    row,
    set_stack_word,
    stack_word,
    worker,
)

DEALT = OPTIONS.dealt  # the states in which such ranges start


def _input(word: u32) -> u32:
    """Where a word of the frame of the range that the lane is about to start lies on its stack."""
    return cpu.top + word - 1


def choose_limit(has_spare_tasks: bool) -> None:
    """Sets `cpu.most_serial` for a round. On a busy device, small ranges are quicker to run than to deal."""
    cpu.most_serial = NEVER_STALLS
    if DEALS and not has_spare_tasks and not any_lane(cpu.state >= FIRST_STATE and has_unstarted(False)):
        is_quiet = 8 * invitations.idle_workers() >= TUNING.idle_eighths * (invitations.candidates() - 1)
        cpu.most_serial = 0 if is_quiet else WIDTH


def end_stall() -> bool:
    """Says whether this lane stopped at the start of a range, and makes that range what it runs next."""
    has_stalled = DEALS and cpu.state == STALLED
    if has_stalled:
        cpu.state = stack_word(_input(STRIDE))
        set_stack_word(_input(STRIDE), u32(1))
    return has_stalled


def deal(may_wait: bool) -> bool:
    """Says whether the lanes should wait for a round, in which one can share the older work that is in its way."""
    if not (DEALS and cpu.most_serial != NEVER_STALLS and any_lane(cpu.state in DEALT and not lane.parking)):
        return False
    state, (items, stride, grain) = cpu.state, _range_to_start()
    is_worth_it = (items > min(max(grain, 1), WORTH_DEALING)) & ((grain == 0) | (items > cpu.most_serial))
    is_blocked = is_worth_it and has_unstarted(False)
    if may_wait & any_lane(is_blocked):
        return True
    wants, is_free = is_worth_it & (not is_blocked), is_idle()
    idle = count_lanes(is_free)
    is_alone, is_small = idle == WIDTH - 1, (items <= WIDTH) & (grain != 0)
    founds = wants & is_alone & chunks.can_pool(stride, items) & ((state in chunks.LEAVES) | (not is_small))
    stays, lanes_taken = wants & is_small & (not founds), u32(0)
    if any_lane(stays):
        lanes_taken = prefix_sum(items - 1 if stays else 0)
        stays &= lanes_taken <= idle
    moves, helper = wants & (not (stays | is_alone)) & (items > grain), u32(NOBODY)
    if any_lane(moves):
        helper = invitations.find_idle(moves, u32(TUNING.idle_eighths) if is_small else u32(0))
    pieces = items if stays else 0
    is_left = wants & (not (founds | is_small)) & (helper == NOBODY) & (grain != 0) & (stride == 1)
    if any_lane(is_left):
        lanes = (idle - lane_max(lanes_taken if stays else 0)) // count_lanes(is_left) + 1
        if is_left & (lanes != 1):
            pieces, stays = u32(1) << u32(lanes.bit_length() - 1), True
        lanes_taken, worker.fuel = prefix_sum(pieces - 1 if stays else 0), TUNING.most_fuel
    plan = chunks.Plan(0, 0, 0, 0)
    if any_lane(founds):
        founder, has_siblings = first_lane(founds), any_lane(founds & (lane.place & CONTENDED != 0))
        plan = chunks.plan(shuffle(state, founder), shuffle(items, founder), has_siblings)

    block, depth = u32(0), cpu.top - lane.bottom
    if founds | stays | (helper != NOBODY):
        block = _move_stack(plan.slots if founds else pieces, plan.extra_words)
    if any_lane(is_worth_it & (block == 0)):
        cpu.most_serial = NEVER_STALLS
    if (helper != NOBODY) & (block != 0):
        cpu.state = IDLE
        lane.incoming = 0 if invitations.hand_over(block, helper) else block
    if any_lane(founds & (block != 0)):
        teams.found(founds, block, depth, plan)
    elif any_lane(stays & (block != 0)):
        _deal_to_lanes(block if stays else 0, depth, pieces, lanes_taken, is_free)
    return False


def _range_to_start() -> tuple[u32, u32, u32]:
    """Its items, stride and grain. A lane that is not about to start one has no items."""
    if cpu.state not in DEALT or lane.parking:
        return 0, 1, 1
    first, end, stride = stack_word(_input(NEXT)), stack_word(_input(END)), stack_word(_input(STRIDE))
    # A stride is a power of two.
    items = end - min(first, end) + stride - 1 >> u32(stride.bit_length() - 1)
    return items, stride, row(cpu.state, Row.GRAIN)


def _move_stack(slots: u32, extra_words: u32) -> u32:
    """Copies the stack to a gather block or, with no slots, to a task that starts the range. Gives it, or 0."""
    depth = cpu.top - lane.bottom
    inputs = row(cpu.state, Row.INPUTS) if slots == 0 else 0
    size = gathering.first_slot(depth) + inputs + slots * row(cpu.state, Row.TOTAL_WORDS) + extra_words
    block, size_class = gathering.take_block(size, False)
    if block != 0:
        words = words_of(block)
        words[Head.STATE] = (cpu.state if slots == 0 else cpu.caller) | size_class + 1 << HALF
        words[Head.SHAPE] = depth | WHOLE | inputs << HALF
        copy_stack_out(words, depth + inputs)
        if slots != 0:
            gathering.describe(block, depth, cpu.state, slots)
    return block


def _deal_to_lanes(block: u32, depth: u32, pieces: u32, lanes_taken: u32, is_free: bool) -> None:
    """Each lane with a `block` keeps its first piece. `lanes_taken` counts the others, over it and the lanes below."""
    rank, is_dealer = rank_among(is_free), block != 0
    dealer = first_lane_beyond(lanes_taken, rank)
    dealer = dealer if is_free else cpu.lane
    block, taken = shuffle(block, dealer), shuffle(lanes_taken, dealer)
    has_piece = (block != 0) & (is_dealer | (rank < taken))
    pieces = shuffle(pieces, dealer)
    item = 0 if is_dealer else pieces + rank - taken
    state, first = shuffle(cpu.state, dealer), gathering.first_slot(shuffle(depth, dealer))
    inputs = row(cpu.state, Row.INPUTS) if is_dealer else 0

    def read(word: u32) -> u32:
        return shuffle(stack_word(cpu.top + word) if word < inputs else 0, dealer)

    def write(word: u32, value: u32) -> None:
        if has_piece:
            set_stack_word(word, value)

    copy_words(lane_max(inputs), read, write)
    if has_piece:
        cpu.state, cpu.caller, cpu.top, lane.bottom = state, RETURNING, 0, 0
        lane.parent, lane.place = block, gathering.place_of(first, item, row(state, Row.TOTAL_WORDS))
        start, end, stride = stack_word(_input(NEXT)), stack_word(_input(END)), stack_word(_input(STRIDE))
        has_one_item = end - start <= pieces * stride
        set_stack_word(_input(NEXT), start + item * stride)
        if has_one_item:
            set_stack_word(_input(END), start + item * stride + 1)
        else:
            set_stack_word(_input(STRIDE), pieces)
    sync_lanes()  # the items see what their parent wrote, and whichever returns last loads the block

"""Joins the pieces of a range in one step, however many there are.

A *gather block* is a task in the heap that waits for all the pieces at once. It holds the frames that await the range,
if any, and a slot for each piece's total. The last piece to return loads it like any parent, and adds up the slots.

Invariants:
- The block's two inputs are the state in which the range starts and the number of slots in use. The slots follow them.
- Each slot in use is written before its piece counts `PENDING` down, so the acquire in `joins` makes all visible.
- A lane keeps the last gather block that it loaded as its spare until the round ends. `add_slots` reads the slots
  from there, and the lane's next range uses it again, which saves a loop of phases the allocator's time.
"""

from collections.abc import Callable
from typing import Any

from vkasync.frontend.intrinsics import Registers, any_lane, count_lanes, first_lane, shuffle, sync_lanes
from vkasync.ir.machine import IDLE, RETURNING, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.passes.inline_combines import HAS_FAILED, LEFT, STATE
from vkasync.shaders.heap import allocate, class_of, free, words_of
from vkasync.shaders.layout import CONTENDED, GATHER_INPUTS, GATHERS, HALF, HEAD, PENDING, WHOLE, Head, Row
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import WIDTH, lane, row, set_stack_word, stack_word, uniform

MOST_WORDS = OPTIONS.total_words  # of any total; 0 if no range has one
# The operands of `passes.inline_combines`, and then the slots that are being loaded.
_OPERANDS: Any = OPTIONS.totals
_COMBINE: Any = OPTIONS.combine_totals
_HALVINGS = OPTIONS.halvings


class Spare(Registers):
    block: u32  # 0 if there is none
    size_class: u32
    has_slots: bool  # which have yet to be added up
    is_blank: bool  # all the results in the lane's incoming task are known to be zero


spare = Spare("spare")


def take_block(words: u32, is_needed: bool) -> tuple[u32, u32]:
    """A block of at least that size, or 0, and its size class."""
    size_class = class_of(words)
    if (spare.block != 0) & (spare.size_class >= size_class):
        block, spare.block = spare.block, 0
        return block, spare.size_class
    return allocate(size_class, is_needed), size_class


def keep_block(block: u32, size_class: u32) -> tuple[u32, u32]:
    """Makes a gather block that the lane has loaded its spare. Gives the one before, for the caller to free."""
    older = spare.block, spare.size_class
    spare.block, spare.size_class, spare.has_slots = block, size_class, MOST_WORDS != 0
    if spare.is_blank:  # as after most ranges whose total is only a status
        spare.has_slots = False
        for word in static_range(MOST_WORDS):
            set_stack_word(cpu.top + word, u32(0))
    return older


def free_spare() -> None:
    if spare.block != 0:
        free(spare.block, spare.size_class)
        spare.block = 0


def first_slot(depth: u32) -> u32:
    """Where the slots start in a block whose frames have that many words."""
    return HEAD + depth + GATHER_INPUTS


def place_of(first: u32, slot: u32, total_words: u32) -> u32:
    return first + slot * total_words | total_words << HALF | CONTENDED


def describe(block: u32, depth: u32, state: u32, pieces: u32) -> None:
    """Makes a task that has no inputs yet wait for that many pieces of the range that starts in `state`."""
    words = words_of(block)
    words[Head.SHAPE], words[PENDING] = depth | WHOLE | GATHERS | GATHER_INPUTS << HALF, pieces
    words[HEAD + depth] = state
    set_slots_in_use(block, first_slot(depth), pieces)


def set_slots_in_use(block: u32, first: u32, count: u32) -> None:
    words_of(block)[first - 1] = count


def open_for_lanes(state: u32) -> bool:
    """Gives each lane a slot of its own, in a block that returns where the first lane would have.

    It says whether there was memory for that.
    """
    total_words, block = row(state, Row.TOTAL_WORDS), u32(0)
    if cpu.lane == 0:
        block, size_class = take_block(first_slot(u32(0)) + WIDTH * total_words, True)
        if block != 0:
            words = words_of(block)
            words[Head.PARENT], words[Head.PLACE] = lane.parent, lane.place
            words[Head.STATE] = RETURNING | size_class + 1 << HALF
            describe(block, u32(0), state, u32(WIDTH))
    sync_lanes()  # whichever lane returns last loads the block
    block = uniform(block)
    if block != 0:
        lane.parent, lane.place = block, place_of(first_slot(u32(0)), cpu.lane, total_words)
    return block != 0


def add_slots() -> None:
    """Replaces the inputs of each gather block that a lane has just loaded by the range's total.

    All lanes share a long list of slots, or the only one. Short ones are added up side by side, each by its lane.
    """
    while MOST_WORDS != 0 and any_lane(spare.has_slots):
        state, count = (stack_word(cpu.top), stack_word(cpu.top + 1)) if spare.has_slots else (u32(0), u32(0))
        is_long = count > WIDTH
        is_shared = any_lane(is_long) | (count_lanes(spare.has_slots) == 1)
        owner = first_lane(is_long if any_lane(is_long) else spare.has_slots)
        owner = owner if is_shared else cpu.lane
        block, first = shuffle(spare.block, owner), shuffle(first_slot(cpu.top), owner)
        state, count = shuffle(state, owner), shuffle(count, owner)
        total_words = row(state, Row.TOTAL_WORDS)
        sync_lanes()  # passes on the owner's acquire
        _start_total(state, lambda word: u32(0))
        slot, step = (cpu.lane, u32(WIDTH)) if is_shared else (u32(0), u32(1))
        while (slot < count) & (total_words != 0):
            _add_some_slots(block, first, total_words, slot, step, count)
            slot += step * OPTIONS.slots_in_flight
        if is_shared & (total_words != 0):
            _add_across_lanes(0)
        sync_lanes()  # the slots have been read, so the owner may use the block again
        _give_total(state, spare.has_slots & (owner == cpu.lane), is_shared)
        spare.has_slots &= owner != cpu.lane
    spare.has_slots = False  # as it is already, but now drivers keep no register for it


def merge_pieces(state: u32) -> None:
    """For lanes that are idle or returning pieces of one range: the first gets their total, and the rest go idle."""
    total_words = row(state, Row.TOTAL_WORDS)
    if MOST_WORDS != 0 and total_words != 0:
        has_total, bits = cpu.state == RETURNING, u32(0)
        _start_total(
            state, lambda word: stack_word(cpu.top + word) if has_total & (word < total_words) else 0
        )
        for word in static_range(MOST_WORDS):
            bits |= _OPERANDS[LEFT + word]
        if any_lane((cpu.lane != 0) & (bits != 0)):
            _add_across_lanes(_HALVINGS)
            _give_total(state, cpu.lane == 0, True)
    if cpu.lane != 0:
        cpu.state = IDLE
    sync_lanes()  # the first lane's release passes on what the others have written


def _start_total(state: u32, word_at: Callable[[u32], u32]) -> None:
    _OPERANDS[STATE], _OPERANDS[HAS_FAILED] = state, 0
    for word in static_range(MOST_WORDS):
        _OPERANDS[LEFT + word], _OPERANDS[LEFT + MOST_WORDS + word] = word_at(u32(word)), 0


def _add(combine: Callable[[], None], first: int) -> None:
    """Adds the total that starts at that operand. After a failure, both operands stay as they were."""
    if _OPERANDS[HAS_FAILED] == 0:
        for word in static_range(MOST_WORDS):
            _OPERANDS[LEFT + MOST_WORDS + word] = _OPERANDS[first + word]
        combine()


def _add_some_slots(block: u32, first: u32, total_words: u32, slot: u32, step: u32, count: u32) -> None:
    """Their loads are in flight together."""
    for ahead in static_range(OPTIONS.slots_in_flight):
        at = first + min(slot + ahead * step, count - 1) * total_words
        for word in static_range(MOST_WORDS):
            _OPERANDS[_loaded(ahead) + word] = words_of(block)[at + min(word, total_words - 1)]
    for ahead in static_range(OPTIONS.slots_in_flight):
        if slot + ahead * step < count:
            _add(_COMBINE[2 * _HALVINGS + ahead], _loaded(ahead))


def _loaded(ahead: int) -> int:
    return LEFT + (2 + ahead) * MOST_WORDS


def _add_across_lanes(first_copy: int) -> None:
    """Leaves the sum of all lanes' totals in each. In a loop, NVIDIA would check at each shuffle that all are there."""
    for step in static_range(_HALVINGS):
        for word in static_range(MOST_WORDS):
            _OPERANDS[_loaded(0) + word] = shuffle(_OPERANDS[LEFT + word], cpu.lane ^ 1 << step)
        _add(_COMBINE[first_copy + step], _loaded(0))


def _give_total(state: u32, is_owner: bool, is_shared: bool) -> None:
    """Makes the total the owner's input. If adding failed, the owner repeats that as a task, which raises."""
    has_failed = _OPERANDS[HAS_FAILED] != 0
    source = cpu.lane
    if is_shared & any_lane(has_failed):
        source, has_failed = first_lane(has_failed), True
    total_words = row(state, Row.TOTAL_WORDS)
    for word in static_range(MOST_WORDS):
        left = shuffle(_OPERANDS[LEFT + word], source)
        right = shuffle(_OPERANDS[LEFT + MOST_WORDS + word], source)
        if is_owner & (word < total_words):
            set_stack_word(cpu.top + word, left)
            set_stack_word(cpu.top + total_words + word, right)
    if is_owner & has_failed:
        cpu.state = row(state, Row.COMBINE)

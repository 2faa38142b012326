"""Moves a lane's oldest frame to the heap, which makes its unstarted children tasks that anyone can run.

Invariants:
- Frames leave in order, so the stack's bottom frame always returns to `lane.parent`.
- A step takes its memory first. If there is none, nothing has changed.
- A step writes only memory that no other lane can reach until the caller pushes the children on a `Deque`.
- Outside `rounds._run_tasks`, the inputs of `cpu.state` lie just above the top of the stack.
"""

from typing import Any, NamedTuple

from vkasync.ir.machine import IDLE, RETURNING, SIZE_SHIFT, STATE_MASK, cpu
from vkasync.lang.types import u32
from vkasync.shaders.heap import allocate, class_of, free, words_of
from vkasync.shaders.layout import (
    CONTENDED,
    END,
    HALF,
    HEAD,
    LOW_HALF,
    MOST_WHOLE_WORDS,
    NEXT,
    PENDING,
    STRIDE,
    TOTAL,
    WHOLE,
    Head,
    Row,
    granules,
)
from vkasync.shaders.state import (
    FORKING,
    FORKS,
    IN_RANGES,
    PROMOTES,
    RANGES,
    WAITS,
    WIDTH,
    lane,
    row,
    set_stack_word,
    stack_word,
)

_WIDE = 4  # grains for each lane


class Frame(NamedTuple):
    start: u32
    size: u32
    state: u32

    def is_next(self) -> bool:
        """Whether it is what the lane runs next."""
        return self.start + self.size == cpu.top and cpu.state == cpu.caller

    def is_range(self) -> bool:
        return self.state in IN_RANGES

    def is_bulk(self) -> bool:
        """For the oldest: whether it is a piece of a range of subgroup tasks, or of a loop dealt over lanes."""
        if not self.is_range():
            return False
        if row(self.state, Row.GRAIN) == 0:
            return lane.place & CONTENDED != 0
        return self.is_next() and stack_word(self.start + STRIDE) >= WIDTH

    def has_more_than(self, grains: int) -> bool:
        """For a range."""
        position, end = stack_word(self.start + NEXT), stack_word(self.start + END)
        reach = stack_word(self.start + STRIDE) * max(row(self.state, Row.GRAIN), 1)
        return position < end and end - position > reach * u32(grains)

    def unstarted(self) -> u32:
        """How many children it has not started; for a range, 2 stands for enough to share."""
        if not self.is_range():
            return row(self.state, Row.SIBLINGS) if FORKS else 0
        if stack_word(self.start + NEXT) >= stack_word(self.start + END):
            return 0
        return 1 + u32(self.has_more_than(1))


class Moved(NamedTuple):
    children: u32  # how many; each links to the next through `Head.OLDER`
    first_child: u32
    failed: bool


def frame_at(start: u32) -> Frame:
    size = stack_word(start) >> SIZE_SHIFT
    return Frame(
        start, size, cpu.caller if start + size == cpu.top else stack_word(start + size) & STATE_MASK
    )


def has_unstarted(besides_next: bool) -> bool:
    """Whether a frame has children to start; with `besides_next`, beyond one that the lane is about to."""
    start = lane.bottom
    while PROMOTES and start < cpu.top:
        frame = frame_at(start)
        if frame.state in FORKING and frame.unstarted() > u32(besides_next and frame.is_next()):
            return True
        start += frame.size
    return False


def can_leave_whole() -> bool:
    """Whether all that is on the lane's stack may go to the heap as one block."""
    if not PROMOTES:
        return True
    depth = cpu.top - lane.bottom
    is_small = _whole_words() <= MOST_WHOLE_WORDS or depth == 0 or frame_at(lane.bottom).is_next()
    return is_small and not has_unstarted(False)


def _inputs() -> u32:
    return 0 if WAITS and lane.wait_record != 0 else row(cpu.state, Row.INPUTS)


def _whole_words() -> u32:
    return HEAD + cpu.top - lane.bottom + _inputs()


def leave_whole() -> u32:
    """Moves the lane's task to the heap with the few frames beneath it. Gives its handle, or 0 for no memory."""
    depth, inputs = cpu.top - lane.bottom, _inputs()
    size_class = class_of(HEAD + depth + inputs)
    block = allocate(size_class, True)
    if block != 0:
        words = words_of(block)
        words[Head.STATE], words[Head.SHAPE] = (
            cpu.state | size_class + 1 << HALF,
            depth | WHOLE | inputs << HALF,
        )
        copy_stack_out(words, depth + inputs)
        cpu.state, lane.parking = IDLE, False
    return block


def copy_stack_out(words: Any, count: u32) -> None:
    """Copies that many words of the lane's stack, and where it returns to, into a `WHOLE` task."""
    words[Head.PARENT], words[Head.PLACE] = lane.parent, lane.place
    if cpu.top != lane.bottom:
        set_stack_word(lane.bottom, stack_word(lane.bottom) & ~u32(STATE_MASK) | cpu.caller)
    _copy_out(words, HEAD, lane.bottom, count)


def promote(needed: bool) -> Moved:
    """One step, for a lane that has a frame."""
    frame = frame_at(lane.bottom)
    unstarted = frame.unstarted()
    splits = RANGES and unstarted != 0 and frame.is_range()
    final = frame.state if splits else frame.state + unstarted
    inputs = row(final, Row.INPUTS)
    own_words = HEAD - 1 + frame.size + inputs
    size_class = class_of(row(frame.state, Row.BLOCK_WORDS) if unstarted != 0 else own_words)
    child = u32(0)
    if RANGES and WAITS and splits:
        # The child may wait for long after it has started, and by then its first place should be free again.
        size_class = class_of(HEAD + 2 * row(frame.state, Row.TOTAL_WORDS))
        child = allocate(_child_class(frame), needed)
        if child == 0:
            return Moved(0, 0, True)
    block = allocate(size_class, needed)
    if block == 0:
        if child != 0:
            free(child, _child_class(frame))
        return Moved(0, 0, True)

    words = words_of(block)
    words[Head.PARENT], words[Head.PLACE] = lane.parent, lane.place
    if splits:
        return Moved(1, _split_range(frame, block, size_class, child), False)
    words[Head.STATE] = final | size_class + 1 << HALF
    words[Head.SHAPE] = frame.size | inputs << HALF
    _copy_out(words, HEAD, frame.start + 1, frame.size - 1)
    words[PENDING] = 1 + unstarted
    lane.parent, lane.place = block, _place(frame.state, unstarted != 0)
    first_child = block + granules(own_words)
    if FORKS:
        _make_siblings(frame, unstarted, block, first_child)
    _drop(frame)
    return Moved(unstarted, first_child, False)


def _is_for_a_pool(frame: Frame) -> bool:
    """Whether a thief could spread half of this range over several workers, which needs a stride of 1."""
    is_wide = row(frame.state, Row.GRAIN) == 0 or frame.has_more_than(_WIDE * WIDTH)
    return is_wide and stack_word(frame.start + STRIDE) == 1


def _child_class(frame: Frame) -> u32:
    return class_of(HEAD + row(frame.state, Row.CHILD_INPUTS))


def _place(state: u32, contended: bool) -> u32:
    return HEAD - 1 + row(state, Row.SLOT) | row(state, Row.INPUTS) << HALF | (CONTENDED if contended else 0)


def _copy_out(words: Any, to: u32, depth: u32, count: u32) -> None:
    for word in range(count):
        words[to + word] = stack_word(depth + word)


def _new_child(handle: u32, parent: u32, place: u32, state: u32, arguments: u32) -> u32:
    """Makes the child that `state` names, from the stack's words at `arguments`. Gives the handle after it."""
    words, inputs = words_of(handle), row(state, Row.CHILD_INPUTS)
    following = handle + granules(HEAD + inputs)
    words[Head.PARENT], words[Head.PLACE] = parent, place
    words[Head.STATE], words[Head.SHAPE] = row(state, Row.CHILD), inputs << HALF
    words[Head.OLDER] = following
    _copy_out(words, HEAD, arguments, inputs)
    return following


def _make_siblings(frame: Frame, count: u32, parent: u32, child: u32) -> None:
    for state in range(frame.state, frame.state + count):
        child = _new_child(child, parent, _place(state + 1, True), state, frame.start + row(state, Row.SLOT))


def _drop(frame: Frame) -> None:
    if frame.is_next():
        cpu.state = RETURNING
    lane.bottom = frame.start + frame.size
    if lane.bottom == cpu.top:
        cpu.caller = RETURNING
    else:
        set_stack_word(lane.bottom, stack_word(lane.bottom) & ~u32(LOW_HALF) | RETURNING)


def _split_range(frame: Frame, block: u32, size_class: u32, child: u32) -> u32:
    """Puts a task that combines two totals beneath the frame, and gives a child about half of the items."""
    words, total = words_of(block), row(frame.state, Row.TOTAL_WORDS)
    words[Head.STATE] = row(frame.state, Row.COMBINE) | size_class + 1 << HALF
    words[Head.SHAPE], words[PENDING] = 2 * total << HALF, 2
    lane.parent, lane.place = block, HEAD | total << HALF | CONTENDED
    # The child's total arrives only after it has been loaded, so it may land on the child's own words.
    child = child if WAITS else block + granules(HEAD + total)
    _new_child(child, block, lane.place + total, frame.state, frame.start + NEXT)
    if WAITS:
        words_of(child)[Head.STATE] = row(frame.state, Row.CHILD) | _child_class(frame) + 1 << HALF

    position, end, stride = (
        stack_word(frame.start + NEXT),
        stack_word(frame.start + END),
        stack_word(frame.start + STRIDE),
    )
    given = words_of(child)
    for word in range(total):
        given[HEAD - 1 + TOTAL + word] = 0
    if position + stride >= end:
        set_stack_word(frame.start + END, position)
    elif stride < WIDTH and not _is_for_a_pool(frame):
        # Dealing items out in turn leaves neighbouring lanes with neighbouring indices.
        set_stack_word(frame.start + NEXT, position + stride)
        set_stack_word(frame.start + STRIDE, 2 * stride)
        given[HEAD - 1 + STRIDE] = 2 * stride
    else:
        # A round number near the middle, on which lanes that are a little out of step still agree.
        grain = max(stride, u32(1) << (end - position).bit_length() >> 3)
        middle = position + (end - position) // 2 & ~(grain - 1)
        set_stack_word(frame.start + END, middle)
        given[HEAD - 1 + NEXT] = middle + (position & stride - 1)
    return child


def slide_down() -> None:
    """Moves what is left on the stack to its start."""
    for word in range(cpu.top - lane.bottom + row(cpu.state, Row.INPUTS)):
        set_stack_word(word, stack_word(lane.bottom + word))
    cpu.top -= lane.bottom
    lane.bottom = 0

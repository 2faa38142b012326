"""The allocator of heap blocks, whose sizes are powers of two.

Invariants:
- A free block is on a list, linked through its first word. A list belongs to a lane, or is in a chain of lists
  that a lane keeps spare or that fills a cell of the depot.
- Long lists go to the depot, so memory freed on one lane comes back to another. A list is pushed on a cell by
  compare-and-swap, but a cell is only ever emptied whole, by an exchange. So nobody follows a link that it does
  not own, and there is no ABA.
- `allocate` and `free` hold no loop that can be preempted, because a task may resume on another lane.
- A block that a task has released is on its lane's `released` list until the end of that step, and then is freed.
- Allocation never waits. When it fails for a block that is needed, the dispatch ends, the host finds or adds
  memory, and the same step is tried again.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Registers,
    acquire,
    multiply_high,
    parameter,
    raw_shift_left,
    raw_shift_right,
    release,
    segment_high,
    segment_low,
    words_at,
)
from vkasync.ir.machine import cpu
from vkasync.ir.tasks import HEALTHY
from vkasync.lang.functions import (
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_max,
    static_range,
)
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.layout import (
    DEPOT_CELLS,
    GRANULE,
    LARGEST_SMALL,
    LIST_WORDS,
    REPORT,
    SEGMENT_SHIFT,
    SIZE_CLASSES,
    Area,
    Report,
    Setting,
)
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import TUNING, WIDTH, area, lane, next_random, setting, worker
from vkasync.shaders.tenancy.layout import (
    BOOKED,
    CAPPED,
    CURSOR,
    FIRST_HOLE,
    FLAGS,
    HUGE,
    RELIEF,
    SPARE_END,
    Term,
)
from vkasync.shaders.tenancy.tenant_accounts import ledger, may_take, served, term, usage

FREE_LISTS: Any = OPTIONS.free_lists  # during a dispatch, the smallest classes' part of `Area.FREE_LISTS`
SEGMENTS = 2 * Area.SEGMENTS  # the first parameter with a segment's address
_HOLE_PROBES = 8
_NO_HOLE = 0xFFFFFFFF
_LARGE = 5  # from this class on, a list is one block
_BOOKED = LARGEST_SMALL.bit_length()  # the first class that is larger
_LINK, _LENGTH, _NEXT_LIST = range(3)  # in a free block; the last two only in the first of a list in a chain
_MORE = 1 << 31


class Released(Registers):
    """The newest block that tasks have released. It starts with these two values for the one before it."""

    block: u32
    size_class: u32  # with _MORE if there is one before it


released = Released("released")


def _kept_at(word: u32) -> u32:
    """Where this lane's word lies in `Area.FREE_LISTS`, if it is not one of those in shared memory."""
    return (word * setting(Setting.MOST_WORKERS) + worker.index) * WIDTH + cpu.lane


def _saved_lists() -> Any:
    """One address for all the words: drivers keep whatever `open_heap` computed in registers until `close_heap`."""
    offset = 4 * (worker.index * u32(len(FREE_LISTS)) + cpu.lane)
    low = parameter(2 * Area.FREE_LISTS) + offset
    return words_at(low, parameter(2 * Area.FREE_LISTS + 1) + u32(low < offset))


def open_heap() -> None:
    released.block, released.size_class = 0, 0
    saved = _saved_lists()
    for word in range(u32(len(FREE_LISTS) // WIDTH)):
        FREE_LISTS[word * WIDTH + cpu.lane] = saved[word * WIDTH]


def close_heap() -> None:
    saved = _saved_lists()
    for word in range(u32(len(FREE_LISTS) // WIDTH)):
        saved[word * WIDTH] = FREE_LISTS[word * WIDTH + cpu.lane]


def _reaches(size_class: u32, least: int, in_task: bool) -> bool:
    """The scheduler has no code for classes that the program lacks. Tasks are translated before those are known."""
    return (in_task or OPTIONS.size_classes > least) and size_class >= least


def _is_kept_in_area(size_class: u32, in_task: bool) -> bool:
    return TUNING.shared_classes < SIZE_CLASSES and _reaches(size_class, TUNING.shared_classes, in_task)


def _granules(size_class: u32) -> u32:
    return raw_shift_left(u32(1), size_class)


def _own_list(size_class: u32, in_task: bool) -> tuple[u32, u32, u32]:
    """This lane's first free block, the length of its list, and the chain of lists that it keeps spare."""
    word = size_class * LIST_WORDS
    if _is_kept_in_area(size_class, in_task):
        lists = area(Area.FREE_LISTS)
        return lists[_kept_at(word)], lists[_kept_at(word + 1)], lists[_kept_at(word + 2)]
    at = word * WIDTH + cpu.lane
    return FREE_LISTS[at], FREE_LISTS[at + WIDTH], FREE_LISTS[at + 2 * WIDTH]


def _set_own_list(size_class: u32, in_task: bool, *values: u32) -> None:
    """Sets as many of the values that `_own_list` gives as there are `values`."""
    word = size_class * LIST_WORDS
    if _is_kept_in_area(size_class, in_task):
        for field, value in enumerate(values):
            area(Area.FREE_LISTS)[_kept_at(word + field)] = value
    else:
        at = word * WIDTH + cpu.lane
        for field, value in enumerate(values):
            FREE_LISTS[at + field * WIDTH] = value


def address_of(handle: u32) -> tuple[u32, u32]:
    return segment_low(handle, SEGMENTS), segment_high(handle, SEGMENTS)


def words_of(handle: u32) -> Any:
    return words_at(segment_low(handle, SEGMENTS), segment_high(handle, SEGMENTS))


def _random_cell(size_class: u32) -> u32:
    lane.random = next_random(lane.random)
    return size_class * DEPOT_CELLS + (lane.random >> 16) % DEPOT_CELLS


def allocate(size_class: u32, needed: bool, in_task: bool = False, may_stop: bool = True) -> u32:
    """A block's handle, or 0. A block that is not `needed` is only for sharing work, so it may be refused sooner.

    Unless it `may_stop` the dispatch to get more memory, it does not look for a hole either.
    """
    block = _allocate(size_class, needed, in_task, may_stop) if may_take(_granules(size_class), needed) else 0
    if block != 0:
        _note_owner(block, served.tenant & ~u32(FLAGS) | size_class)
        usage.granules += int(_granules(size_class))
        lane.blocks += 1
    return block


def owner_table(block: u32) -> tuple[Any, u32]:
    """The array and the index of the word that names the block's owner; see `tenant_accounts`."""
    return words_of(block >> SEGMENT_SHIFT << SEGMENT_SHIFT), block % (1 << SEGMENT_SHIFT)


def _note_owner(block: u32, owner: u32) -> None:
    table, index = owner_table(block)
    table[index] = owner


def _allocate(size_class: u32, needed: bool, in_task: bool, may_stop: bool) -> u32:
    block, length, spare = _own_list(size_class, in_task)
    if block == 0:
        cursor, size = atomic_load(ledger(), CURSOR), _granules(size_class)
        is_thorough = _reaches(size_class, _LARGE, in_task) | (cursor + size > setting(Setting.HEAP_END))
        block, spare = _next_list(size_class, spare, u32(DEPOT_CELLS) if is_thorough else 1, in_task)
        if block == 0:
            return _from_segment(cursor, size, needed, _reaches(size_class, _BOOKED, in_task), may_stop)
        length = words_of(block)[_LENGTH]
    _set_own_list(size_class, in_task, words_of(block)[_LINK], length - 1, spare)
    return block


def _next_list(size_class: u32, spare: u32, probes: u32, in_task: bool) -> tuple[u32, u32]:
    """Takes a list from the spare chain, or else from the depot. Gives it, or 0, and the new spare chain."""
    depot, cell, chain = area(Area.DEPOT), _random_cell(size_class), spare
    # Drivers would unroll a loop of constant length, but a task could be preempted in any other.
    for probe in range(u32(DEPOT_CELLS) if in_task else probes):
        if chain == 0 and atomic_load(depot, cell ^ probe) != 0:
            chain = atomic_exchange(depot, cell ^ probe, 0)
        if (chain != 0) | (in_task and probe + 1 == probes):
            cell ^= probe
            break
    rest = u32(0)
    if chain != 0:
        acquire()  # pairs with the release in `free`, and with the one below
        rest = words_of(chain)[_NEXT_LIST]
        if (rest != 0) & (spare == 0):
            release()
            rest = atomic_exchange(depot, cell, rest)  # this gives what others pushed meanwhile
    return chain, rest


def has_room_to_share() -> bool:
    if served.room <= served.kept:
        return False
    return atomic_load(ledger(), CURSOR) <= _sharing_end()


def can_spare(size_class: u32) -> bool:
    """Whether there is plenty of room for a block that only saves time. The load orders nothing."""
    is_early: bool = atomic_load(ledger(), CURSOR) + (1 << size_class) <= ledger()[SPARE_END]
    return is_early & (served.tenant & CAPPED == 0)


def _sharing_end() -> u32:
    return min(setting(Setting.SHARING_END) + atomic_load(ledger(), RELIEF), setting(Setting.HEAP_END))


def _from_segment(cursor: u32, size: u32, needed: bool, books: bool, may_stop: bool) -> u32:
    end = setting(Setting.HEAP_END) if needed else _sharing_end()
    # These order nothing: the block was never used. Many large adds at once could wrap the cursor, so each first
    # books its room. A compare-and-swap of the cursor itself would fail for as long as other lanes take small blocks.
    booked = atomic_load(ledger(), BOOKED) if books else u32(0)
    if (reach := max(cursor, booked) + size) <= end:
        if books and atomic_cas(ledger(), BOOKED, booked, reach) != booked:
            return 0
        block: u32 = atomic_add(ledger(), CURSOR, size)
        if block + size <= setting(Setting.HEAP_END):
            if books and size >= ledger()[HUGE]:
                atomic_add(ledger(), RELIEF, size // 2)
            return block
    if may_stop and (needed or end == setting(Setting.HEAP_END)):
        if (block := _from_hole(size)) != _NO_HOLE:
            return block
        usage.short = size if needed else usage.short
        atomic_max(area(Area.CONTROL), REPORT + Report.SHORT, size)
        lane.stopping = True
    return 0


def _from_hole(size: u32) -> u32:
    """Tries some of the gaps that the host found between live blocks. Gives 0 if it lost one to another lane."""
    holes = term(Term.HOLES)
    for probe in range(u32(_HOLE_PROBES)):  # a constant length, or a task could be preempted here
        if probe == holes:
            break
        lane.random = next_random(lane.random)
        hole = FIRST_HOLE + 2 * multiply_high(lane.random, holes)
        cursor: u32 = atomic_load(ledger(), hole)
        if cursor + size <= ledger()[hole + 1]:
            won = atomic_cas(ledger(), hole, cursor, cursor + size) == cursor  # orders nothing, as above
            return cursor if won else 0
    return _NO_HOLE


def free(block: u32, size_class: u32) -> None:
    _note_owner(block, 0)
    usage.granules -= int(_granules(size_class))
    rest, length, _ = _own_list(size_class, False)
    is_full = length >= raw_shift_right(u32(1 << _LARGE), min(max(size_class, 1), _LARGE))
    if is_full | _reaches(size_class, _LARGE, False):
        cell = _random_cell(size_class)
        chain = atomic_load(area(Area.DEPOT), cell)
        # A large block stays on its lane, where nobody else can reach it, only if the depot has others.
        given = rest if is_full else block if chain == 0 else 0
        if given != 0:
            if not is_full:
                words_of(block)[_LINK] = 0
            words_of(given)[_LENGTH], words_of(given)[_NEXT_LIST] = max(length, 1), chain
            release()  # pairs with the acquire in `_next_list`
            if atomic_cas(area(Area.DEPOT), cell, chain, given) == chain:
                block, rest, length = block if is_full else 0, 0, 0
    if block != 0:
        words_of(block)[_LINK] = rest
        _set_own_list(size_class, False, block, length + 1)
    lane.blocks -= 1


def release_block(block: u32, size_class: u32) -> None:
    """`free` for tasks. They free blocks in many places, so all those share the one `free` in `free_released`."""
    if HEALTHY:  # a task that has failed writes no memory, so it could not link the block
        words = words_of(block)
        words[0], words[1] = released.block, released.size_class
        released.block, released.size_class = block, size_class | (_MORE if released.block != 0 else 0)


def free_released() -> None:
    """The scheduler calls this after each step."""
    while OPTIONS.releases and released.block != 0:
        block, size_class, released.block = released.block, released.size_class, 0
        if size_class & _MORE:
            words = words_of(block)
            released.block, released.size_class = words[0], words[1]
        free(block, size_class & ~u32(_MORE))


def class_of(words: u32) -> u32:
    """The size class of a block of so many words; the device's version of `layout.size_class`."""
    return u32(((max(words, 1) - 1) // GRANULE).bit_length())


def allocate_in_task(words: u32) -> u32:
    while (block := allocate(class_of(words), True, in_task=True)) == 0:
        cpu.fuel = 0  # suspends until the next round
    return block


@task
async def allocate_local(words: u32) -> u32:
    return allocate_in_task(words)


def release_local(block: u32, words: u32) -> None:
    release_block(block, class_of(words))


@task
async def free_local(block: u32, words: u32) -> None:
    release_local(block, words)


def clear_local(block: u32, words: u32) -> None:
    """By whole granules, which is several times quicker, and never passes the block's end."""
    cells = words_of(block)
    for first in range(0, words, GRANULE):
        for word in static_range(GRANULE):
            cells[first + word] = 0

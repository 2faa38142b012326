"""The allocator of heap blocks, whose sizes are powers of two.

Invariants:
- A free block is on one lane's list, or on a list in one cell of the depot. Its first word links the list.
- Long lists go to the depot, so memory freed on one lane comes back to another. A cell is filled by a
  compare-and-swap from 0 and emptied by an exchange, so nobody follows a link that it does not own: no ABA.
- Allocation never waits. When it fails for something that cannot do without, the dispatch ends, the host adds
  a segment, and the same step is tried again.
"""

from typing import Any

from vkasync._language import atomic_add, atomic_cas, atomic_exchange, atomic_load, atomic_max, static_range
from vkasync._task import task
from vkasync._types import u32
from vkasync.compiler.intrinsics import acquire, linked, parameter, release, words_at
from vkasync.compiler.passes.machine import cpu
from vkasync.shaders.layout import (
    CURSOR,
    DEPOT_CELLS,
    GRANULE,
    MAX_SEGMENTS,
    REPORT,
    SEGMENT_SHIFT,
    Area,
    Report,
    Setting,
)
from vkasync.shaders.state import WIDTH, area, lane, next_random, setting, worker

FREE_LISTS: Any = linked("free_lists")  # for each size class and lane: the first block, and the length
SIZE_CLASSES: int = linked("size_classes")
_LINK, _LENGTH = 0, 1  # in a free block; the length is kept only at the head of a list in the depot


def open_heap() -> None:
    for word in range(u32(2 * SIZE_CLASSES)):
        FREE_LISTS[word * WIDTH + cpu.lane] = area(Area.FREE_LISTS)[_kept_at(word)]


def close_heap() -> None:
    for word in range(u32(2 * SIZE_CLASSES)):
        area(Area.FREE_LISTS)[_kept_at(word)] = FREE_LISTS[word * WIDTH + cpu.lane]


def _kept_at(word: u32) -> u32:
    return (worker.index * 2 * SIZE_CLASSES + word) * WIDTH + cpu.lane


def address_of(handle: u32) -> tuple[u32, u32]:
    low, high = parameter(2 * Area.SEGMENTS), parameter(2 * Area.SEGMENTS + 1)
    for segment in static_range(1, MAX_SEGMENTS):
        its_low, its_high = (
            parameter(2 * (Area.SEGMENTS + segment)),
            parameter(2 * (Area.SEGMENTS + segment) + 1),
        )
        reached = handle >= segment << SEGMENT_SHIFT
        low, high = its_low if reached else low, its_high if reached else high
    offset = handle * (4 * GRANULE)  # the segment's number overflows
    return low + offset, high + u32(low + offset < offset)


def words_of(handle: u32) -> Any:
    return words_at(*address_of(handle))


def _random_cell(size_class: u32) -> u32:
    lane.random = next_random(lane.random)
    return size_class * DEPOT_CELLS + (lane.random >> 16) % DEPOT_CELLS


def allocate(size_class: u32, needed: bool) -> u32:
    """A block's handle, or 0."""
    first = 2 * size_class * WIDTH + cpu.lane
    block, length = FREE_LISTS[first], FREE_LISTS[first + WIDTH]
    if block == 0:
        cell = _random_cell(size_class)
        cursor, deposited = atomic_load(area(Area.CONTROL), CURSOR), atomic_load(area(Area.DEPOT), cell)
        end = setting(Setting.HEAP_END) if needed else setting(Setting.SHARING_END)
        size = 1 << size_class
        if deposited != 0 or cursor + size > setting(Setting.HEAP_END):
            block = _from_depot(cell)
        if block == 0:
            return _from_segment(cursor, size, end, needed)
        length = words_of(block)[_LENGTH]
    FREE_LISTS[first] = words_of(block)[_LINK]
    FREE_LISTS[first + WIDTH] = length - 1
    lane.blocks += 1
    return block


def _from_depot(first_cell: u32) -> u32:
    for probe in range(u32(DEPOT_CELLS)):
        block: u32 = atomic_exchange(area(Area.DEPOT), first_cell ^ probe, 0)
        if block != 0:
            acquire()  # pairs with the release in `free`
            return block
    return 0


def _from_segment(cursor: u32, size: u32, end: u32, needed: bool) -> u32:
    if cursor + size <= end:
        block: u32 = atomic_add(area(Area.CONTROL), CURSOR, size)  # orders nothing: the block was never used
        if block + size <= setting(Setting.HEAP_END):
            lane.blocks += 1
            return block
    if needed or end == setting(Setting.HEAP_END):
        atomic_max(area(Area.CONTROL), REPORT + Report.SHORT, size)
        lane.stopping = True
    return 0


def free(block: u32, size_class: u32) -> None:
    first = 2 * size_class * WIDTH + cpu.lane
    rest, length = FREE_LISTS[first], FREE_LISTS[first + WIDTH]
    if length >= max(u32(32) >> max(size_class, 1), 1):
        words_of(rest)[_LENGTH] = length
        release()  # pairs with the acquire in `_from_depot`
        if atomic_cas(area(Area.DEPOT), _random_cell(size_class), 0, rest) == 0:
            rest, length = 0, 0
    words_of(block)[_LINK] = rest
    FREE_LISTS[first] = block
    FREE_LISTS[first + WIDTH] = length + 1
    lane.blocks -= 1


def class_of(words: u32) -> u32:
    """`layout.size_class`, in u32s."""
    return u32(((max(words, 1) - 1) // GRANULE).bit_length())


@task
async def allocate_local(words: u32) -> u32:
    while True:
        block = allocate(class_of(words), True)
        if block != 0:
            return block
        cpu.fuel = 0  # suspends until the next round


def release_local(block: u32, words: u32) -> None:
    free(block, class_of(words))


def clear_local(block: u32, words: u32) -> None:
    cells = words_of(block)
    for word in range(words):
        cells[word] = 0

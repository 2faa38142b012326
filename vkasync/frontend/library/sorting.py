"""`va.sort` and `va.argsort`: a stable radix sort that starts from the least significant digit.

An element sorts as a tuple of u32 words. For each word, a first look finds which bits differ among the elements, and
only those get passes. A pass has three phases: count each block's digits, scan the counts, and move each block's
elements. So no subgroup needs another one to be running.

Each lane keeps the counts of a few digits in registers, and ballots tell it which lanes have those digits. That needs
no atomics. Scattered stores are the main cost, so a wide subgroup first sorts each step's elements in shared memory,
and neighbouring lanes then write neighbouring places.

A digit has 6 bits on most GPUs. More would mean fewer passes, but shorter runs of neighbours. Also, every running
subgroup keeps one cache line half written for each value of the digit, and those must fit in the cache together.
"""

from typing import Any, NamedTuple

from vkasync.frontend.intrinsics import _device_only, bit_count32, bit_length32, raw_shift_right, shuffle
from vkasync.frontend.library.blocks import (
    block_count,
    block_length,
    block_of,
    following,
    load_at,
    may_overlap,
    permuted,
    position,
    rows_at_once,
    spare,
    steps_over,
    store_at,
    tabulated,
)
from vkasync.frontend.library.scans import scan
from vkasync.frontend.type_system.host_arrays import local
from vkasync.lang.functions import each, reduce, static_range
from vkasync.lang.subgroup import subgroup
from vkasync.lang.task import task
from vkasync.lang.types import Array, u32

_MOST_BLOCKS = 8192
_FEW = 24  # elements, which the calling lane sorts by itself


def words_of(element: Any) -> Any:
    """A tuple of u32s that compares as the element sorts. Both zeros have the same words, and so have all NaNs."""
    _device_only()


def word_count(array: Any) -> int:
    """How many words each of its elements has, as a literal."""
    _device_only()


class _Digit(NamedTuple):
    """Which bits of an element a pass sorts by. With a mask of 0 it only copies."""

    word: u32
    least: u32
    shift: u32
    mask: u32


def _lane_bits() -> Any:
    return subgroup.size.bit_length() - 1


def _digits_of_a_lane() -> Any:
    return max(min(64 // subgroup.size, 4), 1)


def _radix() -> Any:
    return _digits_of_a_lane() * subgroup.size


def _digit_bits() -> Any:
    return _radix().bit_length() - 1


def _sorts_rows() -> Any:
    """Whether a step has so many elements of each digit that it pays to bring them together before they are stored."""
    return rows_at_once() * subgroup.size >= 4 * _radix()


def _word(element: Any, word: u32) -> Any:
    words = words_of(element)
    chosen = words[0]
    for index, other in enumerate(words):
        chosen = other if word == index else chosen
    return chosen


def _digit(element: Any, digit: _Digit) -> Any:
    return raw_shift_right(_word(element, digit.word) - digit.least, digit.shift) & digit.mask


def _rows(array: Any, first: u32) -> Any:
    """Lanes past the end get the last element."""
    return tabulated(
        lambda row: load_at(array, min(position(first, row), u32(len(array) - 1))), rows_at_once()
    )


@task(scope="subgroup")
async def _survey(keys: Any, word: u32) -> tuple[u32, u32, u32]:
    """The least and the greatest word, and how many low bits are the same as in the first."""
    reference = _word(load_at(keys, 0), word)
    least, greatest, differing = reference, reference, u32(0)
    for first in steps_over(keys, rows_at_once()):
        for key in _rows(keys, first):
            bits = _word(key, word)
            least, greatest, differing = min(least, bits), max(greatest, bits), differing | bits ^ reference
    return subgroup.min(least), subgroup.max(greatest), subgroup.min(_trailing_zeros(differing))


def _trailing_zeros(bits: u32) -> Any:
    return bit_count32(~bits & bits - 1)


def _merged(a: tuple[u32, u32, u32], b: tuple[u32, u32, u32]) -> tuple[u32, u32, u32]:
    return min(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2], _trailing_zeros(a[0] ^ b[0]))


def _flip(value: Any, bit: Any) -> Any:
    """With `^`, it turns the ballot of that bit into the lanes that agree with `value` there."""
    return (u32(value) >> bit & 1) - 1


def _lane_flips() -> Any:
    return tabulated(lambda bit: _flip(subgroup.lane, bit), _lane_bits())


def _kept_for(numbers: Any, digit: u32) -> Any:
    """A lane keeps the numbers of the digits whose low bits are its own index."""
    found = u32(0)
    for own in static_range(len(numbers)):
        kept = shuffle(numbers[own], digit % subgroup.size)
        found = kept if digit // subgroup.size == own else found
    return found


def _tally(counts: Any, flips: Any, digit: u32, is_element: bool) -> Any:
    """Counts a row's digits. Gives the count of this lane's digit that stood before its element."""
    votes = tabulated(lambda bit: (*subgroup.ballot(digit & 1 << bit != 0),), _digit_bits())
    elements, keeper = (*subgroup.ballot(is_element),), digit % subgroup.size
    before = _kept_for(counts, digit)
    for word in static_range((subgroup.size + 31) // 32):
        mine = elements[word]
        for bit, flip in enumerate(flips):
            mine &= votes[bit][word] ^ flip
        for own in static_range(len(counts)):
            lanes = mine
            for bit, vote in enumerate(votes[len(flips) :]):
                lanes &= vote[word] if own >> bit & 1 else ~vote[word]
            counts[own] += bit_count32(lanes)
        peers = shuffle(mine, keeper)
        for bit in static_range(len(flips), len(votes)):
            peers &= votes[bit][word] ^ _flip(digit, bit)
        before += bit_count32(peers & (u32(1) << u32(min(max(subgroup.lane - 32 * word, 0), 32))) - 1)
    return before


def _row_in_table(own: int, blocks: int) -> int:
    """The table of counts has a row for each value of the digit, and a column for each block."""
    return (own * subgroup.size + subgroup.lane) * blocks


@task(scope="subgroup")
async def _count(keys: Any, digit: _Digit, table: Array[u32], block: int, blocks: int) -> None:
    counts, flips = local(u32, _digits_of_a_lane()), _lane_flips()
    ahead = _rows(keys, u32(0))
    for first in steps_over(keys, rows_at_once()):
        rows, ahead = ahead, _rows(keys, following(first))
        for row, key in enumerate(rows):
            _tally(counts, flips, _digit(key, digit), position(first, row) < u32(len(keys)))
    for own in static_range(len(counts)):
        store_at(table, _row_in_table(own, blocks) + block, counts[own])


@task(scope="subgroup")
async def _move(
    keys: Any, moved: Any, order: Any, digit: _Digit, table: Array[u32], block: int, blocks: int
) -> None:
    """The table's rows have been scanned.

    For an argsort, `order` has the block's indices, the array that they move to, and the block's start. If it has no
    indices yet, they count from that start.
    """
    places, flips, smaller = local(u32, _digits_of_a_lane()), _lane_flips(), u32(0)
    for own in static_range(len(places)):
        total = load_at(table, _row_in_table(own, blocks) + blocks - 1)
        earlier = load_at(table, _row_in_table(own, blocks) + block - 1) if block else u32(0)
        places[own] = smaller + subgroup.exclusive_sum(total) + earlier
        smaller += subgroup.sum(total)
    ahead, shifts = _rows(keys, u32(0)), local(u32, _digits_of_a_lane())
    if order is not None:
        indices_ahead = _indices(order[0], order[2], u32(0))
    for first in steps_over(keys, rows_at_once()):
        rows, ahead = ahead, _rows(keys, following(first))
        if order is not None:
            indices, indices_ahead = indices_ahead, _indices(order[0], order[2], following(first))
        if _sorts_rows():
            ranks = _ranks(rows, first, len(keys), digit, flips, places, shifts)
            rows = permuted(rows, ranks)
            if order is not None:
                indices = permuted(indices, ranks)
        for row, key in enumerate(rows):
            is_element = position(first, row) < u32(len(keys))
            if _sorts_rows():
                place = _kept_for(shifts, _digit(key, digit)) + position(u32(0), row)
            else:
                place = _tally(places, flips, _digit(key, digit), is_element)
            # A place can be too large only if another task is changing the keys.
            if is_element & (place < u32(len(moved))):
                store_at(moved, place, key)
                if order is not None:
                    store_at(order[1], place, indices[row])


def _ranks(rows: Any, first: u32, length: int, digit: _Digit, flips: Any, places: Any, shifts: Any) -> Any:
    """Each element's position once these rows are sorted by the digit. Lanes past the end stay last.

    It moves `places` past the rows, and sets `shifts` to what lies between a digit's ranks and its places.
    """
    counts, starts, smaller = local(u32, len(places)), local(u32, len(places)), u32(0)
    digits = tabulated(
        lambda row: _digit(rows[row], digit) if position(first, row) < u32(length) else u32(_radix() - 1),
        len(rows),
    )
    among_equals = tabulated(lambda row: _tally(counts, flips, digits[row], True), len(rows))
    for own in static_range(len(places)):
        starts[own] = smaller + subgroup.exclusive_sum(counts[own])
        smaller = subgroup.broadcast(starts[own] + counts[own], subgroup.size - 1)
        shifts[own] = places[own] - starts[own]
        places[own] += counts[own]
    return tabulated(lambda row: _kept_for(starts, digits[row]) + among_equals[row], len(rows))


def _indices(known: Any, start: int, first: u32) -> Any:
    if len(known) == 0:
        return tabulated(lambda row: u32(start) + position(first, row), rows_at_once())
    rows = _rows(known, first)
    return tabulated(lambda row: u32(rows[row]), rows_at_once())


async def _sort_by(digit: _Digit, keys: Any, moved: Any, order: Any, table: Any, size: int) -> None:
    blocks = len(table) // _radix()

    def count(block: int) -> Any:
        return _count(block_of(keys, block, size), digit, table, block, blocks)

    def scan_row(row: Any) -> Any:
        return scan(row, row, u32(0), u32(0))

    def move(block: int) -> Any:
        indices = None if order is None else (block_of(order[0], block, size), order[1], block * size)
        return _move(block_of(keys, block, size), moved, indices, digit, table, block, blocks)

    if blocks == 1:
        await count(0)
        await move(0)
    else:
        await each(count(block) for block in range(blocks))
        await each(scan_row(block_of(table, value, blocks)) for value in range(_radix()))
        await each(move(block) for block in range(blocks))


async def _radix_sort(keys: Any, order: Any) -> None:
    """The passes go to spare arrays and back, so their number is made even.

    An argsort reads `keys` only until its first pass, which does not write `order`. So the two may overlap.
    """
    size = block_length(len(keys), _MOST_BLOCKS, rows_at_once())
    blocks = block_count(len(keys), size)
    table = spare(u32, _radix() * blocks)
    source, target = keys, spare(keys, len(keys))
    after_next = keys if order is None else spare(keys, len(keys))
    if order is not None:
        indices, moved_indices = order, spare(order, len(order))
    passes = 0
    for word in reversed(range(u32(word_count(keys)))):
        least, greatest, shift = await _survey(source[: size if blocks == 1 else 1], word)
        if blocks > 1:
            surveys = (least, greatest, shift)
            least, greatest, shift = await reduce(
                _merged, (_survey(block_of(source, block, size), word) for block in range(blocks)), surveys
            )
        end = bit_length32(greatest - least)
        while shift < end or (word == 0 and (passes % 2 == 1 or (passes == 0 and order is not None))):
            digit = _Digit(word, least, min(shift, 31), _radix() - 1 if shift < end else 0)
            both = None if order is None else (indices[: len(order) if passes else 0], moved_indices)
            await _sort_by(digit, source, target, both, table, size)
            source, target, after_next = target, after_next, target
            if order is not None:
                indices, moved_indices = moved_indices, indices
            shift, passes = shift + _digit_bits(), passes + 1


@task
async def sort(a: Any) -> None:
    if len(a) > _FEW:
        await _radix_sort(a, None)
        return
    for end in range(1, len(a)):
        item, place = load_at(a, end), end
        while place > 0 and words_of(item) < words_of(other := load_at(a, place - 1)):
            store_at(a, place, other)
            place -= 1
        store_at(a, place, item)


@task
async def argsort(keys: Any, order: Any) -> None:
    if len(keys) > _FEW or (len(keys) > 0 and may_overlap(order, keys)):
        await _radix_sort(keys, order)
        return
    for index, key in enumerate(keys):
        place = 0
        for other_index, other in enumerate(keys):
            place += (words_of(other), other_index) < (words_of(key), index)
        store_at(order, min(place, len(order) - 1), index)

"""A flat table that holds a dict's numbers while a long range does nothing to the dict but add to them.

In the dict, a sum takes a walk down the trie with a fence at each level, and a new key holds up its whole subgroup.
In a tally, either takes one slot. The new keys then enter the dict together, so that all lanes share the wait.
`passes.tallies` finds such ranges, and has their parent call `begin` and `end`.

Invariants:
- A tally begins and ends under a task that is alone with the dict. The start and the end of the range order all of it,
  so no atomic here orders anything. In between, the dict is used only through `number_for`.
- A slot's key changes only from 0, and a key is tried in a fixed series of slots. So a key has one slot, or else finds
  all of them taken every time. Its number is in that slot, or else in the dict.
- A new key takes its position in the dict's list when it takes its slot, so the dict keeps its order. That place is
  filled only by `end`.
"""

from typing import Any, NamedTuple

from vkasync.frontend.intrinsics import multiply_high, words_at
from vkasync.lang.functions import atomic_add, atomic_cas, atomic_load, each, static_range
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32, u64
from vkasync.shaders.allocations import clear_together
from vkasync.shaders.containers import tables, values
from vkasync.shaders.containers.blocks import give_back, let_refer, take, take_spare
from vkasync.shaders.containers.layout import (
    DEPTH_SHIFT,
    IS_ENTRY,
    TRIE_BITS,
    Access,
    Entry,
    Header,
    handle_in,
)
from vkasync.shaders.heap import address_of, can_spare, class_of, words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.state import TUNING

_PROBES = 16
_NO_SLOT = 0xFFFFFFFF
_VACANT = 0x9E3779B9  # keys are kept XORed with this, so that the one which cannot have a slot is a rare one


class Shape(NamedTuple):
    """A slot is a key and then a number, in halves of equal size."""

    key_words: u32
    number_words: u32

    def half(self) -> u32:
        return max(self.key_words, self.number_words)


class Tally(NamedTuple):
    """Its block has the slots, the count of those that are taken, and a ticket of two words for each of those.

    A ticket has the slot, and either the link to the key's entry or the position of a new key.
    """

    handle: u32  # of the dict
    block: u32  # or 0
    slots: u32
    shape: Shape

    def key_at(self, slot: u32) -> u32:
        return 2 * slot * self.shape.half()

    def number_at(self, slot: u32) -> u32:
        return self.key_at(slot) + self.shape.half()

    def count_at(self) -> u32:
        return self.key_at(self.slots)

    def ticket_at(self, ticket: u32) -> u32:
        return self.count_at() + 2 + 2 * ticket


def _tally_of(handle: u32, shape: Shape) -> Tally:
    return Tally(handle, words_of(handle)[Header.TALLY], words_of(handle)[Header.TALLY_SLOTS], shape)


def _claim(tally: Tally, key: Any) -> tuple[u32, bool]:
    """The key's slot, or `_NO_SLOT`. Also says whether it has just been taken, and so needs a ticket."""
    low, high = address_of(tally.block)
    if len(key) == 1:
        keys, kept = words_at(low, high), key[0] ^ _VACANT
    else:
        keys, kept = words_at(low, high, u64), u64(key[1]) << 32 | u64(key[0] ^ _VACANT)
    found, is_new, scrambled = u32(_NO_SLOT), False, tables.mixed(key)
    if kept != 0:
        for _ in range(u32(_PROBES)):
            place = tally.key_at(slot := multiply_high(scrambled, tally.slots)) // len(key)
            if (held := atomic_load(keys, place)) == 0:
                held = atomic_cas(keys, place, 0, kept)
            if (held == 0) | (held == kept):
                found, is_new = slot, held == 0
                break
            scrambled = (scrambled + 1) * 0x9E3779B1
    return found, is_new


def _write_ticket(tally: Tally, slot: u32, home: u32) -> None:
    words = words_of(tally.block)
    first = tally.ticket_at(atomic_add(words, tally.count_at(), 1))
    words[first], words[first + 1] = slot, home


async def number_for(c: Access, matches: Any, number: Any, key: Any) -> tuple[u32, u32, bool]:
    """The address of the key's number. The caller adds to it, unless this says that it has started out as `number`."""
    block, word, is_added = u32(0), u32(Entry.VALUE), False
    if c.tallied and (tally := _tally_of(c.handle, Shape(u32(len(key)), u32(len(number))))).block != 0:
        slot, is_new = _claim(tally, key)
        if is_new:
            _write_ticket(tally, slot, atomic_add(words_of(c.handle), Header.LENGTH, 1))
        if slot != _NO_SLOT:
            block, word = tally.block, tally.number_at(slot)
    if block == 0:
        block, is_added = await tables.find_or_add(c, tables.mixed(key), matches, number + key, False)
    return *values.address_in(block, word), is_added


def _shared(handle: u32) -> Access:
    """Nobody reads the length of a dict that has a tally."""
    return tables.as_list(handle, False, False)


def _read(block: u32, first: u32, count: u32) -> Any:
    return tuple(words_of(block)[first + word] for word in static_range(count))


def _write(block: u32, first: u32, words: Any) -> None:
    for offset, word in enumerate(words):
        words_of(block)[first + u32(offset)] = word


@task
async def begin(handle: u32, sums: u32, shape: Const[Shape]) -> None:
    """Gives the dict a tally for about so many sums, if one that is worth having fits in the memory to spare."""
    header, slot_words = words_of(handle), 2 * shape.half() + 2  # with its ticket
    if header[Header.TALLY] | header[Header.FROZEN] != 0:  # the range may be given one dict twice
        return
    size_class, length = class_of(min(2 * sums, TUNING.most_tally_slots) * slot_words), header[Header.LENGTH]
    while size_class != 0 and not can_spare(size_class):
        size_class -= 1
    slots = ((u32(GRANULE) << size_class) - 2) // slot_words
    if slots < max(2 * length, TUNING.fewest_tallied_items) or (block := take_spare(size_class)) == 0:
        return
    tally = Tally(handle, block, slots, shape)
    await clear_together(block, tally.count_at() + 1)
    words_of(handle)[Header.TALLY], words_of(handle)[Header.TALLY_SLOTS] = block, slots
    await each(_move_in(Tally(handle, block, slots, shape), position) for position in range(length))


async def _move_in(tally: Tally, position: u32) -> None:
    key_words, number_words = tally.shape
    if (entry := tables.entry_at(_shared(tally.handle), position)) != 0:
        if (slot := _claim(tally, _read(entry, Entry.VALUE + number_words, key_words))[0]) != _NO_SLOT:
            _write_ticket(tally, slot, entry | IS_ENTRY)
            _write(tally.block, tally.number_at(slot), _read(entry, u32(Entry.VALUE), number_words))


@task
async def end(handle: u32, shape: Const[Shape]) -> None:
    if (block := words_of(handle)[Header.TALLY]) != 0:
        await _renew_shortcuts(handle)
        tickets = words_of(block)[_tally_of(handle, shape).count_at()]
        await each(_move_out(_tally_of(handle, shape), ticket) for ticket in range(tickets))
        words_of(handle)[Header.TALLY] = 0
        give_back(block)


async def _renew_shortcuts(handle: u32) -> None:
    """One of the lanes that add the keys would take longer to clear the table than all take for the rest."""
    depth, old = tables.shortcut_depth(words_of(handle)[Header.LENGTH]), words_of(handle)[Header.SHORTCUTS]
    if depth > old >> DEPTH_SHIFT:
        table = await take(words := u32(1) << TRIE_BITS * depth, False)
        await clear_together(table, words)
        let_refer(table)
        words_of(handle)[Header.SHORTCUTS] = table | depth << DEPTH_SHIFT
        if old != 0:
            give_back(handle_in(old))


async def _move_out(tally: Tally, ticket: u32) -> None:
    slot, home = _read(tally.block, tally.ticket_at(ticket), u32(2))
    first, *rest = _read(tally.block, tally.key_at(slot), tally.shape.key_words)
    key, number = (
        (first ^ _VACANT, *rest),
        _read(tally.block, tally.number_at(slot), tally.shape.number_words),
    )
    if home & IS_ENTRY:
        _write(handle_in(home), u32(Entry.VALUE), number)
    else:
        await tables.add_missing(_shared(tally.handle), tables.mixed(key), number + key, home)

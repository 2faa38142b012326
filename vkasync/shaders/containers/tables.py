"""A dict or a set that any number of tasks can add to at once, and none of them waits.

It is a hash trie: a node has a slot for each value of three bits of the hash, from the top bits down. It grows by one
small block at a time, so nothing is ever moved or rehashed. A large one has a table of shortcuts to the nodes at some
depth, which lookups fill in, so that a lookup takes about four loads at any size. The list of entries keeps the order.
Tasks that update it together look in its `index` first.

Invariants:
- An entry is complete before a link to it is published, and its key never changes. Publishing is the moment at which
  the key is added.
- While tasks add concurrently, a slot changes only from 0 to an entry, or from an entry to a node that holds that
  entry. Entries with one hash form a chain, which grows only at its end. So two tasks that add equal keys compete for
  one slot, and the loser then finds the winner's entry.
- An entry takes its place in the list just after it is published. Meanwhile another task can find it, and add further
  keys, which then come before it. Taking the place first would leave a hole for each task that loses the race.
- Nodes are removed only all at once, so a shortcut stays right.
- Removing is no concurrent operation. It frees memory only in a task that is alone, so a race meets no freed block. It
  fails, and does not wait, if it meets another removal or what a race has left.
- The list's last place is no hole. If there are holes, `FRONT` tells the first place that is none.
"""

from typing import Any, NamedTuple

from vkasync.frontend.intrinsics import acquire, raw_shift_left, raw_shift_right, release
from vkasync.lang.functions import atomic_load, atomic_or, atomic_store
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.containers import index, lists, writers
from vkasync.shaders.containers.blocks import give_back, let_refer, publish, take, take_inline
from vkasync.shaders.containers.layout import (
    DEPTH_SHIFT,
    FRONT,
    IS_ENTRY,
    TRIE_BITS,
    Access,
    Entry,
    Header,
    handle_in,
)
from vkasync.shaders.heap import words_of
from vkasync.shaders.state import TUNING

_SLOTS = 1 << TRIE_BITS
_TOP_BITS = 32 - TRIE_BITS
_IN_CHAIN = 64
_LAST_DEPTH = 7  # of shortcuts
_MOST_FREED_IF_SHARED = 256
_MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B)  # odd, so that no two keys of one word have the same hash


class Place(NamedTuple):
    """A slot that holds a link."""

    block: u32
    slot: u32
    used: u32  # bits of the hash that lead to it, or `_IN_CHAIN` for an entry's `NEXT`


def mixed(words: Any) -> u32:
    """The hash of a key with these words. Its top bits are the best mixed, and the trie takes those first."""
    hashed = u32(0)
    for word in words:
        hashed = (hashed ^ word) * _MULTIPLIERS[0]
        hashed ^= hashed >> 15
    return hashed * _MULTIPLIERS[1]


def _follow(c: Access, block: u32, slot: u32) -> u32:
    if c.contended:
        link = atomic_load(words_of(block), slot)
        acquire()  # pairs with the release in `publish`, and with those in `_chain_for`
        return link
    return words_of(block)[slot]


def _is_node(link: u32) -> bool:
    return link - 1 < IS_ENTRY - 1


def _slot_for(hashed: u32, used: u32) -> u32:
    """In a node that comes after so many bits of the hash. Two hashes part before all are used."""
    return raw_shift_left(hashed, used) >> _TOP_BITS


def _chain_for(c: Access, hashed: u32) -> tuple[u32, Place]:
    """The link to the first entry with that hash, or 0. Also where the search ended."""
    shortcuts, link = _follow(c, c.handle, Header.SHORTCUTS), u32(0)
    skipped = TRIE_BITS * (shortcuts >> DEPTH_SHIFT)
    prefix, used = raw_shift_right(hashed >> 1, 31 - skipped), skipped
    if shortcuts != 0:  # lookups fill these in even where nothing is added, so they are always atomic
        link = atomic_load(words_of(handle_in(shortcuts)), prefix)
        if c.contended:
            acquire()  # pairs with the release below
    is_missing, block, slot = (link == 0) & (shortcuts != 0), c.handle, u32(Header.ROOT)
    if link == 0:
        link, used = _follow(c, block, slot), 0
    while _is_node(link):
        if is_missing & (used == skipped):
            if c.contended:
                release()
            atomic_store(words_of(handle_in(shortcuts)), prefix, link)
        block, slot, used = link, _slot_for(hashed, used), used + TRIE_BITS
        link = _follow(c, block, slot)
    if link != 0 and words_of(handle_in(link))[Entry.HASH] != hashed:
        link = 0
    return link, Place(block, slot, used)


def _in_chain(c: Access, link: u32, place: Place, matches: Any) -> tuple[u32, Place]:
    """The entry that `matches`, or 0. In that case also where the search ended.

    `matches` is None for keys that differ only if their hashes do.
    """
    if matches is None:
        return handle_in(link), place
    while link != 0 and not matches(handle_in(link)):
        place = Place(handle_in(link), u32(Entry.NEXT), u32(_IN_CHAIN))
        link = _follow(c, place.block, place.slot)
    return handle_in(link), place


def find(c: Access, hashed: u32, matches: Any) -> u32:
    """The entry, or 0. It leaves the index out, which cannot tell that a key is missing."""
    link, place = _chain_for(c, hashed)
    return _in_chain(c, link, place, matches)[0]


async def find_or_add(c: Access, hashed: u32, matches: Any, contents: Any, refers: bool) -> tuple[u32, bool]:
    """The entry that `matches`, or else a new one with these words. Also says whether it is new."""
    while True:
        look = index.look_up(c, hashed)
        link, place = look.link, Place(0, 0, 0)
        if link == 0:
            link, place = _chain_for(c, hashed)
            if link != 0:
                await index.note(c, look, hashed, link)
        entry, place = _in_chain(c, link, place, matches)
        if entry != 0:
            return entry, False
        entry = _new_entry(hashed, contents, refers, u32(lists.NEXT_POSITION))
        if await _add(c.handle, entry, place, c.alone, c.watched):
            return entry, True


async def add_missing(c: Access, hashed: u32, contents: Any, position: u32) -> None:
    """For a key that no other task is adding. The caller has taken its position, and it holds no references."""
    while True:
        _, place = _in_chain(c, *_chain_for(c, hashed), lambda entry: False)
        if await _add(c.handle, _new_entry(hashed, contents, False, position), place, c.alone, c.watched):
            return


def _new_entry(hashed: u32, contents: Any, refers: bool, position: u32) -> u32:
    """The collector looks into it only if the contents hold references, since it would take many a key for a handle."""
    entry = take_inline(Entry.VALUE + len(contents), refers)
    words = words_of(entry)
    words[Entry.NEXT], words[Entry.HASH], words[Entry.POSITION], words[Entry.VERSION] = (
        0,
        hashed,
        ~position,
        0,
    )
    for offset, word in enumerate(contents):
        words[Entry.VALUE + offset] = word
    return entry


def as_list(handle: u32, alone: bool, watched: bool) -> Access:
    """For the tasks below, of which one copy serves all dicts and sets."""
    return Access(handle, 1, True, False, alone, not alone, watched, True, False)


@task
async def _add(handle: u32, entry: u32, place: Place, alone: bool, watched: bool) -> bool:
    """Links the entry at that place or below it. If another with its hash has come there, it gives the entry back."""
    c, hashed, (block, slot, used) = as_list(handle, alone, watched), words_of(entry)[Entry.HASH], place
    while True:
        link = _follow(c, block, slot)
        if link == 0:
            phase = writers.begin(c)
            if publish(block, slot, 0, entry | IS_ENTRY, alone) == 0:
                break
            writers.end(c, phase)
        elif _is_node(link):
            block, slot, used = link, _slot_for(hashed, used), used + TRIE_BITS
        elif (other := words_of(handle_in(link))[Entry.HASH]) == hashed:
            give_back(entry)
            return False
        else:
            node = take_inline(_SLOTS, True)
            words_of(node)[_slot_for(other, used)] = link
            if publish(block, slot, link, node, alone) != link:
                give_back(node)
    if used == _IN_CHAIN:
        let_refer(block)
    position = await lists.add_item(c, (entry,), ~words_of(entry)[Entry.POSITION], stands_once=True)
    words_of(entry)[Entry.POSITION] = ~position
    writers.end(c, phase)
    await _add_shortcuts(c, position)
    return True


def shortcut_depth(length: u32) -> u32:
    """For a list of that length, or 0 if it needs no shortcuts. It grows past twice each power of eight."""
    depth = min(u32(((max(length, 3) - 1) // 4).bit_length()) // TRIE_BITS, _LAST_DEPTH)
    return depth if depth >= TUNING.first_shortcut_depth else 0


async def _add_shortcuts(c: Access, position: u32) -> None:
    """The one task whose position calls for the next table makes it. Nobody needs it, so nobody waits."""
    depth = shortcut_depth(position + 1)
    if (depth != 0) & (position == u32(2) << TRIE_BITS * depth):
        table = u32(0)
        while (old := _follow(c, c.handle, Header.SHORTCUTS)) >> DEPTH_SHIFT < depth:
            table = table or await take(u32(1) << TRIE_BITS * depth, True)
            publish(c.handle, Header.SHORTCUTS, old, table | depth << DEPTH_SHIFT, c.alone)


async def length(c: Access) -> u32:
    """Of the list, with its holes. It counts every key that this task can have seen."""
    if c.contended:
        await writers.outwait(c.handle)
    return await lists.length(c)


def entry_at(c: Access, position: u32) -> u32:
    """0 for a hole."""
    low, high, first, exists = lists.place(c, position)
    return lists.read(low, high, first) if exists else 0


def _list_at(c: Access, position: u32, entry: u32) -> None:
    low, high, first, exists = lists.place(c, position)
    if exists:
        lists.write(low, high, first, (entry,))


@task
async def remove(handle: u32, entry: u32, alone: bool) -> bool:
    """Says whether it could."""
    c, header = as_list(handle, alone, False), words_of(handle)
    before = header[FRONT] if alone else atomic_or(header, FRONT, 1)
    if not alone:
        if before & 1:
            return False
        acquire()  # pairs with the release below
    front = before >> 1 if header[Header.SKIPPED] != 0 else u32(0)
    is_done = await _remove(handle, entry, alone)
    if header[Header.SKIPPED] == 0:
        front = u32(0)
    while front < header[Header.LENGTH] and entry_at(c, front) == 0:
        front += 1
    if not alone:
        release()
    atomic_store(header, FRONT, front << 1)
    return is_done


def first_place(handle: u32) -> u32:
    header = words_of(handle)
    return atomic_load(header, FRONT) >> 1 if header[Header.SKIPPED] != 0 else u32(0)


async def _remove(handle: u32, entry: u32, alone: bool) -> bool:
    c, header, words = as_list(handle, alone, False), words_of(handle), words_of(entry)
    block, slot, route, position = handle, u32(Header.ROOT), words[Entry.HASH], ~words[Entry.POSITION]
    if position >= header[Header.LENGTH] or entry_at(c, position) != entry:
        return False
    while (link := words_of(block)[slot]) != entry | IS_ENTRY:
        if link == 0:
            return False
        block, slot, route = handle_in(link), route >> _TOP_BITS if _is_node(link) else 0, route << TRIE_BITS
    words_of(block)[slot] = words[Entry.NEXT]
    index.forget(handle, words[Entry.HASH], link, alone)
    _list_at(c, position, 0)
    count, holes = header[Header.LENGTH], header[Header.SKIPPED] + 1
    while count != 0 and entry_at(c, count - 1) == 0:
        count, holes = count - 1, max(holes, 1) - 1
    header[Header.SKIPPED], header[Header.REMOVALS] = holes, header[Header.REMOVALS] + 1
    lists.shorten(c, count)
    if alone:
        give_back(entry)
    if 2 * holes > count:
        await without_holes(handle, count, alone, True)
    return True


@task
async def without_holes(handle: u32, count: u32, alone: bool, in_place: bool) -> u32:
    """Closes the holes among the list's first `count` places, or makes a copy without them. Gives that list."""
    c, target, kept = as_list(handle, alone, False), handle, u32(0)
    if not in_place:
        target = await lists.create()
        await lists.allot(as_list(target, True, False), count)
    for position in range(count):
        if (entry := entry_at(c, position)) != 0:
            if in_place:
                _list_at(c, position, 0)
                words_of(entry)[Entry.POSITION] = ~kept
            _list_at(as_list(target, alone, False), kept, entry)
            kept += 1
    lists.shorten(as_list(target, alone, False), kept)
    words_of(target)[Header.SKIPPED] = 0
    return target


@task
async def clear(handle: u32, alone: bool) -> None:
    c, header = as_list(handle, alone, False), words_of(handle)
    for position in range(header[Header.LENGTH]):
        _list_at(c, position, 0)
    if alone:
        await _free_trie(header[Header.ROOT])
    header[Header.ROOT], header[Header.SHORTCUTS], header[Header.SKIPPED] = 0, 0, 0
    header[Header.REMOVALS] += header[Header.LENGTH]
    index.drop(handle, alone)
    lists.shorten(c, 0)


@task
async def free(handle: u32) -> None:
    """What many lanes have built is left to the collector, since one lane would take far longer to free it."""
    header = words_of(handle)
    if (header[Header.TREE] == 0) | (header[Header.LENGTH] <= _MOST_FREED_IF_SHARED):
        await _free_trie(header[Header.ROOT])
    if (shortcuts := header[Header.SHORTCUTS]) != 0:
        give_back(handle_in(shortcuts))
    index.drop(handle, True)
    lists.free(handle)


@task
async def _free_trie(link: u32) -> None:
    """The nodes that have slots left to visit form a stack, through their first slots."""
    stack, node, slot = u32(0), u32(0), u32(_SLOTS)
    while (link | stack | node) != 0:
        done = u32(0)
        if link != 0:
            block = handle_in(link)
            following = words_of(block)[0]  # a node's first slot, or an entry's NEXT
            if _is_node(link):
                words_of(block)[0], stack = stack, block
            else:
                done = block
            link = following
        elif slot < _SLOTS:
            link, slot = words_of(node)[slot], slot + 1
        elif node != 0:
            done, node = node, 0
        else:
            node, slot, stack = stack, 1, words_of(stack)[0]
        if done != 0:
            give_back(done)

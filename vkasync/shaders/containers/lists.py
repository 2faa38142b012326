"""A list that any number of tasks can append to at once, and none of them waits.

The first items lie in one array. A task that is alone with the list doubles that array when it is full. Other tasks
cannot move it, so they put further items in a radix tree of small blocks. Each task makes the nodes that it lacks, and
of several that made the same one, all but the first give theirs back. Small blocks keep that waste small.

Invariants:
- An append takes its position with one atomic add. Items are read and written with plain accesses, which `writers`
  or the end of a join orders.
- The array changes only under a task that is alone, and only while there is no tree. A link of the tree changes only
  from 0. Neither shrinks. So no race can make a position that was ever below the length lead outside the list.
- The length rises only by an append, so after any race every position below it has a place.
- Where items hold references, a place that holds no item holds zeros or an earlier item.
"""

from typing import Any

from vkasync.frontend.intrinsics import acquire, bit_length32, raw_shift_left, words_at
from vkasync.lang.functions import atomic_add, atomic_load, atomic_min, atomic_store
from vkasync.lang.task import task
from vkasync.lang.types import u32
from vkasync.shaders.containers import writers
from vkasync.shaders.containers.blocks import give_back, publish, take, take_inline
from vkasync.shaders.containers.layout import (
    FIRST_BLOCK_WORDS,
    HEADER_WORDS,
    MOST_WORDS,
    TREE_BITS,
    Access,
    Header,
    leaf_bits,
)
from vkasync.shaders.heap import address_of, class_of, words_of
from vkasync.shaders.layout import GRANULE

NEXT_POSITION = 0xFFFFFFFF
_FIRST_ROOM = FIRST_BLOCK_WORDS - HEADER_WORDS
_MOST_FORESEEN_WORDS = 1 << 18
_MOST_LINKS = 8  # from the header to a leaf


@task
async def create() -> u32:
    handle = await take(FIRST_BLOCK_WORDS, True)
    header, (low, high) = words_of(handle), address_of(handle)
    start = low + 4 * HEADER_WORDS
    header[Header.LOW], header[Header.HIGH], header[Header.ROOM] = start, high + u32(start < low), _FIRST_ROOM
    return handle


@task
async def create_again(spare: u32, before: u32) -> u32:
    """An empty list for a place that may have made some already. Either handle may be 0.

    `spare` is one of those that nothing refers to, and is used again. If tasks outgrew `before` together, the new list
    has room for twice its items. So the lists that a loop of phases fills, such as the frontiers of a search, seldom
    need a tree or an allocation.
    """
    handle = spare
    if spare != 0 and words_of(spare)[Header.TREE] != 0:
        free(spare)
        handle = 0
    if handle == 0:
        handle = await create()
    header = words_of(handle)
    header[Header.LENGTH], header[Header.SKIPPED] = 0, 0
    if before != 0:  # these loads order nothing, as any values will do
        words = header[Header.SHARED_WORDS] = atomic_load(words_of(before), Header.SHARED_WORDS)
        room = 2 * min(atomic_load(words_of(before), Header.LENGTH) * words, _MOST_FORESEEN_WORDS)
        if room > header[Header.ROOM]:
            await _move(handle, room, 0, False)
    return handle


def free(handle: u32) -> None:
    """Leaves a tree to the collector, since one lane would take far longer to free it than many took to make it."""
    if (block := words_of(handle)[Header.BLOCK]) != 0:
        give_back(block)
    give_back(handle)


def adopt(handle: u32, low: u32, high: u32, first: u32, count: u32, words: u32) -> None:
    """Makes a new list hold the items that start `first` words past an address outside the heap."""
    header, start = words_of(handle), low + 4 * first
    header[Header.LOW], header[Header.HIGH] = start, high + u32(start < low)
    header[Header.ROOM], header[Header.LENGTH] = count * words, count


def field(handle: u32, which: u32) -> u32:
    return words_of(handle)[which]


def set_field(handle: u32, which: u32, value: u32) -> None:
    words_of(handle)[which] = value


@task
async def _move(handle: u32, least: u32, used: u32, refers: bool) -> None:
    """Moves the `used` words to an array of `least` words or more."""
    room = u32(GRANULE) << class_of(min(least, MOST_WORDS))
    block = await take(room, refers)
    header = words_of(handle)
    source, target = words_at(header[Header.LOW], header[Header.HIGH]), words_of(block)
    for word in range(used):
        target[word] = source[word]
    if (old := header[Header.BLOCK]) != 0:
        give_back(old)
    header[Header.LOW], header[Header.HIGH] = address_of(block)
    header[Header.ROOM], header[Header.BLOCK] = room, block


async def allot(c: Access, count: u32) -> None:
    """Gives a list that is new and empty that length. The caller writes the items."""
    if count > _FIRST_ROOM // c.words:
        await _move(c.handle, min(count, MOST_WORDS // c.words + 1) * c.words, 0, c.refers)
    words_of(c.handle)[Header.LENGTH] = count


async def length(c: Access) -> u32:
    """The items below it are complete, and this task may read them."""
    if c.contended:
        count = atomic_load(words_of(c.handle), Header.LENGTH)
        await writers.outwait(c.handle)
        return count
    return words_of(c.handle)[Header.LENGTH]


def _route(leaf: u32) -> tuple[u32, u32]:
    """How many links lead from the header to that leaf, and the slots of all but the first, from the top bits down.

    The tree's top node has a slot for each count of digits, so small trees are shallow and none is ever rebuilt.
    """
    digits = (bit_length32(leaf | 1) + TREE_BITS - 1) // TREE_BITS
    return digits + 2, raw_shift_left(leaf, 32 - TREE_BITS * digits)


def _next_slot(link: u32, links: u32, route: u32) -> tuple[u32, u32]:
    """The slot that follows the link with that number, and what is left of the route."""
    return (links - 2, route) if link == 0 else (route >> 32 - TREE_BITS, route << TREE_BITS)


def _in_leaf(c: Access, leaf: u32, position: u32) -> tuple[u32, u32, u32]:
    low, high = address_of(leaf)
    return low, high, (position & (u32(1) << leaf_bits(c.words)) - 1) * c.words


def place(c: Access, position: u32) -> tuple[u32, u32, u32, bool]:
    """An address, the item's first word from there, and whether it exists. Only a race can make that false."""
    header = words_of(c.handle)
    low, high, first, exists = header[Header.LOW], header[Header.HIGH], position * c.words, True
    if c.scattered:
        if position >= header[Header.ROOM] // c.words:
            (links, route), node, slot = _route(position >> leaf_bits(c.words)), c.handle, u32(Header.TREE)
            for link in range(u32(_MOST_LINKS)):
                if (link == links) | (node == 0):
                    break
                node = words_of(node)[slot]  # the length has ordered this load after the link's one change
                slot, route = _next_slot(link, links, route)
            (low, high, first), exists = _in_leaf(c, node, position), node != 0
    elif c.shifted:
        exists = position < header[Header.ROOM] // c.words
    return low, high, first, exists


@task
async def _make_leaf(handle: u32, position: u32, words: u32, refers: bool) -> u32:
    return _leaf(handle, position, words, refers)


def _leaf(handle: u32, position: u32, words: u32, refers: bool) -> u32:
    (links, route), node, slot = _route(position >> leaf_bits(words)), handle, u32(Header.TREE)
    for link in range(links):
        child = atomic_load(words_of(node), slot)
        if child == 0:
            if (link == 0) & (not refers):
                atomic_store(words_of(handle), Header.SHARED_WORDS, words)  # for `create_again`
            is_leaf = link == links - 1
            made = take_inline(
                words << leaf_bits(words) if is_leaf else 1 << TREE_BITS, refers | (not is_leaf)
            )
            child = publish(node, slot, 0, made, False)
            if child == 0:
                child = made
            else:
                give_back(made)
        acquire()  # pairs with the release in `publish`
        node, (slot, route) = child, _next_slot(link, links, route)
    return node


async def add_item(c: Access, item: Any, position: u32 = NEXT_POSITION, stands_once: bool = False) -> u32:
    """Appends those words, and gives their position. The caller has counted itself among the `writers`.

    With a `position`, it fills one that a task has taken by adding to the length.
    A caller that `stands_once` in the program gets its own code for the tree, which saves it two steps.
    """
    header, leaf = words_of(c.handle), u32(0)
    if c.alone:
        position = header[Header.LENGTH]
        header[Header.LENGTH] = position + 1
    elif position == NEXT_POSITION:
        position = atomic_add(header, Header.LENGTH, 1)  # carries the release in `writers.begin`
    if position >= header[Header.ROOM] // c.words:
        if c.alone and not (c.scattered and header[Header.TREE] != 0):
            await _move(c.handle, (position + 1) * c.words, position * c.words, c.refers)
        elif stands_once:
            leaf = _leaf(c.handle, position, c.words, c.refers)
        else:
            leaf = await _make_leaf(c.handle, position, c.words, c.refers)
    header = words_of(c.handle)
    low, high, first = header[Header.LOW], header[Header.HIGH], position * c.words
    if c.scattered:
        if leaf != 0:
            low, high, first = _in_leaf(c, leaf, position)
    write(low, high, first, item)
    return position


async def append(c: Access, item: Any) -> None:
    phase = writers.begin(c)
    await add_item(c, item)
    writers.end(c, phase)


async def fill(c: Access, count: u32, items: Any) -> None:
    """Gives a list that is new and empty the words of so many items."""
    await allot(c, count)
    header = words_of(c.handle)
    write(header[Header.LOW], header[Header.HIGH], 0, items)


def read(low: u32, high: u32, word: u32) -> u32:
    return words_at(low, high)[word]


def write(low: u32, high: u32, first: u32, item: Any) -> None:
    for offset, word in enumerate(item):
        words_at(low, high)[first + offset] = word


def wipe(c: Access, start: u32, stop: u32) -> None:
    for position in range(start, stop):
        low, high, first, exists = place(c, position)
        if exists:
            for word in range(c.words):
                words_at(low, high)[first + word] = 0


def shorten(c: Access, count: u32) -> None:
    """The caller has wiped the places past `count`, if the items hold references."""
    if c.alone:
        words_of(c.handle)[Header.LENGTH] = min(words_of(c.handle)[Header.LENGTH], count)
    else:
        atomic_min(words_of(c.handle), Header.LENGTH, count)  # orders nothing

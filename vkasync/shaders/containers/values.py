"""Reads and replaces the value of a dict's entry, such that no task sees a mixture of two values.

A number is one atomic. Any other value is guarded by the entry's version, as in a sequence lock.

Invariants:
- A writer makes the version odd, stores the words and makes it even again, with no suspension in between.
- A writer that finds the version odd does not wait. It drops its value, which counts as written just before the other
  writer's. Nobody can tell, since no read succeeds until that one is done.
- A reader tries again until it has read the words under one even version. It pauses as `writers` describes.
"""

from typing import Any

from vkasync.frontend.intrinsics import acquire, atomic_add_release, release
from vkasync.lang.functions import atomic_load, atomic_or, atomic_store
from vkasync.lang.types import u32
from vkasync.shaders.containers.layout import Access, Entry
from vkasync.shaders.containers.writers import pause
from vkasync.shaders.heap import address_of, words_of


def address_in(block: u32, word: u32 = Entry.VALUE) -> tuple[u32, u32]:
    low, high = address_of(block)
    start = low + 4 * word
    return start, high + u32(start < low)


def read_number(c: Access, cell: Any) -> Any:
    return atomic_load(cell, 0) if c.contended else cell[0]


def write_number(c: Access, cell: Any, value: Any) -> None:
    if c.contended:
        atomic_store(cell, 0, value)
    else:
        cell[0] = value


def read(c: Access, entry: u32, gather: Any) -> Any:
    """`gather(f)` gives the tuple of `f(offset)` for each of the value's words."""
    if c.contended:
        looks = u32(0)
        while True:
            words = words_of(entry)
            version = atomic_load(words, Entry.VERSION)
            acquire()  # pairs with the last release in `write`
            value = gather(lambda offset: atomic_load(words_of(entry), Entry.VALUE + offset))
            acquire()  # pairs with the first release in `write`
            if (version % 2 == 0) & (atomic_load(words, Entry.VERSION) == version):
                return value
            looks = pause(looks)
    return gather(lambda offset: words_of(entry)[Entry.VALUE + offset])


def write(c: Access, entry: u32, value: Any) -> None:
    words = words_of(entry)
    if not c.contended:
        for offset, word in enumerate(value):
            words[Entry.VALUE + offset] = word
    elif atomic_or(words, Entry.VERSION, 1) % 2 == 0:
        acquire()  # pairs with the last release of the writer before
        release()
        for offset, word in enumerate(value):
            atomic_store(words, Entry.VALUE + offset, word)
        atomic_add_release(words, Entry.VERSION, 1)

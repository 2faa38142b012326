"""What a case does when it need not wait. The caller holds the port's guard.

Invariants:
- Live receivers wait only while the buffer is empty, and live senders only while it is full.
- An item goes straight to the receiver that it wakes, so a newcomer cannot take it first.
"""

from typing import Any

from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.sync.layout import BUFFER, ITEM, WAS_CLOSED, Node, Port, Record
from vkasync.shaders.sync.parking import notify
from vkasync.shaders.sync.ports import is_closed
from vkasync.shaders.sync.wait_list import claim_first, owner_of, remove


def _copy(to: Any, to_start: u32, source: Any, start: u32, count: u32) -> None:
    for word in range(count):
        to[to_start + word] = source[start + word]


def transfer(port: u32, node: u32, sending: bool) -> u32:
    """Sends or receives. Gives `node`, with WAS_CLOSED if that is why, or 0 if it would have to wait."""
    words, closed = words_of(port), is_closed(port)
    count, oldest = words[Port.COUNT], words[Port.OLDEST]
    capacity, size = words[Port.CAPACITY], words[Port.ITEM_WORDS]
    if sending and closed:
        return node | WAS_CLOSED
    peer = claim_first(port, Port.RECEIVERS if sending else Port.SENDERS)
    sender, receiver = (node, peer) if sending else (peer, node)
    takes = receiver != 0 and count != 0
    if peer == 0 and not (count < capacity if sending else takes):
        return node | WAS_CLOSED if closed else 0

    if receiver != 0:
        source, start = (words, BUFFER + oldest * size) if takes else (words_of(sender), u32(ITEM))
        _copy(words_of(receiver), ITEM, source, start, size)
    puts = sender != 0 and (takes or receiver == 0)
    if puts:
        newest = oldest + count - (capacity if oldest + count >= capacity else 0)
        _copy(words, BUFFER + newest * size, words_of(sender), ITEM, size)
    if takes:
        words[Port.OLDEST] = oldest + 1 if oldest + 1 < capacity else 0
    words[Port.COUNT] = count + u32(puts) - u32(takes)
    if peer != 0:
        notify(owner_of(peer))
    return node


def arrive(port: u32, node: u32) -> u32:
    """At a barrier. The last to come wakes the others, and each gets its index as its item."""
    words = words_of(port)
    if words[Port.WAITING] + 1 >= words[Port.CAPACITY]:
        _drop_dead(port)
    if words[Port.WAITING] + 1 < words[Port.CAPACITY]:
        return 0
    index = u32(0)
    while (other := claim_first(port, Port.RECEIVERS)) != 0:
        words_of(other)[ITEM] = index
        index += 1
        notify(owner_of(other))
    words_of(node)[ITEM] = index
    return node


def _drop_dead(port: u32) -> None:
    """Tasks that were cancelled while they waited do not count as parties."""
    node: u32 = words_of(port)[Port.RECEIVERS]
    for _ in range(words_of(port)[Port.WAITING]):
        following = words_of(node)[Node.NEXT]
        if atomic_load(words_of(owner_of(node)), Record.CLAIM) != 0:
            remove(port, node)
        node = following

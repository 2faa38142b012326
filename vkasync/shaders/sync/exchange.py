"""What a case does when it need not wait. The caller holds the port's guard.

Invariants:
- Live receivers wait only while the buffer is empty, and live senders only while it is full.
- An item goes straight to the receiver that it wakes, so a newcomer cannot take it first.
"""

from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.sync.layout import BUFFER, ITEM, WAS_CLOSED, Node, Port, Record
from vkasync.shaders.sync.parking import notify
from vkasync.shaders.sync.ports import is_closed
from vkasync.shaders.sync.wait_list import claim, claim_first, owner_of, remove


def transfer(port: u32, node: u32, sending: bool) -> u32:
    """Sends or receives. Gives `node`, with WAS_CLOSED if that is why, or 0 if it would have to wait."""
    while True:  # as `claim_first`, but all the loads are in flight together, and no frame has to save them
        words, closed = words_of(port), is_closed(port)
        count, oldest = words[Port.COUNT], words[Port.OLDEST]
        capacity, size = words[Port.CAPACITY], words[Port.ITEM_WORDS]
        peer: u32 = words[Port.RECEIVERS if sending else Port.SENDERS]
        if (peer == 0) | (sending & closed):
            break
        remove(port, peer)
        if claim(peer, 0):
            break
    sender, receiver = (node, peer) if sending else (peer, node)
    takes = (receiver != 0) & (count != 0)
    puts = (sender != 0) & (takes | (receiver == 0))
    is_ready = (peer != 0) | (count < capacity if sending else takes)
    if (sending & closed) | (not is_ready):
        return node | WAS_CLOSED if closed else 0

    if takes:
        words[Port.OLDEST] = oldest + 1 if oldest + 1 < capacity else 0
    words[Port.COUNT] = count + u32(puts) - u32(takes)
    newest = oldest + count - (capacity if oldest + count >= capacity else 0)
    take_at, put_at = BUFFER + oldest * size if takes else 0, BUFFER + newest * size if puts else 0
    while size != 0:
        size -= 1
        _move_word(port, *((node, peer) if sending else (peer, node)), take_at, put_at, size)
    if peer != 0:
        notify(owner_of(peer))
    return node


def _move_word(port: u32, sender: u32, receiver: u32, take_at: u32, put_at: u32, word: u32) -> None:
    """The places in the buffer are 0 if they are not used. In a full buffer they are the same."""
    sent = words_of(sender)[ITEM + word] if sender != 0 else 0
    if receiver != 0:
        words_of(receiver)[ITEM + word] = words_of(port)[take_at + word] if take_at != 0 else sent
    if put_at != 0:
        words_of(port)[put_at + word] = sent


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

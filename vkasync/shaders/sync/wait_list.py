"""The one wait list: a ring of nodes, first in, first out. The caller holds the port's guard.

Invariants:
- A task may have nodes on several ports. Whoever swaps its CLAIM from 0 decides its wait, once and for all, and
  only then moves an item and wakes it. A cancellation competes for the same word, so it never swallows an item
  or a wake-up.
- A node whose task has been claimed elsewhere is dead, and whoever finds it drops it. The task takes every
  losing port's guard before it goes on, so nobody can still be looking at its nodes.
"""

from vkasync.lang.functions import atomic_cas
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.sync.layout import Kind, Node, Port, Record


def _list_of(node: u32) -> u32:
    return Port.SENDERS if words_of(node)[Node.KIND] == Kind.SEND else Port.RECEIVERS


def append(port: u32, node: u32) -> None:
    words, own, which = words_of(port), words_of(node), _list_of(node)
    first: u32 = words[which]
    words[Port.WAITING] += 1
    if first == 0:
        own[Node.PREVIOUS], own[Node.NEXT], words[which] = node, node, node
    else:
        last = words_of(first)[Node.PREVIOUS]
        own[Node.PREVIOUS], own[Node.NEXT] = last, first
        words_of(last)[Node.NEXT], words_of(first)[Node.PREVIOUS] = node, node


def add_only_receiver(port: u32, node: u32) -> None:
    """As `append`, where nobody else waits."""
    words_of(node)[Node.PREVIOUS], words_of(node)[Node.NEXT] = node, node
    words_of(port)[Port.RECEIVERS], words_of(port)[Port.WAITING] = node, 1


def remove(port: u32, node: u32) -> None:
    words, own, which = words_of(port), words_of(node), _list_of(node)
    previous, following, first = own[Node.PREVIOUS], own[Node.NEXT], words[which]
    words[Port.WAITING] -= 1
    words_of(previous)[Node.NEXT], words_of(following)[Node.PREVIOUS] = following, previous
    own[Node.NEXT] = 0
    if first == node:
        words[which] = 0 if following == node else following


def owner_of(node: u32) -> u32:
    return words_of(node)[Node.OWNER]


def claim(node: u32, flags: u32) -> bool:
    """It orders nothing: the guard has ordered the node, and `notify` will order the item."""
    return atomic_cas(words_of(owner_of(node)), Record.CLAIM, 0, node | flags) == 0


def claim_first(port: u32, which: u32) -> u32:
    """Removes and claims the first live node of a list. Gives it, or 0."""
    while (node := words_of(port)[which]) != 0:
        remove(port, node)
        if claim(node, 0):
            break
    return node

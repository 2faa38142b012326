"""The wait for one of several cases, of which every blocking operation is an instance.

Invariants:
- A task takes the guards of all its cases in order, tries the cases, and joins the wait lists only if none is ready.
  Nobody can see it until it releases those guards. So pairing two selects changes only one word, the other's CLAIM.
- It also tests and joins its signals, its cancel scope among them, before it releases the guards. So a signal that
  fires before an item is sent wins over that item.
- Whoever closes a signal takes no channel's guard, so the order of guards has no cycle.
"""

from typing import Any, NamedTuple

from vkasync.ir.tasks import CANCELLED, CLOSED
from vkasync.lang.functions import atomic_load
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync import exchange, ports, wait_list
from vkasync.shaders.sync.guard import lock, lone_receiver, take_lone_receiver, unlock
from vkasync.shaders.sync.layout import DIRECT, EMPTY, ITEM, WAS_CLOSED, Kind, Node, Port, Record
from vkasync.shaders.sync.parking import make_ready, notify, park_visibly


class Uses(NamedTuple):
    """Which code a wait needs."""

    several: bool
    transfers: bool
    barrier: bool
    signals: bool
    scope: bool  # with `several`, the scope may still be 0

    def is_lone_transfer(self) -> bool:
        return self.transfers and not (self.several or self.scope)


class Operation(NamedTuple):
    port: u32
    kind: u32


class Nodes(NamedTuple):
    """The nodes of a wait's cases. Loops go over them with `while`, which needs less of a frame than a range."""

    record: u32
    stride: u32
    end: u32  # where the scope's node is, if there is one

    def first(self) -> u32:
        return self.record + 1


def set_case(record: u32, node: u32, kind: u32, port: u32, item: Any) -> None:
    words = words_of(node)
    words[Node.NEXT], words[Node.OWNER], words[Node.PORT], words[Node.KIND] = 0, record, port, kind
    for index, word in enumerate(item):
        words[ITEM + index] = word


def item_word(node: u32, index: u32) -> u32:
    return words_of(node)[ITEM + index]


def hand_to_lone_receiver(port: u32, item: Any) -> bool:
    """The fast path of a send. It needs no release: the receiver is among this lane's woken tasks now."""
    guard = take_lone_receiver(port)
    if guard > EMPTY:
        words = words_of(lone_receiver(guard))
        receiver = words[Record.TASK]
        for index, word in enumerate(item):
            words[GRANULE + ITEM + index] = word
        words[Record.CLAIM] = lone_receiver(guard) + 1
        make_ready(receiver, guard & DIRECT != 0)
    return guard > EMPTY


def lone_status(record: u32) -> u32:
    """For the caller of a `wait` that a direct handoff may have stood in for."""
    words = words_of(record)
    words[Record.MARK] = 0
    return CLOSED if words[Record.CLAIM] & WAS_CLOSED else 0


def _is_signal(node: u32, uses: Uses) -> bool:
    return uses.signals and (not uses.transfers or words_of(node)[Node.KIND] == Kind.WATCH)


def _next_guard(nodes: Nodes, after: u32, uses: Uses) -> u32:
    """The least port above `after` whose guard a case needs, or 0."""
    least, node = u32(0), nodes.first()
    while node != nodes.end:
        port = words_of(node)[Node.PORT]
        if (port > after) & ((least == 0) | (port < least)) & (not _is_signal(node, uses)):
            least = port
        node += nodes.stride
    return least


def _attempt(node: u32, first: Operation, uses: Uses) -> u32:
    port, kind = Operation(words_of(node)[Node.PORT], words_of(node)[Node.KIND]) if uses.several else first
    if uses.barrier:
        return exchange.arrive(port, node)
    if _is_signal(node, uses):
        return node if ports.is_set(port) else 0
    return exchange.transfer(port, node, kind == Kind.SEND)


async def _unlock_port(port: u32) -> None:
    words = words_of(port)
    await unlock(port, words[Port.COUNT] | words[Port.WAITING] | words[Port.CLOSED] == 0)


async def _guards(nodes: Nodes, first: Operation, uses: Uses, action: Any) -> None:
    if uses.several:
        port = u32(0)
        while (port := _next_guard(nodes, port, uses)) != 0:
            await action(port)
    elif not uses.signals:
        await action(first.port)


@task
async def wait(
    record: u32, first: Operation, site: u32, cases: u32, granules: u32, scope: u32, uses: Const[Uses]
) -> tuple[u32, u32]:
    """Gives the status (0, CLOSED or CANCELLED) and the winner's node. `granules` is the size of a node.

    `first` repeats the first node, which saves reading it back where it is the only one. `direct_handoff` relies on the
    order of the parameters up to `site`. A lone transfer also leaves its outcome in CLAIM, for `lone_status`.
    """
    stride = granules if uses.several or uses.scope else u32(1)
    nodes = Nodes(record, stride, record + 1 + (cases * stride if uses.several else stride))
    await _guards(nodes, first, uses, lock)
    in_scope = uses.scope and (not uses.several or scope != 0)
    cancelled = in_scope and ports.has_fired(scope)
    outcome = nodes.end if cancelled else _first_ready(nodes, first, uses)
    if outcome == 0:
        words_of(record)[Record.CLAIM], words_of(record)[Record.SITE] = 0, site
        if uses.is_lone_transfer() and _would_wait_alone(first):
            await park_visibly(record, is_lone=True)
            if (outcome := words_of(record)[Record.CLAIM]) != 0:
                return CLOSED if outcome & WAS_CLOSED else 0, record + 1
        words_of(record)[Record.TASK] = 0
        if in_scope:
            set_case(record, nodes.end, Kind.WATCH, scope, ())
        if uses.several or uses.scope:
            node = nodes.first()
            while node < nodes.end + u32(in_scope):
                await _enlist(node, first, uses)
                node += stride
        else:
            await _enlist(nodes.first(), first, uses)
    await _guards(nodes, first, uses, _unlock_port)

    if outcome == 0:
        await park_visibly(record)
        outcome = atomic_load(words_of(record), Record.CLAIM)  # others may still fail to claim it
        if uses.several or uses.scope:
            await _withdraw_losers(nodes.first(), stride, nodes.end + u32(in_scope), outcome)
    elif uses.is_lone_transfer():
        words_of(record)[Record.CLAIM] = outcome
    winner = outcome & ~u32(WAS_CLOSED)
    if uses.scope and winner == nodes.end:
        return CANCELLED, 0
    return CLOSED if outcome != winner and not _is_signal(winner, uses) else 0, winner


def _would_wait_alone(only: Operation) -> bool:
    words = words_of(only.port)
    return (only.kind == Kind.RECEIVE) & (words[Port.WAITING] | words[Port.GUARD_QUEUE] == 0)


def _first_ready(nodes: Nodes, first: Operation, uses: Uses) -> u32:
    node = nodes.first()
    if not uses.several:
        return _attempt(node, first, uses)
    while (outcome := _attempt(node, first, uses)) == 0 and node + nodes.stride != nodes.end:
        node += nodes.stride
    if uses.signals and outcome != 0 and _is_signal(node, uses):
        # No guard holds signals still: one that was passed over may have fired before the winner did.
        while node != nodes.first():
            node -= nodes.stride
            if _is_signal(node, uses) and ports.has_fired(words_of(node)[Node.PORT]):
                outcome = node
    return outcome


async def _enlist(node: u32, first: Operation, uses: Uses) -> None:
    if (uses.signals or uses.scope) and words_of(node)[Node.KIND] == Kind.WATCH:
        if await ports.watch(node) and wait_list.claim(node, 0):
            notify(wait_list.owner_of(node))
    elif uses.transfers or uses.barrier:
        wait_list.append(words_of(node)[Node.PORT] if uses.several else first.port, node)


async def _withdraw_losers(node: u32, stride: u32, end: u32, outcome: u32) -> None:
    while True:
        node += stride if node == outcome & ~u32(WAS_CLOSED) else 0
        if node >= end:
            return
        await ports.withdraw(node)
        node += stride


@task
async def release_semaphore(port: u32) -> bool:
    """Releases a lock or semaphore. Gives False if it was full, as an unlocked lock is."""
    if hand_to_lone_receiver(port, ()):
        return True
    await lock(port)
    words = words_of(port)
    waiter = wait_list.claim_first(port, Port.RECEIVERS)
    accepted = waiter != 0 or words[Port.COUNT] < words[Port.CAPACITY]
    if waiter != 0:
        notify(wait_list.owner_of(waiter))
    elif accepted:
        words[Port.COUNT] += 1
    await unlock(port)
    return accepted

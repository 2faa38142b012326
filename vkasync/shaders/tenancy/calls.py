"""What tasks run to talk to the host. These are inlined, each into a lane task.

Invariants:
- The host answers each question exactly once, also one that has been cancelled, and the asker stays until then.
  So a reply never reaches a record that has been freed.
- A host channel is an ordinary port of capacity 0, with a pump at its other end. `link` is the pump's way to the
  host; see `frontend.host.host_channels`. A pump asks the host ahead of its tasks, so the host may have to recall
  the items or the room that it has been given.
"""

from asyncio import CancelledError
from typing import Any

from vkasync.frontend.intrinsics import release
from vkasync.ir.machine import cpu
from vkasync.lang.errors import ChannelClosed
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync import wait_list
from vkasync.shaders.sync.guard import lock, unlock
from vkasync.shaders.sync.layout import Port, Record
from vkasync.shaders.sync.parking import notify, park
from vkasync.shaders.tenancy import outbox
from vkasync.shaders.tenancy.layout import Topic
from vkasync.shaders.tenancy.tenant_accounts import served

_RECALLED = Port.OLDEST  # a pump's port has no buffer; BRANCHES would not do, since closing may seal it


def tell(topic: u32, record: u32, words: Any) -> None:
    while not outbox.admits(u32(len(words))):
        cpu.fuel = 0  # suspends until the next dispatch
    release()  # the host may read this task's arrays, and pairs it with the acquire in `entries`
    outbox.post(topic, served.tenant, record, words)


def ask(topic: u32, record: u32, words: Any) -> None:
    words_of(record)[Record.TASK] = 0
    tell(topic, record, words)


async def await_reply(record: u32) -> None:
    await park(record)


async def announce_reply(record: u32, replied: Any) -> None:
    await park(record)
    replied.set()


async def pass_on_cancellation(record: u32, replied: Any) -> None:
    try:
        await replied.wait()
    except CancelledError:
        tell(Topic.CANCEL, record, ())


def reply_word(start: Any, index: u32) -> u32:
    record, offset = start
    return words_of(record)[GRANULE + offset + index]


async def _was_recalled(handle: u32) -> bool:
    """Whether `recall_when_asked` ended the pump's last wait. Waking the pump has ordered the flag."""
    if words_of(handle)[_RECALLED] == 0:
        return False
    await lock(handle)  # every transfer reads the word under the guard
    words_of(handle)[_RECALLED] = 0
    await unlock(handle)
    return True


async def pump_in(port: Any, handle: u32, link: Any) -> None:
    try:
        while True:
            record = await link.take(handle)
            count = reply_word((record, u32(0)), 0)
            if count == 0:
                break
            for index in range(count):
                await port.send(link.item(record, index))
                if await _was_recalled(handle):
                    link.recalled()
                    break
                link.taken()
        port.close()
    except ChannelClosed:
        link.close()


async def pump_out(port: Any, handle: u32, link: Any) -> None:
    try:
        while True:
            room = reply_word((await link.reserve(handle), u32(0)), 0)
            if room == 0:
                break
            for _ in range(room):
                item = await port.recv()
                if await _was_recalled(handle):
                    link.recalled()
                    break
                link.put(item)
    except ChannelClosed:
        link.close()


async def recall_when_asked(handle: u32, watch: Any, pumps: u32) -> None:
    """Ends the pump's wait as a task would, but moves no item. If the pump is not waiting, the host asks again."""
    while reply_word((await watch(handle), u32(0)), 0) != 0:
        await lock(handle)
        if (node := wait_list.claim_first(handle, pumps)) != 0:
            words_of(handle)[_RECALLED] = 1
            notify(wait_list.owner_of(node))
        await unlock(handle)


async def watch_pump_in(port: Any, handle: u32, link: Any) -> None:
    await recall_when_asked(handle, link.watch_items, Port.SENDERS)


async def watch_pump_out(port: Any, handle: u32, link: Any) -> None:
    await recall_when_asked(handle, link.watch_room, Port.RECEIVERS)
    port.close()

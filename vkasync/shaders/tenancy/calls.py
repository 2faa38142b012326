"""What tasks run to talk to the host. These are inlined, each into a lane task.

Invariants:
- The host answers each question exactly once, also one that has been cancelled, and the asker stays until then.
  So a reply never reaches a record that has been freed.
- A host channel is an ordinary port of capacity 0, with a pump at its other end. `link` is the pump's way to the
  host; see `frontend.host_channels`.
"""

from asyncio import CancelledError
from typing import Any

from vkasync.frontend.intrinsics import release
from vkasync.lang.errors import ChannelClosed
from vkasync.lang.types import u32
from vkasync.passes.machine import cpu
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync.layout import Record
from vkasync.shaders.sync.parking import park
from vkasync.shaders.tenancy import outbox
from vkasync.shaders.tenancy.layout import Topic
from vkasync.shaders.tenancy.tenant_accounts import served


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


async def pump_in(port: Any, link: Any) -> None:
    try:
        while True:
            record = await link.take()
            count = reply_word((record, u32(0)), 0)
            if count == 0:
                break
            for index in range(count):
                await port.send(link.item(record, index))
                link.taken()
        port.close()
    except ChannelClosed:
        link.close()


async def pump_out(port: Any, link: Any) -> None:
    try:
        while True:
            room = reply_word((await link.reserve(), u32(0)), 0)
            if room == 0:
                break
            for _ in range(room):
                link.put(await port.recv())
    except ChannelClosed:
        link.close()


async def close_with_host(port: Any, link: Any) -> None:
    await link.watch()
    port.close()

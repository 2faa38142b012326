"""Operations on a port that never wait for an item or for room."""

from vkasync.ir.tasks import CLOSED
from vkasync.lang.task import task
from vkasync.lang.types import Const, u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.sync import exchange
from vkasync.shaders.sync.guard import lock, unlock
from vkasync.shaders.sync.layout import WAS_CLOSED, Port

DONE = 4  # an outcome beside CLOSED and 0, which says that it would have had to wait


@task
async def try_transfer(port: u32, node: u32, sending: Const[bool]) -> u32:
    await lock(port)
    outcome = exchange.transfer(port, node, sending)
    await unlock(port)
    return 0 if outcome == 0 else CLOSED if outcome & WAS_CLOSED else DONE


@task
async def count(port: u32) -> u32:
    await lock(port)
    items: u32 = words_of(port)[Port.COUNT]
    await unlock(port)
    return items

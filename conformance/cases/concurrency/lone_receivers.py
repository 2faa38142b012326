"""A channel may be freed as soon as its one item has passed, whichever worker its receiver went to sleep on."""

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect
from vkasync.conformance.cases.concurrency.common import dawdle
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import MANY, SLICED


@va.task
async def party(channel: va.Channel[int], receives: bool, sends: bool) -> int:
    """The bystanders end first, so going to sleep is the last thing that the receiver's worker does."""
    if receives or sends:
        await dawdle(4 if receives else 16)
    if sends:
        await channel.send(5)
    return await channel.recv() if receives else 0


@program
@va.task
async def one_item_a_channel(channels: int, parties: int) -> int:
    total = 0
    for _ in range(channels):
        channel = va.Channel[int](0)
        total += await va.sum(party(channel, i == 0, i == parties - 1) for i in range(parties))
    return total


@case(MANY, SLICED)
def channel_is_freed_after_its_receiver_wakes(bench: Bench) -> None:
    if bench.kind == "cpu":
        raise Skip("a CPU orders these accesses whatever the program says")
    channels = bench.size(2, 0, 200)
    expect(bench.run(one_item_a_channel(channels, 3 * bench.width)), 5 * channels, "the sum of the items")

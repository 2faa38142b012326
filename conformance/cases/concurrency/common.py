"""What the modules of this group share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from vkasync.conformance.bench import Bench

Cells = va.Array[int]
Root = Callable[[int, Cells, int, int], va.Call[None]]


def findings(bench: Bench, root: Root, mode: int, length: int, n: int = 0, m: int = 0) -> NDArray[np.int32]:
    """What the program leaves in that many zeroed cells."""
    cells = np.zeros(length, np.int32)
    bench.run(root(mode, cells, n, m))
    return cells


def dawdling(bench: Bench) -> int:
    """A number of yields, which moves one side of a race."""
    return int(bench.random.integers(4))


@va.task
async def dawdle(yields: int) -> None:
    for _ in range(yields):
        await va.yield_now()


@va.task
async def until(cells: Cells, index: int, least: int) -> None:
    while va.atomic_load(cells, index) < least:
        await va.yield_now()


@va.task
async def produce(channel: va.Channel[int], count: int) -> None:
    for item in range(count):
        await channel.send(item)
    channel.close()

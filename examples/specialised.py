"""Warp specialisation: one subgroup loads tiles, another computes on them, and a third stores them.

They pass the numbers of staging buffers round three channels, so loading runs ahead by as many tiles as there are
buffers. Nothing here depends on the subgroup's width. The result is each tile's running sum of squares.
"""

import argparse

import numpy as np

import vkasync as va

BUFFERS = 3
Floats = va.Array[va.f32]
Staging = va.Array2[va.f32]
Jobs = va.Channel[tuple[int, int, int]]  # a buffer, and the start and length of the tile in it


@va.task(scope="subgroup")
async def load(x: Floats, staging: Staging, free: va.Channel[int], loaded: Jobs) -> None:
    for start in range(0, len(x), staging.shape[1]):
        buffer, tile = await free.recv(), x[start : start + staging.shape[1]]
        staging[buffer, : len(tile)] = tile  # the lanes share the copying
        await loaded.send((buffer, start, len(tile)))  # once, and after every lane's writes
    loaded.close()


@va.task(scope="subgroup")
async def compute(staging: Staging, loaded: Jobs, computed: Jobs) -> None:
    async for buffer, start, length in loaded:
        carry = 0.0
        for first in range(0, length, va.subgroup.size):  # all lanes go round together, for the scan
            i = first + va.subgroup.lane
            value = staging[buffer, i] if i < length else 0.0
            running = carry + va.subgroup.inclusive_sum(value * value)
            if i < length:
                staging[buffer, i] = running
            carry = va.subgroup.broadcast(running, va.subgroup.size - 1)
        await computed.send((buffer, start, length))
    computed.close()


@va.task(scope="subgroup")
async def store(y: Floats, staging: Staging, computed: Jobs, free: va.Channel[int]) -> None:
    async for buffer, start, length in computed:
        y[start : start + length] = staging[buffer, :length]
        await free.send(buffer)


@va.task
async def pipeline(x: Floats, y: Floats, tile: int) -> None:
    staging = va.alloc(va.f32, BUFFERS * tile).reshape(BUFFERS, tile)
    free, loaded, computed = va.Channel[int](BUFFERS), Jobs(BUFFERS), Jobs(BUFFERS)
    for buffer in range(BUFFERS):
        await free.send(buffer)
    await va.join(
        load(x, staging, free, loaded), compute(staging, loaded, computed), store(y, staging, computed, free)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--tile", type=int, default=1000)
    options = parser.parse_args()
    if options.items < 1 or not 1 <= options.tile <= 1 << 20:
        parser.error("give at least one item, and a tile of 1 to 1,048,576")
    x = np.random.default_rng(0).integers(-3, 4, options.items).astype(np.float32)  # so that sums are exact
    y = np.zeros_like(x)
    va.run(pipeline(x, y, options.tile))
    tiles = np.split(x, range(options.tile, len(x), options.tile))
    if not np.array_equal(y, np.concatenate([np.cumsum(tile * tile) for tile in tiles])):
        raise SystemExit("the sums differ from NumPy's")
    print(f"{len(x):,} items in {len(tiles):,} tiles agree with NumPy")


if __name__ == "__main__":
    main()

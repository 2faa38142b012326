"""Rivals search all 32-bit keys for the one with a given hash. The first hit cancels the others."""

import argparse

import numpy as np

import vkasync as va

KEYS = 2**32


def scramble(key: va.u32) -> va.u32:
    """Each step can be undone, so no two keys have one hash."""
    mixed = (key ^ key >> 16) * 0x45D9F3B
    return mixed ^ mixed >> 16


@va.task
async def hash_of(key: va.u32) -> va.u32:
    return scramble(key)


@va.task
async def search(tried: va.Array[va.u32], wanted: va.u32) -> va.u32:
    hits, stride = va.Channel[va.u32](), va.u32(len(tried))

    async def rival(index: int) -> None:
        """Its loop has no `await`: cancellation arrives when it is preempted."""
        key = va.u32(index)
        while True:
            tried[index] += 1
            if scramble(key) == wanted:
                break
            key += stride
            if key < stride:  # it has wrapped round
                return
        await hits.send(key)

    async with va.TaskGroup() as group:
        for index in range(len(tried)):
            group.spawn(rival(index))
        found = await hits.recv()
        group.cancel()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--key", type=int, default=10_000_000, help="to hide; a larger one takes longer")
    parser.add_argument("--rivals", type=int, default=1024)
    options = parser.parse_args()
    if not 0 <= options.key < KEYS or options.rivals < 1:
        parser.error(f"a search needs a rival, and a key from 0 to {KEYS - 1:,}")
    tried = np.zeros(options.rivals, np.uint32)
    key = va.run(search(tried, va.run(hash_of(options.key))))
    print(f"found key {key:,} after trying {tried.sum(dtype=np.uint64):,} of {KEYS:,}")
    if key != options.key:
        raise SystemExit(f"the hidden key was {options.key:,}")
    print("that is the hidden key")


if __name__ == "__main__":
    main()

"""Cilksort: a merge sort whose halves are sorted in parallel, and whose merges are parallel too.

Every task is a subgroup task. Its lanes hold a block of keys in registers, key `row * size + lane` in that
lane's `row`, so they read and write memory side by side, and order the block with a bitonic network.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import vkasync as va

ROWS = 8  # of a block
PIECE = 32  # blocks that one task merges
LARGEST = 2**31 - 1  # pads a block


def key_at(keys: va.Array[int], index: int) -> int:
    return int(keys[index]) if index < len(keys) else LARGEST


def place_of(row: int) -> int:
    return row * va.subgroup.size + va.subgroup.lane


def store(block: va.Array[int], target: va.Array[int], start: int) -> None:
    for row in va.static_range(ROWS):
        if start + place_of(row) < len(target):
            target[start + place_of(row)] = block[row]


def order_runs(block: va.Array[int], levels: int) -> None:
    """Orders runs of `2**levels` keys, each of which rises and falls. Even runs will rise, and odd ones fall."""
    for level in va.static_range(levels - 1, -1, -1):
        for row in va.static_range(ROWS):
            if 1 << level < va.subgroup.size:
                other = va.subgroup.shuffle_xor(block[row], 1 << level)
                takes_less = (place_of(row) >> level ^ place_of(row) >> levels) & 1 == 0
                block[row] = min(block[row], other) if takes_less else max(block[row], other)
            elif row < (partner := row ^ (1 << level) // va.subgroup.size):
                less, more = min(block[row], block[partner]), max(block[row], block[partner])
                block[row], block[partner] = (
                    (more, less) if row * va.subgroup.size >> levels & 1 else (less, more)
                )


def taken_from_left(left: va.Array[int], right: va.Array[int], count: int) -> int:
    """How many of the `count` smallest keys are in `left`. Each lane tries one split of the range."""
    low, high = max(count - len(right), 0), min(count, len(left))
    while low < high:
        step = -((low - high) // va.subgroup.size)
        probe = low + (va.subgroup.lane + 1) * step - 1
        low += step * va.subgroup.count(probe < high and left[probe] <= right[count - 1 - probe])
        high = min(low + step - 1, high)
    return low


@va.task(scope="subgroup")
async def merge_piece(left: va.Array[int], right: va.Array[int], target: va.Array[int], start: int) -> None:
    block, size = va.local(int, ROWS), ROWS * va.subgroup.size
    i = taken_from_left(left, right, start)
    for done in range(start, min(start + PIECE * size, len(target)), size):
        # Against the right run's next keys in reverse, the lesser of each pair are the smallest of both.
        from_left, last = 0, done - i + size - 1
        for row in va.static_range(ROWS):
            a, b = key_at(left, i + place_of(row)), key_at(right, last - place_of(row))
            block[row], from_left = min(a, b), from_left + (a <= b)
        i += va.subgroup.sum(from_left)
        order_runs(block, (ROWS * va.subgroup.size).bit_length() - 1)
        store(block, target, done)


@va.task(scope="subgroup")
async def sort(source: va.Array[int], target: va.Array[int], spare: va.Array[int]) -> None:
    """Sorts `source` into `target`. The three are equally long, and `spare` is overwritten."""
    size = ROWS * va.subgroup.size
    if len(source) <= size:
        block = va.local(int, ROWS)
        for row in va.static_range(ROWS):
            block[row] = key_at(source, place_of(row))
        for levels in va.static_range(1, (ROWS * va.subgroup.size).bit_length()):
            order_runs(block, levels)
        store(block, target, 0)
        return
    half = (len(source) + size) // (2 * size) * size
    await va.join(
        sort(source[:half], spare[:half], target[:half]), sort(source[half:], spare[half:], target[half:])
    )
    await va.each(
        merge_piece(spare[:half], spare[half:], target, start)
        for start in range(0, len(target), PIECE * size)
    )


def random_keys(count: int) -> NDArray[np.int32]:
    return np.random.default_rng(0).integers(-LARGEST - 1, LARGEST, count, np.int32, endpoint=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1_000_000)
    if (count := parser.parse_args().count) < 0:
        parser.error("the count cannot be negative")
    keys, ordered = random_keys(count), np.zeros(count, np.int32)
    va.run(sort(keys, ordered, np.empty_like(keys)))
    if not np.array_equal(ordered, np.sort(keys)):
        raise SystemExit("the order differs from NumPy's")
    print(f"sorted {count:,} keys as NumPy does")


if __name__ == "__main__":
    main()

"""Cilksort: a merge sort whose halves are sorted in parallel, and whose merges are parallel too."""

import argparse

import numpy as np

import vkasync as va

LEAF = 32  # keys that one task sorts in registers
PIECE = 512  # keys that one task merges
LARGEST = 2**31 - 1


def sort_leaf(source: va.Array[int], target: va.Array[int]) -> None:
    """A bitonic network."""
    keys = va.local(int, LEAF)
    for i in va.static_range(LEAF):
        keys[i] = source[i] if i < len(source) else LARGEST
    for level in va.static_range(1, LEAF.bit_length()):
        for step in va.static_range(level):
            mask = (1 << level) - 1 if step == 0 else 1 << level - 1 - step
            for i in va.static_range(LEAF):
                if i < i ^ mask:
                    keys[i], keys[i ^ mask] = min(keys[i], keys[i ^ mask]), max(keys[i], keys[i ^ mask])
    for i in va.static_range(LEAF):
        if i < len(target):
            target[i] = keys[i]


def taken_from_left(left: va.Array[int], right: va.Array[int], count: int) -> int:
    """How many of the `count` smallest keys are in `left`."""
    low, high = max(count - len(right), 0), min(count, len(left))
    while low < high:
        middle = low + high >> 1
        if left[middle] <= right[count - 1 - middle]:
            low = middle + 1
        else:
            high = middle
    return low


@va.task
async def merge_piece(runs: va.Array[int], middle: int, target: va.Array[int], start: int) -> None:
    i = taken_from_left(runs[:middle], runs[middle:], start)
    j = middle + start - i
    a, b = runs[i] if i < middle else LARGEST, runs[j] if j < len(runs) else LARGEST
    for place in range(start, min(start + PIECE, len(target))):
        target[place] = min(a, b)
        from_left = a <= b
        i, j = i + from_left, j + (not from_left)
        following, end = (i, middle) if from_left else (j, len(runs))
        key = runs[following] if following < end else LARGEST
        a, b = (key, b) if from_left else (a, key)


@va.task
async def sort(source: va.Array[int], target: va.Array[int], spare: va.Array[int]) -> None:
    """Sorts `source` into `target`. The three are equally long, and `spare` is overwritten."""
    if len(source) <= LEAF:
        sort_leaf(source, target)
        return
    half = (len(source) + LEAF) // (2 * LEAF) * LEAF
    await va.join(
        sort(source[:half], spare[:half], target[:half]), sort(source[half:], spare[half:], target[half:])
    )
    await va.each(merge_piece(spare, half, target, start) for start in range(0, len(target), PIECE))


def random_keys(count: int) -> np.typing.NDArray[np.int32]:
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

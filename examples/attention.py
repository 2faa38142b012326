"""Causal flash attention in f16, over sequences of very different lengths that lie end to end with no padding.

A task takes a block of one head's queries through the keys before them. It keeps a running softmax, so the scores
never reach memory. Long sequences make more tasks and longer ones, and the scheduler evens that out.
"""

import argparse
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va

tile = va.tile


class Batch(NamedTuple):
    queries: va.Array3[va.f16]  # token, head, number
    keys: va.Array3[va.f16]
    values: va.Array3[va.f16]
    starts: va.Array[int]  # of each sequence, and last the number of tokens


def block() -> int:
    """So many queries meet so many keys at a time. Their scores and totals must fit in registers."""
    return 32 if va.subgroup.size >= 32 else 16


@va.task(scope="subgroup")
async def attend_block(
    q: va.Array2[va.f16],
    k: va.Array2[va.f16],
    v: va.Array2[va.f16],
    out: va.Array2[va.f16],
    first: int,
    size: va.Const[int],
) -> None:
    queries, (rows, columns) = tile.load(q, (first, 0), (block(), size)), tile.indices((block(), block()))
    top, weight = tile.full(va.f32, (block(), 1), -math.inf), tile.zeros(va.f32, (block(), 1))
    total = tile.zeros(va.f32, (block(), size))
    for key in range(0, first + block(), block()):
        scores = tile.map(
            lambda score, lead, gap: score * size**-0.5 if lead <= gap else -math.inf,
            queries @ tile.load(k, (key, 0), (block(), size)).T,
            columns - rows,
            first - key,
        )
        new_top = tile.map(max, top, scores.max(1))
        shares = tile.map(math.exp, scores - new_top).astype(va.f16)
        fading = tile.map(math.exp, top - new_top)
        top, weight = new_top, weight * fading + shares.sum(1)
        total = total * fading + shares @ tile.load(v, (key, 0), (block(), size))
    tile.store(out, (first, 0), total * (1 / weight))


def first_block(batch: Batch, sequence: int) -> int:
    """The blocks of all sequences are numbered in turn. This leaves room for each one's last, partial block."""
    return batch.starts[sequence] // block() + sequence


async def attend_numbered(batch: Batch, out: va.Array3[va.f16], number: int, head: int, size: int) -> None:
    sequence, after = 0, len(batch.starts) - 1
    while after - sequence > 1:
        middle = (sequence + after) // 2
        sequence, after = (middle, after) if first_block(batch, middle) <= number else (sequence, middle)
    start, end = batch.starts[sequence], batch.starts[after]
    first = (number - first_block(batch, sequence)) * block()
    if first < end - start:
        q, k, v = batch.queries[start:end, head], batch.keys[start:end, head], batch.values[start:end, head]
        await attend_block(q, k, v, out[start:end, head], first, size)


@va.task
async def attend(batch: Batch, out: va.Array3[va.f16], size: va.Const[int]) -> None:
    """`size` is that of a head, a multiple of 16. A sequence's last blocks have the most keys, so they start first."""
    heads, blocks = out.shape[1], first_block(batch, len(batch.starts) - 1)
    await va.each(
        attend_numbered(batch, out, n // heads, n % heads, size) for n in reversed(range(blocks * heads))
    )


def random_problem(sequences: int, longest: int, heads: int, size: int) -> Batch:
    lengths, random = np.geomspace(min(16, longest), longest, sequences).astype(int), np.random.default_rng(0)
    q, k, v = (
        random.standard_normal((lengths.sum(), heads, size), np.float32).astype(np.float16) for _ in "qkv"
    )
    return Batch(q, k, v, np.append(0, lengths.cumsum()).astype(np.int32))


def with_numpy(batch: Batch) -> NDArray[Any]:
    results = []
    for start, end in itertools.pairwise(batch.starts):
        q, k, v = (np.asarray(each[start:end], np.float32).swapaxes(0, 1) for each in batch[:3])
        scores = np.where(np.tri(end - start, dtype=bool), q @ k.swapaxes(1, 2) * q.shape[2] ** -0.5, -np.inf)
        shares = np.exp(scores - scores.max(2, keepdims=True))
        results.append((shares @ v / shares.sum(2, keepdims=True)).swapaxes(0, 1))
    return np.concatenate(results)


def agrees(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    return np.allclose(found, expected, rtol=0, atol=5e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"sequences": 16, "longest": 300, "heads": 2, "size": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if min(options.sequences, options.longest, options.heads) < 1 or options.size not in range(16, 257, 16):
        parser.error("the numbers must be positive, and the size a multiple of 16 up to 256")
    batch = random_problem(options.sequences, options.longest, options.heads, options.size)
    out = np.zeros(batch.queries.shape, np.float16)
    va.run(attend(batch, out, options.size))
    if not agrees(out, with_numpy(batch)):
        raise SystemExit("the output differs from NumPy's")
    print(f"{len(out):,} tokens in {options.sequences} sequences agree with NumPy")


if __name__ == "__main__":
    main()

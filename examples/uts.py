"""Unbalanced Tree Search (Olivier and others): counts the nodes of a tree that SHA-1 unfolds.

A node's children follow from its hash, so nobody can tell a subtree's size without walking it.
"""

import argparse
import hashlib
import math
import struct
from typing import NamedTuple

import vkasync as va


class Digest(NamedTuple):
    a: va.u32
    b: va.u32
    c: va.u32
    d: va.u32
    e: va.u32


def rotate(x: va.u32, by: int) -> va.u32:
    return x << by | x >> 32 - by


def child_digest(parent: Digest, index: int) -> Digest:
    """SHA-1 of the parent's 20 bytes and the index's four, which fit in one block."""
    w = va.local(va.u32, 16)
    w[0], w[1], w[2], w[3], w[4] = parent
    w[5], w[6], w[15] = va.u32(index), 0x80000000, 24 * 8
    start = Digest(0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)
    a, b, c, d, e = start
    for t in va.static_range(80):
        if t >= 16:
            w[t % 16] = rotate(w[(t - 3) % 16] ^ w[(t - 8) % 16] ^ w[(t - 14) % 16] ^ w[t % 16], 1)
        if t < 20:
            mixed = (b & c | ~b & d) + 0x5A827999
        elif t < 40:
            mixed = (b ^ c ^ d) + 0x6ED9EBA1
        elif t < 60:
            mixed = (b & c | b & d | c & d) + 0x8F1BBCDC
        else:
            mixed = (b ^ c ^ d) + 0xCA62C1D6
        a, b, c, d, e = rotate(a, 5) + mixed + e + w[t % 16], a, rotate(b, 30), c, d
    return Digest(start.a + a, start.b + b, start.c + c, start.d + d, start.e + e)


def draw(digest: Digest) -> int:
    """The node's random number, from 0 up to 2**31."""
    return int(digest.e & 0x7FFFFFFF)


# With a mean of four children, a geometric node has more than k when its draw reaches THRESHOLDS[k].
MEAN_CHILDREN = 4
THRESHOLDS = tuple(
    min(math.ceil((1 - (1 - 1 / (1 + MEAN_CHILDREN)) ** k) * 2**31), 2**31 - 1) for k in range(1, 101)
)


def geometric_children(digest: Digest) -> int:
    """Counts the thresholds that the draw reaches, ten at a time; few nodes get past the first ten."""
    count = 0
    for first in va.static_range(0, len(THRESHOLDS), 10):
        if draw(digest) >= THRESHOLDS[first]:
            count += sum(draw(digest) >= threshold for threshold in THRESHOLDS[first : first + 10])
    return count


@va.task
async def geometric(parent: Digest, index: int, levels_below: int) -> int:
    digest = child_digest(parent, index)
    if levels_below == 0:
        return 1
    return 1 + await va.sum(geometric(digest, i, levels_below - 1) for i in range(geometric_children(digest)))


@va.task
async def geometric_tree(root: Digest, depth: int) -> int:
    return 1 + await va.sum(geometric(root, i, depth - 1) for i in range(geometric_children(root)))


@va.task
async def binomial(parent: Digest, index: int, threshold: int, children: int) -> int:
    digest = child_digest(parent, index)
    if draw(digest) >= threshold:
        return 1
    return 1 + await va.sum(binomial(digest, i, threshold, children) for i in range(children))


@va.task
async def binomial_tree(root: Digest, root_children: int, threshold: int, children: int) -> int:
    return 1 + await va.sum(binomial(root, i, threshold, children) for i in range(root_children))


def root_digest(seed: int) -> Digest:
    return Digest(*struct.unpack(">5I", hashlib.sha1(bytes(16) + struct.pack(">I", seed)).digest()))


def binomial_call(seed: int, root_children: int, probability: float, children: int) -> va.Call[int]:
    return binomial_tree(root_digest(seed), root_children, math.ceil(probability * 2**31), children)


#: Each tree's call, and its published number of nodes.
TREES = {
    "T1": (geometric_tree(root_digest(19), 10), 4_130_071),
    "T1L": (geometric_tree(root_digest(29), 13), 102_181_082),
    "T3": (binomial_call(42, 2000, 0.124875, 8), 4_112_897),
    "T3L": (binomial_call(7, 2000, 0.200014, 5), 111_345_631),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", choices=TREES, nargs="?", default="T1")
    name = parser.parse_args().tree
    call, published = TREES[name]
    with va.Executor() as ex:
        print(f"{name}: {ex.run(call):,} nodes on {ex.device.name} (published: {published:,})")


if __name__ == "__main__":
    main()

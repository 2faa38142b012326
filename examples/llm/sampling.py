"""Chooses a token. One phase finds the *peak* of each group of logits, so that a single task can do the rest."""

import math
from typing import NamedTuple

import vkasync as va

tile = va.tile
GROUP = 512


class Sampling(NamedTuple):
    top_k: int  # 1 is greedy
    temperature: va.f32
    seed: int


def greatest(values: va.Array[va.f32], count: int) -> tuple[float, int]:
    """Among the first `count`, and where it first stands. The array's length is a multiple of 16."""
    top, at, (rows, columns) = -math.inf, 0, tile.indices((16, 16))
    for first in range(0, count, 256):
        places = rows * 16 + columns + first
        some = tile.load(values.reshape(-1, 16), (first // 16, 0), (16, 16))
        some = tile.map(
            lambda value, place: value if place < count and value > -math.inf else -math.inf, some, places
        )
        if (peak := some.max()) > top:
            top = peak
            at = tile.map(lambda value, place: place if value == peak else count, some, places).min()
    return top, at


def peak_of(logits: va.Array[va.f32], vocabulary: int, group: int) -> tuple[float, int]:
    top, at = greatest(logits[group * GROUP :], min(vocabulary - group * GROUP, GROUP))
    return top, group * GROUP + at


@va.task(scope="subgroup")
async def find_peak(logits: va.Array[va.f32], peaks: va.Array[va.f32], vocabulary: int, group: int) -> None:
    peaks[group] = peak_of(logits, vocabulary, group)[0]


def sample(
    logits: va.Array[va.f32], peaks: va.Array[va.f32], vocabulary: int, how: Sampling, position: int
) -> int:
    """Takes out the likeliest tokens in turn. The best after adding Gumbel noise is a draw from their softmax."""
    best, chosen = -math.inf, 0
    for turn in range(how.top_k):
        group = greatest(peaks, -(-vocabulary // GROUP))[1]
        logit, token = peak_of(logits, vocabulary, group)
        noise = -math.log(-math.log(va.random_f32(how.seed, (position, turn))))
        score = logit + how.temperature * noise
        if turn == 0 or score > best:
            best, chosen = score, token
        if turn + 1 < how.top_k:
            logits[token] = -math.inf
            peaks[group] = peak_of(logits, vocabulary, group)[0]
    return chosen

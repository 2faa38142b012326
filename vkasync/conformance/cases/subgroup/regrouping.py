"""Tasks that are regrouped by state run once each, with their own values, and none starves meanwhile."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE

_KINDS = 4


@va.task
async def churn(kind: va.Const[int], value: int, rounds: int) -> int:
    for _ in range(rounds):
        value = (value ^ value >> 7) * (2 * kind + 3) + 1
    return value


@va.task
async def choose(kinds: va.Array[int], values: va.Array[int], i: int, rounds: int) -> int:
    for kind in va.static_range(_KINDS):
        if kinds[i] == kind:
            values[i] = await churn(kind, values[i], rounds)
    return i


@program
@va.task
async def mixture(kinds: va.Array[int], values: va.Array[int], rounds: int) -> int:
    return await va.sum(choose(kinds, values, i, rounds) for i in range(len(kinds)))


@case(*EVERY_SCHEDULE)
def shuffled_kinds(bench: Bench) -> None:
    if bench.width < 16:
        raise Skip("narrow subgroups do not regroup")
    count, rounds = bench.size((5 * bench.width + 1, 130), (20_001, 400), (1_000_003, 400))
    kinds = bench.random.choice(_KINDS + 1, count, p=[0.3, 0.3, 0.3, 0.02, 0.08]).astype(np.int32)
    values = np.arange(count, dtype=np.int32)
    expected = values.copy()
    for _ in range(rounds):
        expected = (expected ^ expected >> 7) * (2 * kinds + 3) + 1
    expected = np.where(kinds < _KINDS, expected, values)
    total = bench.run(mixture(kinds, values, rounds), tasks=1 + count + int((kinds < _KINDS).sum()))
    expect_array(values, expected, "the values", kinds)
    expect(total, va.i32(count * (count - 1) // 2), "the total")

"""Tasks that are regrouped by state run once each, with their own values, and none starves meanwhile."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE, ONE

_KINDS = 4


@va.task
async def churn(kind: va.Const[int], value: int, rounds: int, missing: va.Array[int]) -> int:
    for _ in range(rounds):
        value = (value ^ value >> 7) * (2 * kind + 3) + 1
    if len(missing):
        va.atomic_add(missing, 0, -1)
        while va.atomic_load(missing, 0):
            pass
    return value


@va.task
async def choose(
    kinds: va.Array[int], values: va.Array[int], i: int, rounds: int, missing: va.Array[int]
) -> int:
    for kind in va.static_range(_KINDS):
        if kinds[i] == kind:
            values[i] = await churn(kind, values[i], rounds, missing)
    return i


@program
@va.task
async def mixture(kinds: va.Array[int], values: va.Array[int], rounds: int, missing: va.Array[int]) -> int:
    return await va.sum(choose(kinds, values, i, rounds, missing) for i in range(len(kinds)))


def _check(bench: Bench, count: int, rounds: int, *, all_meet: bool) -> None:
    if bench.width < 16:
        raise Skip("narrow subgroups do not regroup")
    kinds = bench.random.choice(_KINDS + 1, count, p=[0.3, 0.3, 0.3, 0.02, 0.08]).astype(np.int32)
    values = np.arange(count, dtype=np.int32)
    expected = values.copy()
    for _ in range(rounds):
        expected = (expected ^ expected >> 7) * (2 * kinds + 3) + 1
    expected = np.where(kinds < _KINDS, expected, values)
    costly = int((kinds < _KINDS).sum())
    missing = np.full(int(all_meet), costly, np.int32)
    total = bench.run(mixture(kinds, values, rounds, missing), tasks=1 + count + costly)
    expect_array(values, expected, "the values", kinds)
    expect(total, va.i32(count * (count - 1) // 2), "the total")


@case(*EVERY_SCHEDULE)
def shuffled_kinds(bench: Bench) -> None:
    _check(bench, *bench.size((5 * bench.width + 1, 130), (20_001, 1000), (1_000_003, 2000)), all_meet=False)


@case(ONE)
def shelved_tasks_hide_no_siblings(bench: Bench) -> None:
    """Each spins until all have started."""
    _check(bench, 2 * bench.width + 8, 130, all_meet=True)

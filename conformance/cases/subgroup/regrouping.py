"""Tasks that are regrouped by state run once each, with their own values, and none starves meanwhile."""

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY, ONE, SLICED

_KINDS = 4
_NOTES = 28
_Ints = NDArray[np.int32]


@va.task
async def churn(kind: va.Const[int], value: int, rounds: int, missing: va.Array[int]) -> int:
    for _ in range(rounds):
        value = va.i32((value ^ value >> 7) * (2 * kind + 3) + 1)
    if len(missing):
        va.atomic_add(missing, 0, -1)
        while va.atomic_load(missing, 0):
            pass
    return value


@va.task
async def choose(
    kinds: va.Array[int], values: va.Array[int], i: int, rounds: int, missing: va.Array[int]
) -> va.u32:
    for kind in va.static_range(_KINDS):
        if kinds[i] == kind:
            values[i] = await churn(kind, values[i], rounds, missing)
    return va.u32(i)


@program
@va.task
async def mixture(kinds: va.Array[int], values: va.Array[int], rounds: int, missing: va.Array[int]) -> int:
    return va.i32(await va.sum(choose(kinds, values, i, rounds, missing) for i in range(len(kinds))))


@va.task
async def grind(kind: va.Const[int], value: int, rounds: int) -> int:
    for _ in range(rounds):
        value = va.i32((value ^ value >> 7) * (2 * kind + 3) + 1)
    return value


@va.task
async def grind_one(kinds: va.Array[int], values: va.Array[int], i: int, rounds: int) -> tuple[int, int]:
    for kind in va.static_range(_KINDS):
        if kinds[i] == kind:
            values[i] = await grind(kind, values[i], rounds)
    return i, 1


def add_pairs(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
    return va.i32(a[0] + b[0]), a[1] + b[1]


@program
@va.task
async def grind_all(kinds: va.Array[int], values: va.Array[int], rounds: int, sums: bool) -> tuple[int, int]:
    """Its items are sure to end, so workers draw them by ticket."""
    if sums:
        return await va.reduce(
            add_pairs, (grind_one(kinds, values, i, rounds) for i in range(len(kinds))), (0, 0)
        )
    await va.each(grind_one(kinds, values, i, rounds) for i in range(len(kinds)))
    return 0, 0


@va.task
async def grind_with_notes(kinds: va.Array[int], values: va.Array[int], i: int, rounds: int) -> int:
    """Its stack all but fills a slot of the shelf. Each word is the same in some items and differs in others."""
    notes = va.local(int, _NOTES)
    for place in range(_NOTES):
        notes[place] = i >> place % 5 & 1
    await grind_one(kinds, values, i, rounds)
    wrong = 0
    for place in range(_NOTES):
        wrong += notes[place] != i >> place % 5 & 1
    return wrong


@program
@va.task
async def count_wrong_notes(kinds: va.Array[int], values: va.Array[int], rounds: int) -> int:
    return await va.sum(grind_with_notes(kinds, values, i, rounds) for i in range(len(kinds)))


def _shuffled(bench: Bench, count: int, rounds: int) -> tuple[_Ints, _Ints, _Ints]:
    """The kinds, and the values before and after."""
    if bench.width < 16:
        raise Skip("narrow subgroups do not regroup")
    kinds = bench.random.choice(_KINDS + 1, count, p=[0.3, 0.3, 0.3, 0.02, 0.08]).astype(np.int32)
    values = np.arange(count, dtype=np.int32)
    expected = values.copy()
    for _ in range(rounds):
        expected = (expected ^ expected >> 7) * (2 * kinds + 3) + 1
    return kinds, values, np.where(kinds < _KINDS, expected, values)


def _check(bench: Bench, count: int, rounds: int, *, all_meet: bool) -> None:
    kinds, values, expected = _shuffled(bench, count, rounds)
    costly = int((kinds < _KINDS).sum())
    missing = np.full(int(all_meet), costly, np.int32)
    total = bench.run(mixture(kinds, values, rounds, missing), tasks=1 + count + costly)
    expect_array(values, expected, "the values", kinds)
    expect(total, va.i32(count * (count - 1) // 2), "the total")


@case(*EVERY_SCHEDULE)
def shuffled_kinds(bench: Bench) -> None:
    _check(bench, *bench.size((5 * bench.width + 1, 130), (20_001, 1000), (1_000_003, 2000)), all_meet=False)


@case(MANY, SLICED, CROWDED)
def shuffled_kinds_by_ticket(bench: Bench) -> None:
    count, rounds = bench.size((24 * bench.width + 1, 130), (20_001, 1000), (500_009, 1000))
    for sums in (False, True):
        kinds, values, expected = _shuffled(bench, count, rounds)
        total = bench.run(
            grind_all(kinds, values, rounds, sums), tasks=1 + count + int((kinds < _KINDS).sum())
        )
        expect_array(values, expected, "the values", kinds)
        expect(total, (va.i32(count * (count - 1) // 2), count) if sums else (0, 0), "the totals")


@case(MANY, SLICED)
def shelved_tasks_keep_their_locals(bench: Bench) -> None:
    count, rounds = bench.size((12 * bench.width, 130), (5_001, 1000), (300_007, 1000))
    kinds, values, expected = _shuffled(bench, count, rounds)
    expect(bench.run(count_wrong_notes(kinds, values, rounds)), 0, "the number of locals that changed")
    expect_array(values, expected, "the values", kinds)


@case(ONE)
def shelved_tasks_hide_no_siblings(bench: Bench) -> None:
    """Each spins until all have started."""
    _check(bench, 2 * bench.width + 8, 130, all_meet=True)

"""Captured arrays, lists, dicts and sets, and the host's lists as arrays."""

import enum
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


class Unit(enum.Enum):
    METRE = "m"
    FOOT = "ft"


class Stop(NamedTuple):
    name: str
    height: float | None


KERNEL = np.arange(6, dtype=">i2").reshape(2, 3).T
PRIMES = [2, 3, 5, 7, 11]
CODES = {"fr": 33, "dé": 49, "": 0, "us": 1}
GRAPH = {3: [1, 2], -1: [], 7: [3]}
FACTORS = {(Unit.FOOT, 1): 0.25, (Unit.METRE, 2): 4}
STOPS = [Stop("low", None), Stop("high", 2.5)]
SMALL, NOTHING, MIXED = frozenset({4, 9}), {}, ([1 << 40], np.ones(2, np.float32))
NO_WORDS = []


def total(items: list[int]):
    return sum(items)


@cases.like_python
async def arrays_and_lists(one: int, a: va.Array[int]) -> None:
    assert (KERNEL[2, one], KERNEL.shape, KERNEL[one].sum(), MIXED[0][0] >> 39, MIXED[1][one]) == (
        5,
        (3, 2),
        5,
        2,
        1,
    )
    a[:3] = KERNEL[:, 0] * 2
    assert (a[2], PRIMES[-one], len(PRIMES), total(PRIMES[one:3]), PRIMES.index(7 * one)) == (4, 11, 5, 8, 3)
    assert (5 * one in PRIMES, 4 * one in PRIMES, 9 * one in SMALL, one in SMALL) == (
        True,
        False,
        True,
        False,
    )
    assert (STOPS[one].name, STOPS[one].height, STOPS[0].height) == ("high", 2.5, None)


@cases.like_python
async def dicts(one: int, a: va.Array[int]) -> None:
    assert [code for name, code in CODES.items() if name != "us"] == [33, 49, 0]
    assert (CODES["dé"], CODES.get("it"), CODES.get("", 9), "us" in CODES) == (49, None, 0, True)
    assert (max(CODES, key=CODES.get), sum(CODES.values()), NOTHING.get(one, 6)) == ("dé", 83, 6)
    assert not any(name in NO_WORDS or name in NOTHING for name in CODES)
    assert sum(w for v in GRAPH for w in GRAPH[v]) == 6
    left, right = GRAPH[3 * one]
    assert (left, right, not GRAPH[-one], FACTORS[Unit.METRE, 2 * one]) == (1, 2, True, 4)


@cases.like_python
async def a_copy_of_a_dict_has_its_items(one: int, a: va.Array[int]) -> None:
    copy = dict(FACTORS)
    copy.update(FACTORS)
    assert len(copy) == 2 and copy[Unit.METRE, 2 * one] == 4


@cases.add
async def in_parallel(one: int, a: va.Array[int]) -> None:
    assert await va.sum(p * KERNEL[1, 1] + len(GRAPH.get(p, GRAPH[-1])) for p in PRIMES) == 28 * 4 + 3


@cases.raises(KeyError, "^2$")
async def a_missing_key(one: int, a: va.Array[int]) -> None:
    a[0] = GRAPH[2 * one][0]


@cases.raises(IndexError, "list index 5")
async def past_the_end(one: int, a: va.Array[int]) -> None:
    a[0] = PRIMES[5 * one]


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


@pytest.mark.parametrize("device", ["python", 0])
def test_a_change_is_seen_by_the_next_run(device, needs_vulkan):
    array, names = np.zeros(3, np.int32), {"a": [1]}

    @va.task
    async def read(i: int) -> tuple[int, va.Array[int]]:
        return sum(names["a"]), array[i:]

    with va.Executor(device) as ex:
        first, code = ex.submit(read(1)), va.compile(read).spirv
        array[2] = 7
        names["a"] += [2, 3]
        assert (first.result()[0], first.result()[1].tolist()) == (1, [0, 0])
        total, rest = ex.run(read(1))
        assert (total, rest.tolist(), va.compile(read).spirv == code) == (6, [0, 7], True)


@va.task
async def weigh(weights: va.Array[int], grid: va.Array2[float], out: va.Array[int]) -> float:
    out[0] = 1
    return weights[-1] * grid[1, 0]


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_values_that_fit_can_stand_for_an_array_that_is_only_read(device):
    out = np.zeros(1, np.int32)
    with va.Executor(device, 4) as ex:
        assert ex.run(weigh(np.arange(4), [[0], [0.5]], out)) == 1.5
        assert ex.map(weigh, [[2], range(5)], [[[0], [2]]] * 2, [out, out.copy()]) == [4, 8]
        for weights, error in (
            (np.array([1 << 31]), OverflowError),
            ([1 << 70], OverflowError),
            ([0.5], TypeError),
        ):
            with pytest.raises(error, match="`weights` of weigh"):
                ex.run(weigh(weights, [[0], [1]], out))
        for written in (np.arange(1), [0]):
            with pytest.raises(TypeError, match="`out` of weigh"):
                ex.run(weigh([1], [[0], [1]], written))


class Nines(list):
    def __getitem__(self, index):
        return 9


def test_a_table_with_a_method_of_its_own_is_refused():
    table = Nines([1, 2])

    @va.task
    async def first(n: int) -> int:
        return table[n]

    with pytest.raises(va.CompileError, match="`__getitem__` of its own"):
        va.compile(first)

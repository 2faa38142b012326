"""The functions of Python and NumPy that are written in the language give what the originals give."""

import bisect
import functools
import math
import operator

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@cases.like_python
async def maps_filters_and_folds(one: int, a: va.Array[int]) -> None:
    assert sum(map(lambda x: x * x, filter(lambda x: x % 10 == one, a))) == 1 + 121 + 441  # noqa: C417
    assert sum(map(operator.mul, a[:3], a[one:])) == 8 and next(filter(None, a)) == 1
    assert functools.reduce(math.gcd, (6 * x + 12 for x in a)) == 6
    assert functools.reduce(lambda total, x: 2 * total + x, a[:3], 5) == 44
    assert max(enumerate(a[::-1]), key=operator.itemgetter(1, 0)) == (0, 23)


@cases.like_python
async def searches(one: int, a: va.Array[int]) -> None:
    assert (bisect.bisect_left(a, 5), bisect.bisect(a, 5), bisect.bisect(a, 99, one, 7)) == (5, 6, 7)
    assert bisect.bisect_left(a, 2, key=lambda x: x // 4) == 8
    pairs = [(one, 0)]
    bisect.insort(pairs, (1, 1), key=operator.itemgetter(0))
    bisect.insort_left(pairs, (1, 2), key=operator.itemgetter(0))
    assert pairs == [(1, 2), (1, 0), (1, 1)]


@cases.like_python
async def methods_are_functions(one: int, a: va.Array[int]) -> None:
    costs, items = {5: 9, 6: one}, [7, one]
    assert sorted(costs, key=costs.get) == [6, 5] and sum(map(items.index, (1, 1))) == 2
    assert min(range(2), key=items.__getitem__) == 1


@cases.like_python
async def arrays(one: int, a: va.Array[int]) -> None:
    assert np.count_nonzero(a % 3) == 16 and (np.eye(2 * one) * np.arange(7, 0, -5))[1, 1] == 2
    assert a[:4].var() == 1.25 and np.std(a[: 5 * one : 4]) == 2
    assert a.reshape(12, 2).std(1, keepdims=True)[5, 0] == 0.5


@cases.raises(TypeError, "empty iterable")
async def nothing_to_fold(one: int, a: va.Array[int]) -> None:
    functools.reduce(max, a[one:one])


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


def test_a_refusal_names_the_users_line():
    @va.task
    async def fractions() -> float:
        return np.arange(0, 1, 0.25).sum()

    with pytest.raises(va.CompileError, match="expected an integer") as raised:
        va.compile(fractions)
    assert raised.value.filename == __file__

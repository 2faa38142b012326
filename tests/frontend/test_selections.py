"""Arrays of indices and masks in a subscript do what NumPy's do."""

import copy
import functools
import random

import numpy as np
import pytest

import vkasync as va
from tests.frontend.test_whole_arrays import in_each_setup

TABLE = np.array([5, 7, 11, 13], np.int32)


def gathers(a, i, j):
    return a[0, 0][i], a[1][i], a[1][:, j], a[0][i, j], TABLE[i], a[0, 0][[2, 0]], a[0, 0][i[:0]]


def placed_axes(a, i, j):
    return (
        a[:, i, j],
        a[i, :, j],
        a[0, :, j],
        a[..., i],
        a[:, i, ..., j],
        a[None, i, ::-1],
        a[:, i[:, None], j],
    )


def masks(a, i, j):
    return a[a > 0], a[0][a[0, :, 0] > 0], a[:, a[0] % 2 == 0], a[0, 0][i > 0], a[0][[True, False, True], 1:]


def nonzero(a, i, j):
    return (*np.nonzero(a % 3), np.flatnonzero(a[1].T > 0), i.nonzero()[0], *np.where(j > 0))


def fused(a, i, j):
    a[0, 0] = a[0, 0][j] * 2
    a[1, :, 0] += a[1][i, j].sum()
    return (a[2][i].max(axis=0),)


def scatters(a, i, j):
    a[0, 0][i] = j
    a[1][:, j] = a[2, 0, :1]
    a[2][i, j] += 10
    a[i, 1, ::2] = (1, 2)
    return ()


def overlapping(a, i, j):
    a[0, 0][i] = a[0, 0]
    a[1, 0] %= 3
    a[1, 0][a[1, 0]] = j % 3
    a[2][[0, 1]] = a[2][[1, 0]]
    return ()


def masked_stores(a, i, j):
    a[a < -20] = 0
    a[0, 0][[each > 0 for each in j[:0]]] = 7
    a[a[:, 0, 0] > 30] = 5
    a[a > 20] //= 2
    a[0][a[1] > 0] = a[2][a[1] > 0]
    a[1, 0, 1:][a[1, 0, :-1] > 0] = -1
    return ()


class ReadsBeforeStoring(np.ndarray):
    """NumPy 2 does so by itself, but 1.26 lets a store change its own indices and values."""

    def __setitem__(self, key, value):
        super().__setitem__(*copy.deepcopy((key, value)))


def digest(results):
    total = 0
    for each in results:
        for number in (each.ndim, *each.shape):
            total = (total * 31 + number) % 9973
        for number in each.flatten():
            total = (total * 31 + int(number)) % 9973
    return total


@functools.cache
def running(scope, function):
    @va.task(scope=scope)
    async def run(a: va.Array3[int], i: va.Array[int], j: va.Array[int]) -> int:
        return digest(function(a, i, j))

    return run


@in_each_setup
@pytest.mark.parametrize(
    "function", [gathers, placed_axes, masks, nonzero, fused, scatters, overlapping, masked_stores]
)
def test_random_indices(scope, options, function):
    rng = random.Random(1)
    with va.Executor(**options) as ex:
        for turn in range(8):
            a = np.array(rng.choices(range(-50, 50), k=27), np.int32).reshape(3, 3, 3)
            i, j = (
                np.array(rng.choices(range(-3, 3 + (turn == 6)), k=length), np.int32)
                for length in (2 if turn == 7 else 3, 1 if turn == 5 else 3)
            )
            call, expected = running(scope, function)(a, i, j), a.copy()
            try:
                result = digest(function(expected.view(ReadsBeforeStoring), i, j))
            except (ValueError, IndexError) as error:
                with pytest.raises(type(error)):
                    ex.run(call)
            else:
                assert ex.run(call) == result and np.array_equal(a, expected), (i, j)


@va.task
async def scatter(a: va.Array[int], i: va.Array[int]) -> None:
    a[i] = 1


@va.task
async def gather(a: va.Array[int], i: va.Array[int]) -> None:
    a[:2] = TABLE[:3][i]


@va.task
async def beside_no_indices(a: va.Array[int], i: va.Array[int]) -> None:
    a.reshape(3, 1)[i[1], i[:0]] = 1


@pytest.mark.parametrize("task", [scatter, gather, beside_no_indices])
def test_a_bad_index_stores_nothing(task):
    with va.Executor("simulator") as ex:
        a = ex.array(np.zeros(3, np.int32))
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
            ex.run(task(a, np.array([0, 3], np.int32)))
        assert not a.numpy().any()


@va.task(scope="subgroup")
async def each_lane_its_row(a: va.Array2[int], i: va.Array[int], out: va.Array2[int]) -> None:
    own = va.subgroup.lane
    turned = va.local(int, 3)
    turned[:] = a[own]
    turned[[2, 1, 0]] = turned
    out[own][i] = turned[i]
    a[own][a[own].reshape(3) > 4] = 0


@va.task
async def reshape_and_write(a: va.Array2[int], i: va.Array[int]) -> None:
    columns = a[:, i]
    columns.reshape(-1)[0] = 1


def test_lanes_that_select_apart():
    with va.Executor() as ex:
        a, i = np.arange(3 * ex.subgroup_size, dtype=np.int32).reshape(-1, 3), np.array([2, 0], np.int32)
        out, expected = np.zeros_like(a), a[:, ::-1] * (1, 0, 1)
        left = np.where(a > 4, 0, a)
        ex.run(each_lane_its_row(a, i, out))
        assert np.array_equal(out, expected) and np.array_equal(a, left)


def test_a_result_whose_order_would_show_is_refused():
    with pytest.raises(va.CompileError, match="both reshaped and written"):
        va.compile(reshape_and_write)

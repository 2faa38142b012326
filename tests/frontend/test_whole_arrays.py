"""Assignment to views, element-wise expressions, reductions and products do what NumPy's do."""

import asyncio
import functools
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

import vkasync as va
from vkasync.frontend.whole_arrays.promotion import common
from vkasync.ir.nodes import Type

SIMULATOR, PYTHON = {"device": "simulator", "subgroup_size": 4}, {"device": "python"}
SETUPS = {"lane": ("lane", SIMULATOR), "subgroup": ("subgroup", SIMULATOR), "python": ("lane", PYTHON)}
in_each_setup = pytest.mark.parametrize(("scope", "options"), SETUPS.values(), ids=SETUPS)


def window(a, at):
    row, column, rows, columns, down, right = at
    return a[row::down, column::right][:rows, :columns]


def add_in_place(x, y, z):
    x += y.T


def stencil(x, y, z):
    x[:] = (y + z) // 2 - x[0]


def product(x, y, z):
    x[:, :] -= y @ (z % 3)


def outer(x, y, z):
    x[...] = np.where(y > z, y[:, :1] * z[:1], -x.max(axis=1, keepdims=True))


def clear(y):
    y.fill(0)
    return 1


def in_order(x, y, z):
    x[...] = y * 2 + clear(y)


STATEMENTS = (add_in_place, stencil, product, outer, in_order)
Window = tuple[int, int, int, int, int, int]


@functools.cache
def running(scope):
    @va.task(scope=scope)
    async def run(which: int, a: va.Array2[int], windows: tuple[Window, Window, Window]) -> None:
        x, y, z = window(a, windows[0]), window(a, windows[1]), window(a, windows[2])
        for index, statement in enumerate(STATEMENTS):
            if index == which:
                statement(x, y, z)

    return run


def random_window(rng, size):
    rows, columns = (size if rng.random() < 0.9 else rng.choice((0, 1, 1, 2)) for _ in range(2))
    steps = rng.choices((1, -1, 2), (6, 1, 1), k=2)
    starts = (rng.randint(0, 7 - (size - 1) * abs(step) - 1) for step in steps)
    return (
        *(start if step > 0 else 6 - start for start, step in zip(starts, steps, strict=True)),
        rows,
        columns,
        *steps,
    )


def check_statements(ex, scope, seed, rounds):
    rng = random.Random(seed)
    for which in [*range(len(STATEMENTS))] * rounds:
        size, a = rng.randint(1, 3), np.array(rng.choices(range(-50, 50), k=49), np.int32).reshape(7, 7)
        windows = tuple(random_window(rng, size) for _ in range(3))
        expected = a.copy()
        try:
            STATEMENTS[which](*(window(expected, each) for each in windows))
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                ex.run(running(scope)(which, a, windows))
        else:
            ex.run(running(scope)(which, a, windows))
            assert np.array_equal(a, expected), (STATEMENTS[which].__name__, windows)


@in_each_setup
def test_random_windows_of_one_matrix(scope, options):
    with va.Executor(**options) as ex:
        check_statements(ex, scope, 1, 12)


def summary(x, n):
    return (
        (x.sum(), x.T.min(), x.max(), x.mean(), va.dot(x[0], x[-1]), abs(x - 1).sum(axis=0)[0]),
        (x.argmin(), x.T.argmax(), n.sum(), n[:, 0] @ n[:, -1], (n > 0).sum(), n.argmax(1)[-1]),
        ((n == 3).any(), (x < 9).all()),
    )


@functools.cache
def summarising(scope):
    @va.task(scope=scope)
    async def run(
        x: va.Array2[va.f32], n: va.Array2[int]
    ) -> tuple[tuple[float, float, float, float, float, float], Window, tuple[bool, bool]]:
        return summary(x, n)

    return run


@in_each_setup
def test_reductions(scope, options):
    rng = np.random.default_rng(2)
    with va.Executor(**options) as ex:
        for shape, special in (
            ((1, 1), 0),
            ((3, 5), 0),
            ((2, 7), np.nan),
            ((5, 2), -np.inf),
            ((2, 3), np.inf),
        ):
            x, n = rng.integers(-3, 4, shape).astype(np.float32), rng.integers(-3, 4, shape, np.int32)
            x.flat[rng.integers(x.size, size=2)] = special
            with np.errstate(all="ignore"):
                for found, expected in zip(ex.run(summarising(scope)(x, n)), summary(x, n), strict=True):
                    np.testing.assert_array_equal(found, expected)
        with pytest.raises(ValueError, match="zero-size array to reduction operation minimum"):
            ex.run(summarising(scope)(x[:0], n))
        # One plain f32 sum would lose every 1, and the sum of the integers fits though a part of it does not.
        x, n = np.ones((2, 20), np.float32), np.zeros((2, 5), np.int32)
        x[0, :4], n[0, 1:4], n[1, 1:4] = 2**24, 2**31 - 1, 2 - 2**31
        floats, integers, _ = ex.run(summarising(scope)(x, n))
        assert abs(floats[0] - (2**26 + 36)) <= 4 and integers[2] == 3
        n[1] = 0
        with pytest.raises(OverflowError):
            ex.run(summarising(scope)(x, n))


def test_result_types_are_numpys():
    kinds = [kind for kind in Type if kind is not Type.BF16]
    for a, b in itertools.product(kinds, kinds):
        assert (
            common(SimpleNamespace(float_type=Type.F64), a, b).value == np.result_type(a.value, b.value).name
        )


def slope(y):
    return np.array([y[1], -y[0]])


def mixture(small, x, n):
    """It has a result of constant size that is carried round a loop, a list, and every kind of promotion."""
    y = np.ones(2, np.float32)
    for _ in range(2):
        y = y + 0.25 * slope(y)
    x[:2] = y
    x[2:4] += [0.5, n]
    x[:4] += small.astype(np.int8) < small[::-1].astype(np.uint32)
    x[4:] = np.sqrt(small[:2].astype(np.int16)) + small[2:] / 4
    small[:] = -(small * small + n) >> 1


@va.task
async def mixed(small: va.Array[va.u8], x: va.Array[va.f32], n: int, words: va.Array[int]) -> None:
    mixture(small, x, n)
    words //= words[::-1] - 1
    words *= 2


@pytest.mark.parametrize("options", [SIMULATOR, PYTHON], ids=["simulator", "python"])
def test_unsigned_elements_wrap_and_signed_ones_raise(options):
    arrays = np.array([16, 225, 7, 200], np.uint8), np.ones(6, np.float32)
    expected, words = [each.copy() for each in arrays], np.array([-7, 3], np.int32)
    mixture(*expected, 99)
    with va.Executor(**options) as ex:
        ex.run(mixed(*arrays, 99, words))
        assert all(map(np.array_equal, arrays, expected)) and words.tolist() == [-8, -2]
        for n, given, error in (
            (256, (2, 2), OverflowError),
            (0, (2**30, 2), OverflowError),
            (0, (1, 2), ZeroDivisionError),
        ):
            with pytest.raises(error):
                ex.run(mixed(*arrays, n, np.array(given, np.int32)))


WEIGHTS = [3, 6, 1, 0]


def with_sequences(small, x, n):
    """To NumPy a tuple or a list is an array of integers, so the bytes beside it do not wrap."""
    x[0] = small * (3, 6, 1, n) + small @ WEIGHTS + np.float_power(small, 3) // 1024
    x[1] = (
        np.array([[1, 2], [n, 4]]).T.flatten() + np.full((2, 4), WEIGHTS)[1] + (small.astype(np.uint32) > -1)
    )
    x[2:] = np.array((x[3], x[2]))
    x[2] = np.ldexp(np.round(x[2] / 4), WEIGHTS).clip(max=99) + np.linalg.norm(x[:2] * 0 + 3, axis=1)[0]


@in_each_setup
def test_tuples_and_lists_count_as_arrays(scope, options):
    @va.task(scope=scope)
    async def run(small: va.Array[va.u8], x: va.Array2[va.f32], n: int) -> None:
        with_sequences(small, x, n)

    small, x = np.array([16, 225, 7, 200], np.uint8), np.arange(16, dtype=np.float32).reshape(4, 4)
    with_sequences(small, expected := x.copy(), 9)
    va.run(run(small, x, 9), **options)
    assert x.tolist() == expected.tolist()


@va.task
async def from_rows(x: va.Array2[int], length: int) -> None:
    x[:] = [[1, 2], [3] * length]


@va.task
async def swapped(x: va.Array2[int]) -> None:
    x[:] = x[1], x[0]


def test_rows_must_be_of_one_length_and_cannot_be_views():
    x = np.zeros((2, 2), np.int32)
    with va.Executor(**SIMULATOR) as ex:
        ex.run(from_rows(x, 2))
        assert x.tolist() == [[1, 2], [3, 3]]
        with pytest.raises(ValueError, match=r"rows of shapes \(2,\) and \(1,\)"):
            ex.run(from_rows(x, 1))
        with pytest.raises(va.CompileError, match="list of arrays cannot be assigned"):
            ex.run(swapped(x))


@va.task
async def beside_wide_integers(small: va.Array[va.u8], hashes: va.Array[va.u64], n: int, seed: va.i64) -> int:
    """`factor` feeds a 64-bit value, which must not change what it does to the bytes."""
    factor = n * 20
    hashes[:] = hashes * seed + factor
    return (small * factor).sum()


@pytest.mark.parametrize("options", [SIMULATOR, PYTHON], ids=["simulator", "python"])
def test_an_integer_of_64_bits_leaves_unsigned_arrays_wrapping(options):
    small, hashes = np.array([200, 7], np.uint8), np.array([2**63 + 1], np.uint64)
    assert va.run(beside_wide_integers(small, hashes, 3, 7), **options) == (small * 60).sum()
    assert hashes.tolist() == [2**63 + 67]


@va.task(scope="subgroup")
async def by_rows(a: va.Array2[int], shift: int) -> int:
    """The lanes share the first and the last statement. In the loop, each has a row of its own."""
    a += 1
    for i in va.subgroup.range(len(a)):
        a[i, shift:] = a[i, : a.shape[1] - shift] * a[i].max()
    return a.sum()


def test_lanes_with_different_views_each_do_their_own_work():
    a = np.arange(30, dtype=np.int32).reshape(6, 5)
    expected = (a + 1) * (a + 1).max(axis=1, keepdims=True)
    with va.Executor(**SIMULATOR) as ex:
        assert ex.run(by_rows(a, 0)) == expected.sum() and np.array_equal(a, expected)
        with pytest.raises(ValueError, match="a single lane of a subgroup task cannot allocate"):
            ex.run(by_rows(a, 1))


@va.task
async def fused(a: va.Array2[va.f32], x: va.Array[int], y: va.Array[int]) -> float:
    a[::2] = np.abs(x - y) * 0.5 + 1
    a *= a
    return (a * a[0] + y).sum()


def test_an_expression_that_cannot_overlap_its_target_allocates_nothing():
    assert {state.task for state in va.compile(fused).states} == {"fused"}


def write_through_reshape(t):
    t.reshape(-1)[1] = 9
    return t[0, 1]


def fixed(a):
    return np.array(((1, a[0, 1]), (3, 4)))


@pytest.mark.parametrize(
    "result",
    [
        lambda a: a.T + 0,
        lambda a: fixed(a).T + 0,
        lambda a: np.zeros_like(a.T),
        lambda a: np.array(np.copy(a.T)) * 2,
    ],
)
def test_a_result_that_numpy_would_reshape_by_copying_is_not_written(result):
    @va.task
    async def main(a: va.Array2[int]) -> int:
        return write_through_reshape(result(a))

    with pytest.raises(va.CompileError, match=r"write \(...\).copy\(\)"):
        va.compile(main)


async def reshape_results(a: va.Array2[int]) -> tuple[int, int, int, int, int]:
    only_read, unnamed = a.T + 0, (a.T + 0).reshape(-1)
    unnamed[0] = 7
    copied, sliced = write_through_reshape((a.T + 0).copy()), write_through_reshape(a[:, 1:] + 0)
    return only_read.reshape(-1)[1], unnamed[:2].sum(), copied, sliced, write_through_reshape(a @ a.T)


@in_each_setup
def test_other_results_are_reshaped_as_in_numpy(scope, options):
    a, task = np.arange(6, dtype=np.int32).reshape(2, 3), va.task(scope=scope)(reshape_results)
    assert va.run(task(a), **options) == asyncio.run(reshape_results(a)) == (3, 10, 9, 9, 9)
    with pytest.raises(ValueError, match="ascontiguousarray"):
        va.run(task(np.asfortranarray(a)), **options)

"""`va.sort`, `va.argsort` and `va.cumsum` agree with NumPy."""

from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va

SIMULATOR, PYTHON = {"device": "simulator", "subgroup_size": 4}, {"device": "python"}
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, -0.0]


class Entry(NamedTuple):
    group: va.i8
    weight: va.f64
    part: va.f16
    flag: bool


def random_array(rng, dtype, size):
    """With many equal elements, and with the ends of the type's range."""
    if dtype.names:
        array = np.zeros(size, dtype)
        for name in dtype.names:
            array[name] = rng.choice(random_array(rng, dtype[name], 5), size)
        return array
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pool = [
            limits.min,
            limits.max,
            0,
            1,
            *rng.integers(limits.min, limits.max, size // 2, dtype).tolist(),
        ]
    else:
        pool = [*SPECIAL, *rng.standard_normal(size // 2) * 10.0 ** rng.integers(-3, 4, size // 2)]
    return rng.choice(np.array(pool, dtype), size)


@va.task
async def sort(a: va.Array[Entry]) -> None:
    await va.sort(a)


@pytest.mark.parametrize("options", [SIMULATOR | {"subgroup_size": 8}, PYTHON], ids=["simulator", "python"])
def test_sort_goes_field_by_field_and_keeps_every_bit(options):
    with va.Executor(**options) as ex:
        for size in (0, 1, 24, 25, 60):
            a = random_array(np.random.default_rng(size), va.dtype(Entry), size)
            expected = a[np.lexsort([a[name] for name in Entry._fields[::-1]])]
            ex.run(sort(a))
            assert all(a[name].tobytes() == expected[name].tobytes() for name in Entry._fields), size


@va.task
async def order_of(keys: va.Array[Entry], order: va.Array[int]) -> None:
    await va.argsort(keys, order)


def test_wide_subgroups_move_whole_elements_and_keep_the_order_of_equals():
    with va.Executor("simulator", 32) as ex:
        keys = np.zeros(size := 421, va.dtype(Entry))
        rng, order = np.random.default_rng(1), np.zeros(size, np.int32)
        keys["group"], keys["flag"] = rng.choice([-128, -1, 127], size), rng.integers(2, size=size)
        keys["weight"], keys["part"] = rng.choice([0.0, -0.0], (2, size))
        expected = np.lexsort([keys[name] for name in Entry._fields[::-1]])
        ex.run(order_of(keys, order))
        assert order.tolist() == expected.tolist()
        ex.run(sort(moved := keys.copy()))
        assert all(moved[name].tobytes() == keys[name][expected].tobytes() for name in Entry._fields)


@va.task
async def aliased(a: va.Array2[int], order: va.Array[int], which: int) -> int:
    try:
        await va.argsort(a[0, ::-1], order if which == 0 else a[0] if which == 1 else order[1:])
    except ValueError:
        return -1
    return 0


@pytest.mark.parametrize("options", [SIMULATOR, PYTHON], ids=["simulator", "python"])
def test_argsort_is_stable_and_may_overwrite_its_keys(options):
    rng = np.random.default_rng(2)
    with va.Executor(**options) as ex:
        # These need no pass, an odd number of passes, and passes that skip the low bits.
        for size, spread, scale in ((0, 9, 1), (7, 3, 1), (30, 0, 1), (300, 7, 1), (270, 100, 1 << 20)):
            keys = (rng.integers(-spread, spread + 1, (1, size)) * scale).astype(np.int32)
            expected, order = np.argsort(keys[0, ::-1], kind="stable").tolist(), np.zeros(size, np.int32)
            assert ex.run(aliased(keys, order, 0)) == 0 and order.tolist() == expected
            assert ex.run(aliased(keys, order, 1)) == 0 and keys[0].tolist() == expected
        assert ex.run(aliased(keys, order, 2)) == -1


@va.task
async def sums(a: va.Array[int], small: va.Array[va.u8], x: va.Array[va.f32], which: int) -> bool:
    try:
        if which == 0:
            await va.cumsum(a[:-1], a[1:])
        elif which == 1:
            await va.cumsum(a, a)
        else:
            await va.join(va.cumsum(a, small), va.cumsum(x, x))
    except OverflowError:
        return False
    return True


@pytest.mark.parametrize("options", [SIMULATOR, PYTHON], ids=["simulator", "python"])
def test_cumsum(options):
    rng = np.random.default_rng(3)
    with va.Executor(**options) as ex:
        for size in (1, 6, 257, 700):
            a, small = rng.integers(-999, 999, size, np.int32), np.zeros(size, np.uint8)
            x = rng.integers(-9, 9, size).astype(np.float32)
            x[0], x[size // 2 + 1 :][:1], x[size // 2 + 3 :][:1] = -0.0, np.inf, -np.inf
            with np.errstate(invalid="ignore"):
                expected = x.cumsum()
            assert ex.run(sums(a, small, x, 2))
            assert np.array_equal(small, a.cumsum().astype(np.uint8))
            assert np.array_equal(x, expected, equal_nan=True) and np.signbit(x[0])
            assert ex.run(sums(shifted := a.copy(), small, x, 0))
            assert shifted.tolist() == [a[0], *a[:-1].cumsum()]
        # The total of a block may be too large, as long as no running sum is.
        for last, fits in ((0, True), (1, False)):
            a[:] = 0
            a[[5, 300, 301, 302, 600]] = -(2**31), 2**31 - 1, 2**31 - 1, 1, last
            a[601], expected = -last, a.cumsum()
            assert ex.run(sums(a, small, x, 1)) == fits
            assert not fits or np.array_equal(a, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, x: va.sort(a.reshape(2, 2)), "arrays of one dimension"),
        (lambda a, x: va.sort(3), "expected an array"),
        (lambda a, x: va.argsort(a, x), "cannot put indices in an array of f32"),
        (lambda a, x: va.cumsum(x, a), "i32 cannot hold the sums of f32"),
    ],
)
def test_refusals(call, message):
    @va.task
    async def main(a: va.Array[int], x: va.Array[va.f32]) -> None:
        await call(a, x)

    with pytest.raises(va.CompileError, match=message):
        va.compile(main)

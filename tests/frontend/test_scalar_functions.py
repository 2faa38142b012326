"""`hash`, `ord`, `isinstance`, and NumPy's functions on single numbers."""

import enum
import math
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va

DEVICES = pytest.mark.parametrize("device", ["python", "simulator"])


@va.task
async def hashes(
    n: int, wide: va.i64, unsigned: va.u64, single: va.f32, x: va.f64, out: va.Array[va.i64]
) -> None:
    for at, value in enumerate((n, wide, unsigned, single, x, n > 0, 2.5, (), (n, (x, wide)))):
        out[at] = hash(value)


@DEVICES
def test_hash_is_that_of_cpython(device):
    random, out = np.random.default_rng(1), np.zeros(9, np.int64)
    rows = [(-1, -(2**63), 2**64 - 1, math.inf, -1.0), (0, -(2**61), 2**61 - 1, -0.0, 1e300)]
    for _ in range(6):
        whole = [int(random.integers(-(2**bits), 2**bits)) for bits in (31, 63)]
        rows.append((*whole, whole[1] % 2**64, float(np.float32(random.normal())), random.normal() * 1e-20))
    with va.Executor(device, 4) as ex:
        for n, wide, unsigned, single, x in rows:
            ex.run(hashes(n, wide, unsigned, single, x, out))
            assert out.tolist() == [
                *map(hash, (n, wide, unsigned, single, x, n > 0, 2.5, (), (n, (x, wide))))
            ]


class Pair(NamedTuple):
    x: int


class Colour(enum.Enum):
    RED = 1


def size(value):
    if isinstance(value, tuple):
        return len(value)
    return -1 if isinstance(value, float | bool) else value


@va.task
async def inspect(n: int, maybe: int | None, text: str, a: va.Array[int]) -> int:
    assert (size(Pair(n)), size((n, n)), size(n / 2), size(n > 0), size(n)) == (1, 2, -1, -1, 7)
    assert isinstance(Pair(n), Pair)
    assert not isinstance((n,), Pair)
    assert isinstance(Colour.RED, (str, enum.Enum))
    assert (isinstance(a, np.ndarray), isinstance(text, str), isinstance(va.u32(n), va.u32)) == (True,) * 3
    assert (isinstance(maybe, int), isinstance(n, va.u32)) == (maybe is not None, False)
    return ord(text) - ord("a")


@DEVICES
def test_isinstance_and_ord(device):
    a = np.zeros(1, np.int32)
    with va.Executor(device, 4) as ex:
        for maybe, text in zip((None, 0, 1, None), "bé€😀", strict=True):
            assert ex.run(inspect(7, maybe, text, a)) == ord(text) - ord("a")
        with pytest.raises(TypeError, match="one character"):
            ex.run(inspect(7, 0, "ab", a))


OF_ONE = (
    np.sqrt,
    np.exp,
    np.arctan,
    np.abs,
    np.floor,
    np.ceil,
    np.rint,
    np.sign,
    np.square,
    np.isnan,
    np.negative,
)
OF_TWO = (np.minimum, np.maximum, np.fmin, np.fmax, np.hypot, np.subtract, np.logical_and, np.logical_xor)


def all_of(x, y):
    ones, twos = (tuple(f(x) for f in OF_ONE), tuple(f(x, y) for f in OF_TWO))
    return (*ones, *twos, np.clip(x, -1, 1), np.where(x < y, x, 0.5))


@va.task
async def numpy_functions(x: float, y: float, out: va.Array[float]) -> int:
    for at, value in enumerate(all_of(x, y)):
        out[at] = value
    return np.maximum(np.sign(-len(out)), np.floor(-7))


@DEVICES
def test_numpy_functions_of_numbers(device):
    out = np.zeros(len(OF_ONE) + len(OF_TWO) + 2, np.float32)
    with va.Executor(device, 4) as ex, np.errstate(invalid="ignore"):
        for x, y in np.array([(2.5, 0), (-0.5, 3), (np.nan, 1), (0, np.nan)], np.float32):
            assert ex.run(numpy_functions(x, y, out)) == -1
            np.testing.assert_allclose(out, np.array(all_of(x, y), np.float32), rtol=1e-6)

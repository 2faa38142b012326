"""The functions of integers and tuples, conversion to integers, and what `math` refuses."""

import itertools
import math

import numpy as np
import pytest

import vkasync as va
from tests.frontend.math_devices import evaluate, run

pytestmark = pytest.mark.usefixtures("needs_vulkan")


def _natural(n):
    return max(n, 0)


# Each runs unchanged on the host, where it gives the reference.
INTEGER_FUNCTIONS = (
    (math.gcd, 2),
    (math.lcm, 2),
    (lambda a, b: math.gcd(a, b, 360), 2),
    (lambda a, b: math.lcm(a, b, 360), 2),
    (lambda a: math.isqrt(_natural(a)), 1),
    (lambda a: math.factorial(a & 127), 1),
    (lambda a: math.perm(a & 15), 1),
    (lambda a, b: math.perm(_natural(a), b & 127), 2),
    (lambda a, b: math.comb(_natural(a), b & 127), 2),
    (lambda a, b: math.prod((a, b, 3), start=b), 2),
)


def _integer_pairs(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = [0, 1, 2, 5, 33, 34, 65, 66, 67, 360, limits.max, limits.min, limits.max // 2 + 1]
    edges += [math.isqrt(limits.max) ** 2 - step for step in (0, 1)] + [-1, -12] * (limits.min < 0)
    fibonacci = (1, 2)
    while sum(fibonacci) <= limits.max:
        fibonacci = fibonacci[1], sum(fibonacci)
    drawn = random.integers(limits.min, limits.max, (300, 2), dtype)
    drawn >>= random.integers(0, limits.bits, drawn.shape, dtype)
    return [fibonacci, *itertools.product(edges, edges), *drawn.tolist()]


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_integer_functions_give_pythons_result_wrapped(dtype):
    """Without checks; with them a signed result raises instead, as `test_numbers` shows."""
    pairs, period = _integer_pairs(dtype), 2 ** np.iinfo(dtype).bits
    x, y = (np.tile(side, (len(INTEGER_FUNCTIONS), 1)) for side in np.array(pairs, dtype).T)
    for found, (function, arity) in zip(
        evaluate(INTEGER_FUNCTIONS, x, y, checks=False), INTEGER_FUNCTIONS, strict=True
    ):
        assert [each % period for each in found.tolist()] == [function(*p[:arity]) % period for p in pairs]


def _assorted(one, count):
    """Results that a float holds exactly, when `one` is 1.0 and `count` is 3."""
    return (
        math.hypot(2 * one, count, 6),
        math.hypot(-one),
        math.hypot(math.nan, one, -math.inf),
        math.hypot(count * 2.0**100, 2.0**102),
        math.dist((one, count), (4, 7.0)),
        math.dist((count,), (5,)),
        math.prod((count, 0.5, one)),
        math.prod(()),
        math.hypot() + math.dist((), ()) + math.gcd() + math.lcm(),
        math.pow(count, 2),
        (count * one) ** 1,
        math.sqrt(count + 1),
        math.ldexp(one, count),
        math.ldexp(one, -2147483645 - count),
        math.isclose(one, 1.25),
        math.isclose(one, 1.25, rel_tol=0.2001),
        math.isclose(one, 1.25, rel_tol=0.19),
        math.isclose(one, 1.25, abs_tol=one / 4),
        math.isclose(one * math.inf, math.inf),
        math.isclose(one, math.inf, rel_tol=2),
        math.isclose(one * math.nan, one, abs_tol=math.inf),
    )


def _wrapped(x):
    return va.i32(x), va.u32(x), va.i64(x), va.u64(x)


@va.task
async def assorted(one: float, count: int, out: va.Array[va.f32]) -> None:
    for at, value in enumerate(_assorted(one, count)):
        out[at] = value


def test_tuples_keywords_and_mixed_types():
    expected = _assorted(1.0, 3)
    found = np.zeros(len(expected), np.float32)
    run(assorted(1.0, 3, found), device="simulator")
    assert found.tolist() == list(expected)


@va.task
async def truncate(x: va.Array[va.f64], out: va.Array2[va.u64]) -> None:
    for row, each in enumerate(x):
        for column, value in enumerate(_wrapped(each) + _wrapped(va.f32(each))):
            out[row, column] = va.u64(value)


def test_floats_truncate_and_wrap():
    sizes = [2.0**power + step for power in (1, 24, 31, 32, 52, 63, 64, 100) for step in (-1.5, 0, 0.5, 3e3)]
    x = np.array([sign * each for each in [0.0, 0.99, 1.5e19, 3e38, *sizes] for sign in (1, -1)])
    found = np.zeros((len(x), 8), np.uint64)
    run(truncate(x, found))
    assert found.tolist() == [[n % 2**64 for n in _wrapped(each) + _wrapped(va.f32(each))] for each in x]


def _misuse(which, n, x):
    match which:
        case 0:
            return math.isqrt(n)
        case 1:
            return math.factorial(n)
        case 2:
            return math.comb(n, 1)
        case 3:
            return math.perm(1, n)
        case 4:
            return int(math.isclose(x, x, rel_tol=n))
        case 5:
            return int(x)
        case _:
            return int(x - x)


@va.task
async def misuse(which: int, n: int, x: float) -> int:
    return _misuse(which, n, x)


def test_bad_arguments_raise_what_python_raises():
    with va.Executor(device="simulator") as executor:
        for which in range(7):
            with pytest.raises((ValueError, OverflowError)) as expected:
                _misuse(which, -1, math.inf)
            with pytest.raises(expected.type):
                executor.run(misuse(which, -1, math.inf))


def test_dist_takes_points_of_one_size():
    @va.task
    async def uneven(x: float) -> float:
        return math.dist((x, x), (x,))

    with pytest.raises(va.CompileError, match="same number of dimensions"):
        va.compile(uneven)


def test_f32_operators_add_no_preemption_point():
    @va.task
    async def operators(x: float, y: float) -> float:
        return x / y + x % y + x // y + x**y

    assert len(va.compile(operators).states) == 1

"""Signed arithmetic gives Python's value or raises, in a program that has only 32-bit types."""

import inspect
import math
import operator
import traceback

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases
from vkasync.executor.compile import portable_options
from vkasync.link.program import link
from vkasync.spirv_gen.target import Feature, Target

MOST, LEAST = 2**31 - 1, -(2**31)
cases = Cases()
overflows = cases.raises(OverflowError, r"va\.i64|wider type")


@va.task
async def same(x: int) -> int:
    return x


@va.task
async def factorial(n: int) -> int:
    return 1 if n < 2 else n * await factorial(n - 1)


@va.task
async def tree(depth: int, leaf: int) -> int:
    """Its first two children overflow together, and the third takes one back."""
    if depth == 0:
        return leaf
    return await va.sum(tree(depth - 1, leaf if i < 2 else -leaf) for i in range(3))


@cases.like_python
async def idioms_fit_though_a_step_does_not(one: int, a: va.Array[int]) -> None:
    big, low, prime = 2_000_000_000 * one, LEAST * one, 1_000_000_007 * one
    assert ((big + big) // 2, (low + low + 1) >> 1, (big + big) / 2) == (2_000_000_000, LEAST, 2e9)
    assert (big * big % prime, low * big % -prime, (big * 31 + one) & 0xFFFFFF) == (
        196,
        -935_229_145,
        0x7CEC01,
    )
    assert (big * big // MOST, (big * 1103515245 + 12345) % 2**31) == (1_862_645_150, 216_544_313)
    assert (big + big - MOST, (1 << 31 * one) - 1, min(big + big, 7), 2 ** (99 * one) % 1000) == (
        1_852_516_353,
        MOST,
        7,
        688,
    )
    assert big * big > MOST and big * big * big > big * big and low - 1 < low and abs(low - big) > big
    assert big < 1 << 31 * one and big <= 10 ** (30 * one) and low & 1 << 31 * one != 0 == big & 1 << 40 * one
    assert big < 2**31 and low != 2**31 and min(big, 10**18) == big


@cases.like_python
async def integers_and_floats_compare_exactly(one: int, a: va.Array[int]) -> None:
    odd, even = 16777217 * one, 16777216.0 * one
    assert odd != even and even < odd and odd > 16777216.0 and even != 16777217 and even < 16777217
    assert MOST * one < 2147483648.0 * one and LEAST * one == -2147483648.0 * one
    assert 2 * one < 2.5 <= 3 * one and not odd < math.nan and odd * odd > even


@cases.add
async def casts_and_unsigned_arithmetic_wrap(one: int, a: va.Array[int]) -> None:
    big = MOST * one
    assert (va.i32(big + 1), va.i32(big * big), va.i32(-(LEAST * one)), va.i32(3 ** (40 * one))) == (
        LEAST,
        1,
        LEAST,
        689956897,
    )
    assert (va.u32(big * 4), va.u32(big) * 4, va.i32(3e9 * one)) == (2**32 - 4, 2**32 - 4, 3 * 10**9 - 2**32)


@cases.add
async def small_unsigned_elements_wrap_among_themselves(one: int, a: va.Array[int]) -> None:
    octets = va.local(va.u8, 4)
    octets[0], octets[1], octets[3] = 200, 100 * one, va.u32(257 * one)
    octets[2] = octets[0] + octets[1]
    octets[0] += octets[1]
    octets[1] += 200 * one
    assert (octets[0], octets[1], octets[2], octets[3]) == (44, 44, 44, 1)


@cases.add
async def a_sum_that_fits_is_right_in_any_order(one: int, a: va.Array[int]) -> None:
    assert await va.sum(same(MOST if i < 40 else -MOST) for i in range(79 * one)) == MOST
    assert await va.sum(same(LEAST if i else MOST) for i in range(2) for _ in range(9 * one)) == -9
    assert await tree(3, MOST) == MOST


@cases.add
async def an_overflow_can_be_caught(one: int, a: va.Array[int]) -> None:
    x = 1
    try:
        while True:
            x *= 10 * one
    except OverflowError:
        assert x == 10**9


def _store(element, value):
    va.local(element, 1)[0] = value


def _add_to_an_octet(value):
    va.local(va.u8, 1)[0] += value


def _doubled_for_ever(x):
    while x != 3:
        x += x


#: Each is called with 1 and an array that holds 0 to 23.
TOO_LARGE = (
    *(lambda one, a: MOST + one, lambda one, a: LEAST - one, lambda one, a: 65536 * one * 32768),
    *(lambda one, a: abs(LEAST * one), lambda one, a: -(LEAST * one), lambda one, a: LEAST // -one),
    *(lambda one, a: 3 ** (20 * one), lambda one, a: (46341 * one) ** 2, lambda one, a: 1 << 31 * one),
    *(lambda one, a: (one + 1) << 30, lambda one, a: int(3e9 * one), lambda one, a: round(-3e9 * one)),
    *(lambda one, a: math.ceil(2.0**31 * one), lambda one, a: round(MOST * one, -1)),
    *(lambda one, a: int(va.u32(-one)), lambda one, a: math.factorial(13 * one)),
    *(lambda one, a: math.comb(34 * one, 17), lambda one, a: math.lcm(65536 * one, 65535)),
    *(lambda one, a: math.gcd(LEAST * one, 0), lambda one, a: math.prod((65536, one, 65536))),
    *(lambda one, a: va.atomic_add(a, 1, MOST), lambda one, a: len(range(LEAST * one, MOST))),
    *(lambda one, a: _store(va.u8, 300 * one), lambda one, a: _store(va.u32, -one)),
    *(lambda one, a: _store(va.i8, 128 * one), lambda one, a: _store(int, va.u32(-one))),
    *(lambda one, a: _add_to_an_octet(300 * one), lambda one, a: _doubled_for_ever(one)),
)


def _calling(function):
    async def too_large(one: int, a: va.Array[int]) -> None:
        function(one, a)

    return too_large


for _function in TOO_LARGE:
    cases.raises(OverflowError, r"does not fit.*(va\.|wider type)")(_calling(_function))


@overflows
async def the_factorial_of_17(one: int, a: va.Array[int]) -> None:
    await factorial(17 * one)


@overflows
async def a_sum(one: int, a: va.Array[int]) -> None:
    await va.sum(same(2**30) for _ in range(4 * one))


@overflows
async def a_recursive_sum(one: int, a: va.Array[int]) -> None:
    await tree(2, MOST) + await tree(1, 2**30 * one)


@overflows
async def a_reduction(one: int, a: va.Array[int]) -> None:
    await va.reduce(operator.mul, (same(i) for i in range(1, 14 * one)), 1)


@overflows
async def a_loop_that_loads(one: int, a: va.Array[int]) -> None:
    total = MOST - 200
    for item in a:
        total += item


@cases.each()
@pytest.mark.parametrize("device", ["simulator", "python"])
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


def test_none_of_it_needs_a_64_bit_type():
    features = link(cases.main, {}, portable_options(4, target=Target())).kernel.module.features
    assert not features & {Feature.INT64, Feature.FLOAT64}


@va.task
async def powers(depth: int, n: int) -> int:
    if depth:
        return await va.sum(powers(depth - 1, n) for _ in range(4))  # the sum
    x = y = 1
    while n > 0:
        n -= 1
        x = x * 2  # the first
        y = (y & 0xFFF if n < 50 else y) * 3  # the second
    return x


@pytest.mark.parametrize(("depth", "n", "comment"), [(0, 99, "the second"), (2, 27, "the sum")])
def test_it_raises_at_its_line(depth, n, comment):
    with pytest.raises(OverflowError) as raised:
        va.run(powers(depth, n), device="simulator", subgroup_size=4)
    lines, first = inspect.getsourcelines(inspect.unwrap(powers))
    assert lines[traceback.extract_tb(raised.tb)[-1].lineno - first].endswith(f"# {comment}\n")


def test_without_checks_it_wraps():
    assert va.run(powers(0, 31), device="simulator", subgroup_size=4, checks=False) == LEAST


@va.task(scope="subgroup")
async def across_lanes(
    values: va.Array[int], scores: va.Array[float], scans: bool
) -> tuple[int, int, int, int]:
    lanes, x = va.subgroup, values[va.subgroup.lane]
    if scans:
        values[lanes.lane] = lanes.exclusive_sum(x)
    return lanes.sum(x), lanes.argmax(x), lanes.argmin(x), lanes.argmax(scores[lanes.lane])


def test_sums_and_best_lanes_of_a_subgroup():
    def run(values, scores=(1, 3, 3, 2), scans=False):
        call = across_lanes(np.array(values, np.int32), np.array(scores, np.float32), scans)
        return va.run(call, device="simulator", subgroup_size=4)

    assert run([MOST, MOST, LEAST, 1]) == (MOST, 0, 2, 1)
    assert run([-1, 9, -1, -1], scores=(1, 2, math.nan, 3)) == (6, 1, 0, 2)
    for values, scans in (([MOST, 1, 0, 0], False), ([LEAST] * 4, False), ([MOST, MOST, LEAST, 1], True)):
        with pytest.raises(OverflowError):
            run(values, scans=scans)


def test_lanes_do_not_compare_tuples():
    @va.task(scope="subgroup")
    async def best(scores: va.Array[int]) -> int:
        return va.subgroup.max((scores[va.subgroup.lane], va.subgroup.lane))[1]

    with pytest.raises(va.CompileError, match="argmax"):
        va.compile(best)


@va.task
async def below_unsigned(n: va.u32, wide: va.u64) -> tuple[int, int, va.i64]:
    in_turn = sum(i - 5 for i in range(n) if i != n - 1)
    return in_turn, await va.sum(i - 5 for i in range(n)), min(i - 2**41 for i in range(wide, wide + 2))


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_a_range_of_unsigned_bounds_gives_ints(device):
    assert va.run(below_unsigned(3, 2**40), device=device) == (-9, -12, -(2**40))
    with pytest.raises(OverflowError, match=r"va\.i64"):
        va.run(below_unsigned(2**31, 0), device=device)


@va.task
async def order_of(a: int, b: va.u32) -> tuple[bool, bool, bool]:
    return a < b, a == b, b <= a + 1


def test_signed_and_unsigned_compare_exactly():
    with va.Executor("simulator", 4) as ex:
        for a, b in (-1, 2**32 - 1), (MOST, 2**31), (5, 5), (LEAST, 2**31), (6, 5):
            assert ex.run(order_of(a, b)) == (a < b, a == b, b <= a + 1)


@va.task
async def halved(x: va.u32) -> va.u32:
    return x // 2


@va.task
async def meets_unsigned(n: va.u32, by: int) -> va.u32:
    mixed = va.u32(2**31)
    for i in range(n):
        mixed = mixed * 31 + i + await halved(i) + min(i, n) + n // (i + by)
    return mixed


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_the_items_of_such_a_range_can_meet_unsigned_numbers(device):
    expected = 2**31
    for i in range(5):
        expected = (expected * 31 + i + i // 2 + i + 5 // (i + 1)) % 2**32
    assert va.run(meets_unsigned(5, 1), device=device) == expected
    with pytest.raises(OverflowError, match="the u32 that it meets"):
        va.run(meets_unsigned(5, -9), device=device)


@va.task
async def shares_places_with_unsigned(n: va.u32) -> tuple[va.u32, va.u32, va.u32, va.u32]:
    found, best, seen, items = n, (n, 0.0), {n: 1}, list(range(n))
    for i in range(n):
        if i == 2:
            found, best, seen[i] = i, (i, 1.0), 2
    items.append(n)
    return found, best[0], max(seen), items[-1]


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_the_items_of_such_a_range_can_share_a_place_with_unsigned_numbers(device):
    assert va.run(shares_places_with_unsigned(5), device=device) == (2, 2, 5, 5)
    assert va.run(shares_places_with_unsigned(1), device=device) == (1, 1, 1, 1)

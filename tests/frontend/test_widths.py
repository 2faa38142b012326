"""Nothing is wrapped or rounded to 32 bits on its way into a 64-bit value."""

import math
import sys
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.random_programs.comparison import load

DEVICES = pytest.mark.parametrize("device", ["simulator", "python"])


def run(call, device):
    return va.run(call, device=device, subgroup_size=4)


def pack(high: int, low: int) -> int:
    return high * 65536 * 65536 + low


@va.task
async def same(x: int) -> int:
    return x


@va.task
async def integers(x: va.Array[int], n: int, r: float, out: va.Array[va.i64]) -> tuple[(va.i64,) * 7]:
    total = 0
    product: int = 1
    for item in x:
        total += item
    for i in range(2, n + 1):
        product *= i
    square = x[0] * x[0]
    out[0], out[1] = square, await va.sum(same(item) for item in x)
    out[2] = await va.reduce(lambda a, b: a + b, (same(item) for item in x), 0)
    return total, product, n << 32 | 7, pack(n, 7), int(r), math.comb(3 * n, n), 1 << 2 * n


@DEVICES
def test_integers_are_computed_wide(device):
    out, packed = np.zeros(3, np.int64), 20 << 32 | 7
    found = run(integers(np.full(3, 2**30, np.int32), 20, 3e9, out), device)
    assert found == (3 * 2**30, math.factorial(20), packed, packed, 3 * 10**9, math.comb(60, 20), 2**40)
    assert out.tolist() == [2**60, 3 * 2**30, 3 * 2**30]
    with pytest.raises(OverflowError, match="i64"):
        run(integers(np.ones(1, np.int32), 21, 0, out), device)


class Step(NamedTuple):
    size: float


@va.task
async def reciprocal(n: int) -> float:
    return 1 / n


def scaled(x: float, by: float = 0.1) -> float:
    return x * by


def formulas(x, n, scale, step, big):
    weight = 0.7
    if n > 0:
        weight = 0.1
    return (
        *(x + n * 0.1, x * math.sqrt(n), x * scale, float(x), int(x * 1e12), big * 0.5, 2 * math.pi * n * x),
        *(
            x * weight,
            x * (1 / n),
            scaled(x),
            x * step.size,
            x == scale,
            x * (n * 2_000_000_000),
            big < 2.0**53 + 2,
        ),
    )


@va.task
async def floats(
    x: va.f64,
    n: int,
    scale: float,
    step: Step,
    fixed: va.Const[float],
    singles: va.Array[va.f32],
    out: va.Array[va.f64],
) -> tuple[va.f64, va.f64, va.f64, va.f32, va.vec2]:
    for index, value in enumerate(formulas(x, n, scale, step, va.i64(2**53 + 1))):
        out[index] = value
    total = 0
    for item in singles:
        total += item
    return x * await reciprocal(n), x * fixed, total, scale, va.vec2(n * 0.1)


@DEVICES
def test_floats_have_64_bits_beside_an_f64(device):
    expected, singles = formulas(0.1, 3, 0.1, Step(0.3), 2**53 + 1), np.array([2**24, 1], np.float32)
    out = np.zeros(len(expected))
    found = run(floats(0.1, 3, 0.1, Step(0.3), 0.7, singles, out), device)
    assert out.tolist() == list(map(float, expected))
    assert found == (0.1 * (1 / 3), 0.1 * 0.7, 2**24 + 1, va.f32(0.1), va.vec2(3 * 0.1))


@va.task
async def narrowing(which: int, big: va.i64) -> va.u64:
    if which == 0:
        return await same(big)
    return -which


@DEVICES
@pytest.mark.parametrize("which", [0, 1])
def test_a_declared_type_must_hold_the_value(device, which):
    assert run(narrowing(0, 5), device) == 5
    with pytest.raises(OverflowError, match="does not fit"):
        run(narrowing(which, 2**40), device)


def test_a_vector_does_not_round_an_f64_silently():
    @va.task
    async def first(x: va.f64) -> va.f64:
        return va.vec3(x, 0, 0).x

    with pytest.raises(va.CompileError, match=r"va\.f32"):
        va.compile(first)


def test_a_host_channel_does_not_round_either():
    @va.task
    async def scale(factors: va.Channel[float], x: va.f64) -> va.f64:
        return x * await factors.recv()

    with va.Executor("simulator", 4) as executor, pytest.raises(va.CompileError, match=r"va\.f64"):
        executor.run(scale(executor.channel(float, 1), 1.0))


@va.task
async def everyday(x: va.f64, seconds: float, halves: va.Array[va.f16]) -> tuple[va.f32, int]:
    """What takes an `int` or a `float` also takes them once they have 64 bits."""
    n = int(x) + 1
    async with va.timeout(seconds * 1e6):
        await va.sleep(seconds)
    assert va.u64(1) + n == 3 and va.random_u32(1, (n, 0)) == va.random_u32(1, 2)
    cells, channel = va.alloc(int, n), va.Channel[float](n)
    await channel.send(x)
    halves[n - 2] = await channel.recv()
    return va.f16(x), len(cells) + va.bitcast(int, seconds * 0)


@DEVICES
def test_an_f64_is_rounded_once_to_an_f16(device):
    x, halves = 1 + 2**-11 + 2**-40, np.zeros(1, np.float16)
    assert run(everyday(x, 1e-4, halves), device) == (1 + 2**-10, 2)
    assert halves[0] == np.float16(x) == 1 + 2**-10


@va.task
async def truncated(n: int, seconds: float) -> tuple[va.i64, va.i64, va.i64]:
    return int(float(n)), int(n * 1e9), round(seconds * 1e9)


@va.task
async def converted(seconds: float) -> va.i64:
    return va.i64(seconds * 1e9)


@va.task
async def truncated_single(x: va.Array[va.f32], scale: va.f32) -> tuple[va.i64, float]:
    return int(x[0] * scale), 1 / 3


@DEVICES
def test_a_float_that_becomes_an_i64_has_64_bits(device):
    n = 1_700_000_001
    assert run(truncated(n, 12.000000001), device) == (n, n * 10**9, 12_000_000_001)
    assert run(converted(1.2345678915), device) == 1_234_567_891
    assert run(truncated_single(np.float32([3]), 2.0**32), device) == (3 << 32, float(np.float32(1 / 3)))


@va.task
async def micros(seconds: float) -> int:
    return int(seconds * 1e6)


@va.task
async def widen(n: int) -> va.i64:
    return n


ROUTES = {
    "list": "return [int(x * 1e6)][0]",
    "copies": "return max(sorted([0] + [round(x * 1e6)])[1:])",
    "dict": "return {1: (0.5, int(x * 1e6))}[1][1]",
    "key": "return min({int(x * 1e6): 0})",
    "atomic": "found = [0]; va.atomic_add(found, 0, int(x * 1e6)); return va.atomic_load(found, 0)",
    "sum": "return await va.sum(int(x * 1e6) for _ in range(1))",
    "result": "return await micros(x)",
    "argument": "return await widen(int(x * 1e6))",
    "channel": "line = va.Channel[int](1); await line.send(int(x * 1e6)); return await line.recv()",
    "handle": "async with va.TaskGroup() as group: later = group.spawn(micros(x))\n    return await later",
    "unsigned": "return va.i64(va.u64(x * 1e6))",
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_truncated_float_has_64_bits_by_whichever_route_it_reaches_an_i64(route, tmp_path):
    header = f"import vkasync as va\nfrom {__name__} import micros, widen\n@va.task\n"
    main = load(f"{header}async def main(x: float) -> va.i64:\n    {ROUTES[route]}\n", tmp_path / "route.py")
    assert run(main(1234.567), "simulator") == run(main(1234.567), "python") == 1_234_567_000


@va.task
async def binned(x: float, weights: va.Array[int]) -> tuple[va.i64, float]:
    cells = [(int(x), 1.5)]
    return sum([weights[cell] for cell, _ in cells]), 1 / 3


def test_a_truncated_float_that_only_chooses_an_element_keeps_32_bits():
    assert run(binned(1.5, [3, 4]), "simulator") == (4, float(np.float32(1 / 3)))


@va.task
async def to_int(wide: va.Array[va.f64], narrow: va.Array[va.f32]) -> tuple[va.i64, va.i64, int]:
    return wide.astype(int)[0], np.array(wide, dtype=int)[0], narrow.astype(int)[0]


@DEVICES
def test_a_conversion_to_int_never_wraps(device):
    assert run(to_int(np.float64([3e9]), np.float32([-2.5])), device) == (3 * 10**9, 3 * 10**9, -2)
    with pytest.raises(OverflowError):
        run(to_int(np.float64([0]), np.float32([3e9])), device)


@va.task
async def numbered(start: int) -> list[int]:
    return [number for number, _ in enumerate(range(2), start)]


SINGLE = np.dtype("f4")


@va.task
async def inspected(x: va.Array[va.f32], n: int) -> tuple[(bool,) * 6]:
    same = x.dtype == np.float32, x.dtype == SINGLE, type(n) is int
    return n in x, *same, x.dtype == np.int32, type(n) is float


@DEVICES
def test_built_ins_keep_the_rules_for_numbers(device):
    assert run(numbered(2**31 - 2), device) == [2**31 - 2, 2**31 - 1]
    with pytest.raises(OverflowError):
        run(numbered(2**31 - 1), device)
    assert run(inspected(np.float32([2**24]), 2**24 + 1), device) == (False, True, True, True, False, False)


@va.task
async def with_sentinels(x: va.Array[int], word: va.u32) -> tuple[int, va.i64, va.u32]:
    least, most, mixed = sys.maxsize, -(10**18), 0x811C9DC5
    for item in x:
        least = min(least, item)
        mixed = (mixed ^ word) * 0x01000193
    if len(x) > 3:
        most = 10**18
    return x[least], most, mixed


@DEVICES
def test_a_variable_is_as_wide_as_its_literals_need(device):
    mixed = (0x811C9DC5 ^ 5) * 0x01000193 % 2**32
    assert run(with_sentinels([0], 5), device) == (0, -(10**18), mixed)

"""Vectors and random numbers, which mean the same in a task and on the host."""

import math
import pickle

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases
from vkasync.lang.philox import philox

cases = Cases()
UP = va.vec3(0, 1, 0)
ONES = 0xFFFFFFFF
# Random123's known answers for philox4x32-10: key, counter, result.
KNOWN_ANSWERS = (
    ((0, 0), (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((ONES, ONES), (ONES, ONES, ONES, ONES), (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0xA4093822, 0x299F31D0),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
)


@cases.like_python
async def constructors(one: int, a: va.Array[int]) -> None:
    v = va.vec3(one, 2, a[3])
    assert (v.x, v.y, v.z, v[-1], v[one], len(v)) == (1, 2, 3, 3, 2, 3)
    assert va.vec2() == (0, 0) and va.vec3(one) == (1, 1, 1) and va.vec2(y=one, x=5) == (5, 1)
    assert va.vec4(v, 4).w == 4 and va.vec4(0, va.vec2(v[:2]), w=9) == (0, 1, 2, 9)
    assert v._replace(y=0.1) + UP == va.vec3(1, 1.1, 3)


@cases.like_python
async def operators(one: int, a: va.Array[int]) -> None:
    v = va.vec2(one, -4)
    assert v + v == 2 * v == v * 2 == (2, -8) and v * v == v**2 == (1, 16)
    assert (v - 1, 1 - v, v / 2, 2 / v) == ((0, -5), (0, 5), (0.5, -2), (2, -0.5))
    assert (-v, +v, abs(v), v % 2, v // 2) == ((-1, 4), (1, -4), (1, 4), (1, 0), (0, -2))
    assert (1, 2) + v == v + (1, 2) == (2, -2)  # noqa: RUF005
    v *= one + 1
    assert v == (2, -8) and (v / 0).y == -math.inf


@cases.like_python
async def geometry(one: int, a: va.Array[int]) -> None:
    v = va.vec3(2, 3, 6) * one
    assert va.dot(v, va.vec3(1, 10, 100)) == 632 and va.length(v) == 7
    assert va.cross(v, va.vec3(1, 10, 100)) == (240, -194, 17)
    assert va.normalize(va.vec2(3 * one, 4)) == va.vec2(0.6, 0.8)
    assert math.isnan(va.normalize(va.vec2(one - 1)).x)


@cases.like_python
async def known_answers(one: int, a: va.Array[int]) -> None:
    zero = va.u32(one - 1)
    for (k0, k1), (c0, c1, c2, c3), words in KNOWN_ANSWERS:
        assert va.random_u32((k0 + zero, k1), (c0 + zero, c1, c2, c3)) == words[0]
    assert va.random_f32(zero, zero) == 0x6627E8 / 2**24


@cases.like_python
async def keys_and_counters_count_by_value(one: int, a: va.Array[int]) -> None:
    assert va.random_u32(-one, 5 << 32 | 1) == va.random_u32((ONES, -1), (one, 5))
    assert va.random_u32(va.i64(one) << 32, va.u32(-one)) == va.random_u32((0, 1), ONES)


@va.task
async def scaled(v: va.vec3, by: float) -> va.vec3:
    return v * by


@cases.add
async def vectors_cross_awaits(one: int, a: va.Array[int]) -> None:
    assert await va.sum(scaled(UP + one, n) for n in a) == (276, 552, 276)


@cases.each()
def test_case(which):
    cases.check(which)


@pytest.mark.parametrize(("key", "counter", "words"), KNOWN_ANSWERS)
def test_philox(key, counter, words):
    assert philox(key, counter, lambda a, b: a * b >> 32) == words


@pytest.mark.parametrize("given", [va.vec3(1, 2, 3), (1, 2, 3), np.array([1.0, 2, 3])])
def test_a_vector_is_an_argument_and_a_result(given):
    result = va.run(scaled(given, 0.1))
    assert type(result) is va.vec3
    assert result == np.float32(0.1) * va.vec3(1, 2, 3) == pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: va.vec3(1, 2),
        lambda: va.vec2(1, x=2),
        lambda: va.vec2("1"),
        lambda: va.vec2() + va.vec3(),
        lambda: va.dot(va.vec2(), va.vec3()),
        lambda: va.cross(va.vec2(), va.vec2()),
        lambda: va.random_u32(0.5, 0),
    ],
)
def test_the_host_refuses(mistake):
    with pytest.raises(TypeError):
        mistake()

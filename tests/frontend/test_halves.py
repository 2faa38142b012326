"""`va.f16` and `va.bf16` round as NumPy and ml_dtypes do, in casts and in stores."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import vkasync as va

SCALE = bfloat16(1.5)


@va.task
async def narrowed(
    x: va.Array[va.f32], brains: va.Array[va.bf16], back: va.Array[va.f32], casts: va.Array2[va.f32]
) -> float:
    for i in range(len(x)):
        brains[i] = x[i]
        back[i] = brains[i]
        casts[0, i], casts[1, i] = va.bf16(x[i]), va.f16(x[i])
    return va.bf16(1 / 3) * SCALE


def near_ties():
    random = np.random.default_rng(0)
    tops = random.integers(0x0080, 0x7F80, 40) << 16
    halves = random.integers(100 << 10, 143 << 10, 40) << 13
    bits = [tops + low for low in (0x7FFF, 0x8000, 0x8001)] + [
        halves + low for low in (0xFFF, 0x1000, 0x1001)
    ]
    edges = [0, math.inf, math.nan, 65519.9, 65520, 2.0**-25, 3 * 2.0**-25, 3.39e38, 3.4e38]
    odd_nan = np.array([0x7F800001], np.uint32).view(np.float32)
    sizes = np.concatenate(
        [np.concatenate(bits).astype(np.uint32).view(np.float32), np.float32(edges), odd_nan]
    )
    return np.concatenate([sizes, -sizes])


def assert_same(found, expected):
    found, expected = found.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("device", ["python", "simulator", 0])
def test_casts_and_stores_round_to_even(device, request):
    if device == 0:
        request.getfixturevalue("needs_vulkan")
    x = near_ties()
    brains, back, casts = np.zeros(len(x), bfloat16), np.zeros_like(x), np.zeros((2, len(x)), np.float32)
    width = {"subgroup_size": 4} if device == "simulator" else {}
    assert va.run(narrowed(x, brains, back, casts), device=device, **width) == 0.333984375 * 1.5
    with np.errstate(all="ignore"):
        for found in (brains, back, casts[0], np.array([va.bf16(each) for each in x.tolist()])):
            assert_same(found, x.astype(bfloat16))
        assert_same(casts[1], x.astype(np.float16))


@va.task
async def from_double(x: va.f64, out: va.Array[va.bf16]) -> None:
    out[0], out[1] = x, va.bf16(x)


def test_an_f64_is_rounded_once():
    above_a_tie, out = 1 + 2.0**-8 + 2.0**-40, np.zeros(2, bfloat16)
    va.run(from_double(above_a_tie, out), device="python")
    assert out.tolist() == [va.bf16(above_a_tie)] * 2 == [1 + 2.0**-7] * 2


def test_arrays_on_the_host():
    with va.Executor(device="python") as ex:
        assert ex.zeros(3, va.bf16).dtype == va.dtype(va.bf16) == bfloat16
        assert ex.array([1.5, 1e30, math.inf], va.bf16).numpy().tolist() == [1.5, va.bf16(1e30), math.inf]
        with pytest.raises(OverflowError, match="does not fit in bfloat16"):
            ex.array([1e39], va.bf16)
        with pytest.raises(OverflowError, match="does not fit in float16"):
            ex.array(np.array([1e6], bfloat16), va.f16)
        with pytest.raises(TypeError, match=r"astype\(ml_dtypes.bfloat16\)"):
            ex.run(from_double(1.0, np.zeros(2, np.float32)))


def test_the_scalar_types_are_dtypes_on_the_host():
    assert [np.ones(1).astype(each).dtype for each in (va.f16, va.bf16, va.u8)] == [
        np.float16,
        bfloat16,
        np.uint8,
    ]

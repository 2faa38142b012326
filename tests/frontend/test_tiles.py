"""Tiles against NumPy. Small whole numbers make every product exact, in whatever order it is added."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16

import vkasync as va

tile = va.tile
# The simulator has no matrix units at 4 and 128, and another shape at each of the others.
SETUPS = [*(("simulator", width) for width in (4, 8, 16, 32, 64, 128)), ("python", None)]


def on(*widths):
    chosen = [each for each in SETUPS if each[1] in widths or each[0] == "python"]
    return pytest.mark.parametrize(("device", "width"), chosen)


def numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def window(array, at, shape, fill=0):
    padded = np.pad(array.astype(np.float64), 64, constant_values=fill)
    return padded[64 + at[0] :, 64 + at[1] :][: shape[0], : shape[1]]


@va.task(scope="subgroup")
async def products(
    a: va.Array2[va.f16], b: va.Array2[va.f16], c: va.Array2[va.bf16], out: va.Array3[va.f32]
) -> None:
    total = tile.zeros(va.f32, (16, 32))
    for k in range(0, a.shape[1], 16):
        total += tile.load(a, (0, k), (16, 16)) @ tile.load(b, (k, 0), (16, 32))
        await va.yield_now()
    tile.store(out[0], (0, 0), total)
    brains = tile.load(c, (0, 0), (16, 16))
    square = brains.T @ brains.T
    tile.store(out[1], (0, 0), square * brains.max(1) + square - brains.min(0))


@on(4, 8, 16, 32, 64, 128)
def test_products(device, width):
    a, b, c = numbers((13, 24), np.float16), numbers((24, 27), np.float16, 1), numbers((16, 16), bfloat16, 2)
    out = np.zeros((2, 16, 32), np.float32)
    va.run(products(a, b, c, out), device=device, subgroup_size=width)
    a, b, c = (each.astype(np.float64) for each in (a, b, c))
    assert (out[0] == window(a @ b, (0, 0), (16, 32))).all()
    square = c.T @ c.T
    assert (out[1, :, :16] == square * c.max(1, keepdims=True) + square - c.min(0)).all()


def masked(score, row, column):
    return score if column <= row else -math.inf


def digits(n):
    count = 0
    while n:
        n, count = n // 10, count + 1
    return count


@va.task(scope="subgroup")
async def elementwise(
    x: va.Array2[va.f32], out: va.Array3[va.f32], k: int
) -> tuple[float, int, va.i64, bool]:
    t, (rows, columns) = tile.load(x, (0, 0), (16, 32)), tile.indices((16, 32))
    turned = tile.load(x, (0, 0), (32, 16), fill=7).T
    tile.store(out[0], (0, 0), (1 - t * k) / 4 + abs(turned) * (rows > columns) - t.max(0) + (-t).sum(1))
    tile.store(out[1], (0, 0), tile.map(max, tile.map(masked, t, rows, columns), k * 2 - 9))
    tile.store(out[2], (0, 0), tile.map(lambda n: digits(n * k), rows * columns))
    halves = (t / 3).astype(va.f16)
    if k > 2:
        halves = halves + 1
    tile.store(out[3], (0, 0), halves)
    tile.store(out[4], (0, 0), t.sum(1) @ t.min(0) + t.max(1).T @ t + t @ t.sum(0).T)
    wide = (rows.astype(va.i64) << 40).T + columns.T.max(1)
    return t.sum(), (~(t > 0) & (rows < 3)).sum() + t.shape[1], wide.sum(), (t == 4).max()


@on(8, 64)
def test_elementwise_forms_and_reductions(device, width):
    x, out, k = numbers((16, 32), np.float32), np.zeros((5, 16, 32), np.float32), 3
    found = va.run(elementwise(x, out, k), device=device, subgroup_size=width)
    rows, columns = np.indices((16, 32))
    turned = window(x, (0, 0), (32, 16), 7).T
    expected = [
        (1 - x * k) / 4 + abs(turned) * (rows > columns) - x.max(0) - x.sum(1)[:, None],
        np.maximum(np.where(columns <= rows, x, -np.inf), -3),
        np.vectorize(digits)(rows * columns * k),
        (x / 3).astype(np.float16).astype(np.float32) + 1,
        np.outer(x.sum(1), x.min(0)) + x.max(1) @ x + (x @ x.sum(0))[:, None],
    ]
    np.testing.assert_array_equal(out, expected)
    assert found == (x.sum(), (x[:3] <= 0).sum() + 32, int((rows << 40).sum() + columns.sum()), True)


@va.task(scope="subgroup")
async def moved(
    a: va.Array2[va.f16], b: va.Array2[va.f16], small: va.Array[va.u8], at: tuple[int, int], step: int
) -> None:
    tile.store(b, at, tile.load(a[::step], at, (16, 16), fill=0.1))
    tile.store(b[20:, 1:].T, (0, 0), tile.load(a[:, ::step], at, (16, 16), fill=-1))
    tile.store(small, (0, 14), tile.load(small, (0, -2), (1, 16), fill=9) + 250)


@on(16, 128)
def test_edges_views_and_alignments(device, width):
    a = numbers((24, 40), np.float16)
    with va.Executor(device, width) as ex:
        for at, step in [
            ((0, 8), 1),
            ((-3, 24), -1),
            ((13, 3), 2),
            ((2, 32), 1),
            ((-16, -5), 1),
            ((-40, 0), 1),
        ]:
            b, small = np.full((30, 48), 9, np.float16), np.arange(20, dtype=np.uint8)
            if at == (0, 8):
                with pytest.raises(OverflowError, match="does not fit in an array of u8"):
                    ex.run(moved(a, b, small, at, step))
            expected = np.pad(b, 64)
            expected[64 + at[0] :, 64 + at[1] :][:16, :16] = window(a[::step], at, (16, 16), 0.1)
            expected = expected[64:-64, 64:-64]
            expected[20:, 1:17] = window(a[:, ::step], at, (16, 16), -1).T[:10]
            ex.run(moved(a, b, small[:14], at, step))  # what would not fit falls outside
            np.testing.assert_array_equal(b, expected)

"""Tiles against NumPy. Small whole numbers make every product exact, in whatever order it is added."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16

import vkasync as va
from vkasync.device.simulator.matrices import UNITS
from vkasync.executor.compile import portable_options
from vkasync.link.program import link
from vkasync.spirv_gen import Feature, Target

tile = va.tile


def on(*widths):
    """The simulator has no matrix units at 4 and 128, and another shape at each of the other widths."""
    return pytest.mark.parametrize(
        ("device", "width"), [*(("simulator", each) for each in widths), ("python", 128)]
    )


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
    seed = {"seed": width} if device == "simulator" else {}
    va.run(products(a, b, c, out), device=device, subgroup_size=width, **seed)
    a, b, c = (each.astype(np.float64) for each in (a, b, c))
    assert (out[0] == window(a @ b, (0, 0), (16, 32))).all()
    square = c.T @ c.T
    assert (out[1, :, :16] == square * c.max(1, keepdims=True) + square - c.min(0)).all()


@va.task(scope="subgroup")
async def gram(a: va.Array2[va.f16]) -> None:
    t = tile.load(a, (0, 0), (16, 16))
    tile.store(a, (0, 0), t @ t.T + t.max(1))


def test_a_product_on_a_driver(needs_vulkan):
    """It uses the matrix units if there are any, as lavapipe 26 has at width 8."""
    a = numbers((13, 16), np.float16)
    expected = a @ a.T + a.max(1, keepdims=True)
    va.run(gram(a), device=0)
    assert (a[:, :13] == expected).all()


def test_the_module_for_a_gpu_is_valid(needs_spirv_val):
    options = portable_options(32, target=Target())
    program = link(products, {}, replace(options, traits=replace(options.traits, matrix_units=UNITS[32])))
    assert {Feature.MATRICES, Feature.BFLOAT16_MATRICES} <= program.kernel.module.features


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


@on(64)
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


@on(16)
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


def plus_and_times(product, x):
    return (x + product) * product


@va.task(scope="subgroup")
async def reused_and_caught(a: va.Array2[va.f32]) -> bool:
    t: va.Tile = tile.load(a, (0, 0), (16, 16))
    tile.store(a, (0, 0), plus_and_times(t @ t, t))
    try:
        tile.store(a, (0, 0), 1 // t.astype(int))
    except ZeroDivisionError:
        return True
    return False


@on(128)
def test_a_product_is_not_changed_by_a_sum_and_one_element_can_raise(device, width):
    a = np.ones((16, 16), np.float32)
    a[9, 5] = 0
    expected = plus_and_times(a @ a, a)
    assert va.run(reused_and_caught(a), device=device, subgroup_size=width)
    assert (a == expected).all()


@va.task(scope="subgroup")
async def picked_and_mapped(a: va.Array2[va.f32], out: va.Array2[va.f32], which: int) -> None:
    total = None
    for _ in range(2):
        t = tile.map(lambda i, j: a[i] @ a[j], *tile.indices((16, 16)))
        total = t if total is None else (total, total + t)[which]
    if total is not None:
        tile.store(out, (0, 0), total)


@on(128)
def test_a_tile_may_be_none_or_picked_and_a_mapped_function_may_reduce(device, width):
    a, out = numbers((16, 2), np.float32), np.zeros((16, 16), np.float32)
    va.run(picked_and_mapped(a, out, 1), device=device, subgroup_size=width)
    assert (out == 2 * a @ a.T).all()


def chosen_by_lane(a, t):
    return (t, t + 1)[va.subgroup.lane & 1]


def adds_lane(a, t):
    lane = va.subgroup.lane
    return tile.map(lambda x: x + lane, t)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a, t: tile.load(a, (va.subgroup.lane, 0), (16, 16)), "varies between lanes"),
        (lambda a, t: t if va.subgroup.lane else -t, "only some of them would reach"),
        (chosen_by_lane, "varies between lanes"),
        (adds_lane, "`lane` varies between lanes"),
        (lambda a, t: tile.map(lambda x: va.atomic_add(a, (0, 0), x), t), "cannot write to an array"),
        (lambda a, t: tile.zeros(va.f32, (8, 16)), "1 or a multiple of 16"),
        (lambda a, t: tile.zeros(va.f32, (len(a), 16)), "two constant integers"),
        (lambda a, t: tile.zeros(va.f32, (128, 128)), "too large"),
        (lambda a, t: t + tile.zeros(va.f32, (16, 32)), "do not match"),
        (lambda a, t: t @ tile.zeros(va.f32, (32, 16)), "cannot multiply"),
        (lambda a, t: t @ t.astype(int), "not of i32"),
        (lambda a, t: t.sum(2), "constant 0 or 1"),
        (lambda a, t: t if t > 0 else -t, "expected a condition"),
        (lambda a, t: [t], "tile"),
        (lambda a, t: a * t, "cannot be mixed with an array"),
    ],
)
def test_what_is_refused(misuse, message):
    @va.task(scope="subgroup")
    async def task(a: va.Array2[va.f32]) -> None:
        tile.store(a, (0, 0), misuse(a, tile.load(a, (0, 0), (16, 16))))

    with pytest.raises(va.CompileError, match=message):
        va.compile(task, subgroup_size=128)


@va.task(scope="subgroup")
async def wide_factors(a: va.Array2[va.f16], b: va.Array2[va.f16], out: va.Array3[va.f32], top: int) -> None:
    tile.store(out[0], (0, 0), tile.load(a, (top, 0), (16, 64)) @ tile.load(b, (0, 0), (64, 32)))
    tile.store(out[1], (0, 0), tile.load(a, (top, 0), (16, 64)) @ tile.load(b.T, (0, 0), (32, 64)).T)


@on(16, 32, 64)
@pytest.mark.parametrize(("top", "columns"), [(0, 64), (-3, 64), (9, 64), (20, 64), (-16, 64), (0, 61)])
def test_factors_that_are_loaded_by_lines(device, width, top, columns):
    a, b = numbers((20, columns), np.float16), numbers((columns, 32), np.float16, 1)
    out = np.zeros((2, 16, 32), np.float32)
    va.run(wide_factors(a, b, out, top), device=device, subgroup_size=width)
    assert (out == window(a.astype(np.float64) @ b, (top, 0), (16, 32))).all()


@va.task(scope="subgroup")
async def narrowed(a: va.Array2[va.f32], out: va.Array2[va.f16]) -> None:
    t = tile.load(a, (0, 0), (16, 16)).astype(va.f16)
    tile.store(out, (0, 0), t)
    tile.store(out, (16, 0), t @ t)  # so that the program asks for matrix units


@pytest.mark.parametrize(("device", "width"), [("simulator", 32), ("simulator", 4), (None, None)])
def test_a_tile_rounds_to_the_nearest_even_half(device, width):
    corners = [1 + 2**-11, 1 + 3 * 2**-11, 65519.9, 65520, -1e9, 2**-25, 1.5 * 2**-24, -0.0, 3e-6, np.inf]
    a, out = np.resize(np.float32(corners), (16, 16)), np.zeros((32, 16), np.float16)
    va.run(narrowed(a, out), device=device, subgroup_size=width)
    with np.errstate(over="ignore"):
        assert out[:16].tobytes() == a.astype(np.float16).tobytes()


class Residual(NamedTuple):
    weights: va.Array2[va.f16]

    def __matmul__(self, x):
        return tile.load(self.weights, (0, 0), (16, 16)) @ x + x.astype(va.f32)


@va.task(scope="subgroup")
async def through_a_method(w: va.Array2[va.f16], x: va.Array2[va.f16], out: va.Array2[va.f32]) -> None:
    tile.store(out, (0, 0), Residual(w) @ tile.load(x, (0, 0), (16, 16)))


@on(8)
def test_a_method_may_use_a_factor_twice(device, width):
    w, x, out = (
        numbers((16, 16), np.float16),
        numbers((16, 16), np.float16, 1),
        np.zeros((16, 16), np.float32),
    )
    va.run(through_a_method(w, x, out), device=device, subgroup_size=width)
    assert (out == w.astype(np.float64) @ x + x).all()


@va.task(scope="subgroup")
async def named_product(a: va.Array2[va.f16], out: va.Array2[va.f32]) -> None:
    x = tile.load(a, (0, 0), (16, 16))
    square = x @ x
    gram = x @ x.T
    tile.store(out, (0, 0), (gram + square) * gram)


@on(8)
def test_a_named_product_may_be_used_twice(device, width):
    a, out = numbers((16, 16), np.float16), np.zeros((16, 16), np.float32)
    va.run(named_product(a, out), device=device, subgroup_size=width)
    wide = a.astype(np.float64)
    assert (out == (wide @ wide.T + wide @ wide) * (wide @ wide.T)).all()

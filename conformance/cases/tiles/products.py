"""The numbers are small and whole, so every product is exact in whatever order it is added."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect, expect_array
from vkasync.conformance.catalogue import case, optional_program, program
from vkasync.conformance.setups import MANY, ONE_SLICED, SLICED
from vkasync.device.matrix_test import find_fault, has_even_fragments

tile = va.tile


def _numbers(bench: Bench, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
    return bench.random.integers(-8, 9, shape).astype(dtype)


@case()
def matrix_units(bench: Bench) -> None:
    """The test that decides whether they are used. If it fails, tiles are still right, but slower."""
    units = bench.device.traits.matrix_units
    if units is None or not has_even_fragments(bench.device, units):
        raise Skip("the device has no matrix units that vkasync uses at this width")
    expect(find_fault(bench.device, units), None, f"the fault of the matrix units {units}")


def _block(a: va.Array2[Any], b: va.Array2[Any], i: int, j: int) -> va.Tile:
    """Its loop is preempted with the sums in the registers."""
    total = tile.zeros(va.f32, (16, 16))
    for k in range(0, a.shape[1], 16):
        total += tile.load(a, (i, k), (16, 16)) @ tile.load(b, (k, j), (16, 16))
    return total


@va.task(scope="subgroup")
async def _half_block(
    a: va.Array2[va.f16], b: va.Array2[va.f16], c: va.Array3[va.f32], i: int, j: int
) -> None:
    total = _block(a, b, i, j)
    await va.yield_now()
    tile.store(c[0], (i, j), total)
    own = tile.load(a, (i, 0), (16, 16))
    tile.store(c[1], (i, j), total * own.max(1) + own.T @ own.T)


@optional_program
@va.task
async def half_product(a: va.Array2[va.f16], b: va.Array2[va.f16], c: va.Array3[va.f32]) -> None:
    await va.each(_half_block(a, b, c, i, j) for i in range(0, len(a), 16) for j in range(0, b.shape[1], 16))


@case(MANY, SLICED, ONE_SLICED, quick=False)
def halves(bench: Bench) -> None:
    """Sums survive preemption and awaits, and meet tiles of other layouts. Only some rows are aligned."""
    rows, depth, columns = bench.size((16, 88, 19), (48, 520, 43), (512, 4104, 523))
    a, b = _numbers(bench, "float16", rows, depth), _numbers(bench, "float16", depth, columns)
    c = np.zeros((2, rows, columns), np.float32)
    bench.run(half_product(a, b, c))
    product, own = a.astype(np.float64) @ b, a[:, :16].astype(np.float64).reshape(-1, 16, 16)
    squares = np.tile((own @ own).swapaxes(1, 2).reshape(rows, 16), columns // 16 + 1)[:, :columns]
    expect_array(c[0] + 0, product + 0, "the product")
    expect_array(c[1] + 0, product * own.max(2).reshape(rows, 1) + squares + 0, "the scaled product")


@optional_program
@va.task(scope="subgroup")
async def bfloat_product(a: va.Array2[va.bf16], b: va.Array2[va.bf16], c: va.Array2[va.bf16]) -> None:
    tile.store(c, (0, 0), _block(a, b.T, 0, 0))


@case(quick=False)
def bfloats(bench: Bench) -> None:
    """They are far outside the range of an f16."""
    bf16 = va.dtype(va.bf16)
    a, b = (_numbers(bench, bf16, 13, 40) * np.array(2.0**40, bf16) for _ in range(2))
    c = np.zeros((13, 13), bf16)
    bench.run(bfloat_product(a, b, c))
    expected = (a.astype(np.float32) @ b.astype(np.float32).T).astype(bf16)
    expect_array(c.astype(np.float32) + 0, expected.astype(np.float32) + 0, "the product")


@program
@va.task(scope="subgroup")
async def single_product(a: va.Array2[va.f32], b: va.Array2[va.f32], c: va.Array2[va.f32]) -> None:
    total = _block(a, b, 0, 0)
    rows, columns = tile.indices((16, 16))
    tile.store(c, (0, 0), tile.map(lambda x, kept: x if kept else 0.0, total, rows >= columns))
    tile.store(c, (0, 16), total.min(1))
    tile.store(c, (16, 0), total.max(0))


@case()
def singles(bench: Bench) -> None:
    """The first factors have more bits than any matrix unit keeps."""
    a, b = _numbers(bench, "float32", 16, 20) + 8192, _numbers(bench, "float32", 20, 16)
    c, product = np.zeros((17, 17), np.float32), a.astype(np.float64) @ b
    bench.run(single_product(a, b, c))
    expect_array(
        c[:16] + 0, np.c_[np.tril(product), product.min(1)] + 0, "the triangle, and the rows' minima"
    )
    expect_array(c[16, :16] + 0, product.max(0) + 0, "the columns' maxima")


@program
@va.task(scope="subgroup")
async def dots_and_exponentials(x: va.Array2[va.f32], y: va.Array2[va.f32], sums: va.Array[va.f32]) -> None:
    for first in range(0, len(x), 16):
        exponentials = tile.map(math.exp, tile.load(x, (first, 0), (16, 16))).astype(va.f16)
        tile.store(y, (first, 0), exponentials)
    rows, columns = tile.indices((16, 32))
    a, b = rows.astype(va.f32) - 3, columns.astype(va.f32)
    sums[0] = (a * b).sum()
    tile.store(sums, (0, 1), (a * b).sum(0))
    tile.store(sums, (0, 33), (a * b).sum(1).T)


@case()
def sums_of_products_and_exponentials_for_halves(bench: Bench) -> None:
    """Those exponentials are the device's own if it has matrix units."""
    x = np.linspace(-22, 22, bench.size(simulator=256, cpu=4096, gpu=1 << 16), dtype=np.float32)
    x[:6] = -np.inf, np.inf, np.nan, -1e30, 1e30, 0
    y, sums = np.zeros((len(x) // 16, 16), np.float32), np.zeros(49, np.float32)
    bench.run(dots_and_exponentials(x.reshape(-1, 16), y, sums))
    with np.errstate(over="ignore"):
        low, high = (
            (np.exp(x.astype(np.float64)) * (1 + each * 2**-16)).astype(np.float16) for each in (-1, 1)
        )
    expect_array(y.ravel(), np.where(y.ravel() == low, low, high).astype(np.float32), "the exponentials")
    products = np.outer(np.arange(16) - 3, np.arange(32))
    expect_array(sums, np.r_[products.sum(), products.sum(0), products.sum(1)], "the sums")

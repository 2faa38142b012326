"""A product of f16 matrices with f32 sums, in tiles. It uses the device's matrix units if there are any."""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va


def side() -> int:
    """Of a task's block. A larger one loads less for each sum, and a wider subgroup has the registers for it."""
    return min(max(2 * va.subgroup.size, 16), 64)


def block(a: va.Array2[va.f16], b: va.Array2[va.f16], at: tuple[int, int], rows: int) -> va.Tile:
    """The block of `a @ b` that starts there. Loads give zeros past the edges, so any sizes work."""
    total, depth = va.tile.zeros(va.f32, (rows, side())), min(side(), 32)
    for k in range(0, a.shape[1], depth):
        total += va.tile.load(a, (at[0], k), (rows, depth)) @ va.tile.load(b, (k, at[1]), (depth, side()))
    return total


@va.task(scope="subgroup")
async def multiply_block(
    a: va.Array2[va.f16], b: va.Array2[va.f16], c: va.Array2[va.f32], i: int, j: int
) -> None:
    va.tile.store(c, (i, j), block(a, b, (i, j), side()))


@va.task
async def multiply(a: va.Array2[va.f16], b: va.Array2[va.f16], c: va.Array2[va.f32]) -> None:
    down, across = -(-c.shape[0] // side()), -(-c.shape[1] // side())
    await va.each(
        multiply_block(a, b, c, n // across * side(), n % across * side()) for n in range(down * across)
    )


def random_problem(rows: int, depth: int, columns: int) -> tuple[NDArray[np.float16], NDArray[np.float16]]:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
    return a.astype(np.float16), (b * depth**-0.5).astype(np.float16)


def with_numpy(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return a.astype(np.float32) @ b.astype(np.float32)


def agrees(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    return np.allclose(found, expected, rtol=0, atol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rows", "depth", "columns"):
        parser.add_argument(f"--{name}", type=int, default=500)
    options = parser.parse_args()
    if min(options.rows, options.depth, options.columns) < 1:
        parser.error("the sizes must be positive")
    a, b = random_problem(options.rows, options.depth, options.columns)
    c = np.zeros((options.rows, options.columns), np.float32)
    va.run(multiply(a, b, c))
    if not agrees(c, with_numpy(a, b)):
        raise SystemExit("the product differs from NumPy's")
    print(f"{c.size:,} sums agree with NumPy")


if __name__ == "__main__":
    main()

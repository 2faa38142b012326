"""A 3 by 3 convolution by Winograd's F(4x4, 3x3), pipelined in one dispatch.

Each block of tiles goes through the input transform, 36 matrix products and the output transform on its own,
so one block's products overlap another's transforms. Channels come last, and neighbouring lanes take
neighbouring channels.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va

BLOCK = 8  # tiles that share one pass over the filters
STEP = 4  # channels in a round of a product's loop
Floats = NDArray[np.float32]
Six = tuple[float, float, float, float, float, float]


class Convolution(NamedTuple):
    images: va.Array4[va.f32]  # batch, height, width, channels; padded with zeros
    filters: va.Array3[va.f32]  # 36, channels, outputs: from `transform_filters`
    patches: va.Array3[va.f32]  # 36, tiles, channels: the transformed input
    products: va.Array3[va.f32]  # 36, tiles, outputs
    output: va.Array4[va.f32]  # batch, height, width, outputs


def spread(a: float, b: float, c: float, d: float, e: float, f: float) -> Six:
    """The input transform along one axis."""
    p, q, r, s = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    return 4 * a - 5 * c + e, p + q, p - q, r + s, r - s, 4 * b - 5 * d + f


def gather(a: float, b: float, c: float, d: float, e: float, f: float) -> tuple[float, float, float, float]:
    """The output transform along one axis."""
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + 2 * s, p + 4 * r, q + 8 * s + f


def six(item: Callable[[int], Any]) -> tuple[Any, Any, Any, Any, Any, Any]:
    return item(0), item(1), item(2), item(3), item(4), item(5)


def nth_of_each(lines: tuple[tuple[float, ...], ...], n: int) -> Six:
    return six(lambda i: lines[i][n])


def corner(images: va.Array4[va.f32], tile: int) -> tuple[int, int, int]:
    """The image, row and column of a tile's first output."""
    down, across = (images.shape[1] + 3) // 4, (images.shape[2] + 3) // 4
    return tile // across // down, tile // across % down * 4, tile % across * 4


@va.task(scope="subgroup")
async def transform_input(
    images: va.Array4[va.f32], patches: va.Array3[va.f32], tile: int, first: int
) -> None:
    (index, top, left), channel = corner(images, tile), first + va.subgroup.lane
    image = images[index]
    height, width, channels = image.shape

    def pixel(y: int, x: int) -> float:
        return float(image[y, x, channel]) if 0 <= y < height and 0 <= x < width else 0.0

    if channel < channels:
        rows = six(lambda y: spread(*six(lambda x: pixel(top + y - 1, left + x - 1))))
        columns = six(lambda x: spread(*nth_of_each(rows, x)))
        for position in va.static_range(36):
            patches[position, tile, channel] = columns[position % 6][position // 6]


@va.task(scope="subgroup")
async def multiply(
    patches: va.Array2[va.f32], filters: va.Array2[va.f32], products: va.Array2[va.f32], first: int
) -> None:
    """A block's rows of `patches @ filters`, with a column for each lane.

    Indices are clamped rather than guarded, because only loads that stand under no `if` travel together.
    """
    sums, last = va.local(va.f32, BLOCK), len(patches) - 1
    column, whole = min(first + va.subgroup.lane, filters.shape[1] - 1), len(filters) // STEP * STEP

    def add_channel(channel: int) -> None:
        weight = filters[channel, column]
        for tile in va.static_range(BLOCK):
            sums[tile] += patches[min(tile, last), channel] * weight

    for start in range(0, whole, STEP):
        for step in va.static_range(STEP):
            add_channel(start + step)
    for channel in range(whole, len(filters)):
        add_channel(channel)
    for tile in va.static_range(BLOCK):
        if tile <= last and column == first + va.subgroup.lane:
            products[tile, column] = sums[tile]


@va.task(scope="subgroup")
async def transform_output(
    products: va.Array3[va.f32], output: va.Array4[va.f32], tile: int, first: int
) -> None:
    (index, top, left), channel = corner(output, tile), first + va.subgroup.lane
    image = output[index]
    height, width, channels = image.shape
    if channel < channels:
        columns = six(lambda x: gather(*six(lambda y: products[6 * y + x, tile, channel])))
        for row in va.static_range(4):
            for column, value in enumerate(gather(*nth_of_each(columns, row))):
                if top + row < height and left + column < width:
                    image[top + row, left + column, channel] = value


@va.task(scope="subgroup")
async def convolve_block(job: Convolution, start: int) -> None:
    (_, channels, outputs), size = job.filters.shape, va.subgroup.size
    count = min(BLOCK, job.patches.shape[1] - start)
    await va.each(
        transform_input(job.images, job.patches, start + i % count, i // count * size)
        for i in range(count * -(-channels // size))
    )
    await va.each(
        multiply(
            job.patches[i % 36, start : start + count],
            job.filters[i % 36],
            job.products[i % 36, start : start + count],
            i // 36 * size,
        )
        for i in range(36 * -(-outputs // size))
    )
    await va.each(
        transform_output(job.products, job.output, start + i % count, i // count * size)
        for i in range(count * -(-outputs // size))
    )


@va.task
async def convolve(job: Convolution) -> None:
    await va.each(convolve_block(job, start) for start in range(0, job.patches.shape[1], BLOCK))


def transform_filters(filters: Floats) -> Floats:
    """From (3, 3, channels, outputs). It is done once, when the weights are loaded."""
    g = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
    transformed: Floats = (np.kron(g, g) @ filters.reshape(9, -1)).astype(np.float32)
    return transformed.reshape(36, *filters.shape[2:])


def plan(images: Floats, filters: Floats) -> Convolution:
    (batch, height, width, channels), outputs = images.shape, filters.shape[-1]
    tiles = batch * ((height + 3) // 4) * ((width + 3) // 4)
    shapes = (36, tiles, channels), (36, tiles, outputs), (batch, height, width, outputs)
    return Convolution(images, transform_filters(filters), *(np.zeros(each, np.float32) for each in shapes))


def random_problem(batch: int, side: int, channels: int) -> tuple[Floats, Floats]:
    random = np.random.default_rng(0)
    images = random.standard_normal((batch, side, side, channels), np.float32)
    return images, random.standard_normal((3, 3, channels, channels), np.float32) / (9 * channels) ** 0.5


def with_numpy(images: Floats, filters: Floats) -> Floats:
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.tensordot(windows, filters, axes=([4, 5, 3], [0, 1, 2]))


def agrees(output: Floats, expected: Floats) -> bool:
    return np.allclose(output, expected, rtol=0, atol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"batch": 1, "side": 56, "channels": 64}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if min(options.batch, options.side, options.channels) < 1:
        parser.error("the sizes must be positive")
    images, filters = random_problem(options.batch, options.side, options.channels)
    job = plan(images, filters)
    va.run(convolve(job))
    if not agrees(np.asarray(job.output), with_numpy(images, filters)):
        raise SystemExit("the output differs from NumPy's")
    print(f"{job.patches.shape[1]} tiles agree with NumPy")


if __name__ == "__main__":
    main()

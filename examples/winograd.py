"""A 3 by 3 convolution by Winograd's F(4x4, 3x3), in one dispatch.

The input transform, the 36 matrix products and the output transform are a `va.each` each. Channels come last, and
neighbouring lanes take neighbouring channels.
"""

import argparse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va

BLOCK = 8  # tiles that share one pass over the filters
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
        rows = tuple(spread(*(pixel(top + y - 1, left + x - 1) for x in range(6))) for y in range(6))
        columns = tuple(spread(*(row[x] for row in rows)) for x in range(6))
        for position in va.static_range(36):
            patches[position, tile, channel] = columns[position % 6][position // 6]


@va.task(scope="subgroup")
async def multiply(job: Convolution, position: int, start: int, first: int) -> None:
    """A block's rows of `patches @ filters` at one position, with a column for each lane.

    Indices are clamped, so a block at the edge needs no code of its own.
    """
    patches, filters, size = job.patches[position], job.filters[position], va.subgroup.size
    (channels, outputs), last = filters.shape, len(patches) - 1
    column, sums = min(first + va.subgroup.lane, outputs - 1), va.local(va.f32, BLOCK)
    for base in range(0, channels, size):
        inputs, weights = va.local(va.f32, BLOCK), va.local(va.f32, size)
        channel = base + va.subgroup.lane
        for tile in va.static_range(BLOCK):
            inputs[tile] = patches[min(start + tile, last), min(channel, channels - 1)] * (channel < channels)
        for k in va.static_range(size):
            weights[k] = filters[min(base + k, channels - 1), column]
        for k in va.static_range(size):
            for tile in va.static_range(BLOCK):
                sums[tile] += va.subgroup.broadcast(inputs[tile], k) * weights[k]
    for tile in va.static_range(BLOCK):
        if start + tile <= last and column == first + va.subgroup.lane:
            job.products[position, start + tile, column] = sums[tile]


@va.task(scope="subgroup")
async def transform_output(
    products: va.Array3[va.f32], output: va.Array4[va.f32], tile: int, first: int
) -> None:
    (index, top, left), channel = corner(output, tile), first + va.subgroup.lane
    image = output[index]
    height, width, channels = image.shape
    if channel < channels:
        columns = tuple(gather(*(products[6 * y + x, tile, channel] for y in range(6))) for x in range(6))
        for row in va.static_range(4):
            for column, value in enumerate(gather(*(each[row] for each in columns))):
                if top + row < height and left + column < width:
                    image[top + row, left + column, channel] = value


@va.task(scope="subgroup")
async def convolve(job: Convolution) -> None:
    (_, tiles, channels), outputs, size = job.patches.shape, job.filters.shape[2], va.subgroup.size
    await va.each(
        transform_input(job.images, job.patches, i % tiles, i // tiles * size)
        for i in range(tiles * -(-channels // size))
    )
    blocks, parts = -(-tiles // BLOCK), -(-outputs // size)
    await va.each(
        multiply(job, i // parts // blocks, i // parts % blocks * BLOCK, i % parts * size)
        for i in range(36 * blocks * parts)
    )
    await va.each(
        transform_output(job.products, job.output, i % tiles, i // tiles * size) for i in range(tiles * parts)
    )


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

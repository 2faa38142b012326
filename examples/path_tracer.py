"""Traces paths through a scene of spheres and writes a PNG: vectors, a structured array and random numbers."""

import argparse
import math
import struct
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va

MOST_BOUNCES = 8
NEAREST = 1e-3  # keeps a ray from hitting the surface that it leaves
EYE, HORIZON, ZENITH = va.vec3(0, 0.6, 4), va.vec3(0.8, 0.7, 0.6), va.vec3(0.15, 0.3, 0.6)


class Sphere(NamedTuple):
    centre: va.vec3
    radius: float
    colour: va.vec3
    gloss: float = 0  # the chance that it reflects a ray as a mirror does
    glow: float = 0


SCENE = [
    Sphere(va.vec3(0, -100, 0), 100, va.vec3(0.6)),
    Sphere(va.vec3(-1.3, 0.6, 0), 0.6, va.vec3(0.8, 0.2, 0.15), gloss=0.1),
    Sphere(va.vec3(0, 0.7, -0.6), 0.7, va.vec3(0.9), gloss=1),
    Sphere(va.vec3(1.3, 0.5, 0.2), 0.5, va.vec3(0.15, 0.5, 0.3)),
    Sphere(va.vec3(0.3, 0.2, 1), 0.2, va.vec3(1, 0.8, 0.5), glow=8),
]


def first_hit(scene: va.Array[Sphere], origin: va.vec3, direction: va.vec3) -> tuple[int | None, float]:
    """The sphere's index, and the distance to it."""
    found, nearest = None, math.inf
    for index, sphere in enumerate(scene):
        towards = sphere.centre - origin
        along = va.dot(towards, direction)
        inside = sphere.radius**2 - va.dot(towards, towards) + along * along
        if inside > 0 and NEAREST < (distance := along - math.sqrt(inside)) < nearest:
            found, nearest = index, distance
    return found, nearest


def on_unit_sphere(u: float, v: float) -> va.vec3:
    height, angle = 2 * u - 1, math.tau * v
    ring = math.sqrt(1 - height * height)
    return va.vec3(ring * math.cos(angle), height, ring * math.sin(angle))


def light_along(scene: va.Array[Sphere], width: int, height: int, x: int, y: int, sample: int) -> va.vec3:
    """Follows one path from the eye. Its random numbers depend on the pixel and the sample, not on the schedule."""

    def random(bounce: int, purpose: int) -> float:
        return va.random_f32((x, y), (sample, bounce, purpose))

    across, up = x + random(-1, 0) - width / 2, height / 2 - y - random(-1, 1)
    origin, direction = EYE, va.normalize(va.vec3(across, up, -0.85 * width))
    light, kept = va.vec3(0), va.vec3(1)
    for bounce in range(MOST_BOUNCES):
        index, distance = first_hit(scene, origin, direction)
        if index is None:
            return light + kept * (HORIZON + (ZENITH - HORIZON) * math.sqrt(abs(direction.y)))
        sphere, origin = scene[index], origin + distance * direction
        normal = va.normalize(origin - sphere.centre)
        kept *= sphere.colour
        light += kept * sphere.glow
        if random(bounce, 0) < sphere.gloss:
            direction -= 2 * va.dot(direction, normal) * normal
        else:
            direction = va.normalize(normal + 0.999 * on_unit_sphere(random(bounce, 1), random(bounce, 2)))
    return light


def to_byte(light: float) -> int:
    return int(255 * math.sqrt(min(light, 1)) + 0.5)


@va.task
async def paint_all(scene: va.Array[Sphere], image: va.Array3[va.u8], samples: int) -> None:
    height, width, _ = image.shape

    async def paint(y: int, x: int) -> None:
        total = sum(
            (light_along(scene, width, height, x, y, sample) for sample in range(samples)), va.vec3(0)
        )
        image[y, x] = tuple(to_byte(light) for light in total / samples)

    await va.each(paint(*divmod(pixel, width)) for pixel in range(height * width))


def render(
    ex: va.Executor, scene: Sequence[Sphere], width: int, height: int, samples: int
) -> NDArray[np.uint8]:
    image = np.zeros((height, width, 3), np.uint8)
    ex.run(paint_all(ex.array(scene, Sphere), image, samples))
    return image


def png_of(image: NDArray[np.uint8]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = image.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # eight bits each of red, green and blue
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))  # 0: the row is not filtered
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, nargs="?", default="spheres.png")
    parser.add_argument("--width", type=positive, default=480)
    parser.add_argument("--height", type=positive, default=270)
    parser.add_argument("--samples", type=positive, default=32, help="paths for each pixel")
    options = parser.parse_args()
    with va.Executor() as ex:
        started = time.perf_counter()
        image = render(ex, SCENE, options.width, options.height, options.samples)
        seconds, paths = time.perf_counter() - started, options.width * options.height * options.samples
        options.output.write_bytes(png_of(image))
        print(f"{options.output}: {paths:,} paths in {seconds:.2f} s, with compiling, on {ex.device.name}")


if __name__ == "__main__":
    main()

"""Gravity between many bodies by Barnes and Hut's method, with the octree built on the device in every step.

The bodies are sorted along a Z-order curve, which makes each cell of the tree a run of them, and gives neighbouring
lanes neighbouring bodies. The example checks one step against the direct sum, and can draw a disc of stars as it turns.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from examples.path_tracer import png_of, positive

LEVELS = 10  # of the grid on which bodies are sorted
SOFTENING = 0.02  # keeps close bodies from flinging each other away


class Body(NamedTuple):
    place: va.vec3
    mass: float
    velocity: va.vec3


class Cell(NamedTuple):
    """A single body is a cell of width 0. A walk goes on with `first` if it opens the cell, and else with `after`."""

    centre: va.vec3  # of mass
    mass: float
    width: float
    first: int
    after: int


@dataclass(frozen=True)
class Tree:
    """The room for one step of n bodies.

    A cell is numbered by the position of its first body. A first child shares that with its parent, so it takes n
    plus the position after its last body. No counter is needed, and the cell after a run is the run's end.
    """

    keys: va.Array[int]
    order: va.Array[int]
    cells: va.Array[Cell]  # 2n


def z_order(place: va.vec3) -> int:
    """Interleaves the bits of three coordinates from 0 to 1."""
    x, y, z = (min(int(each * 2**LEVELS), 2**LEVELS - 1) for each in place)
    return sum(
        ((x >> bit & 1) << 2 | (y >> bit & 1) << 1 | z >> bit & 1) << 3 * bit
        for bit in va.static_range(LEVELS)
    )


@va.task
async def build(tree: Tree, bodies: va.Array[Body], side: float, cell: int, low: int, high: int) -> va.vec4:
    """Makes the cell of the sorted bodies from `low` up to `high`. Gives their moment, and their mass."""
    if high - low == 1:
        body = bodies[tree.order[low]]
        tree.cells[cell] = Cell(body.place, body.mass, 0, high, high)
        return va.vec4(body.place * body.mass, body.mass)

    def key(position: int) -> int:
        return tree.keys[tree.order[position]]

    # The cell is the smallest cube that holds them all, so that it has at least two children.
    level = ((key(low) ^ key(high - 1)).bit_length() + 2) // 3

    def start_of(octant: int) -> int:
        if level == 0:  # the grid cannot tell them apart, and any split will do
            return low + (high - low) * octant // 8
        left, right = low, high
        while left < right:
            middle = (left + right) // 2
            left, right = (
                (middle + 1, right) if key(middle) >> 3 * (level - 1) & 7 < octant else (left, middle)
            )
        return left

    async def child(octant: int) -> va.vec4:
        start, end = start_of(octant), start_of(octant + 1)
        if start == end:
            return va.vec4(0)
        number = start
        if start == low:
            number = tree.cells[cell].first = len(bodies) + end  # type: ignore[misc]
        return await build(tree, bodies, side, number, start, end)

    total = await va.sum(child(octant) for octant in range(8))
    centre, width = va.vec3(total.x, total.y, total.z) / total.w, side / (1 << LEVELS - level)
    tree.cells[cell] = Cell(centre, total.w, width, tree.cells[cell].first, high)
    return total


def pull_at(place: va.vec3, cells: va.Array[Cell], angle: float) -> va.vec3:
    """A cell that looks no wider than `angle` from here counts as one body."""
    pull, at = va.vec3(0), 0
    while at != len(cells) // 2:
        cell = cells[at]
        gap = cell.centre - place
        squared = va.dot(gap, gap)
        if cell.width**2 > angle**2 * squared:
            at = cell.first
        else:
            softened = squared + SOFTENING**2
            pull, at = pull + gap * (cell.mass / (softened * math.sqrt(softened))), cell.after
    return pull


@va.task
async def step(
    tree: Tree, bodies: va.Array[Body], moved: va.Array[Body], angle: float, seconds: float
) -> None:
    reach = await va.reduce(max, (max(abs(body.place)) for body in bodies), SOFTENING)

    async def locate(i: int) -> None:
        tree.keys[i] = z_order(bodies[i].place / (2 * reach) + 0.5)

    async def move(i: int) -> None:
        place, mass, velocity = bodies[i]
        velocity += seconds * pull_at(place, tree.cells, angle)
        moved[i] = Body(place + seconds * velocity, mass, velocity)

    await va.each(locate(i) for i in range(len(bodies)))
    await va.argsort(tree.keys, tree.order)
    await build(tree, bodies, 2 * reach, 0, 0, len(bodies))
    await va.each(move(i) for i in tree.order)


def tree_for(ex: va.Executor, count: int) -> Tree:
    return Tree(ex.zeros(count, np.int32), ex.zeros(count, np.int32), ex.zeros(2 * count, Cell))


def as_bodies(table: NDArray[Any]) -> NDArray[Any]:
    """From seven columns: place, mass and velocity."""
    return np.ascontiguousarray(table, np.float32).view(va.dtype(Body)).reshape(-1)


def columns_of(bodies: NDArray[Any]) -> list[NDArray[np.float64]]:
    """Places, masses and velocities."""
    return np.split(bodies.view(np.float32).reshape(-1, 7).astype(np.float64), [3, 4], axis=1)


def disc(count: int) -> NDArray[Any]:
    """Stars of total mass 1 on circles round a body that is twice as heavy."""
    random = np.random.default_rng(0)
    radius, turn = np.sort(np.sqrt(random.uniform(0.03, 1, count))), random.uniform(0, math.tau, count)
    mass = np.full(count, 1 / count)
    mass[0] = 2
    speed, cos, sin = np.sqrt(np.cumsum(mass) / radius), np.cos(turn), np.sin(turn)
    radius[0] = speed[0] = 0
    height = random.normal(0, 0.01, count)
    return as_bodies(
        np.stack([radius * cos, radius * sin, height, mass, -speed * sin, speed * cos, 0 * cos], 1)
    )


def error_of(before: NDArray[Any], after: NDArray[Any], seconds: float) -> float:
    """Of a step's accelerations, relative to the direct sum's: the root mean square over some of the bodies."""
    (places, masses, velocities), (_, _, later) = columns_of(before), columns_of(after)
    chosen = np.unique(np.linspace(0, len(places) - 1, 32).astype(int))
    gaps = (places - places[i] for i in chosen)
    exact = np.array(
        [(masses[:, 0] * (np.einsum("ij,ij->i", d, d) + SOFTENING**2) ** -1.5) @ d for d in gaps]
    )
    found = (later - velocities)[chosen] / seconds
    return float(np.linalg.norm(found - exact) / max(float(np.linalg.norm(exact)), 1e-30))


def picture(bodies: NDArray[Any], pixels: int = 270, reach: float = 1.2) -> NDArray[np.uint8]:
    places, *_ = columns_of(bodies)
    counts, *_ = np.histogram2d(places[:, 1], places[:, 0], pixels, [(-reach, reach)] * 2)
    light = counts[..., None] * pixels**2 / len(bodies) * np.array([0.09, 0.13, 0.24])
    return (255 * (1 - np.exp(-light)) ** 0.7).astype(np.uint8)  # type: ignore[no-any-return]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=positive, default=20_000)
    parser.add_argument("--steps", type=positive, default=1)
    parser.add_argument("--angle", type=float, default=0.5, help="the opening angle; 0 gives the direct sum")
    parser.add_argument("--picture", type=Path, metavar="PNG", help="of the last step")
    options, seconds = parser.parse_args(), 0.01
    if not 0 <= options.angle <= 1:
        parser.error("the angle must be from 0 to 1")
    first = disc(options.bodies)
    with va.Executor() as ex:
        tree, bodies, moved = tree_for(ex, len(first)), ex.array(first), ex.zeros(len(first), Body)
        for done in range(options.steps):
            ex.run(step(tree, bodies, moved, options.angle, seconds))
            bodies, moved = moved, bodies
            if (
                done == 0
                and not (error := error_of(first, bodies.numpy(), seconds)) < 0.001 + options.angle**2 / 10
            ):
                raise SystemExit(f"the accelerations differ from the direct sum's by {error:.2%}")
        print(f"{len(first):,} bodies: the accelerations are within {error:.2%} of the direct sum's")
        if options.picture:
            options.picture.write_bytes(png_of(picture(bodies.numpy())))


if __name__ == "__main__":
    main()

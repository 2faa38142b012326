"""Vectors, random numbers, structured arrays and `va.alloc`."""

from typing import NamedTuple

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, optional_program, program
from vkasync.conformance.setups import DEFAULT, ONE_SLICED


class Particle(NamedTuple):
    serial: int
    position: va.vec3
    velocity: va.vec3


def moved(particle: Particle) -> Particle:
    serial, position, velocity = particle
    kick = va.vec3(va.random_f32(serial, 0), va.random_f32(-7, (serial, 1)), 0.5)
    turned = va.normalize(va.cross(velocity, kick) + kick)
    return Particle(serial, position + turned * va.dot(velocity, kick), turned)


@va.task
async def move(particles: va.Array[Particle], i: int) -> va.vec2:
    particles[i] = moved(particles[i])
    return va.vec2(1, i & 1)


@program
@va.task
async def move_all(particles: va.Array[Particle]) -> va.vec2:
    return await va.sum(move(particles, i) for i in range(len(particles)))


@case()
def vectors_in_structured_arrays(bench: Bench) -> None:
    """The host rounds as the device does, so the bits agree."""
    count = bench.size(21, 301, 301)
    numbers = bench.random.uniform(-9, 9, (count, 2, 3)).tolist()
    before = [Particle(i, va.vec3(*here), va.vec3(*speed)) for i, (here, speed) in enumerate(numbers)]
    particles = np.array(before, va.dtype(Particle))
    expect(bench.run(move_all(particles)), (count, count // 2), "the sum of vectors")
    expected = np.array(list(map(moved, before)), particles.dtype)
    expect_array(particles.view(np.uint32), expected.view(np.uint32), "the particles' words")


class Reading(NamedTuple):
    level: va.u8
    value: va.f16
    valid: bool
    change: va.i16


@va.task
async def adjust(readings: va.Array[Reading], i: int) -> None:
    level, value, valid, change = readings[i]
    readings[i] = Reading(va.u8(level + change), value * 0.3, not valid, -change)


@optional_program
@va.task
async def adjust_all(readings: va.Array[Reading]) -> None:
    await va.each(adjust(readings, i) for i in range(len(readings)))


@case(quick=False)
def small_fields(bench: Bench) -> None:
    """Neighbouring lanes write parts of one word."""
    count = bench.size(37, 1_001, 100_001)
    readings = np.zeros(count, [("level", "u1"), ("value", "f2"), ("valid", "?"), ("change", "i2")])
    for name, low, high in (("level", 0, 256), ("value", 1, 999), ("valid", 0, 2), ("change", -999, 999)):
        readings[name] = bench.random.integers(low, high, count)
    level, value, valid, change = (readings[name].copy() for name in Reading._fields)
    bench.run(adjust_all(readings))
    expected = ((level + change) % 256, value.astype(np.float32) * np.float32(0.3), ~valid, -change)
    for name, wanted in zip(Reading._fields, expected, strict=True):
        expect_array(readings[name], wanted, f"the field {name}")


@va.task
async def numbered(first: int, count: int) -> va.Array[int]:
    """Each level copies its halves into a new array and frees them. Adding shows that it starts as zeros."""
    whole, half = va.alloc(int, count), count // 2
    if count == 1:
        whole[0] += first
        return whole
    left, right = await va.join(numbered(first, half), numbered(first + half, count - half))
    for i in range(count):
        whole[i] += left[i] if i < half else right[i - half]
    va.free(left)
    va.free(right)
    return whole


@program
@va.task
async def allocating(count: int, frees_twice: bool) -> va.Array[int]:
    whole = await numbered(1, count)
    for _ in range(2 * frees_twice):
        va.free(whole)
    return whole


@case(DEFAULT, ONE_SLICED, quick=False)
def allocations(bench: Bench) -> None:
    count = bench.size(23, 3_001, 20_001)
    bench.raises(ValueError, allocating(3, True))
    whole = np.asarray(bench.run(allocating(count, False)))
    expect_array(whole, np.arange(1, count + 1), "the allocated array")

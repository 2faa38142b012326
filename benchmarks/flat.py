"""Flat ranges through `va.each`, one task for each element, beside plain dispatches."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import glsl
from benchmarks.workloads import Peer, Prepared, Workload, filling, repeats

_PERIOD = 65_521  # of saxpy's data: a prime, so that no misplaced block goes unnoticed
_LEFT, _TOP, _SPAN = -2.0, -1.25, 2.5


@va.task
async def saxpy_at(a: float, x: va.Array[va.f32], y: va.Array[va.f32], i: int) -> None:
    y[i] += a * x[i]


@va.task
async def saxpy(a: float, x: va.Array[va.f32], y: va.Array[va.f32]) -> None:
    await va.each(saxpy_at(a, x, y, i) for i in range(len(x)))


@va.task
async def pixel(image: va.Array2[int], row: int, column: int, limit: int) -> None:
    pitch = _SPAN / len(image)
    cx, cy = _LEFT + pitch * column, _TOP + pitch * row
    x, y, steps = 0.0, 0.0, 0
    while steps < limit and x * x + y * y <= 4:
        x, y, steps = x * x - y * y + cx, 2 * x * y + cy, steps + 1
    image[row, column] = steps


@va.task
async def mandelbrot(image: va.Array2[int], limit: int) -> None:
    side = len(image)
    await va.each(pixel(image, i // side, i % side, limit) for i in range(side * side))


def _saxpy(power: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        count = 1 << power
        xs, ys = np.random.default_rng(0).random((2, _PERIOD), np.float32)
        x, y = executor.zeros(count), executor.zeros(count)
        filling(x, xs)()

        def by_hand(cleanup: ExitStack) -> Prepared:
            groups = math.ceil(count / 4 / 512)
            grid = min(groups, 1024), math.ceil(groups / 1024)
            dispatch = glsl.Dispatch(glsl.kernel("saxpy"), grid, (x, y, 2.0, count // 4))
            return replace(work, call=glsl.recorded(executor, [dispatch], cleanup))

        work = Prepared(saxpy(2.0, x, y), lambda _: repeats(y, ys + 2 * xs), reset=filling(y, ys))
        return replace(work, peers=[Peer("GLSL", by_hand)])

    return Workload(f"saxpy 2^{power}", prepare)


def _host_mandelbrot(rows: NDArray[np.int64], side: int, limit: int) -> NDArray[np.int32]:
    c = (_LEFT + _SPAN / side * np.arange(side) + 1j * (_TOP + _SPAN / side * rows[:, None])).ravel()
    steps, inside, z = np.zeros(c.size, np.int32), np.arange(c.size), np.zeros_like(c)
    for _ in range(limit):
        steps[inside] += 1
        z = z * z + c[inside]
        bounded = z.real**2 + z.imag**2 <= 4
        inside, z = inside[bounded], z[bounded]
    return steps.reshape(len(rows), side)


def _mandelbrot(side: int, limit: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        image, rows = executor.zeros((side, side), np.int32), np.arange(0, side, side // 64 + 1)
        expected = _host_mandelbrot(rows, side, limit)

        def is_right(_: None) -> bool:
            """Rounding changes a few pixels at the set's edge."""
            steps = image.numpy()
            return bool(steps.min() > 0 and np.mean(steps[rows] != expected) < 0.01)

        def by_hand(cleanup: ExitStack) -> Prepared:
            arguments = image, side, limit, _LEFT, _TOP, _SPAN / side
            dispatch = glsl.Dispatch(glsl.kernel("mandelbrot"), (math.ceil(side / 16),) * 2, arguments)
            return replace(work, call=glsl.recorded(executor, [dispatch], cleanup))

        work = Prepared(mandelbrot(image, limit), is_right, reset=filling(image, 0))
        return replace(work, peers=[Peer("GLSL", by_hand)])

    return Workload(f"Mandelbrot {side} by {side}", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    return [_saxpy(8), _mandelbrot(16, 20)] if quick else [_saxpy(28), _mandelbrot(4096, 1000)]

"""A softmax of every row, with a subgroup task for each."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

import vkasync as va
from benchmarks import glsl
from benchmarks.workloads import Peer, Prepared, Unavailable, Workload, filling, repeats

_PERIOD = 61  # rows; a prime, so that no misplaced block goes unnoticed


@va.task(scope="subgroup")
async def softmax_row(x: va.Array[va.f32], y: va.Array[va.f32], columns: va.Const[int]) -> None:
    """The row stays in registers, so it is read once."""
    held, top, total = va.local(va.f32, -(-columns // va.subgroup.size)), -math.inf, 0.0
    for i in va.static_range(len(held)):
        column = i * va.subgroup.size + va.subgroup.lane
        held[i] = x[column] if column < columns else -math.inf
    for i in va.static_range(len(held)):
        top = max(top, held[i])
    top = va.subgroup.max(top)
    for i in va.static_range(len(held)):
        held[i] = math.exp(held[i] - top)
        total += held[i]
    scale = 1 / va.subgroup.sum(total)
    for i in va.static_range(len(held)):
        if (column := i * va.subgroup.size + va.subgroup.lane) < columns:
            y[column] = held[i] * scale


@va.task
async def softmax(x: va.Array2[va.f32], y: va.Array2[va.f32], columns: va.Const[int]) -> None:
    await va.each(softmax_row(x[row], y[row], columns) for row in range(len(x)))


def _softmax(rows: int, columns: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        pattern = 3 * np.random.default_rng(0).standard_normal((_PERIOD, columns), np.float32)
        odds = np.exp(pattern.astype(np.float64))
        expected = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
        x, y = executor.zeros((rows, columns)), executor.zeros((rows, columns))
        filling(x, pattern)()

        def by_hand(cleanup: ExitStack) -> Prepared:
            if len(sizes := executor.device.subgroup_sizes) > 1:
                raise Unavailable(f"it needs one subgroup size, and the driver may choose among {sizes}")
            spirv, groups = glsl.kernel("softmax", SIZE=sizes[0], VECTORS=columns // 4), math.ceil(rows / 4)
            dispatch = glsl.Dispatch(spirv, (min(groups, 1024), math.ceil(groups / 1024)), (x, y, rows))
            return replace(work, call=glsl.recorded(executor, [dispatch], cleanup))

        work = Prepared(softmax(x, y, columns), lambda _: repeats(y, expected, 1e-4), reset=filling(y, 0))
        return replace(work, peers=[Peer("GLSL", by_hand)])

    return Workload(f"softmax {rows:,} by {columns:,}", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    return [_softmax(7, 12) if quick else _softmax(1 << 18, 1024)]

"""Heat diffusion on a plate, with a sum after every step that decides whether to go on."""

from __future__ import annotations

import math
from contextlib import ExitStack
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Workload

_RATE = 0.2
_CUDA_STEP = """
extern "C" __global__ void step(const float* old, float* next, float* change, int side, float rate) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = 1 + i / (side - 2), at = row * side + 1 + i % (side - 2);
    float flow = 0;
    if (row < side - 1) {
        flow = rate * (old[at - side] + old[at + side] + old[at - 1] + old[at + 1] - 4 * old[at]);
        next[at] = old[at] + flow;
    }
    __shared__ float sums[8];
    flow = fabsf(flow);
    for (int distance = 16; distance; distance /= 2) flow += __shfl_down_sync(~0u, flow, distance);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = flow;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < 8; warp++) flow += sums[warp];
        atomicAdd(change, flow);
    }
}
"""
Floats = NDArray[np.float32]


@va.task
async def relax(old: va.Array2[va.f32], new: va.Array2[va.f32], row: int, column: int) -> float:
    around = old[row - 1, column] + old[row + 1, column] + old[row, column - 1] + old[row, column + 1]
    flow: float = _RATE * (around - 4 * old[row, column])
    new[row, column] = old[row, column] + flow
    return abs(flow)


@va.task
async def diffuse(plates: va.Array3[va.f32], tolerance: float) -> int:
    """Steps between the two plates until one step changes less than `tolerance` in all. Gives the steps."""
    inner, steps, change = plates.shape[1] - 2, 0, math.inf
    while change >= tolerance:
        old, new = plates[steps % 2], plates[1 - steps % 2]
        change = await va.sum(relax(old, new, 1 + i // inner, 1 + i % inner) for i in range(inner * inner))
        steps += 1
    return steps


@lru_cache(1)
def _problem(side: int, steps: int) -> tuple[Floats, float, Floats]:
    """Both plates at the start, the tolerance that takes that many steps, and the last plate."""
    plate = np.zeros((side, side), np.float32)
    plate[0] = 100
    start, changes = np.stack([plate, plate]), []
    for _ in range(steps):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        flow = np.float32(_RATE) * (around - 4 * plate[1:-1, 1:-1])
        plate[1:-1, 1:-1] += flow
        changes.append(np.abs(flow).sum(dtype=np.float64))
    return start, float(changes[-2] + changes[-1]) / 2, plate


def _kernel_per_step(executor: va.Executor, side: int, steps: int, cleanup: ExitStack) -> Prepared:
    cupy, (start, tolerance, last) = cuda.cupy(executor), _problem(side, steps)
    kernel, first = cupy.RawKernel(_CUDA_STEP, "step"), cupy.asarray(start)
    plates, changes = first.copy(), cupy.empty(2 * steps, np.float32)
    both, sums, grid = list(plates), list(changes.reshape(-1, 1)), (math.ceil((side - 2) ** 2 / 256),)
    sizes = np.int32(side), np.float32(_RATE)

    def run() -> int:
        plates[...] = first
        changes.fill(0)
        for done, change in enumerate(sums):
            kernel(grid, (256,), (both[done % 2], both[1 - done % 2], change, *sizes))
            if change.item() < tolerance:
                break
        return done + 1

    return Prepared(run, lambda done: done == steps and np.allclose(both[steps % 2].get(), last, atol=1e-3))


@va.task
async def copy_cell(source: va.Array[va.f32], target: va.Array[va.f32], i: int) -> None:
    target[i] = source[i]


@va.task
async def from_the_start(start: va.Array3[va.f32], plates: va.Array3[va.f32], tolerance: float) -> int:
    await va.each(copy_cell(start.reshape(-1), plates.reshape(-1), i) for i in range(start.size))
    return await diffuse(plates, tolerance)


def _diffusion(side: int, steps: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        start, tolerance, last = _problem(side, steps)
        plates = executor.zeros(start.shape)
        return Prepared(
            from_the_start(executor.array(start), plates, tolerance),
            lambda done: done == steps and np.allclose(plates[steps % 2].numpy(), last, atol=1e-3),
            peers=[
                Peer("CuPy, a kernel and a read a step", partial(_kernel_per_step, executor, side, steps))
            ],
        )

    return Workload(f"heat {side} by {side}, {steps:,} steps", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    return [_diffusion(8, 4) if quick else _diffusion(512, 2000)]

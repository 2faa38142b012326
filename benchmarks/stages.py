"""A chain of small stages, each of which reads a permutation of the one before."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import cuda, glsl
from benchmarks.workloads import Peer, Prepared, Workload, filling

_NOT_YET = -1
_CUDA_STAGE = """
extern "C" __global__ void stage(const unsigned* source, unsigned* target, const int* order, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) target[i] = source[order[i]] * 5 + i & 0x7FFFFFFF;
}
"""

# In every form, stage s reads row s of `values` and writes row s + 1.
Form = Callable[[va.Array2[int], va.Array[int]], va.Call[None]]


def following(value: Any, i: Any) -> Any:
    return value * 5 + i & 0x7FFFFFFF


@va.task
async def advance(values: va.Array2[int], order: va.Array[int], stage: int, i: int) -> None:
    values[stage + 1, i] = following(values[stage, order[i]], i)


@va.task
async def by_each(values: va.Array2[int], order: va.Array[int]) -> None:
    """The plain way: every stage forks and joins."""
    for stage in range(len(values) - 1):
        await va.each(advance(values, order, stage, i) for i in range(len(order)))


@va.task
async def forget(values: va.Array[int], first: int, step: int) -> None:
    for i in range(first, len(values), step):
        values[i] = _NOT_YET


@va.task
async def follow(values: va.Array2[int], i: int, source: int) -> None:
    stage = 0
    while stage < len(values) - 1:
        if (value := va.atomic_load(values, (stage, source))) != _NOT_YET:
            stage += 1
            va.atomic_store(values, (stage, i), following(value, i))


@va.task
async def by_polling(values: va.Array2[int], order: va.Array[int]) -> None:
    """A long-lived task for each element waits for just the value that it needs, by looking again and again.

    That could hang a plain kernel. Here it ends on any number of lanes, because loops are preempted.
    """
    results, helpers = values[1:].reshape(-1), 8 * len(order)
    await va.each(forget(results, first, helpers) for first in range(helpers))
    await va.each(follow(values, i, order[i]) for i in range(len(order)))


def _cuda_graph(
    executor: va.Executor, rows: NDArray[np.int32], order: NDArray[np.int32], cleanup: ExitStack
) -> Prepared:
    cupy = cuda.cupy(executor)
    values, on_device, count = cupy.asarray(rows), cupy.asarray(order), len(order)
    kernel, stream = cupy.RawKernel(_CUDA_STAGE, "stage"), cupy.cuda.Stream()
    kernel.compile()
    with stream:
        stream.begin_capture()
        for stage in range(len(rows) - 1):
            kernel(
                (math.ceil(count / 128),),
                (128,),
                (values[stage], values[stage + 1], on_device, np.int32(count)),
            )
        graph = stream.end_capture()

    def run() -> Any:
        graph.launch(stream)
        stream.synchronize()
        return on_device  # the graph holds only its address

    def reset() -> None:
        values[1:] = 0
        cupy.cuda.Device().synchronize()

    return Prepared(run, lambda _: np.array_equal(values.get(), rows), reset=reset)


def _chain(name: str, form: Form, stages: int, count: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        random, indices = np.random.default_rng(0), np.arange(count, dtype=np.int32)
        permutation, rows = (
            random.permutation(indices),
            random.integers(0, 2**31, (stages + 1, count), np.int32),
        )
        for stage in range(stages):
            rows[stage + 1] = following(rows[stage, permutation], indices)
        values, order = executor.array(rows), executor.array(permutation)

        def with_barriers(cleanup: ExitStack) -> Prepared:
            dispatch = partial(glsl.Dispatch, glsl.kernel("stage"), (math.ceil(count / 128),))
            chain = [dispatch((values[stage], values[stage + 1], order, count)) for stage in range(stages)]
            return replace(work, call=glsl.recorded(executor, chain, cleanup))

        work = Prepared(
            form(values, order), lambda _: np.array_equal(values.numpy(), rows), reset=filling(values[1:], 0)
        )
        graph = Peer("a CUDA graph", partial(_cuda_graph, executor, rows, permutation))
        return replace(work, peers=[Peer("a Vulkan dispatch and barrier each", with_barriers), graph])

    return Workload(f"{stages:,} stages, {name}", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    size = (4, 12) if quick else (1000, 4096)
    return [_chain("an each for each", by_each, *size), _chain("polling", by_polling, *size)]

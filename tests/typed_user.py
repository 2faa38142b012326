"""What a user might write. It is checked by `mypy`, which is strict here, and never run."""

import heapq
import math
from collections import deque
from typing import NamedTuple, assert_type

import numpy as np
from numpy.typing import NDArray

import vkasync as va

shapes = va.glsl("float twice(float x) { return 2 * x; }")


class Body(NamedTuple):
    place: va.vec3
    mass: va.f32


@va.task
async def fib(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(fib(n - 1), fib(n - 2))
    return a + b


@va.task
async def element(x: va.Array[va.f32], i: int) -> float:
    return x[i]


@va.task
async def corner(x: va.Array2[va.u32]) -> int:
    row, flat = x[0], x.reshape(-1)
    row[0] = flat[1]
    return x[0, 0] + row[1] + len(row[1:]) + x.shape[1]


@va.task
async def deep(x: va.Array3[int], y: va.Array4[float]) -> float:
    assert_type(va.atomic_load(x[0, 0], 0), int)
    assert_type(va.atomic_add(x, (0, 0, 0), 1), int)
    return x[0, 1, 2] + x[0][1, 2:][0] + y[0, 1, 2, 3] + y[0, 1][0, 0] + y.size


@va.task
async def weigh(bodies: va.Array[Body], i: int, by: va.Const[int] = 2) -> float:
    kept = va.local(va.u32, by)
    kept[0] = va.atomic_add(kept, 1, 1) + va.bitcast(va.u32, 1.0) + va.random_u32(1, i)
    grown = va.alloc(va.f32, i)
    for value in grown:
        assert_type(value, float)
    va.free(grown)
    assert_type(bodies[i], Body)
    return bodies[i].mass * va.length(2 * bodies[i].place - va.vec3(1, 2, 3)) + math.sqrt(kept[0])


@va.task
async def whole_arrays(a: va.Array2[va.f32], x: va.Array[va.f32], counts: va.Array[int]) -> float:
    a[1:, ::-1] += 2 * a[:-1].T - x[:, None]
    x[x < 0] = x[counts].sum() + a[:, counts][x > 0].max() + a[[0, 1], counts].min()
    a[..., 0] = np.where(x > 0, np.sqrt(x), -x) / a.sum(axis=1)
    x -= a @ x
    counts = counts * 2
    counts[::2].fill((~(counts == 0) & (counts < 9)).sum())
    assert_type(a[:, 0][0] + a[1:, 1:][0, 0] + va.dot(x, a[0]), float)
    await va.join(va.sort(a[:, 0]), va.argsort(x, counts), va.cumsum(counts, x))
    await element(x * x + 1, x.argmax())
    return (x - a[0]).max() + x.astype(va.f64).mean() + a[0] @ a[1]


@va.task
async def turned(m: va.mat3d, v: va.vec3d) -> va.vec3d:
    assert_type(va.inverse(m @ m.T + va.mat3d.identity()), va.mat3d)
    assert_type(va.det(va.mat2((1, 2), va.vec2())) * m[0, 1] * (v @ v), float)
    return va.cross(m @ v, v @ m) + m[0]


@va.task(scope="subgroup")
async def row_sum(x: va.Array2[float], row: int) -> float:
    total = 0.0
    for i in va.subgroup.range(x.shape[1]):
        total += x[row, i]
    return va.subgroup.sum(total)


@va.task
async def everything(x: va.Array[va.f32], channel: va.Channel[int], lock: va.Lock) -> tuple[int, float]:
    await va.each(element(x, i) for i in range(len(x)))
    assert_type(await va.sum(fib(i) for i in range(9)), int)
    assert_type(await va.reduce(max, (element(x, i) for i in range(9)), 0.0), float)
    assert_type(await va.join(fib(1), element(x[1:], 0)), tuple[int, float])
    async with va.TaskGroup() as group, lock:
        assert_type(await group.spawn(fib(3)), int)
    async for item in channel:
        assert_type(item, int)
    index, _ = await va.select(channel.recv(), va.sleep(0.1))
    return index, shapes.twice(1.0)


@va.host
def look_up(key: int) -> float:
    return key / 2


@va.task
async def asks(results: va.Channel[float], key: int) -> float:
    await results.send(await look_up(key))
    print(f"sent {key}")
    return await look_up(key)


@va.task
async def reach(edges: dict[int, list[int]], start: int) -> tuple[list[int], dict[tuple[int, bool], float]]:
    seen, frontier = {start}, deque([start])
    weights: dict[tuple[int, bool], float] = {}
    found: list[int] = []

    async def visit(v: int) -> None:
        for w in edges.get(v, []):
            assert_type(va.atomic_add(weights, (w, v < w), 0.5), float)
            if assert_type(va.add_new(seen, w), bool):
                found.append(w)

    await va.each(visit(v) for v in frontier)
    heapq.heappush(found, assert_type(va.atomic_load(found, 0), int))
    va.add_new(seen, "one")  # type: ignore[misc]
    return sorted(found, key=lambda v: -v), weights


async def serve(executor: va.Executor) -> None:
    assert_type(await executor.submit(fib(3), priority=1), int)
    assert_type(executor.submit(fib(3)).result(), int)
    assert_type(executor.map(fib, range(9)), list[int])
    results = executor.channel(float, 4)
    executor.submit(asks(results, 1))
    assert_type(results.get(), float)
    for result in results:
        assert_type(result, float)


def on_the_host(data: NDArray[np.float32], table: NDArray[np.uint32]) -> None:
    assert_type(va.run(fib(3)), int)
    assert_type(va.run(element(data, 0), device="simulator"), float)
    assert_type(va.run(corner(table)), int)
    assert_type(va.run(element(np.zeros(3, np.float32), i=0)), float)
    assert_type(va.run(weigh(np.zeros(3, va.dtype(Body)), 0)), float)
    va.run(deep(np.arange(8).reshape(2, 2, 2), np.ones((1, 2, 3, 4), np.float32)))
    va.atomic_add(data, 0, 1.0)
    assert_type(va.compile(fib).spirv, bytes)
    with va.Executor() as executor:
        resident = executor.array(data)
        assert_type(executor.run(element(resident, 0)), float)
        assert_type(executor.run(element(resident[1:], 0)), float)
        assert_type(executor.run(row_sum(executor.zeros((2, 2)), 0)), float)
    fib("three")  # type: ignore[arg-type]
    fib()  # type: ignore[call-arg]
    va.run(fib)  # type: ignore[arg-type]
    element([1.0], 0)  # type: ignore[arg-type]

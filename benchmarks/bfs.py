"""Breadth-first search from a corner of a grid that lacks a tenth of its edges: many levels, all small."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Workload, filling

_UNSEEN = 2**31 - 1
_STRIDE = 192  # levels between joins
_SEEDS = 4  # vertices that a subgroup starts from
_ROOM = 64  # of its worklist
_LANES_A_VERTEX, _EDGES_A_LANE = 2, 2
_CUDA_LEVEL = """
extern "C" __global__ void expand(
    const int* starts, const int* targets, int* levels, int* queues, int* sizes, int vertices, int level
) {
    const int* frontier = queues + level % 2 * vertices;
    int* next = queues + (level + 1) % 2 * vertices;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < sizes[level]; i += gridDim.x * blockDim.x)
        for (int edge = starts[frontier[i]], end = starts[frontier[i] + 1]; edge < end; edge++)
            if (atomicMin(&levels[targets[edge]], level + 1) > level + 1)
                next[atomicAdd(&sizes[level + 1], 1)] = targets[edge];
}
"""


class Search(NamedTuple):
    """A graph in compressed sparse rows, the result, and room for three words a vertex."""

    starts: va.Array[int]
    targets: va.Array[int]
    levels: va.Array[int]
    queue: va.Array[int]


class Leftovers(NamedTuple):
    """The vertices that a stride leaves to the next."""

    vertices: va.Array[int]
    length: va.Array[int]
    #: For each vertex, the last horizon at which it was left, so that none is listed twice.
    marks: va.Array[int]


@va.task
async def forget_one(levels: va.Array[int], vertex: int) -> None:
    levels[vertex] = _UNSEEN


@va.task
async def forget(levels: va.Array[int]) -> None:
    await va.each(forget_one(levels, vertex) for vertex in range(len(levels)))


@va.task
async def expand(search: Search, end: va.Array[int], vertex: int, level: int) -> None:
    for edge in range(search.starts[vertex], search.starts[vertex + 1]):
        target = search.targets[edge]
        if level < va.atomic_min(search.levels, target, level):
            search.queue[va.atomic_add(end, 0, 1)] = target


@va.task
async def by_levels(search: Search, source: int) -> None:
    """The plain way: every level forks a task for each vertex of its frontier, and joins them."""
    await forget(search.levels)
    end = va.local(int, 1)
    search.levels[source], search.queue[0], end[0] = 0, source, 1
    start, level = 0, 0
    while start < end[0]:
        frontier, start, level = search.queue[start : end[0]], end[0], level + 1
        await va.each(expand(search, end, vertex, level) for vertex in frontier)


@va.task
async def by_lists(search: Search, source: int) -> None:
    """The same with a list for each frontier, so that it needs no queue."""
    await forget(search.levels)
    search.levels[source], frontier, level = 0, [source], 0

    async def visit(vertex: int) -> None:
        for target in search.targets[search.starts[vertex] : search.starts[vertex + 1]]:
            if level < va.atomic_min(search.levels, target, level):
                found.append(target)

    while frontier:
        found: list[int] = []
        level += 1
        await va.each(visit(vertex) for vertex in frontier)
        frontier = found


@va.task(scope="subgroup")
async def explore(search: Search, seeds: va.Array[int], leftovers: Leftovers, horizon: int) -> None:
    """Searches from the seeds up to the level `horizon`, with a worklist that only this subgroup sees.

    It does not wait for its neighbours, so it may reach a vertex by a detour. Whoever finds a shorter way
    then expands that vertex again.
    """
    lane, size = va.subgroup.lane, va.subgroup.size
    worklist = va.subgroup.scratch(int, 3 * _ROOM).reshape(3, _ROOM)  # first edge, end of edges, level
    for i in va.subgroup.range(len(seeds)):
        worklist[0, i], worklist[1, i] = search.starts[seeds[i]], search.starts[seeds[i] + 1]
        worklist[2, i] = va.atomic_load(search.levels, seeds[i])
    head, tail = 0, len(seeds)
    while head < tail:
        va.subgroup.sync()
        edge, end, level, slot = 0, 0, 0, head + lane // _LANES_A_VERTEX
        if slot < tail:
            edge, end = worklist[0, slot % _ROOM] + lane % _LANES_A_VERTEX, worklist[1, slot % _ROOM]
            level = worklist[2, slot % _ROOM] + 1
        head = min(head + size // _LANES_A_VERTEX, tail)
        va.subgroup.sync()
        while va.subgroup.any(edge < end):
            target, before = va.local(int, _EDGES_A_LANE), va.local(int, _EDGES_A_LANE)
            first, last = va.local(int, _EDGES_A_LANE), va.local(int, _EDGES_A_LANE)
            for k in va.static_range(_EDGES_A_LANE):
                target[k] = search.targets[edge] if edge < end else -1
                edge += _LANES_A_VERTEX
            for k in va.static_range(_EDGES_A_LANE):
                if target[k] >= 0:  # its edges are fetched while the atomic is under way
                    before[k] = va.atomic_min(search.levels, target[k], level)
                    first[k], last[k] = search.starts[target[k]], search.starts[target[k] + 1]
            found = 0
            for k in va.static_range(_EDGES_A_LANE):
                found += level < before[k] and level < horizon
            slot = tail + va.subgroup.exclusive_sum(found)
            tail = min(tail + va.subgroup.sum(found), head + _ROOM)
            for k in va.static_range(_EDGES_A_LANE):
                if level < before[k] and level < horizon and slot < tail:
                    worklist[0, slot % _ROOM], worklist[1, slot % _ROOM] = first[k], last[k]
                    worklist[2, slot % _ROOM], slot = level, slot + 1
                elif level < before[k] and va.atomic_exchange(leftovers.marks, target[k], horizon) != horizon:
                    leftovers.vertices[va.atomic_add(leftovers.length, 0, 1)] = target[k]


@va.task
async def by_strides(search: Search, source: int) -> None:
    """Forks and joins once in many levels. Between joins, subgroups run ahead on worklists of their own."""
    vertices, count = len(search.levels), va.local(int, 1)
    marks, queues = search.queue[:vertices], search.queue[vertices:].reshape(2, vertices)
    await va.join(forget(search.levels), forget(marks))
    search.levels[source], queues[0, 0], count[0], stride = 0, source, 1, 0
    while count[0]:
        frontier, stride = queues[stride % 2, : count[0]], stride + 1
        leftovers, count[0] = Leftovers(queues[stride % 2], count, marks), 0
        await va.each(
            explore(search, frontier[i : i + _SEEDS], leftovers, stride * _STRIDE)
            for i in range(0, len(frontier), _SEEDS)
        )


class _Problem(NamedTuple):
    starts: NDArray[np.int32]
    targets: NDArray[np.int32]
    levels: NDArray[np.int32]  # from vertex 0


@lru_cache(1)
def _problem(side: int) -> _Problem:
    vertices = np.arange(side * side, dtype=np.int32).reshape(side, side)
    across, down = np.random.default_rng(0).random((2, side, side)) >= 0.1
    neighbours = np.full((side, side, 4), -1, np.int32)
    neighbours[1:, :, 0] = np.where(down[:-1], vertices[:-1], -1)
    neighbours[:, 1:, 1] = np.where(across[:, :-1], vertices[:, :-1], -1)
    neighbours[:, :-1, 2] = np.where(across[:, :-1], vertices[:, 1:], -1)
    neighbours[:-1, :, 3] = np.where(down[:-1], vertices[1:], -1)
    table = neighbours.reshape(-1, 4)

    levels, frontier, level = np.full(side * side, _UNSEEN, np.int32), np.zeros(1, np.int32), 0
    while frontier.size:
        levels[frontier], level = level, level + 1
        near = table[frontier].ravel()
        frontier = np.unique(near[(near >= 0) & (levels[near] == _UNSEEN)])
    assert np.mean(levels != _UNSEEN) > 0.9, "the corner is cut off"
    starts = np.append(0, np.cumsum((table >= 0).sum(axis=1))).astype(np.int32)
    return _Problem(starts, table[table >= 0], levels)


def _kernel_per_level(executor: va.Executor, problem: _Problem, blind: int, cleanup: ExitStack) -> Prepared:
    """It launches `blind` levels before it asks the device whether the frontier is empty."""
    cupy, vertices = cuda.cupy(executor), len(problem.levels)
    kernel = cupy.RawKernel(_CUDA_LEVEL, "expand")
    levels, queues, sizes = (cupy.empty(n, np.int32) for n in (vertices, 2 * vertices, vertices + blind + 1))
    arguments = cupy.asarray(problem.starts), cupy.asarray(problem.targets), levels, queues, sizes
    count = np.int32(vertices)

    def run() -> None:
        levels.fill(_UNSEEN)
        sizes.fill(0)
        levels[0], queues[0], sizes[0], done = 0, 0, 1, 0
        while int(sizes[done]):
            for level in np.arange(done, done + blind, dtype=np.int32):
                kernel((64,), (64,), (*arguments, count, level))
            done += blind

    return Prepared(run, lambda _: np.array_equal(levels.get(), problem.levels))


def _search(name: str, form: Callable[[Search, int], va.Call[None]], side: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        problem = _problem(side)
        levels, queue = executor.zeros(side * side, np.int32), executor.zeros(3 * side * side, np.int32)
        search = Search(executor.array(problem.starts), executor.array(problem.targets), levels, queue)
        peer = partial(_kernel_per_level, executor, problem)

        def of_form(call: va.Call[None], *peers: Peer) -> Prepared:
            return Prepared(
                call,
                lambda _: np.array_equal(levels.numpy(), problem.levels),
                reset=filling(levels, 0),
                peers=peers,
            )

        if form is by_lists:
            return of_form(form(search, 0), Peer("the array form", lambda _: of_form(by_levels(search, 0))))
        return of_form(
            form(search, 0),
            Peer("CuPy, 64 levels between checks", partial(peer, 64)),
            Peer("CuPy, a check at every level", partial(peer, 1)),
        )

    return Workload(f"BFS {side} by {side}, {name}", prepare)


def workloads(*, quick: bool) -> list[Workload]:
    side = 8 if quick else 2000
    return [
        _search("an each a level", by_levels, side),
        _search("an each a level, with lists", by_lists, side),
        _search("worklists", by_strides, side),
    ]

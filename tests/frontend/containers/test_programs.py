"""Containers together with the rest of the language, and on their way to and from the host."""

import enum
import heapq
import math
from collections import deque
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from vkasync.executor import marshal
from vkasync.frontend.containers.seals import seals_of
from vkasync.shaders.containers import lists


@pytest.fixture(scope="module", params=["simulator", "python"])
def executor(request):
    with va.Executor(request.param, subgroup_size=4) as executor:
        yield executor


class Graph(NamedTuple):
    starts: va.Array[int]
    targets: va.Array[int]


@va.task
async def search(graph: Graph, start: int) -> list[int]:
    seen, frontier, sizes = {start}, [start], []
    while frontier:
        found = []

        async def visit(v: int) -> None:
            for w in graph.targets[graph.starts[v] : graph.starts[v + 1]]:
                if va.add_new(seen, w):
                    found.append(w)  # noqa: B023

        await va.each(visit(v) for v in frontier)
        sizes.append(len(frontier))
        frontier = found
    return sizes


def test_a_search_shares_a_set_and_a_list(executor):
    graph = Graph(np.arange(0, 121, 2, dtype=np.int32), np.arange(120, dtype=np.int32) % 60)
    assert executor.run(search(graph, 1)) == [1, 2, 4, 8, 16, 29]


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Parcel(NamedTuple):
    by_name: dict[str, list[tuple[Colour, float]] | None]
    recent: deque[va.i64]
    seen: set[tuple[int, bool]]
    arrays: list[va.Array[int]]


@va.task
async def echo(parcel: Parcel, change: bool) -> Parcel:
    parcel.arrays[0][1] += len(parcel.recent) + ((2, True) in parcel.seen)
    if change:
        parcel.recent.append(0)
    return parcel


def test_arguments_come_back_as_results_and_cannot_be_changed(executor):
    by_name = {"b": [(Colour.BLUE, 0.5)] * 20, "": None, "a": []}
    parcel = Parcel(by_name, deque([2**40, -1], 3), {(2, True), (0, False)}, [np.zeros(2, np.int32)])
    found = executor.run(echo(parcel, False))
    assert found[:3] == parcel[:3] and list(found.by_name) == ["b", "", "a"] and found.recent.maxlen == 3
    assert found.arrays[0] is parcel.arrays[0] and parcel.arrays[0].tolist() == [0, 3]
    with pytest.raises(TypeError, match="cannot change a container that is the host's argument"):
        executor.run(echo(parcel, True))
    with pytest.raises(TypeError, match=r"item recent of .* must be a deque\[i64\], not list"):
        executor.run(echo(parcel._replace(recent=[1]), False))
    with pytest.raises(OverflowError, match="item 1 of item recent"):
        executor.run(echo(parcel._replace(recent=deque([0, 2**70])), False))


def cheapest_paths(costs, goal):
    """The types of `best` and `heap` widen after they are first read, and that of `paths` is learnt only then."""
    best, heap, paths = {0: 0}, [(0, [0])], {}
    while heap:
        cost, path = heapq.heappop(heap)
        if path[-1] in paths:
            assert paths[path[-1]] != path
            continue
        paths[path[-1]] = path
        for other, step in enumerate(costs[path[-1]]):
            if step and cost + step <= best.get(other, math.inf):
                best[other] = cost + step
                heapq.heappush(heap, (cost + step, [*path, other]))
    first, *rest = paths[goal]
    return best[goal], [place - first for place in rest[::-1] if place]


@va.task
async def cheapest(costs: va.Array2[float], goal: int) -> tuple[float, list[int]]:
    return cheapest_paths(costs, goal)


def test_types_are_learnt_from_use(executor):
    costs = np.random.default_rng(3).integers(0, 4, (6, 6)).astype(np.float32) / 2
    for goal in range(6):
        assert executor.run(cheapest(costs, goal)) == cheapest_paths(costs.tolist(), goal)
    with pytest.raises(KeyError) as raised:
        executor.run(cheapest(costs, 9))
    assert raised.value.args == (9,)


@va.task
async def report(results: va.Channel[list[int]], n: int) -> int:
    await results.send([n] * n)
    return n * n


@va.task
async def gather(n: int) -> tuple[list[int], int]:
    results = va.Channel[list[int]](n)
    async with va.TaskGroup() as group:
        handles = [group.spawn(report(results, i)) for i in range(n)]
    return [await handle for handle in handles], sum([sum(await results.recv()) for _ in handles])


def test_lists_hold_handles_and_go_through_channels(executor):
    assert executor.run(gather(4)) == ([0, 1, 4, 9], 14)


@va.task
async def repeated(n: int) -> int:
    return len([0] * n)


def test_too_long_a_list_is_refused_at_once(executor):
    with pytest.raises(va.OutOfFrames):
        executor.run(repeated(2**31 - 1))


@va.task
async def mixed(n: int) -> None:
    items = [n]
    items.append((n, n))


@va.task
async def nested_in_itself(n: int) -> None:
    items = []
    items.append(items)


@va.task
async def list_as_key(n: int) -> bool:
    return [n] in {[n]}.copy()


@va.task
async def items_of_no_type(n: int) -> int:
    items = []
    return await va.sum(item for item in items)


@va.task
async def bare(items: dict) -> None:
    pass


@va.task
async def unordered(n: int) -> int:
    return len(sorted([Colour.RED]))


@va.task
async def misspelt(n: int) -> None:
    [n].apend(n)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (mixed, "an item of this list is i32, but this is tuple"),
        (nested_in_itself, "cannot hold containers of its own type"),
        (list_as_key, r"list\[i32\] cannot be a key"),
        (items_of_no_type, "the type of these items is not known"),
        (bare, r"write it as in dict\[int, int\]"),
        (unordered, "values of Colour have no order"),
        (misspelt, "did you mean `append`"),
    ],
)
def test_refusals(task, message):
    with pytest.raises(va.CompileError, match=message) as raised:
        va.run(task(1), device="simulator", subgroup_size=4)
    assert raised.value.filename == __file__


def test_an_item_that_mixes_two_arrays_is_refused(monkeypatch):
    """The simulator stops at any race, so the host seals another length than it sends."""

    @va.task
    async def last_of_first(rows: list[va.Array[int]]) -> int:
        return rows[0][-1]

    rows = [np.arange(3, dtype=np.int32)]
    with va.Executor("simulator", subgroup_size=4) as executor:
        assert executor.run(last_of_first(rows)) == 2
        monkeypatch.setattr(marshal, "seals_of", lambda words: seals_of(words - np.uint32([0, 0, 1])))
        with pytest.raises(RuntimeError, match="several tasks at once"):
            executor.run(last_of_first(rows))


def test_a_place_that_a_lists_tree_lacks_is_refused(monkeypatch):
    """The simulator stops at any race, so the storage is made to say that there is no such place."""
    place = lists.place

    def missing_place(c, position):
        low, high, first, _ = place(c, position)
        return low, high, first, False

    @va.task
    async def last_appended(count: int) -> int:
        items: list[int] = []
        await va.each(items.append(7) for _ in range(count))
        return items[-1]

    monkeypatch.setattr(lists, "place", missing_place)
    with pytest.raises(RuntimeError, match="several tasks at once"):
        va.run(last_appended(20), device="simulator", subgroup_size=4)


@va.task
async def sizes(stamps: dict[float, int], pairs: list[set[tuple[str, float | None]]]) -> tuple[int, int]:
    return len(stamps), sum(map(len, pairs))


def test_keys_that_rounding_would_merge_are_refused(executor):
    distinct = {1.5: 1, 2**30: 2, float("nan"): 3, float("nan"): 4}
    assert executor.run(sizes(distinct, [{("a", 1e-60), ("b", 0.0), ("a", None)}, set()])) == (4, 3)
    for stamps, pairs in (
        ({1700000000.0: 1, 5.0: 2, 1700000001.0: 3}, []),
        ({2**24: 1, 2**24 + 1: 2}, []),
        ({}, [{("a", -1e-60), ("a", 0.0)}]),
    ):
        with pytest.raises(
            ValueError, match=r"equal once they are rounded; annotate those numbers as va\.f64"
        ):
            executor.run(sizes(stamps, pairs))


def test_a_captured_table_needs_keys_that_stay_apart(executor):
    stamps = {1700000000.0: 1, 1700000001.0: 2}

    @va.task
    async def narrow() -> int:
        return stamps[1700000001.0]

    @va.task
    async def wide(key: va.f64) -> int:
        return stamps[key]

    with pytest.raises(ValueError, match=r"two keys that both round to 1700000000\.0; use va\.f64"):
        executor.run(narrow())
    assert executor.run(wide(1700000001.0)) == 2

"""`Counter` and `defaultdict` among the rest of the language. The oracle is CPython, which runs the same code."""

import asyncio
import math
from collections import Counter, defaultdict, deque
from typing import NamedTuple

import pytest

import vkasync as va

WEIGHTS = {"a": 2, "z": 1}


@pytest.fixture(scope="module", params=["simulator", "python"])
def executor(request):
    with va.Executor(request.param, subgroup_size=4) as executor:
        yield executor


async def classes_as_factories(
    n: int,
) -> tuple[
    defaultdict[int, int],
    defaultdict[int, float],
    defaultdict[int, set[int]],
    defaultdict[int, dict[int, int]],
    defaultdict[int, Counter[int]],
    defaultdict[int, deque[int]],
]:
    ints, floats, sets = defaultdict(int, {9: 1}), defaultdict(float), defaultdict(set)
    dicts, counters, queues = defaultdict(dict), defaultdict(Counter), defaultdict[int, deque[int]](deque)
    for i in range(n):
        ints[i % 2] += i
        floats[i % 2] += floats[7] + i / 2
        sets[i % 2].add(i // 4)
        dicts[i % 2][i] = n
        counters[i % 2][i % 3] += 1
        queues[i % 2].appendleft(i)
    return ints, floats, sets, dicts, counters, queues


async def lambdas_as_factories(n: int) -> tuple[dict[int, dict[int, int]], dict[str, list[int]], int]:
    nested: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(lambda: 10))
    pairs, best = defaultdict(lambda: [0, 1]), defaultdict(lambda: math.inf)
    for i in range(n):
        nested[i % 2][i % 3] += i
        pairs["odd" if i % 2 else "even"][i % 2] += i
        best[i % 2] = min(best[i % 2], n - i)
    return {key: dict(inner) for key, inner in nested.items()}, dict(pairs), best[0]


async def letters(n: int) -> tuple[Counter[str], list[tuple[str, int]], tuple[bool, bool, bool], int]:
    counts: Counter[str] = Counter("abracadabra"[:n])
    counts.update(WEIGHTS)
    classes = isinstance(counts, dict), isinstance(counts, Counter), isinstance(dict(counts), Counter)
    return counts, counts.most_common(3), classes, counts[max(counts, key=counts.__getitem__)] + Counter()[n]


class Tally(NamedTuple):
    counts: dict[int, int]


def lacking(table: dict[int, int]) -> dict[int, int]:
    table[1] += table[2] + 1
    return table


async def annotated_as_dicts(n: int) -> tuple[int, int, int]:
    return lacking(Counter([n]))[3], len(lacking(defaultdict(int))), Tally(Counter([n])).counts[0]


@pytest.mark.parametrize("program", [classes_as_factories, lambdas_as_factories, letters, annotated_as_dicts])
def test_it_gives_pythons_result(executor, program):
    found, expected = executor.run(va.task(program)(7)), asyncio.run(program(7))
    assert repr(found) == repr(expected)  # which shows the classes and the factories too


@va.task
async def look_up(table: dict[int, int], key: int) -> int:
    return table[key]


@va.task
async def fives() -> dict[int, dict[int, int]]:
    return defaultdict(lambda: defaultdict(lambda: 5))


@va.task
async def through_tasks() -> tuple[int, int, int, dict[int, dict[int, int]]]:
    nested = await fives()
    return await look_up(nested[1], 2), await look_up(Counter([1]), 2), await look_up({2: 3}, 2), nested


def test_a_tasks_annotation_keeps_the_factory_and_the_host_gets_what_is_annotated(executor):
    assert repr(executor.run(through_tasks())) == "(5, 0, 3, {1: {2: 5}})"


@va.task
async def together(n: int) -> tuple[defaultdict[int, list[int]], Counter[int], dict[int, int]]:
    groups, counts, totals = defaultdict(list), Counter(), defaultdict(lambda: 100)

    async def note(i: int) -> None:
        groups[i % 3].append(i)
        va.atomic_add(counts, i % 3, 1)
        va.atomic_add(totals, i % 3, 1)

    await va.each(note(i) for i in range(n))
    return groups, counts, totals


def test_tasks_that_miss_one_key_together_get_one_value(executor):
    groups, counts, totals = executor.run(together(30))
    assert {key: sorted(items) for key, items in groups.items()} == {k: [*range(k, 30, 3)] for k in range(3)}
    assert (counts, totals) == (dict.fromkeys(range(3), 10), dict.fromkeys(range(3), 110))


@va.task
async def from_host(counts: Counter[str], groups: defaultdict[int, list[int]], key: int) -> int:
    return counts["a"] + counts["?"] + len(groups.copy()[5]) + len(groups[key])


def test_as_arguments(executor):
    counts, groups = Counter("aab"), defaultdict(list, {1: [0, 0, 0]})
    assert executor.run(from_host(counts, groups, 1)) == 5
    with pytest.raises(TypeError, match="the host's argument"):
        executor.run(from_host(counts, groups, 2))
    with pytest.raises(TypeError, match="its factory must be list"):
        executor.run(from_host(counts, defaultdict(lambda: [1]), 1))


@va.task
async def large_counts(first: int, second: int) -> int:
    counts = Counter({1: first, 2: second})
    counts.update([1])
    return counts.total()


def test_counts_do_not_wrap(executor):
    assert executor.run(large_counts(2**31 - 2, 0)) == 2**31 - 1
    for counts in ((2**31 - 1, -5), (2**31 - 2, 1)):
        with pytest.raises(OverflowError):
            executor.run(large_counts(*counts))


async def texts(given: defaultdict[int, str]) -> tuple[defaultdict[int, str], defaultdict[int, bytes], int]:
    names, codes, copy = defaultdict(str), defaultdict(bytes), given.copy()
    names[1], codes[1] = given[0], b"ab"
    return names, codes, len(names[2]) + len(codes[2]) + len(copy[3]) + len(copy)


def test_strings_as_factories(executor):
    given = defaultdict(str, {0: "né"})
    names, codes, _ = found = executor.run(va.task(texts)(given))
    assert found == asyncio.run(texts(given))
    assert (names.default_factory, codes.default_factory) == (str, bytes)


async def numbered_nodes(words: list[str]) -> int:
    """This is the remedy for a recursive factory."""
    edges = {}
    for word in words:
        node = 0
        for key in word:
            node = edges.setdefault((node, key), len(edges) + 1)
    return len(edges)


def test_a_tree_in_one_dict(executor):
    assert executor.run(va.task(numbered_nodes)(["tea", "ten", "to", "a"])) == 6


def tree():
    return defaultdict(tree)


def tree_through_a_lambda():
    return defaultdict(lambda: tree_through_a_lambda())


async def recurses(n: int) -> int:
    return len(defaultdict(tree)[n])


async def recurses_through_a_lambda(n: int) -> int:
    return len(tree_through_a_lambda()[n])


async def recurses_locally(n: int) -> int:
    def local():
        return defaultdict(local)

    return len(local()[n])


async def has_frozen_sets(n: int) -> int:
    return len(defaultdict(frozenset)[n])


async def names_a_variable(n: int) -> int:
    return defaultdict(lambda: n)[0]


async def loses_its_factory(n: int) -> defaultdict[int, int]:
    return defaultdict(lambda: 1)


async def unites(n: int) -> int:
    counts = Counter([n])
    counts |= Counter([n, n])
    return counts[n]


async def subtracts(n: int) -> None:
    Counter([n]).subtract([n])


async def mixes_factories(n: int) -> int:
    return (defaultdict(int) if n else defaultdict(lambda: 1))[0]


async def joins_plain_dicts(n: int) -> int:
    rows: list[dict[int, int]] = []
    rows.append(Counter([n]))
    return rows[0][1]


@pytest.mark.parametrize(
    ("program", "remedy"),
    [
        (names_a_variable, "setdefault"),
        (recurses, "number the nodes"),
        (recurses_through_a_lambda, "number the nodes"),
        (recurses_locally, "number the nodes"),
        (has_frozen_sets, "use a set"),
        (loses_its_factory, "write dict for defaultdict"),
        (unites, "go over the counts"),
        (subtracts, "go over the counts"),
        (mixes_factories, "one factory"),
        (joins_plain_dicts, "convert to a plain dict"),
    ],
)
def test_refusals(program, remedy):
    with pytest.raises(va.CompileError, match=remedy):
        va.run(va.task(program)(1), device="simulator")

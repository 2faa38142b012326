"""Appending from many tasks."""

from collections import deque

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, require
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import CROWDED, EVERY_SCHEDULE, MANY, ONE


@program
@va.task
async def append_together(tasks: int, appends: int) -> tuple[list[tuple[int, int]], int, int]:
    """Also gives the length of a bounded deque that all append to, and its first item's turn."""
    found, latest = [], deque[tuple[int, int]](maxlen=1)

    async def append(task: int) -> None:
        for turn in range(appends):
            found.append((task, turn))
            latest.append((task, turn))

    await va.each(append(task) for task in range(tasks))
    return found, len(latest), latest[0][1]


@case(*EVERY_SCHEDULE, CROWDED)
def appends_are_all_kept_in_each_tasks_order(bench: Bench) -> None:
    tasks, appends = bench.size((14, 3), (500, 40), (100_000, 10))
    found, *latest = bench.run(append_together(tasks, appends))
    expect(latest, [1, appends - 1], "the deque's length and last turn")
    expected = [(task, turn) for task in range(tasks) for turn in range(appends)]
    expect(sorted(found, key=lambda item: item[0]), expected, "the list, by task")


@program
@va.task
async def append_and_read(tasks: int, appends: int) -> int:
    """Gives how many reads were wrong. An item is a list too, so its contents must be visible with it."""
    rows: list[tuple[int, list[int]]] = []

    async def append(task: int) -> int:
        wrong = 0
        for turn in range(appends):
            rows.append((task + 1, [-task - 1]))
            number, negated = rows[-1]
            wrong += len(rows) <= turn or number == 0 or negated[0] != -number
        return wrong

    return await va.sum(append(task) for task in range(tasks)) + (len(rows) != tasks * appends)


@case(*EVERY_SCHEDULE, CROWDED)
def readers_see_only_whole_items_and_their_own_appends(bench: Bench) -> None:
    tasks, appends = bench.size((9, 2), (200, 10), (20_000, 4))
    expect(bench.run(append_and_read(tasks, appends)), 0, "the number of wrong reads")


@program
@va.task
async def widening_search(levels: int, widest: int) -> tuple[int, int]:
    """Each frontier has the numbers below twice the last one's length, up to `widest`."""
    frontier, total = [0], 0
    for _ in range(levels):
        found = []

        async def visit(number: int) -> None:
            for child in range(2 * number, min(2 * number + 2, widest)):
                found.append(child)  # noqa: B023

        await va.each(visit(number) for number in frontier)
        frontier = found
        total += await va.sum(number for number in frontier)
    return len(frontier), total


@case(ONE, MANY)
def a_list_for_each_frontier_is_given_back(bench: Bench) -> None:
    levels, widest, bench.memory = bench.size((7, 20, 1 << 16), (400, 1000, 1 << 20), (1000, 2000, 1 << 26))
    widths = np.minimum(2 ** np.minimum(np.arange(1, levels + 1), 30), widest)
    width, total = bench.run(widening_search(levels, widest))
    require((width, total) == (widest, (widths * (widths - 1) // 2).sum()), f"it found {width} and {total}")

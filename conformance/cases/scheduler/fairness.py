"""Concurrency is promised: tasks that yield, spin or compute for long keep nobody else from running."""

from enum import IntEnum, auto
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import EVERY_SCHEDULE


class Game(IntEnum):
    RELAY = auto()
    MEETING = auto()
    HANDSHAKE = auto()
    BUSY_AWAITS = auto()
    LONG_LOOPS = auto()


@va.task
async def relay(cells: va.Array[va.u32], turn: va.u32, runners: va.u32, laps: int) -> None:
    for _ in range(laps):
        while va.atomic_load(cells, 0) != turn:
            await va.yield_now()
        va.atomic_store(cells, 0, turn + 1)
        turn += runners


@va.task
async def meet(cells: va.Array[va.u32], party: va.u32) -> None:
    """Never awaits, and ends only once all have started."""
    va.atomic_add(cells, 0, 1)
    while va.atomic_load(cells, 0) != party:
        pass


@va.task
async def peek(cells: va.Array[va.u32]) -> bool:
    return bool(va.atomic_load(cells, 0))


@va.task
async def poll_by_calls(cells: va.Array[va.u32]) -> None:
    while not await peek(cells):
        pass


@va.task
async def poll_or_signal(cells: va.Array[va.u32], signals: bool) -> None:
    if signals:
        va.atomic_store(cells, 0, 1)
    else:
        await poll_by_calls(cells)


def churn(seed: Any, rounds: int, history: Any) -> Any:
    """For a u32, or a NumPy array of them. All its variables must survive a preemption in either loop."""
    a, b = seed, seed ^ 0x5BD1E995
    for outer in range(rounds):
        inner = 0
        while inner <= outer % 5:
            a, b = b * 1664525 + history[inner & 3], a ^ b >> 7
            inner += 1
        history[outer & 3] = a
    return a + b


@va.task
async def compute(cells: va.Array[va.u32], index: int, rounds: int) -> None:
    cells[index] = churn(cells[index], rounds >> index % 3, va.local(va.u32, 4))


@program
@va.task
async def play(game: int, cells: va.Array[va.u32], players: int, length: int) -> None:
    party = va.u32(players)
    if game == Game.RELAY:
        await va.each(relay(cells, party - 1 - i, party, length) for i in range(party))
    elif game == Game.MEETING:
        await va.each(meet(cells, party) for _ in range(players))
    elif game == Game.HANDSHAKE:
        await va.join(meet(cells, 3), meet(cells, 3), meet(cells, 3))
    elif game == Game.BUSY_AWAITS:
        await va.each(poll_or_signal(cells, i == length) for i in range(players))
    else:
        await va.each(compute(cells, i, length) for i in range(players))


@case(*EVERY_SCHEDULE)
def yielding_tasks_take_turns(bench: Bench) -> None:
    """A baton goes round against the order in which they start."""
    runners, laps = bench.size((bench.width + 2, 1), (3 * bench.width + 1, 4), (5 * bench.width + 1, 4))
    cells = np.zeros(1, np.uint32)
    bench.run(play(Game.RELAY, cells, runners, laps), tasks=1 + runners)
    expect(cells[0], runners * laps, "the number of handovers")


@case(*EVERY_SCHEDULE)
def more_spinners_than_lanes(bench: Bench) -> None:
    party = bench.size(bench.width + 1, 2 * bench.width + 3, 30 * bench.width + 3)
    cells = np.zeros(1, np.uint32)
    bench.run(play(Game.MEETING, cells, party, 0), tasks=1 + party)
    expect(cells[0], party, "the number that arrived")


@case(*EVERY_SCHEDULE)
def spinners_in_a_join(bench: Bench) -> None:
    cells = np.zeros(1, np.uint32)
    bench.run(play(Game.HANDSHAKE, cells, 0, 0), tasks=4)
    expect(cells[0], 3, "the number that arrived")


@case(*EVERY_SCHEDULE)
def loops_of_awaits_starve_nobody(bench: Bench) -> None:
    """Their awaits finish at once, so only the scheduler can make room for the one task that ends them."""
    players = bench.size(bench.width + 1, 2 * bench.width + 3, 30 * bench.width + 3)
    for signaller in [int(bench.random.integers(players)), *bench.size([], [0, players - 1], [players - 1])]:
        cells = np.zeros(1, np.uint32)
        bench.run(play(Game.BUSY_AWAITS, cells, players, signaller))
        expect(cells[0], 1, "the signal")


@case(*EVERY_SCHEDULE)
def long_loops_survive_preemption(bench: Bench) -> None:
    players, rounds = bench.size((bench.width + 1, 16), (3 * bench.width + 1, 5_000), (5_000, 5_000))
    seeds = bench.random.integers(1 << 32, size=players, dtype=np.uint32)
    cells, expected = seeds.copy(), seeds.copy()
    bench.run(play(Game.LONG_LOOPS, cells, players, rounds), tasks=1 + players)
    for shift in range(3):
        some = seeds[shift::3]
        expected[shift::3] = churn(some, rounds >> shift, np.zeros((4, len(some)), np.uint32))
    expect_array(cells, expected, "the results")

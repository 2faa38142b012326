"""Runs the collective regions of subgroup tasks (see `passes.lockstep`), for one owner at a time.

Invariants:
- A region stands between two `sync_lanes`. So what its owner has acquired, all lanes see, and what they write,
  the owner's next release passes on.
- A region that can be preempted runs only while the worker has a spare block, so stopping cannot fail. The
  spare goes back at the end of the round.
- Owners are served in rotation.
"""

from typing import Any

from vkasync.frontend.intrinsics import (
    Registers,
    any_lane,
    count_lanes,
    first_lane,
    rank_among,
    shuffle,
    sync_lanes,
)
from vkasync.ir.machine import cpu
from vkasync.lang.types import u32
from vkasync.passes.lockstep import LENGTH_SHIFT, together
from vkasync.shaders.heap import allocate, free, words_of
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import STACK_LIMIT, TUNING, WIDTH, copy_words, uniform, worker

REGIONS: Any = OPTIONS.regions
SUBGROUPS = OPTIONS.subgroups


class Rota(Registers):
    next: u32  # the lane from which to look for an owner; 0 until one has been served in this leg


rota = Rota("rota")


def waits_for_lanes() -> bool:
    """Whether this lane owns a region, which is what it runs next."""
    return SUBGROUPS and cpu.state in REGIONS.states and cpu.top <= STACK_LIMIT


def begin_leg() -> None:
    rota.next = 0


def free_spare() -> None:
    if SUBGROUPS and REGIONS.preempted and together.spare != 0 and cpu.lane == 0:
        free(together.spare, REGIONS.size_class)
    together.spare = 0


def serve() -> None:
    """Runs one region, if any waits. All lanes pay for it, but it gets a long round's fuel: stopping is costly."""
    owners = count_lanes(waits_for_lanes()) if SUBGROUPS else 0
    if owners == 0:
        return
    together.owner = first_lane(waits_for_lanes()) if owners == 1 else _next_owner(owners)
    rota.next = together.owner + 1
    together.state = uniform(shuffle(cpu.state, together.owner))
    resuming = together.state in REGIONS.preempted
    if together.state in REGIONS.preemptible and together.spare == 0:
        together.spare = uniform(allocate(REGIONS.size_class, True) if cpu.lane == 0 else 0)
        if together.spare == 0:
            cpu.fuel = 0
            return
    if resuming:
        free_spare()
    sync_lanes()
    if resuming:
        block, lengths = REGIONS.inputs
        together.spare = uniform(shuffle(block, together.owner))
        _copy(uniform(shuffle(lengths, together.owner)), saving=False)
    fuel = int(uniform(u32(max(worker.fuel, _least_fuel()))))
    together.fuel, together.spilled = fuel, 0
    REGIONS.run()
    cpu.fuel -= fuel - together.fuel
    sync_lanes()
    if REGIONS.preempted and together.spilled != 0:
        _copy(together.spilled, saving=True)
        together.spare = 0


def _least_fuel() -> int:
    """Stopping a region saves its live values, so one that has many runs for longer."""
    return TUNING.most_fuel * min(max(len(REGIONS.spill) // 8, 1), TUNING.longest_region)


def _next_owner(owners: u32) -> u32:
    waiting = waits_for_lanes()
    later = waiting & (cpu.lane >= rota.next)
    if rota.next == 0:  # rounds start with different ones, by counts that outlast the dispatch
        later = waiting & (rank_among(waiting) == (worker.since_fair_turn + worker.fair_turns) % owners)
    owner: u32 = first_lane(later if any_lane(later) else waiting)
    return owner


def _copy(lengths: u32, saving: bool) -> None:
    """Between the spare block and the spills and scratch."""
    words, spilled = words_of(together.spare), lengths & (1 << LENGTH_SHIFT) - 1

    def save(word: u32, value: u32) -> None:
        words[word * WIDTH + cpu.lane] = value

    def restore(word: u32, value: u32) -> None:
        REGIONS.spill[word] = value

    if saving:
        copy_words(spilled, lambda word: REGIONS.spill[word], save)
    else:
        copy_words(spilled, lambda word: words[word * WIDTH + cpu.lane], restore)
    if REGIONS.scratch is not None:
        for word in range(cpu.lane, lengths >> LENGTH_SHIFT, WIDTH):
            if saving:
                words[spilled * WIDTH + word] = REGIONS.scratch[word]
            else:
                REGIONS.scratch[word] = words[spilled * WIDTH + word]
    sync_lanes()

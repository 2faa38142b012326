"""The scheduler's constants for each kind of device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from vkasync.shaders.layout import SIZE_CLASSES

MIB = 1 << 20


@dataclass(frozen=True)
class Tuning:
    least_fuel: int = 512  # in a round while work is spreading
    most_fuel: int = 16384
    bulk_fuel: int = 65536  # see `round_fuel`
    longest_region: int = 16  # in rounds of `most_fuel`; see `subgroups`
    fuel_after_waking: int = 2048  # so that a waker that goes on to compute delays nobody
    fuel_between_phases: int = 1024  # for a task that a range has just returned to
    hungry_eighths: int = 1  # of its lanes must lack work for a worker to steal
    narrowings: int = 2  # how often the lanes that give work up are narrowed to the deeper half
    tolerated_waste: int = 8192  # unused fuel a lane that ends a round; an eighth if tasks wait
    step_fuel: int = 256  # cheap programs take several steps, worth about this, between votes on going on
    most_legs: int = 16  # in a round, at most
    most_backlog: int = 1 << 16  # spawned tasks of all workers, beyond which the newest run first
    quantum: int = 64  # rounds between fair turns
    promotions: int = 8  # most frames that a lane moves to the heap in a round
    least_boxed_words: int = 16  # see `passes.boxing`
    stack_frames: int = 12  # the stack is sized for this many of the largest awaiting frames,
    stack_words: int = 256  # but is longer than this only where one frame needs it
    shared_classes: int = 3  # of heap blocks, whose free lists are in shared memory
    workers_per_unit: int = 16
    idle_eighths: int = 1  # of the workers must be idle for a small range to be dealt
    fewest_queued_phases: int = 6  # that are worth a crew; 0 if none are ever queued
    most_queued_phases: int = 255
    queue_words: int = 8192
    polls_at_gate: int = 4096  # after which a member gives up
    most_teams: int = 1 << 13  # for one range
    fewer_teams: int = 1  # how often their number is halved for a short range
    # How many of each are in flight together. A CPU gains nothing from that, and its driver is slow to compile it.
    invitation_rows: int = 8
    slots_in_flight: int = 8
    words_in_flight: int = 8
    idle_looks: int = 32  # for a victim, in a round
    polls_per_look: int = 2  # for an invitation
    patience: int = 1 << 17  # rounds for which an idle worker stays
    first_shortcut_depth: int = 3  # a dict gets its first table of shortcuts at 2 * 8**this keys
    first_index_bits: int = 13  # its first index has 2**this slots; 0 if it never has one
    fewest_tallied_items: int = 1 << 16  # in a range that gets a tally; 0 if none ever does
    most_tally_slots: int = 1 << 22  # before its block is rounded up
    first_heap_bytes: int = 64 * MIB
    most_heap_bytes: int = 1024 * MIB


GPU = Tuning()
CPU = replace(
    GPU,
    least_fuel=64,
    step_fuel=128,
    most_fuel=4096,
    bulk_fuel=16384,
    longest_region=1,
    tolerated_waste=2048,
    quantum=32,
    shared_classes=SIZE_CLASSES,
    workers_per_unit=1,
    fewer_teams=0,
    fewest_queued_phases=0,  # a fork and a join cost a CPU little, and compiling a crew much
    invitation_rows=1,
    slots_in_flight=1,
    words_in_flight=1,
    idle_looks=8,
    polls_per_look=1,
    patience=500,
    first_index_bits=0,  # a CPU's fences cost little
    fewest_tallied_items=0,
    first_heap_bytes=MIB,
    most_heap_bytes=256 * MIB,
)
SIMULATOR = replace(
    CPU,
    most_fuel=1024,
    bulk_fuel=2048,
    fuel_after_waking=256,
    most_backlog=256,
    quantum=8,
    least_boxed_words=6,
    shared_classes=3,
    most_legs=3,
    fewest_queued_phases=2,
    most_queued_phases=15,
    queue_words=256,
    polls_at_gate=24,
    fuel_between_phases=128,
    invitation_rows=2,
    slots_in_flight=2,
    words_in_flight=2,
    idle_looks=4,
    patience=64,
    first_shortcut_depth=1,
    first_index_bits=6,
    fewest_tallied_items=16,
    most_tally_slots=256,
    first_heap_bytes=16 << 10,
)

"""What a worker keeps in registers and shared memory, and its access to the dispatch's parameters."""

from collections.abc import Callable
from typing import Any

from vkasync.frontend.intrinsics import Registers, parameter, shuffle, words_at
from vkasync.frontend.type_system.host_arrays import local
from vkasync.ir.machine import IDLE, cpu
from vkasync.lang.functions import static_range
from vkasync.lang.types import u32
from vkasync.shaders.layout import ADDRESS_WORDS, ROW, Area
from vkasync.shaders.options import OPTIONS

WIDTH = OPTIONS.width
TUNING = OPTIONS.tuning
STACK: Any = OPTIONS.stack
STACK_WORDS = OPTIONS.stack_words
STACK_LIMIT = OPTIONS.stack_limit  # see `machine`
STATE_TABLE: Any = OPTIONS.state_table  # a copy in shared memory, which fences do not evict; None if too long
FORKS = OPTIONS.forks  # the program has a join, a range or a wait; if not, there is nothing to share
PROMOTES = OPTIONS.promotes  # if not, a stack never overflows, and may always leave its lane whole
WAITS = OPTIONS.waits  # tasks can block or be spawned
SPAWNS = OPTIONS.spawns  # the program has a task group
RANGES = OPTIONS.ranges
DEALS = OPTIONS.deals
IN_RANGES: Any = OPTIONS.in_ranges  # the states of range tasks' frames
FORKING: Any = OPTIONS.forking  # the states whose frames can have children to start


def has_children() -> bool:
    """Whether the program has a join or a range. If not, nothing is ever in `deque.forks`."""
    return len(FORKING) != 0


class Lane(Registers):
    """With `machine.cpu`, the state of one lane."""

    bottom: u32  # where the oldest frame on the stack starts
    parent: u32  # where the result of that frame's task goes; as in `layout.Head`
    place: u32
    parking: bool  # the task is leaving this lane for the back of the queue
    wait_record: u32  # or, if this is not 0, to park on that record; see `sync.parking`
    incoming: u32  # a task that this lane is about to load
    blocks: u32  # allocated less freed
    random: u32
    stopping: bool  # it asks all workers to end the dispatch


class Worker(Registers):
    """These are the same in all lanes."""

    index: u32
    nonce: u32  # see `layout.NONCE`
    round: u32
    idle_rounds: u32
    fuel: int  # that each lane gets in a round
    offering: bool  # some of this worker's offer cells may be full
    may_adopt: bool  # some saved contexts may be unclaimed
    since_fair_turn: u32  # rounds
    finishing: bool  # a task has returned to the heap since then
    fair_turns: u32
    owed: bool  # the next free lane goes to a task that has waited long
    steals: u32
    is_new: bool  # it has just been given its only work, so its first round has nothing to schedule
    is_shared: bool  # subgroup tasks took most of the last round, so idle lanes are not idle


lane = Lane("lane")
worker = Worker("worker")


def is_idle() -> bool:
    return cpu.state | lane.incoming == IDLE


def area(which: u32) -> Any:
    return words_at(parameter(2 * which), parameter(2 * which + 1))


def setting(which: u32) -> u32:
    return parameter(ADDRESS_WORDS + which)


def row(state: u32, column: u32) -> u32:
    return (area(Area.STATES) if STATE_TABLE is None else STATE_TABLE)[state * ROW + column]


def copy_state_table() -> None:
    """The caller runs `sync_lanes` afterwards."""
    if STATE_TABLE is not None:
        for word in range(cpu.lane, u32(len(STATE_TABLE)), WIDTH):
            STATE_TABLE[word] = area(Area.STATES)[word]


def constant_words() -> Any:
    return area(Area.CONSTANTS)


def read_constant(index: u32) -> u32:
    return area(Area.CONSTANTS)[index]


def stack_word(depth: u32) -> u32:
    return STACK[depth]


def set_stack_word(depth: u32, value: u32) -> None:
    STACK[depth] = value


def uniform(value: u32) -> u32:
    """The first lane's value, in a form that drivers know to be the same in all lanes."""
    return shuffle(value, u32(0))


def first_lane_beyond(counts: u32, value: u32) -> u32:
    """The first lane whose count is above this lane's `value`, or else the last. The counts never fall."""
    found = u32(0)
    for halvings in static_range(1, WIDTH.bit_length()):
        found += u32(WIDTH >> halvings) if shuffle(counts, found + (WIDTH >> halvings) - 1) <= value else 0
    return found


def copy_words(count: u32, read: Callable[[u32], u32], write: Callable[[u32, u32], None]) -> None:
    """Reads several words before it writes them, so that their loads are in flight together. The last may repeat."""
    start = u32(0)
    while start < count:
        held = local(u32, TUNING.words_in_flight)
        for ahead in static_range(TUNING.words_in_flight):
            held[ahead] = read(min(start + ahead, count - 1) if ahead else start)
        for ahead in static_range(TUNING.words_in_flight):
            write(min(start + ahead, count - 1) if ahead else start, held[ahead])
        start += TUNING.words_in_flight


def next_random(seed: u32) -> u32:
    return seed * 747796405 + 2891336453

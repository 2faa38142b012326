"""Records what a worker does, for `Executor(trace=...)`. In other programs these functions are empty.

All lanes call them together. No two workers write one record, and the host reads them after the dispatch.

Invariants:
- A round's time in tasks is divided among them by the fuel that each spent; see `tracing.instrument`.
- Spans never run out: when only COARSE_SPANS rows are left, a change of task no longer ends a short span.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, clock, count_lanes, lane_sum, shuffle, words_at
from vkasync.ir.machine import YIELDING, cpu
from vkasync.lang.functions import atomic_add, static_range
from vkasync.lang.types import u32
from vkasync.shaders.layout import TRACE, Area, Setting
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.slices import HAS_CLOCK, meter
from vkasync.shaders.state import WAITS, WIDTH, area, lane, setting, uniform, worker
from vkasync.shaders.trace_layout import (
    COARSE_SPANS,
    FIRST_MARK,
    FIRST_TOTALS,
    GRAIN_SHIFT,
    MARK,
    MOST_MARKS,
    NO_TASK,
    PARKED,
    SHARE,
    SPAN,
    TOTALS,
    Share,
    Totals,
)

TASKS = OPTIONS.traced_tasks  # 0 unless the program is traced
COUNTS: Any = OPTIONS.traced_counts  # for each task, this lane's fuel and calls in this round
_LONGEST_DISPATCH = 1 << 31


class Log(Registers):
    low: u32  # of the memory's address
    high: u32
    rows: u32
    started: u32
    tasks_began: u32
    idle: u32
    lane_time: u32
    rounds: u32
    busy_rounds: u32
    steals: u32
    parks: u32
    direct_parks: u32  # this lane's, in this round
    spans: u32
    marks: u32  # that the first lanes hold, one each
    mark_time: u32
    mark_victim: u32
    mark_tasks: u32


class OpenSpan(Registers):
    start: u32
    end: u32
    task: u32
    lead: u32  # of that task over the others, as in a majority vote
    task_time: u32
    lane_time: u32
    rounds: u32


log, span = Log("log"), OpenSpan("span")


def _clock() -> u32:
    return uniform(clock()) if HAS_CLOCK else meter.spent


def _now() -> u32:
    return _clock() - log.started


def _totals() -> u32:
    return FIRST_TOTALS + worker.index * (TOTALS + SHARE * TASKS)


def _span_at(row: u32) -> u32:
    workers = setting(Setting.WORKERS)
    return FIRST_TOTALS + workers * (TOTALS + SHARE * TASKS) + (row * workers + worker.index) * SPAN


def _write(first: u32, values: Any, lanes: u32 = 1) -> None:
    if cpu.lane < lanes:
        for offset, value in enumerate(values):
            words_at(log.low, log.high)[first + u32(offset)] = value


def start() -> None:
    if TASKS:
        control = area(Area.CONTROL)
        log.low, log.high, log.rows = control[TRACE], control[TRACE + 1], control[TRACE + 2]
        log.idle, log.lane_time, log.rounds, log.busy_rounds = 0, 0, 0, 0
        log.steals, log.parks, log.spans, log.marks = 0, 0, 0, 0
        span.start, span.end, span.task, span.lead = 0, 0, NO_TASK, 0
        span.task_time, span.lane_time, span.rounds = 0, 0, 0
        log.mark_time, log.mark_victim, log.mark_tasks = 0, 0, 0
        log.started = _clock()


def stole(victim: u32, task: u32) -> None:
    if TASKS:
        tasks = count_lanes(task != 0)
        if tasks != 0 and victim != worker.index:
            log.steals += 1
            _mark(_now(), victim, tasks)


def before_tasks() -> None:
    if TASKS:
        for word in static_range(SHARE * TASKS):
            COUNTS[word] = 0
        log.tasks_began, log.direct_parks = _now(), 0


def parked_directly() -> None:
    """Unlike the others, for one lane."""
    if TASKS:
        log.direct_parks += 1


def after_tasks() -> None:
    if TASKS:
        now, own = _now(), u32(0)
        for task in static_range(TASKS):
            own += COUNTS[SHARE * task + Share.TIME]
        fuel, time = uniform(lane_sum(own)), now - log.tasks_began
        log.rounds += 1
        if fuel == 0:
            _idle_until(now)
        else:
            lane_time = _part(time, fuel, WIDTH * _lane_max(own))
            log.lane_time += lane_time
            log.busy_rounds += 1
            _extend_span(now, _share_out(time, fuel), time, lane_time)
        parks = (
            uniform(lane_sum(log.direct_parks + u32((cpu.state == YIELDING) & (lane.wait_record != 0))))
            if WAITS
            else 0
        )
        if parks != 0:
            log.parks += parks
            _mark(now, u32(PARKED), parks)
        lane.stopping |= now > _LONGEST_DISPATCH  # so that times cannot wrap


def waited() -> None:
    """After a turn of waiting that is no round."""
    if TASKS:
        _idle_until(_now())


def _idle_until(now: u32) -> None:
    log.idle += now - span.end
    _extend_span(now, u32(NO_TASK), u32(0), u32(0))


def finish() -> None:
    if TASKS:
        _close_span()
        _write_marks()
        times = (log.started, _now(), log.idle, log.lane_time)
        counts = (log.rounds, log.busy_rounds, log.steals, log.parks, log.spans)
        _write(_totals() + Totals.STARTED, times + counts)


def _part(time: u32, part: u32, whole: u32) -> u32:
    return min(u32(float(time) * (float(part) / float(whole)) + 0.5), time)


def _lane_max(value: u32) -> u32:
    for bit in static_range((WIDTH - 1).bit_length()):
        value = max(value, shuffle(value, cpu.lane ^ 1 << bit))
    return uniform(value)


def _share_out(time: u32, fuel: u32) -> u32:
    """Adds this round to each task's totals, and gives the task that ran most."""
    memory, leader, most = words_at(log.low, log.high), u32(0), u32(0)
    for task in static_range(TASKS):
        spent = uniform(lane_sum(COUNTS[SHARE * task + Share.TIME]))
        calls = lane_sum(COUNTS[SHARE * task + Share.CALLS])
        if (cpu.lane == 0) & (spent != 0):
            # These are atomics only because nothing waits for them, as it would for a load.
            atomic_add(memory, _totals() + (TOTALS + SHARE * task + Share.TIME), _part(time, spent, fuel))
            atomic_add(memory, _totals() + (TOTALS + SHARE * task + Share.CALLS), calls)
        leader, most = (task if spent > most else leader), max(spent, most)
    return leader


def _extend_span(now: u32, task: u32, time: u32, lane_time: u32) -> None:
    is_long = span.end - span.start > span.start >> GRAIN_SHIFT
    if task == span.task:
        ends = is_long & (task != NO_TASK)
    else:
        ends = is_long | (log.spans + COARSE_SPANS < log.rows)
    if ends:
        _close_span()
    weight = now - span.end
    if task == span.task:
        span.lead += weight
    elif weight >= span.lead:
        span.task, span.lead = task, weight - span.lead
    else:
        span.lead -= weight
    span.end = now
    span.task_time += time
    span.lane_time += lane_time
    span.rounds += 1


def _close_span() -> None:
    if (span.task != NO_TASK) | (span.task_time != 0):
        if log.spans < log.rows:
            values = (span.start, span.end, span.task, span.task_time, span.lane_time, span.rounds)
            _write(_span_at(log.spans), values)
        log.spans += 1
    span.start, span.lead, span.task_time, span.lane_time, span.rounds = span.end, 0, 0, 0, 0


def _mark(time: u32, victim: u32, tasks: u32) -> None:
    if cpu.lane == log.marks:
        log.mark_time, log.mark_victim, log.mark_tasks = time, victim, tasks
    log.marks += 1
    if log.marks == WIDTH:
        _write_marks()


def _write_marks() -> None:
    """The add only shares out the room, and orders nothing."""
    taking = (cpu.lane == 0) & (log.marks != 0)
    first = min(
        uniform(atomic_add(words_at(log.low, log.high), u32(0), log.marks) if taking else 0), MOST_MARKS
    )
    mark = (worker.index, log.mark_time, log.mark_victim, log.mark_tasks)
    _write(FIRST_MARK + (first + cpu.lane) * MARK, mark, min(log.marks, MOST_MARKS - first))
    log.marks = 0

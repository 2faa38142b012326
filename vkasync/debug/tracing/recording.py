"""What the dispatches of one executor did. Times are in seconds; events count from the recording's start."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.shaders.trace_layout import NO_TASK, PARKED, SHARE, Mark, Share, Span, Totals

MOST_EVENTS = 400_000


class Records(NamedTuple):
    """What one dispatch wrote."""

    totals: NDArray[np.uint32]  # by worker
    spans: NDArray[np.uint32]  # by row and worker
    marks: NDArray[np.uint32]
    marks_made: int


@dataclass(frozen=True)
class Dispatch:
    start: float
    work_start: float  # some drivers compile in a program's first dispatch
    end: float
    workers: int
    names: tuple[str, ...]
    #: The columns are worker, start, end, task (-1 for none), in_tasks, in_lanes and rounds.
    spans: dict[str, NDArray[Any]]
    marks: dict[str, NDArray[Any]]  # columns: worker, time, victim (-1 for a park), tasks


@dataclass
class Recording:
    """The totals are sums over workers, and include what the timeline has dropped."""

    device: str
    width: int
    has_clock: bool
    timeline: list[Dispatch] = field(default_factory=list)
    events: int = 0
    dropped: int = 0
    dispatches: int = 0
    workers: int = 0  # the most in one dispatch
    dispatch_time: float = 0.0  # by the host's clock
    device_time: float = 0.0  # from each dispatch's first worker to its last
    worker_time: float = 0.0
    idle_time: float = 0.0
    lane_time: float = 0.0
    rounds: int = 0
    busy_rounds: int = 0
    steals: int = 0
    parks: int = 0
    task_time: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[str] = field(default_factory=Counter)

    def add(
        self,
        times: tuple[float, float],
        clock_rate: float | None,
        names: tuple[str, ...],
        records: Records,
    ) -> None:
        (start, end), totals = times, records.totals
        first = totals[:, Totals.STARTED]
        began = (first - first[0]).view(np.int32).astype(np.int64)
        began -= began.min()
        length = max(int((began + totals[:, Totals.ELAPSED]).max()), 1)
        tick = min((end - start) / length, 1 / clock_rate if clock_rate else math.inf)
        # The host knows only that the work lies between its two readings.
        work_start = end - length * tick
        origins = work_start + began * tick
        self._add_totals(names, totals.sum(0, np.int64).tolist(), tick)
        self.dispatches, self.workers = self.dispatches + 1, max(self.workers, len(totals))
        self.dispatch_time += end - start
        self.device_time += length * tick

        self.dropped += 1 + int(totals[:, Totals.SPANS].sum()) + records.marks_made
        if self.events >= MOST_EVENTS:
            return
        self._keep(1)
        row, worker = np.nonzero(np.arange(len(records.spans))[:, None] < totals[:, Totals.SPANS])
        worker = worker[: self._keep(len(worker))]
        spans = records.spans[row[: len(worker)], worker].astype(np.int64).T
        span_columns = {
            "worker": worker,
            "start": origins[worker] + spans[Span.START] * tick,
            "end": origins[worker] + spans[Span.END] * tick,
            "task": np.where(spans[Span.TASK] == NO_TASK, -1, spans[Span.TASK]),
            "in_tasks": spans[Span.TASK_TIME] * tick,
            "in_lanes": spans[Span.LANE_TIME] * tick,
            "rounds": spans[Span.ROUNDS],
        }
        marks = records.marks[: self._keep(len(records.marks))].astype(np.int64).T
        worker = marks[Mark.WORKER]
        mark_columns = {
            "worker": worker,
            "time": origins[worker] + marks[Mark.TIME] * tick,
            "victim": np.where(marks[Mark.VICTIM] == PARKED, -1, marks[Mark.VICTIM]),
            "tasks": marks[Mark.TASKS],
        }
        self.timeline.append(Dispatch(start, work_start, end, len(totals), names, span_columns, mark_columns))

    def _add_totals(self, names: tuple[str, ...], sums: list[int], tick: float) -> None:
        self.worker_time += sums[Totals.ELAPSED] * tick
        self.idle_time += sums[Totals.IDLE] * tick
        self.lane_time += sums[Totals.LANE_TIME] * tick
        self.rounds += sums[Totals.ROUNDS]
        self.busy_rounds += sums[Totals.BUSY_ROUNDS]
        self.steals += sums[Totals.STEALS]
        self.parks += sums[Totals.PARKS]
        for number, name in enumerate(names):
            share = len(Totals) + SHARE * number
            self.task_time[name] += sums[share + Share.TIME] * tick
            self.calls[name] += sums[share + Share.CALLS]

    def _keep(self, events: int) -> int:
        """Gives how many of them there is room for."""
        kept = min(events, MOST_EVENTS - self.events)
        self.events, self.dropped = self.events + kept, self.dropped - kept
        return kept

"""Times a workload and its peers in the same way, and checks their answers."""

from __future__ import annotations

import statistics
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

import vkasync as va
from benchmarks.workloads import Peer, Prepared, Published, Unavailable, Workload
from vkasync.device.interface import MissingFeature

_SECONDS_TO_WARM_UP = 0.25  # after a pause, a GPU takes about this long to reach its full clock rate
_SECONDS_OF_RUNS = 0.3
_SECONDS_FOR_A_TAIL = 3
_RUNS_FOR_A_TAIL = 10  # times as many as for a median
_CHEAP_CHECK_SECONDS = 0.02
FIRST_RUN_TIMEOUT = 60


@dataclass
class Timing:
    name: str
    status: Literal["ok", "WRONG", "FAILED", "skipped", "published"] = "ok"
    reason: str = ""  # why it failed or was skipped
    milliseconds: float | None = None
    percentile: int = 50
    first_run_ms: float | None = None  # for vkasync, compiling is part of it
    runs_ms: list[float] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)  # medians


@dataclass
class Measurement(Timing):
    tasks: int = 0  # in a run, on average
    dispatches: int = 0  # likewise
    peak_memory: int = 0
    seconds: float = 0  # spent on all of this: preparing, compiling, checking and the peers
    peers: list[Timing] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        return all(each.status not in ("WRONG", "FAILED") for each in (self, *self.peers))


class Run(NamedTuple):
    seconds: float
    checking_seconds: float
    figures: dict[str, float]

    @property
    def is_cheap_to_check(self) -> bool:
        return self.checking_seconds < _CHEAP_CHECK_SECONDS


def run_once(
    timing: Timing, work: Prepared, executor: va.Executor, *, checked: bool, timeout: float | None = None
) -> Run:
    run = partial(executor.run, work.call, timeout) if isinstance(work.call, va.Call) else work.call
    before = time.perf_counter()
    if checked:
        work.reset()
    started = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - started
    if checked and not work.is_right(result):
        timing.status = "WRONG"
    return Run(seconds, time.perf_counter() - before - seconds, work.figures(seconds))


def time_runs(timing: Timing, work: Prepared, executor: va.Executor, repeats: int) -> int:
    """Every run is checked, or the first and the last where that is slow. Gives the number of runs."""
    run = partial(run_once, timing, work, executor)
    first = run(checked=True, timeout=FIRST_RUN_TIMEOUT)
    checked, is_tail = first.is_cheap_to_check, timing.percentile > 50
    most, allowed = (
        (repeats * _RUNS_FOR_A_TAIL, _SECONDS_FOR_A_TAIL) if is_tail else (repeats, _SECONDS_OF_RUNS)
    )
    warm_ups, spent = list[Run](), 0.0
    while spent < _SECONDS_TO_WARM_UP and executor.device.kind in ("discrete", "integrated"):
        warm_ups.append(run(checked=False))
        spent += warm_ups[-1].seconds
    is_long = len(warm_ups) == 1  # and so it is not run once more
    runs, spent = (warm_ups, allowed) if is_long else ([], 0.0)
    while len(runs) < most and spent < allowed:
        runs.append(run(checked=checked))
        spent += runs[-1].seconds + runs[-1].checking_seconds
    if is_long or not checked:
        runs.append(run(checked=True))
    timing.first_run_ms, timing.runs_ms = 1000 * first.seconds, [1000 * each.seconds for each in runs]
    timing.milliseconds = float(np.percentile(timing.runs_ms, timing.percentile))
    timing.figures = {name: statistics.median(each.figures[name] for each in runs) for name in first.figures}
    return 1 + len(runs) + len(warm_ups) * (not is_long)


def _attempt(timing: Timing, action: Callable[[], object]) -> None:
    try:
        action()
    except (Unavailable, MissingFeature) as error:
        timing.status, timing.reason = "skipped", str(error)
    except Exception as error:
        traceback.print_exc()
        timing.status, timing.reason = "FAILED", f"{type(error).__name__}: {error}".splitlines()[0]


def _measure_peer(peer: Peer | Published, executor: va.Executor, repeats: int) -> Timing:
    if isinstance(peer, Published):
        return Timing(peer.name, "published", milliseconds=peer.milliseconds)
    timing = Timing(peer.name)
    with ExitStack() as cleanup:
        _attempt(timing, lambda: time_runs(timing, peer.prepare(cleanup), executor, repeats))
    return timing


def prepare(workload: Workload, executor: va.Executor) -> Prepared:
    if workload.options.get("resident") and not executor.resident:
        raise Unavailable("this device cannot stay resident")
    return workload.prepare(executor)


def measure(workload: Workload, open_executor: Callable[..., va.Executor], repeats: int) -> Measurement:
    """On an executor of its own, so that a failure spoils nothing else."""
    result = Measurement(workload.name, percentile=workload.percentile)

    def measure_all() -> None:
        with open_executor(**workload.options) as executor:
            work = prepare(workload, executor)
            runs, stats = time_runs(result, work, executor, repeats), executor.stats
            result.tasks, result.dispatches = round(stats.tasks / runs), round(stats.dispatches / runs)
            result.peak_memory = stats.peak_memory
            result.peers = [_measure_peer(peer, executor, repeats) for peer in work.peers]

    started = time.perf_counter()
    _attempt(result, measure_all)
    result.seconds = time.perf_counter() - started
    return result


def compile_ahead(workload: Workload, open_executor: Callable[..., va.Executor]) -> None:
    """Leaves the program in the disk cache. Whatever fails here is reported when it fails in `measure`."""
    with suppress(Exception), open_executor(**workload.options) as executor:
        work = workload.prepare(executor)
        if isinstance(work.call, va.Call):
            executor.run(work.call, timeout=0)
        else:
            work.call()

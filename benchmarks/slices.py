"""Runs the workloads with the device's clocks hidden, as on Intel's and Apple's GPUs, and times their dispatches."""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, cast
from unittest.mock import patch

import numpy as np

import vkasync as va
from benchmarks.catalogue import Opener, catalogue, compile_in_parallel
from benchmarks.measuring import FIRST_RUN_TIMEOUT, Run, Timing, prepare, run_once
from benchmarks.workloads import Unavailable, Workload
from vkasync.device import selection
from vkasync.device.interface import MissingFeature
from vkasync.device.tuning import Pace
from vkasync.device.vulkan.physical import PhysicalDevice
from vkasync.executor.dispatching.completion import Completion
from vkasync.executor.dispatching.dispatch import Dispatch
from vkasync.executor.dispatching.driver import Driver
from vkasync.executor.dispatching.loading import DeviceProgram
from vkasync.executor.dispatching.mailbox import MappedMailbox

_HIDDEN = {
    "device clock": set(),
    "subgroup clock": {"shaderDeviceClock"},
    "no clock": {"shaderDeviceClock", "shaderSubgroupClock"},
}
_BRIEF_MS = 10  # timestamps would add to the time of a shorter run, so it is timed again as users have it
_ROUND_SECONDS, _TAIL_SECONDS = 0.1, 0.5  # a round spans several slices, and a tail needs many runs
_PRECISION = 0.04  # of a ratio of times, at which the rounds end


@cache
def _without(device: str | None, hidden: frozenset[str]) -> PhysicalDevice:
    """It is kept, so that it is tested and its clock is measured only once."""
    real = selection.choose_device(device)
    assert real is not None
    with patch.object(PhysicalDevice, "_query_features", lambda _: real.feature_names - hidden):
        return PhysicalDevice(real.instance, real.handle, real._version)


def _open(device: str | None, hidden: set[str], **options: Any) -> va.Executor:
    physical = _without(device, frozenset(hidden))
    with patch.object(selection, "_survey", return_value=([physical], [])):
        return va.Executor(0, **options)


@contextmanager
def _timing_dispatches() -> Iterator[list[float]]:
    """By the queue's timestamps, so the host's delays do not count. One in which the driver compiles is left out."""
    seconds, launch, complete = list[float](), MappedMailbox.launch, Completion.complete

    def timed(mailbox: MappedMailbox, loaded: DeviceProgram, *rest: Any) -> None:
        with patch.object(Pace, "wants_timestamps", True):
            launch(mailbox, loaded, *rest)

    def note(completion: Completion, dispatch: Dispatch) -> None:
        if dispatch.queue.loaded.is_warm:
            seconds.append(dispatch.mailbox.seconds() or math.nan)
        complete(completion, dispatch)

    with patch.object(MappedMailbox, "launch", timed), patch.object(Completion, "complete", note):
        yield seconds


def _round(run: Callable[[], Run], percentile: int) -> float:
    """The milliseconds of a run. Rounds follow each other closely, so the GPU needs no warming up."""
    seconds, ends = (
        list[float](),
        time.perf_counter() + (_TAIL_SECONDS if percentile > 50 else _ROUND_SECONDS),
    )
    gc.freeze()  # a full collection of the older objects would fall on a few runs, and could double their time
    try:
        while not seconds or time.perf_counter() < ends:
            seconds.append(run().seconds)
    finally:
        gc.unfreeze()
    return 1000 * float(np.percentile(seconds, percentile))


@dataclass
class _Mode:
    """One set of clocks, and what the rounds have measured with it."""

    open_executor: Opener
    workload: Workload
    held: tuple[va.Executor, Callable[[], Run]] | None = None
    is_live: bool = False  # the host can reach its running dispatches
    timing: Timing = field(default_factory=partial(Timing, ""))  # its `runs_ms` are one for each round
    dispatch_seconds: list[float] = field(default_factory=list)

    def _open(self) -> tuple[va.Executor, Callable[[], Run]]:
        if self.held is None:
            executor = self.open_executor(**self.workload.options)
            try:
                self.is_live = cast(Driver, executor._backend).scheduler.mailboxes.are_live
                run = partial(run_once, self.timing, prepare(self.workload, executor), executor)
                first = run(checked=True, timeout=FIRST_RUN_TIMEOUT)
            except BaseException:
                executor.close()
                raise
            self.held = executor, partial(run, checked=first.is_cheap_to_check)
        return self.held

    def time(self) -> None:
        with _timing_dispatches() as seconds:  # those of the first run count too, while the budget is learnt
            executor, run = self._open()
            milliseconds = _round(run, self.workload.percentile)
        if milliseconds < _BRIEF_MS:
            milliseconds = _round(run, self.workload.percentile)
        if executor.resident:  # its dispatch, or a long job, would run on beside the other modes
            self.close()
        if self.timing.status != "ok":
            raise AssertionError(f"{self.workload.name} gave a wrong answer")
        self.timing.runs_ms.append(milliseconds)
        self.dispatch_seconds += filter(math.isfinite, seconds)

    def close(self) -> None:
        if self.held is not None:
            self.held[0].close()
        self.held = None


def _slowdown(mode: _Mode, usual: _Mode) -> tuple[float, float]:
    """The median over the rounds of the ratio of their times, and about the relative error of that median."""
    logs = np.log(np.divide(mode.timing.runs_ms, usual.timing.runs_ms))
    return math.exp(np.median(logs)), 1.25 * float(logs.std(ddof=1)) / math.sqrt(len(logs))


def _compare(modes: list[_Mode], most_seconds: float) -> None:
    """The modes take turns, so that the host's changes of speed fall on all of them alike."""
    started = None
    for turn in itertools.count():
        for mode in modes[turn % len(modes) :] + modes[: turn % len(modes)]:
            mode.time()
        if len({mode.is_live for mode in modes}) > 1:
            raise AssertionError(
                "only some modes could map the device's memory; is another process using it?"
            )
        started = started or time.perf_counter()
        is_settled = turn >= 2 and all(_slowdown(each, modes[0])[1] < _PRECISION for each in modes[1:])
        if is_settled or (turn >= 1 and time.perf_counter() - started > most_seconds):
            return


def _row(name: str, modes: list[_Mode], slice_ms: float) -> str:
    usual, *hidden = modes
    cells = [f"{statistics.median(usual.timing.runs_ms):.3f}"]
    cells += ["{:.2f} ±{:.2f}".format(*_slowdown(mode, usual)) for mode in hidden]
    longest = (1000 * max(mode.dispatch_seconds, default=math.nan) / slice_ms for mode in modes)
    columns = "".join(f"{cell:>14}{slices:6.2f}" for cell, slices in zip(cells, longest, strict=True))
    return f"{name:48}{columns}{len(usual.timing.runs_ms):8}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slices", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes that suit any device")
    parser.add_argument("--device", help="an index, or part of a name or vendor")
    parser.add_argument("--slice-ms", type=float, default=20, metavar="MS", help="(default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=20, help="for a workload's further rounds, at most")
    parser.add_argument("-k", action="append", metavar="TEXT", help="only workloads whose name has this")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="first compile in N processes")
    options = parser.parse_args()
    if (real := selection.choose_device(options.device)) is None:
        parser.error("this needs a Vulkan device")
    chosen = [
        workload
        for workload in catalogue(quick=options.quick)
        if any(text.lower() in workload.name.lower() for text in options.k or [""])
    ]
    openers: list[Opener] = [
        partial(_open, options.device, hidden, slice_ms=options.slice_ms) for hidden in _HIDDEN.values()
    ]
    if options.jobs > 1:
        compile_in_parallel(chosen, openers, options.jobs, quick=options.quick)
    print(f"{real.info.name}: the median run in ms, or how many times as long it took;")
    print(f"and the longest dispatch, in slices of {options.slice_ms:g} ms")
    print(f"{'':48}{''.join(f'{name:>20}' for name in _HIDDEN)}  rounds")
    status = 0
    for workload in chosen:
        with ExitStack() as cleanup:
            modes = [cleanup.enter_context(closing(_Mode(each, workload))) for each in openers]
            try:
                _compare(modes, options.seconds)
                print(_row(workload.name, modes, options.slice_ms), flush=True)
            except (Unavailable, MissingFeature) as error:
                print(f"{workload.name:48}skipped: {error}", flush=True)
            except Exception as error:
                print(f"{workload.name:48}FAILED: {error!r}", flush=True)
                status = 1
    return status


if __name__ == "__main__":
    raise SystemExit(main())

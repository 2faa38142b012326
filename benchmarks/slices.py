"""Runs the workloads with the device's clocks hidden, as on Intel's and Apple's GPUs, and times their dispatches."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import vkasync as va
from benchmarks.catalogue import Opener, catalogue, compile_in_parallel
from benchmarks.measuring import measure
from benchmarks.workloads import Prepared, Workload
from vkasync.device import selection
from vkasync.device.vulkan.physical import PhysicalDevice
from vkasync.device.vulkan.queue import Queue
from vkasync.executor.dispatching.completion import Completion
from vkasync.executor.dispatching.dispatch import Dispatch

_HIDDEN = {
    "device clock": set(),
    "subgroup clock": {"shaderDeviceClock"},
    "no clock": {"shaderDeviceClock", "shaderSubgroupClock"},
}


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
    seconds, begin, complete = list[float](), Queue.begin, Completion.complete

    def begin_timed(queue: Queue) -> None:
        queue.time_dispatch()
        begin(queue)

    def note(completion: Completion, dispatch: Dispatch) -> None:
        if dispatch.queue.loaded.is_warm:
            seconds.append(dispatch.mailbox.seconds() or math.nan)
        complete(completion, dispatch)

    with patch.object(Queue, "begin", begin_timed), patch.object(Completion, "complete", note):
        yield seconds


def _alone(workload: Workload, executor: va.Executor) -> Prepared | None:
    work = workload.prepare(executor)
    return work and replace(work, peers=[])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slices", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes that suit any device")
    parser.add_argument("--device", help="an index, or part of a name or vendor")
    parser.add_argument("--slice-ms", type=float, default=20, metavar="MS", help="(default: %(default)s)")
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
    is_sound = True
    print(
        f"{real.info.name}: the median run in ms, and the longest dispatch in slices of {options.slice_ms:g} ms"
    )
    print(f"{'':40}{''.join(f'{name:>20}' for name in _HIDDEN)}")
    for workload in chosen:
        cells, alone = [], replace(workload, prepare=partial(_alone, workload))
        for open_executor in openers:
            with _timing_dispatches() as seconds:
                result = measure(alone, open_executor, repeats=11)
            longest, is_sound = (
                1000 * max(seconds, default=0) / options.slice_ms,
                is_sound and result.is_sound,
            )
            cells.append(
                f"{result.milliseconds:13.2f}{longest:7.2f}"
                if result.status == "ok"
                else f"{result.status:>20}"
            )
        print(f"{workload.name:40}{''.join(cells)}", flush=True)
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())

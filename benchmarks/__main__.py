"""Times warm runs with default settings, checks every answer, prints a table and writes JSON."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import vkasync as va
from benchmarks import concurrency, workloads

FORMAT_VERSION = 1
_SECONDS_PER_WORKLOAD = 3


@dataclass(frozen=True)
class Measurement:
    name: str
    correct: bool
    first_run_ms: float  # on a new executor, compilation included
    median_ms: float
    runs_ms: list[float]
    dispatches: int  # the most in one timed run
    tasks: int
    peak_memory: int
    figures: dict[str, float]  # medians


class _Run(NamedTuple):
    milliseconds: float
    dispatches: int
    figures: dict[str, float]


def measure(executor: va.Executor, name: str, work: workloads.Prepared, repeats: int) -> Measurement:
    verdicts = []

    def run() -> _Run:
        dispatches, started = executor.stats.dispatches, time.perf_counter()
        result = executor.run(work.call)
        seconds = time.perf_counter() - started
        verdicts.append(work.is_right(result))
        return _Run(1000 * seconds, executor.stats.dispatches - dispatches, work.figures(seconds))

    first = run()
    tasks, deadline = executor.stats.tasks, time.perf_counter() + _SECONDS_PER_WORKLOAD
    run()  # joins the segments that the heap grew by
    runs = [run()]
    while len(runs) < repeats and time.perf_counter() < deadline:
        runs.append(run())
    times = [each.milliseconds for each in runs]
    return Measurement(
        name,
        all(verdicts),
        first.milliseconds,
        statistics.median(times),
        times,
        max(each.dispatches for each in runs),
        tasks,
        executor.stats.peak_memory,
        {label: statistics.median(each.figures[label] for each in runs) for label in first.figures},
    )


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes that suit any device")
    parser.add_argument("--device", help="an index, part of a name or vendor, or 'simulator'")
    parser.add_argument("--subgroup-size", type=int, metavar="N")
    parser.add_argument("--repeats", type=int, default=11, metavar="N", help="most timed runs (default: 11)")
    parser.add_argument("-k", default="", metavar="TEXT", help="only workloads whose name contains this")
    parser.add_argument("--json", type=Path, default=Path("benchmark-results.json"), metavar="FILE")
    return parser.parse_args()


def main() -> int:
    options = _options()
    every = workloads.quick() if options.quick else workloads.full()
    every += concurrency.workloads(quick=options.quick)
    chosen = [workload for workload in every if options.k.lower() in workload.name.lower()]
    if not chosen:
        sys.exit(f"no workload matches {options.k!r}; there are: {', '.join(each.name for each in every)}")
    results: list[Measurement] = []
    for workload in chosen:
        with va.Executor(options.device, options.subgroup_size) as executor:
            device, width = executor.device, executor.subgroup_size
            if not results:
                print(f"{device.name}, {device.driver} {device.driver_version}, subgroup size {width}")
                print(
                    f"{'':14}{'median ms':>11}{'first ms':>10}{'tasks':>14}{'dispatches':>12}{'frames MB':>11}"
                )
            if (work := workload.prepare(executor)) is None:
                print(f"{workload.name:14}skipped: it needs a device with a clock")
                continue
            result = measure(executor, workload.name, work, options.repeats)
        results.append(result)
        print(
            f"{result.name:14}{result.median_ms:11.2f}{result.first_run_ms:10.0f}{result.tasks:14,}"
            f"{result.dispatches:12}{result.peak_memory / 1e6:11.1f}  {'ok' if result.correct else 'WRONG'}",
            *(f" {value:,.2f} {label}" for label, value in result.figures.items()),
            flush=True,
        )
    report = {"version": FORMAT_VERSION, "device": asdict(device), "subgroup_size": width}
    options.json.write_text(
        json.dumps(report | {"results": [asdict(each) for each in results]}, indent=2) + "\n"
    )
    return 0 if all(result.correct for result in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except va.DeviceError as error:
        sys.exit(f"benchmarks: {error}")

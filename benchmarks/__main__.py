"""Times warm runs beside their peers, checks the answers, prints a table and writes JSON."""

from __future__ import annotations

import argparse
import json
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

import vkasync as va
from benchmarks import chart
from benchmarks.catalogue import catalogue, compile_in_parallel
from benchmarks.measuring import Measurement, Timing, measure
from benchmarks.workloads import Workload

FORMAT_VERSION = 2
_NAME_WIDTH = 40
_HEADING = (
    f"{'':{_NAME_WIDTH}}{'ms':>10}{'':11}{'first ms':>9}{'tasks':>15}{'dispatches':>12}{'frames MB':>11}"
)


def _line(name: str, timing: Timing, details: str) -> str:
    if timing.milliseconds is None:
        return f"{name:{_NAME_WIDTH}}{timing.status}: {timing.reason}"
    figures = "".join(f"  {value:,.2f} {label}" for label, value in timing.figures.items())
    return f"{name:{_NAME_WIDTH}}{timing.milliseconds:10.3f}  {timing.status:9}{details}{figures}".rstrip()


def _print(result: Measurement) -> None:
    counts = f"{result.tasks:15,}{result.dispatches:12}{result.peak_memory / 1e6:11.1f}"
    print(_line(result.name, result, f"{result.first_run_ms or 0:9.0f}{counts}"))
    for peer in result.peers:
        verdict = ""
        if result.milliseconds and peer.milliseconds:
            verdict = f" we are {chart.comparison(result.milliseconds, peer.milliseconds)}"
        print(_line(f"  {peer.name}", peer, verdict))
    sys.stdout.flush()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="small sizes that suit any device")
    add("--device", help="an index, part of a name or vendor, or 'simulator'")
    add("--subgroup-size", type=int, metavar="N")
    add("--repeats", type=int, default=101, metavar="N", help="most timed runs (default: %(default)s)")
    add("-k", action="append", metavar="TEXT", help="only workloads whose name has this; may be repeated")
    add("--jobs", type=int, default=1, metavar="N", help="first fill the cache of programs, in N processes")
    add("--json", type=Path, default=Path("benchmark-results.json"), metavar="FILE")
    add("--chart", type=Path, metavar="FILE", help="also draw the comparison with the peers, as SVG")
    options = parser.parse_args()
    if min(options.repeats, options.jobs) < 1:
        parser.error("--repeats and --jobs must be at least 1")
    for path in filter(None, (options.json, options.chart)):
        if path.is_dir() or not path.parent.is_dir():
            parser.error(f"cannot write {path}: give a file in a folder that exists")
    return options


def _choose(every: list[Workload], texts: list[str]) -> list[Workload]:
    for text in texts:
        if not any(text.lower() in each.name.lower() for each in every):
            sys.exit(f"no workload matches {text!r}; there are: {'; '.join(each.name for each in every)}")
    return [each for each in every if any(text.lower() in each.name.lower() for text in texts)]


def main() -> int:
    options = _options()
    chosen = _choose(catalogue(quick=options.quick), options.k or [""])
    open_executor = partial(va.Executor, options.device, options.subgroup_size)
    with open_executor() as executor:
        device, width = executor.device, executor.subgroup_size
    print(f"{device.name}, {device.driver} {device.driver_version}, subgroup size {width}")
    if options.jobs > 1:
        started = time.perf_counter()
        compile_in_parallel(chosen, [open_executor], options.jobs, quick=options.quick)
        print(f"compiled ahead in {time.perf_counter() - started:.0f} s, which the first runs leave out")
    print(_HEADING)
    results: list[Measurement] = []
    for workload in chosen:
        results.append(measure(workload, open_executor, options.repeats))
        _print(results[-1])
        report = {
            "version": FORMAT_VERSION,
            "device": asdict(device),
            "subgroup_size": width,
            "results": [asdict(each) for each in results],
        }
        options.json.write_text(json.dumps(report) + "\n")  # each time, so that an interrupt loses little
    if options.chart:
        options.chart.write_text(chart.draw(report), encoding="utf-8")
    return 0 if all(result.is_sound for result in results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except va.DeviceError as error:
        sys.exit(f"benchmarks: {error}")

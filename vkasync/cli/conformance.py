"""The options of `vkasync conformance`."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Literal

from vkasync.conformance import export, report, runner

_LONGEST_TIMEOUT = 86_400


def _width(text: str) -> int | Literal["all"]:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a number such as 32, or 'all', not {text!r}")
    return "all" if text == "all" else int(text)


def _seeds(text: str) -> range:
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+)", text):
        first, last = match.groups()
        if seeds := range(int(last)) if first is None else range(int(first), int(last) + 1):
            return seeds
    raise argparse.ArgumentTypeError(f"give a count such as 100, or a span such as 17-24, not {text!r}")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a number from 1 up, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*", text) or not 0 < float(text) <= _LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"give seconds, above 0 and up to {_LONGEST_TIMEOUT}, not {text!r}")
    return float(text)


def _output(text: str) -> Path:
    """Refused now, not after minutes of running."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--device",
        help="an index, part of a name or vendor, 'simulator' or 'python'; by default the best GPU",
    )
    add("--subgroup-size", type=_width, metavar="N|all", help="by default the device's own")
    add("--quick", action="store_true", help="leave out the slower cases")
    add("-k", dest="patterns", action="append", default=[], metavar="PATTERN", help="only names that hold it")
    add("--seeds", type=_seeds, metavar="N|A-B", help="adversarial schedules on the simulator")
    add("--compile-only", action="store_true", help="build every program, and report registers and spills")
    add(
        "--timeout",
        type=_seconds,
        default=runner.Plan.timeout,
        metavar="S",
        help="for one case (%(default)s)",
    )
    add("--jobs", type=_count, default=1, metavar="N", help="run cases in N processes at once")
    add("--json", type=_output, metavar="FILE", help="write the results, with the device and its driver")
    add("--junit", type=_output, metavar="FILE", help="write the results as JUnit XML")
    parser.set_defaults(action=_run)


def _run(options: argparse.Namespace) -> int:
    plan = runner.Plan(
        device=options.device,
        subgroup_size=options.subgroup_size,
        quick=options.quick,
        patterns=options.patterns,
        seeds=options.seeds,
        compile_only=options.compile_only,
        timeout=options.timeout,
        jobs=options.jobs,
    )
    return execute(plan, options.json, options.junit)


def execute(plan: runner.Plan, json: Path | None = None, junit: Path | None = None) -> int:
    """Gives the exit status."""
    targets = runner.run(plan, report.Progress())
    print(f"\n{report.summary(targets, plan.device)}")
    if json is not None:
        json.write_text(export.as_json(plan, targets), "utf-8")
    if junit is not None:
        junit.write_text(export.as_junit(targets), "utf-8")
    print(f"\n{report.invitation(json)}")
    return 0 if export.all_passed(targets) else 1

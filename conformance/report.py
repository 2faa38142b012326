"""Results for people: progress, and a summary."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from vkasync.conformance.results import Result, Target

_MOST_FAILURES_SHOWN = 20
_SWEEP_UPDATES = 20
# Drivers name their own statistics. These are RADV's, ANV's and NVIDIA's names, in lower case.
_REGISTERS = ("vgprs", "sgprs", "register count")
_SPILLS = ("spilled vgprs", "spilled sgprs", "spill count", "fill count", "local memory size")
_SIZES = ("instructions", "instruction count", "subgroups per simd")


class Progress:
    def begin(self, target: Target, total: int) -> None:
        self._done, self._total = 0, total
        device = target.device
        print(
            f"\n{device.name}, subgroup size {target.subgroup_size} ({device.driver} {device.driver_version})",
            flush=True,
        )

    def advance(self, result: Result) -> None:
        self._done += 1
        position = f"[{self._done:>{len(str(self._total))}}/{self._total}]"
        if result.seed is None or result.is_failure:
            status = result.status.upper() if result.is_failure else result.status
            remark = result.detail.partition("\n")[0] or _statistics(result)
            line = f"{position} {status:7} {result.label:60} {result.seconds:5.1f} s  {remark}"
            print(line.rstrip(), flush=True)
        elif self._done % max(self._total // _SWEEP_UPDATES, 1) == 0:
            print(f"{position} at seed {result.seed}", flush=True)


def _statistics(result: Result) -> str:
    named = {name.lower(): f"{name} {value}" for name, value in result.statistics.items()}
    return ", ".join(named[name] for name in (*_REGISTERS, *_SPILLS, *_SIZES) if name in named)


def summary(targets: Sequence[Target], device: str | None) -> str:
    return "\n\n".join([*_failures(targets, device), *_skips(targets), _table(targets), _totals(targets)])


def invitation(saved: Path | None) -> str:
    made = (
        f"{saved}" if saved else "the file from `vkasync conformance --subgroup-size all --json results.json`"
    )
    return (
        f"To report on this device, whether it passed or not, attach {made} to an issue in vkasync's repository, "
        "or add it to conformance/reports in a pull request."
    )


def _failures(targets: Sequence[Target], device: str | None) -> list[str]:
    alike = defaultdict(list)
    for target in targets:
        for result in target.results:
            if result.is_failure:
                alike[result.detail].append((target, result))
    paragraphs = []
    for detail, ((target, result), *others) in list(alike.items())[:_MOST_FAILURES_SHOWN]:
        command = ["vkasync", "conformance", "--subgroup-size", str(target.subgroup_size), "-k", result.name]
        command += ["--device", device] if device else []
        command += [] if result.seed is None else ["--seeds", f"{result.seed}-{result.seed}"]
        command += ["--compile-only"] if target.evidence == "compiled" else []
        more = f", and {len(others)} more in the same way" if others else ""
        body = textwrap.indent(f"{detail}\nTo repeat it: {shlex.join(command)}", "    ")
        paragraphs.append(
            f"{result.status.upper()} {result.label} at width {target.subgroup_size}{more}\n{body}"
        )
    if len(alike) > _MOST_FAILURES_SHOWN:
        paragraphs.append(
            f"{len(alike) - _MOST_FAILURES_SHOWN} other failures are not shown; --json has all."
        )
    return paragraphs


def _skips(targets: Sequence[Target]) -> list[str]:
    reasons = Counter(
        each.detail for target in targets for each in target.results if each.status == "skipped"
    )
    return ["\n".join(f"{count} skipped: {reason}" for reason, count in reasons.items())] if reasons else []


def _tally(results: Sequence[Result]) -> str:
    counts = Counter("FAILED" if result.is_failure else result.status for result in results)
    return ", ".join(f"{counts[word]} {word}" for word in ("passed", "skipped", "FAILED") if counts[word])


def _table(targets: Sequence[Target]) -> str:
    groups = list(dict.fromkeys(result.group for target in targets for result in target.results))
    rows = [["device", "width", "evidence", *groups]]
    for target in targets:
        cells = [_tally([result for result in target.results if result.group == group]) for group in groups]
        rows.append([target.device.name, str(target.subgroup_size), target.evidence, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _totals(targets: Sequence[Target]) -> str:
    results = [result for target in targets for result in target.results]
    return f"{_tally(results)} in {sum(result.seconds for result in results):.1f} s"

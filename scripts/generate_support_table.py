"""Rewrites the table in docs/support.md from the reports in conformance/reports."""

from __future__ import annotations

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from vkasync.conformance import catalogue

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "support.md"
_HEADING = (
    "Device",
    "Driver",
    "Width",
    "Evidence",
    "Passed",
    "Skipped",
    "Failed",
    "Not tried",
    "Most spills",
    "Date",
)
_EVIDENCE = ("executed", "compiled", "simulated")
#: By RADV's and ANV's names.
_SPILLS = {
    "Spilled VGPRs": "vector",
    "Spilled SGPRs": "scalar",
    "Spill Count": "stores",
}


def table(reports: list[dict[str, Any]]) -> str:
    """A row for each device, driver and width. Of several results for one case, the newest counts."""
    found: dict[tuple[str, str, int, str], dict[str, tuple[str, dict[str, Any]]]] = {}
    for report in sorted(reports, key=lambda each: each["finished"]):
        for target in report["targets"]:
            device = target["device"]
            driver = f"{device['driver']} {device['driver_version']}"
            key = device["name"], driver, target["subgroup_size"], target["evidence"]
            results = {each["name"]: (report["finished"], each) for each in target["results"]}
            found.setdefault(key, {}).update(results)
    keys = sorted(found, key=lambda key: (_EVIDENCE.index(key[3]), key))
    rows = [_HEADING, *((*key, *_figures(key[3], found[key])) for key in keys)]
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(_HEADING) + "|", *lines[1:]])


def _figures(evidence: str, results: dict[str, tuple[str, dict[str, Any]]]) -> tuple[object, ...]:
    """They are of today's suite, so a case that is newer than the reports shows as not tried."""
    suite = (catalogue.programs_in if evidence == "compiled" else catalogue.cases_in)(catalogue.BUILT_IN)
    tried = [results[each.name] for each in suite if each.name in results]
    counts = Counter(result["status"] for _, result in tried)
    failed = len(tried) - counts["passed"] - counts["skipped"]
    spills = [
        f"{max(values):,} {label}"
        for name, label in _SPILLS.items()
        if (values := [result["statistics"][name] for _, result in tried if name in result["statistics"]])
    ]
    oldest = min((finished[:10] for finished, _ in tried), default="")
    return counts["passed"], counts["skipped"], failed, len(suite) - len(tried), ", ".join(spills), oldest


def page() -> str:
    reports = [json.loads(path.read_bytes()) for path in (ROOT / "conformance" / "reports").glob("*.json")]
    return re.sub(
        r"^\| Device \|.*(\n\|.*)*", lambda _: table(reports), PAGE.read_text("utf-8"), count=1, flags=re.M
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

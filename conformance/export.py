"""Results for programs: JSON and JUnit XML."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from xml.etree import ElementTree

import numpy as np

import vkasync as va
from vkasync.conformance.results import Target
from vkasync.conformance.runner import Plan

FORMAT_VERSION = 1  # goes up when a field is removed or changes its meaning
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_JUNIT_TAGS = {"skipped": "skipped", "failed": "failure", "crashed": "error", "hung": "error"}


def all_passed(targets: Sequence[Target]) -> bool:
    return not any(result.is_failure for target in targets for result in target.results)


def as_json(plan: Plan, targets: Sequence[Target]) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "vkasync": va.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "quick": plan.quick,
        "patterns": list(plan.patterns),
        "passed": all_passed(targets),
        "targets": [asdict(target) for target in targets],
    }
    return json.dumps(document, indent=1) + "\n"


def as_junit(targets: Sequence[Target]) -> str:
    root = ElementTree.Element("testsuites", name="vkasync conformance")
    for target in targets:
        tags = [_JUNIT_TAGS.get(result.status) for result in target.results]
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            name=f"{target.device.name}, subgroup size {target.subgroup_size}, {target.evidence}",
            tests=str(len(tags)),
            failures=str(tags.count("failure")),
            errors=str(tags.count("error")),
            skipped=str(tags.count("skipped")),
            time=f"{sum(result.seconds for result in target.results):.3f}",
        )
        for result, tag in zip(target.results, tags, strict=True):
            classname = f"width{target.subgroup_size}.{result.group}"
            case = ElementTree.SubElement(
                suite, "testcase", classname=classname, name=result.label, time=f"{result.seconds:.3f}"
            )
            if tag is not None:
                detail = _NOT_IN_XML.sub("?", result.detail)
                ElementTree.SubElement(case, tag, message=detail.partition("\n")[0]).text = detail
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"

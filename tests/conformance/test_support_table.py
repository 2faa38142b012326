"""The table of what has been checked where."""

from scripts import generate_support_table as support
from vkasync.conformance import catalogue


def test_the_page_shows_the_reports_that_are_kept():
    assert support.PAGE.read_text("utf-8") == support.page(), "run scripts/generate_support_table.py"


def report(day, statuses):
    device = {"name": "Card", "driver": "radv", "driver_version": "Mesa 1"}
    results = [
        {"name": name, "status": status, "statistics": {"Spilled VGPRs": 1000 * day}}
        for name, status in statuses.items()
    ]
    target = {"device": device, "subgroup_size": 32, "evidence": "compiled", "results": results}
    return {"finished": f"2026-01-0{day}T00:00:00+00:00", "targets": [target]}


def test_the_newest_result_counts_and_cases_that_are_gone_do_not():
    first, second, third, *rest = (each.name for each in catalogue.programs_in(catalogue.BUILT_IN))
    reports = [
        report(2, {first: "hung", second: "passed"}),
        report(1, {first: "passed", third: "skipped", "gone": "passed"}),
    ]
    assert support.table(reports).splitlines()[2:] == [
        f"| Card | radv Mesa 1 | 32 | compiled | 1 | 1 | 1 | {len(rest)} | 2,000 vector | 2026-01-01 |"
    ]

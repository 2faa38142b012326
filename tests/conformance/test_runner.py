"""The runner, on small suites whose cases pass, fail, crash and hang on purpose."""

import json
import os
import sys
import textwrap
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import vkasync as va
from vkasync.cli.conformance import execute
from vkasync.cli.main import main
from vkasync.conformance import catalogue, runner
from vkasync.conformance.bench import WrongAnswer, expect_array
from vkasync.conformance.runner import Plan
from vkasync.conformance.supervisor import ChildLost

CASES = """
    import os
    import time

    import vkasync as va
    from vkasync.conformance.bench import Skip, expect
    from vkasync.conformance.catalogue import case, optional_program, program
    from vkasync.conformance.setups import EVERY_SCHEDULE
    from vkasync.device.interface import MissingFeature
    from vkasync.device.simulator import Simulator

    @program
    @va.task
    async def needed() -> int:
        return 1

    @optional_program
    @va.task
    async def extra() -> int:
        return 2

    @va.task
    async def unmarked() -> int:
        return 3

    def run_without_features(bench, call):
        def refuse(self, kernel):
            raise MissingFeature("it lacks a feature. It offers others.")
        build, Simulator.build = Simulator.build, refuse
        try:
            bench.run(call)
        finally:
            Simulator.build = build

    @case()
    def process_1(bench):
        print("drivers print too", flush=True)
        raise Skip(str(os.getpid()))

    @case()
    def wrong(bench):
        expect(1, 2, "the \\x1b answer")

    @case()
    def process_2(bench):
        raise Skip(str(os.getpid()))

    @case()
    def crashes(bench):
        print("last words", flush=True)
        os.abort()

    @case()
    def process_3(bench):
        raise Skip(str(os.getpid()))

    @case(quick=False)
    def hangs(bench):
        time.sleep(600)

    @case()
    def passes(bench):
        pass

    @case(*EVERY_SCHEDULE, quick=False)
    def scheduled(bench):
        pass

    @case(quick=False)
    def feature_optional(bench):
        run_without_features(bench, extra())

    @case(quick=False)
    def feature_required(bench):
        run_without_features(bench, needed())

    @case(quick=False)
    def bench_counts_tasks(bench):
        bench.run(needed(), tasks=2)

    @case(quick=False)
    def bench_wants_an_error(bench):
        bench.raises(ValueError, needed())

    @case(quick=False)
    def bench_wants_a_mark(bench):
        bench.run(unmarked())
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    root = tmp_path_factory.mktemp("suite")
    group = root / "sample_suite" / "sample"
    group.mkdir(parents=True)
    (group.parent / "__init__.py").touch()
    (group / "__init__.py").touch()
    (group / "cases.py").write_text(textwrap.dedent(CASES))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        yield "sample_suite"


@pytest.fixture
def run(package, tmp_path):
    def run_plan(*patterns, device="simulator", **options):
        plan = Plan(device, patterns=patterns, package=package, **options)
        status = execute(plan, tmp_path / "out.json", tmp_path / "out.xml")
        return status, json.loads((tmp_path / "out.json").read_text())

    return run_plan


def by_name(document):
    (target,) = document["targets"]
    return {result["name"].removeprefix("sample."): result for result in target["results"]}


def test_a_crash_fails_its_case_alone_and_only_then_is_the_child_replaced(run, capsys, tmp_path):
    status, document = run(quick=True)
    results = by_name(document)
    assert status == 1 and document["passed"] is False
    assert [result["status"] for result in results.values()] == (
        ["skipped", "failed", "skipped", "crashed", "skipped", "passed"]
    )
    first, second, third = (int(results[f"process_{n}"]["detail"]) for n in (1, 2, 3))
    assert os.getpid() != first == second != third
    assert "last words" in results["crashes"]["detail"] and "in crashes" in results["crashes"]["detail"]
    assert "drivers print too" not in results["crashes"]["detail"]
    if sys.platform != "win32":
        with pytest.raises(ProcessLookupError):
            os.kill(third, 0)

    shown = capsys.readouterr().out
    assert "1 passed, 3 skipped, 2 FAILED" in shown
    assert "vkasync conformance --subgroup-size 32 -k sample.wrong --device simulator" in shown

    (suite,) = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["6", "1", "1", "3"]
    assert suite.find("testcase[@name='sample.wrong']/failure").text.endswith("answer is 1, and should be 2")
    assert len(suite.find("testcase[@name='sample.passes']")) == 0


def test_a_hang_fails_its_case_alone_and_says_where(run):
    status, document = run("hangs", "passes", timeout=10)
    results = by_name(document)
    assert (status, results["hangs"]["status"], results["passes"]["status"]) == (1, "hung", "passed")
    assert "in hangs" in results["hangs"]["detail"]


def test_skips_do_not_fail_and_the_json_names_the_device(run):
    status, document = run("passes", "process_1", subgroup_size=64)
    assert (status, document["passed"], document["format_version"]) == (0, True, 1)
    assert document["vkasync"] == va.__version__
    (target,) = document["targets"]
    assert (target["subgroup_size"], target["evidence"]) == (64, "simulated")
    assert {"name", "vendor", "driver", "driver_version"} <= target["device"].keys()


def test_only_optional_programs_are_skipped_for_a_missing_feature(run):
    results = by_name(run("feature_")[1])
    assert results["feature_optional"]["status"] == "skipped"
    assert results["feature_optional"]["detail"] == "it lacks a feature"
    assert results["feature_required"]["status"] == "failed"


def test_the_bench_checks_can_fail(run):
    results = by_name(run("bench_")[1])
    assert "stats.tasks is 1, and should be 2" in results["bench_counts_tasks"]["detail"]
    assert "should have raised ValueError" in results["bench_wants_an_error"]["detail"]
    assert "@program" in results["bench_wants_a_mark"]["detail"]


def test_seeds_take_every_setup_to_every_adversary(run):
    (target,) = run("scheduled", device=None, seeds=range(32))[1]["targets"]
    assert [result["seed"] for result in target["results"]] == list(range(32))
    assert len({(result["name"], result["seed"] % 8) for result in target["results"]}) == 32


def test_several_processes_give_the_same_results_in_the_same_order(run):
    alone, together = (by_name(run("passes", "scheduled", "bench_", jobs=jobs)[1]) for jobs in (1, 3))
    assert [(name, each["status"]) for name, each in together.items()] == [
        (name, each["status"]) for name, each in alone.items()
    ]


def test_all_means_every_width_of_the_simulator(run):
    targets = run("passes", subgroup_size="all")[1]["targets"]
    assert [target["subgroup_size"] for target in targets] == [4, 8, 16, 32, 64, 128]


def test_compile_only_builds_the_marked_programs(run, needs_vulkan):
    status, document = run(device="0", compile_only=True)
    assert (status, list(by_name(document))) == (0, ["needed", "extra"])
    assert document["targets"][0]["evidence"] == "compiled"


@pytest.mark.parametrize(("crashing", "status"), [({"measure"}, "passed"), ({"measure", "build"}, "crashed")])
def test_a_crash_in_the_statistics_alone_fails_no_program(crashing, status):
    def ask(timeout, action, name, seed):
        if action in crashing:
            raise ChildLost("crashed", "it was ended")
        return {"name": name, "status": "passed"}

    result = runner._attempt(SimpleNamespace(ask=ask), Plan(compile_only=True), "needed", None)
    assert result.status == status and ("statistics" in result.detail) == (status == "passed")


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("tree", True), ("tree[one]", True), ("sched*[one]", True), ("tree[on]", False), ("Tree", False)],
)
def test_patterns(pattern, matches):
    assert catalogue.matches("scheduler.tree[one]", [pattern]) is matches


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("-k no_such_case", "nothing in the suite matches 'no_such_case'"),
        ("--device no_such_card", "no device matches"),
        ("--device simulator --subgroup-size 5", "has no subgroup size 5"),
        ("--device simulator --compile-only", "needs a Vulkan driver"),
    ],
)
def test_a_run_that_cannot_start_fails(capsys, arguments, complaint):
    assert main(["conformance", *arguments.split()]) == 1
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        "--seeds 0",
        "--seeds 5-4",
        "--subgroup-size wide",
        "--timeout 0",
        "--jobs 0",
        "--json no/such/folder.json",
    ],
)
def test_bad_options_are_refused(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["conformance", *arguments.split()])
    assert arguments.split()[1] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("found", "expected", "ulps"),
    [
        (0.0, -0.0, 0),
        (np.nan, 1.0, 9),
        (1.0, np.nan, 9),
        (1.0, np.inf, 9),
        (np.inf, 1.0, 9),
        (1 + 2**-21, 1.0, 3),
    ],
)
def test_floats_that_differ_are_wrong(found, expected, ulps):
    expect_array(np.float32([expected]), [expected], "it", ulps=ulps)
    with pytest.raises(WrongAnswer):
        expect_array(np.float32([found]), [expected], "it", ulps=ulps)

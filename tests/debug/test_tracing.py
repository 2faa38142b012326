"""`Executor(trace=...)` and `vkasync profile`."""

import json
import re
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import vkasync as va
from examples.fib import fib
from vkasync.cli.main import main
from vkasync.debug.tracing import recording
from vkasync.debug.tracing.tracer import tracing_all
from vkasync.executor.compile import _PORTABLE
from vkasync.link.program import BuildOptions, link
from vkasync.shaders import trace
from vkasync.shaders.tuning import GPU
from vkasync.spirv_gen import Target, generate


@va.task
async def grind(n: int) -> int:
    total = 0
    for i in range(n):
        total = va.i32(total * 31 + i)
    return total


@va.task
async def wait_for(event: va.Event) -> None:
    await event.wait()


@va.task
async def release(event: va.Event, n: int) -> int:
    total = await grind(n) + await fib(6)
    event.set()
    return total


@va.task
async def mixed(n: int) -> int:
    event = va.Event()
    _, total = await va.join(wait_for(event), release(event, n))
    return total


def events_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] != "M"]


def check_timeline(events, stats):
    counts = Counter(event["cat"] for event in events)
    assert (counts["dispatch"], counts["steal"]) == (stats.dispatches, stats.steals)
    dispatches = [(event["ts"], event["ts"] + event["dur"]) for event in events if event["cat"] == "dispatch"]
    ends = {}
    for event in sorted(events, key=lambda event: (event["ts"], event.get("dur", 0))):
        end = event["ts"] + event.get("dur", 0)
        assert any(first - 0.01 <= event["ts"] and end <= last + 0.01 for first, last in dispatches)
        if event["cat"] == "task":
            assert event["ts"] >= ends.get(event["tid"], 0) - 0.01
            assert 0 <= event["args"]["lanes_in_use"] <= 1
            ends[event["tid"]] = end
        if event["cat"] == "steal":
            assert event["args"]["from_worker"] != event["tid"] - 1


def test_the_file_holds_every_run_so_far(tmp_path):
    path = tmp_path / "run.json"
    with va.Executor("simulator", 4, workgroups=3, slice_ms=1, trace=path) as ex:
        assert events_in(path) == []
        for _ in range(2):
            assert ex.run(fib(13)) == 233
            check_timeline(events_in(path), ex.stats)
        path.unlink()
        ex.run(fib(2))
        check_timeline(events_in(path), ex.stats)
        assert ex.stats.steals > 0
        assert ex.stats.dispatches > 3
    assert {event["tid"] for event in events_in(path) if event["name"] == "fib"} == {1, 2, 3}


def test_on_a_vulkan_device(tmp_path, needs_vulkan):
    with tracing_all() as recordings, va.Executor(0, trace=tmp_path / "run.json") as ex:
        assert ex.run(fib(22)) == 17711
        check_timeline(events_in(tmp_path / "run.json"), ex.stats)
    (found,) = recordings
    assert found.calls == {"fib": ex.stats.tasks}
    assert 0 < found.lane_time <= found.task_time["fib"] < found.worker_time


def test_time_calls_and_parks_go_to_their_tasks(tmp_path):
    with tracing_all() as recordings, va.Executor("simulator", 4, trace=tmp_path / "run.json") as ex:
        ex.run(mixed(5000))
    (found,) = recordings
    assert +found.calls == {"mixed": 1, "wait_for": 1, "release": 1, "grind": 1, "fib": 25}
    in_tasks = sum(found.task_time.values())
    assert found.task_time["grind"] > 0.7 * in_tasks
    assert found.lane_time / in_tasks == pytest.approx(1 / 4, abs=0.1)
    parks = [event["args"]["tasks"] for event in events_in(tmp_path / "run.json") if event["cat"] == "park"]
    assert sum(parks) == found.parks > 0


@va.task(scope="subgroup")
async def together(n: int) -> int:
    total = 0
    for i in va.subgroup.range(n):
        total += i * i
    return va.subgroup.sum(total)


def test_a_submitted_subgroup_task_uses_all_lanes():
    with tracing_all() as recordings, va.Executor("simulator", 4) as ex:
        assert ex.submit(together(1000)).result() == sum(i * i for i in range(1000))
    (found,) = recordings
    assert +found.calls == {"together": 1}
    assert found.lane_time > 0.8 * found.task_time["together"] > 0


def test_dropped_events_are_reported_and_still_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MOST_EVENTS", 5)
    path = tmp_path / "run.json"
    with tracing_all() as recordings, va.Executor("simulator", 4, slice_ms=5, trace=path) as ex:
        with pytest.warns(RuntimeWarning, match=r"run\.json lacks \d+ events"):
            ex.run(fib(12))
    assert len(events_in(path)) == 5
    assert json.loads(path.read_text())["otherData"]["dropped_events"] == recordings[0].dropped > 0
    assert recordings[0].calls["fib"] == ex.stats.tasks


def test_an_untraced_program_has_none_of_it(monkeypatch):
    options = BuildOptions(32, _PORTABLE, GPU, checks=True)

    def spirv(options):
        return generate(link(fib, {}, options).kernel, Target()).spirv

    plain = spirv(options)
    assert len(spirv(replace(options, traced=True))) > len(plain)
    for hook in ("start", "stole", "before_tasks", "after_tasks", "waited", "finish"):
        monkeypatch.setattr(trace, hook, lambda *values: None)
    assert spirv(options) == plain


def test_a_bad_path_is_refused_at_once(tmp_path):
    with pytest.raises(TypeError, match="trace must be the path of a file"):
        va.Executor("simulator", trace=True)
    with pytest.raises(FileNotFoundError):
        va.Executor("simulator", trace=tmp_path / "missing" / "run.json")


def test_the_profile_command(tmp_path, capsys):
    script, picture = tmp_path / "script.py", tmp_path / "run.svg"
    script.write_text(
        "import sys, vkasync as va\nfrom examples.fib import fib\n"
        "with va.Executor('simulator', 4) as ex:\n    ex.run(fib(int(sys.argv[1])))\nsys.exit(3)\n"
    )
    options = ["--picture", str(picture), "--trace", str(tmp_path / "run.json")]
    assert main(["profile", *options, str(script), "10"]) == 3
    printed = capsys.readouterr().out
    assert re.search(r"^fib .* 177$", printed, re.MULTILINE)
    assert "no clock" in printed
    assert any(event["name"] == "fib" for event in events_in(tmp_path / "run.json"))
    drawing = ElementTree.parse(picture).getroot()
    assert "fib" in [each.text for each in drawing.iterfind(".//{*}text")]
    assert len(drawing.findall(".//{*}rect")) > 10

    script.write_text("pass")
    assert main(["profile", str(script)]) == 1
    assert main(["profile", "--picture", "run.png", str(script)]) == 1
    assert re.search(r"ran no task.*\n.*run\.svg", capsys.readouterr().err)

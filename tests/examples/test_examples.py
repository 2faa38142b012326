"""The examples, the commands, the benchmarks and the wheel, as a new user meets them."""

import bz2
import gzip
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest

import vkasync as va
from benchmarks import __main__ as benchmarks
from benchmarks import chart, slices, workloads
from examples import (
    basics,
    cilksort,
    experts,
    fib,
    first_hit,
    pipeline,
    queens,
    ring,
    shortest_paths,
    sieve,
    skynet,
    uts,
    winograd,
)
from vkasync.cli import demo
from vkasync.cli import main as cli

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_main(monkeypatch, capsys):
    """Gives a module's exit status and output."""

    def run_main(module, *arguments, device="simulator"):
        monkeypatch.setenv("VKASYNC_DEVICE", device)
        if device == "simulator":
            monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments)])
        return module.main() or 0, capsys.readouterr().out

    return run_main


def test_basics(run_main):
    lines = run_main(basics)[1].splitlines()
    assert [line.partition(" = ")[2] for line in lines[:4]] == ["42", "20", "12", "(3, 4, 5)"]
    in_order = [f"  counter {name}: {n}" for name in (1, 2, 3) for n in range(1, name + 3)]
    assert sorted(lines[4:]) == in_order != lines[4:]


def test_fib(run_main):
    assert run_main(fib, 12)[1].startswith("fib(12) = 144: 465 tasks")


@pytest.mark.parametrize(
    ("n", "serial_row", "count"), [(6, 7, 4), (6, 5, 4), (8, 0, 92), (1, 0, 1), (3, 1, 0)]
)
def test_queens(run_main, n, serial_row, count):
    assert run_main(queens, n, "--serial-row", serial_row)[1].startswith(f"{n} queens: {count} solutions")


def test_skynet(run_main):
    assert run_main(skynet, 2)[1] == "100 leaves add up to 4,950\n"


@pytest.mark.parametrize("count", [0, 1, 33, 1100])
def test_cilksort(run_main, count):
    assert run_main(cilksort, count)[1].startswith(f"sorted {count:,} keys")


def test_experts(run_main):
    output = run_main(experts, "--experts", 6, "--width", 5, "--hidden", 7, "--tokens", 9)[1]
    assert output.startswith("9 tokens agree with NumPy")


def test_winograd(run_main):
    assert run_main(winograd, "--side", 9, "--channels", 5)[1] == "9 tiles agree with NumPy\n"


def test_uts_counts_a_published_tree(run_main, needs_vulkan):
    assert run_main(uts, "T1", device="0")[1].startswith("T1: 4,130,071 nodes")


@pytest.mark.parametrize(("members", "hops"), [(5, 23), (1, 3), (3, 0)])
def test_ring(run_main, members, hops):
    assert run_main(ring, "--members", members, "--hops", hops)[1].startswith(f"{hops} hops")


@pytest.mark.parametrize(("limit", "room", "count"), [(100, 5, 25), (13, 1, 6), (3, 9, 2), (1, 1, 0)])
def test_sieve(run_main, limit, room, count):
    assert run_main(sieve, "--limit", limit, "--room", room)[1].startswith(f"{count} primes up to {limit}")


@pytest.mark.parametrize(("items", "capacity", "steps"), [(27, 2, 387), (6, 0, 23), (0, 1, 0)])
def test_pipeline(run_main, items, capacity, steps):
    output = run_main(pipeline, "--items", items, "--workers", 3, "--capacity", capacity)[1]
    assert output.startswith(f"{items} items took {steps} steps")


@pytest.mark.parametrize(("key", "rivals"), [(200, 6), (0, 1)])
def test_first_hit(run_main, key, rivals):
    """Rivals that were not cancelled would go through all the other keys, and never end here."""
    assert run_main(first_hit, "--key", key, "--rivals", rivals)[1].startswith(f"found key {key} ")


@pytest.mark.parametrize("options", [(), ("--weighted", "--source", 7)])
def test_shortest_paths_on_a_grid(run_main, options):
    assert run_main(shortest_paths, "--side", 5, *options)[1].startswith("reached 25 of 25 vertices")


@pytest.mark.parametrize(
    ("module", "arguments", "answer"),
    [
        (skynet, (1,), 44),
        (cilksort, (5,), None),
        (experts, ("--experts", 2, "--tokens", 1), None),
        (winograd, ("--side", 4), None),
        (ring, ("--hops", 3), 2),
        (sieve, ("--limit", 10), 4),
        (pipeline, ("--items", 2), pipeline.Summary(2, 2, 0)),
        (pipeline, ("--items", 2), pipeline.Summary(2, 1, 17)),
        (first_hit, ("--key", 3), 2),
        (shortest_paths, ("--side", 3), None),
    ],
)
def test_examples_fail_on_a_wrong_answer(run_main, monkeypatch, module, arguments, answer):
    monkeypatch.setattr(va, "run", lambda call: answer)
    monkeypatch.setattr(shortest_paths.csgraph, "dijkstra", lambda *_, **__: np.full(9, np.nan))
    with pytest.raises(SystemExit, match=r"should have|differ|more items|hidden key"):
        run_main(module, *arguments)


def matrix_market(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", "% roads, in km.", *lines, ""]).encode()


def one_edge(weight, field="real"):
    return matrix_market(f"coordinate {field} general", "2 2 1", f"1 2 {weight}")


ROADS = matrix_market("coordinate real general", "4 4 3", "1 2 1.5", "2 3 2.25", "1 3 9e0")
BY_ROAD = [0, 1.5, 3.75, np.inf]
GRAPHS = {
    "general": (ROADS, BY_ROAD),
    "symmetric": (matrix_market("coordinate real symmetric", "3 3 2", "2 1 1.5", "3 2 2"), [0, 1.5, 3.5]),
    "pattern": (matrix_market("coordinate pattern general", "3 3 2", "1 2", "2 3"), [0, 1, 2]),
    "integer": (one_edge(7, "integer"), [0, 7]),
    "dense": (matrix_market("array real general", "3 3", *"000400920"), [0, 4, 6]),
    "weightless edge": (one_edge(0), [0, 0]),
    "parallel edges": (matrix_market("coordinate real general", "2 2 2", "1 2 3", "1 2 2"), [0, 2]),
    "no edges": (matrix_market("coordinate real general", "2 2 0"), [0, np.inf]),
    "BOM": (ROADS.decode().encode("utf-8-sig"), BY_ROAD),
    "ends in a space": (ROADS.rstrip() + b" ", BY_ROAD),
    "ends in a tab": (ROADS.rstrip() + b"\t", BY_ROAD),
    "CRLF": (ROADS.replace(b"\n", b"\r\n"), BY_ROAD),
    "CR": (ROADS.replace(b"\n", b"\r"), BY_ROAD),
    "packed.gz": (gzip.compress(ROADS), BY_ROAD),
    "packed.bz2": (bz2.compress(ROADS), BY_ROAD),
}
BAD_GRAPHS = {
    "missing": (None, "No such file"),
    "empty": (b"", "Not a Matrix Market file"),
    "not square": (matrix_market("coordinate real general", "2 3 1", "1 2 1"), "square, not (2, 3)"),
    "negative": (one_edge(-1), "not negative"),
    "complex": (one_edge("1 1", "complex"), "real weights"),
    "decimal comma": (one_edge("1,5"), "line 4 has '1 2 1,5'"),
    "Fortran exponent": (one_edge("1.5D2"), "like 1.5 or 1.5e3"),
    "fraction as integer": (one_edge(1.5, "integer"), "whole numbers"),
    "comma at the very end": (one_edge("1,5").rstrip(), "line 4 has '1 2 1,5'"),
    "unit": (one_edge("1.5km"), "line 4 has '1 2 1.5km'"),
    "too heavy": (one_edge("1e300"), "1e+300 does not fit"),
    "too light": (one_edge("1e-300"), "1e-300 does not fit"),
    "UTF-16": (ROADS.decode().encode("utf-16"), "not UTF-8 text"),
    "cut short.gz": (gzip.compress(ROADS)[:-12], "ended before"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_shortest_paths_in_a_file(run_main, tmp_path, monkeypatch, name):
    content, expected = GRAPHS[name]
    (tmp_path / name).write_bytes(content)
    check = Mock(wraps=shortest_paths.agrees_with_scipy)
    monkeypatch.setattr(shortest_paths, "agrees_with_scipy", check)
    run_main(shortest_paths, tmp_path / name, "--weighted")
    assert check.call_args.args[-1].tolist() == expected


def test_breadth_first_search_ignores_weights(run_main, tmp_path):
    (tmp_path / "graph.mtx").write_bytes(one_edge(-1))
    assert run_main(shortest_paths, tmp_path / "graph.mtx")[1].startswith("reached 2 of 2")


@pytest.mark.parametrize("name", BAD_GRAPHS)
def test_shortest_paths_explains_a_bad_file(run_main, tmp_path, capsys, name):
    content, message = BAD_GRAPHS[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        run_main(shortest_paths, tmp_path / name, "--weighted")
    assert message in capsys.readouterr().err.partition(f"{name}: ")[2]


def test_devices(run_main, needs_vulkan):
    status, output = run_main(cli, "devices")
    assert status == 0 and output.startswith(f"0: {va.devices()[0].name}\n")


def test_demo(run_main):
    status, output = run_main(cli, "demo")
    assert (status, output.count("(ok)")) == (0, 3)
    assert "610 (ok)" in output and "118 (ok)" in output


def test_demo_fails_on_a_wrong_answer(run_main, monkeypatch):
    monkeypatch.setattr(demo, "_host_fib", lambda n: 611)
    status, output = run_main(cli, "demo")
    assert status == 1 and "WRONG, expected 611" in output


def test_quick_benchmarks(run_main, tmp_path):
    """Compiling is the cost, so this leaves out the plainest programs, whose kinds other tests cover."""
    plain = ("saxpy", "Mandelbrot", "softmax", "mix", "an each", "round trip", "map of", "submit of", "p99")
    plain += ("lone run", "long job", "f16", "of the service", "a task on")
    plain += ("turns of PyTorch",)  # it needs CUDA
    names = [
        each.name for each in benchmarks.catalogue(quick=True) if not any(text in each.name for text in plain)
    ]
    filters = [f"-k{name}" for name in names]
    status, output = run_main(
        benchmarks, "--quick", "--repeats", 1, "--json", tmp_path / "out.json", *filters
    )
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [each["name"] for each in results] == names
    assert {each["status"] for each in results} == {"ok"}
    assert status == 0 and "skipped: GLSL needs a Vulkan device" in output


def test_benchmarks_run_glsl_and_draw_the_chart(run_main, tmp_path, needs_vulkan):
    if not (shutil.which("glslang") or shutil.which("glslangValidator")):
        pytest.skip("needs glslang")
    files = "--json", tmp_path / "out.json", "--chart", tmp_path / "out.svg"
    assert run_main(benchmarks, "--quick", "--repeats", 1, "-k", "saxpy", *files, device="0")[0] == 0
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    (peer,) = result["peers"]
    assert peer["status"] == "ok"
    assert (
        chart.comparison(result["milliseconds"], peer["milliseconds"])
        in ElementTree.parse(files[-1]).getroot().itertext()
    )


def test_the_benchmark_of_slices_times_dispatches_with_each_clock(run_main, needs_vulkan):
    status, output = run_main(slices, "--quick", "-k", "fib", "--slice-ms", 1, "--seconds", 0, device="0")
    name, *figures, rounds = output.splitlines()[-1].split()
    times = [float(each) for each in figures if not each.startswith("±")]
    assert (status, name, len(times), rounds) == (0, "fib(16)", 6, "2") and all(each > 0 for each in times)


def test_the_benchmark_of_slices_goes_on_after_a_wrong_answer(run_main, needs_vulkan, monkeypatch):
    both = [workloads.fixed("miscounted", fib.fib(5), 6), workloads.fixed("sound", fib.fib(5), 5)]
    monkeypatch.setattr(slices, "catalogue", Mock(return_value=both))
    status, output = run_main(slices, "--seconds", 0, device="0")
    wrong, sound = output.splitlines()[-2:]
    assert status == 1 and "wrong answer" in wrong and sound.split()[::9] == ["sound", "2"]


def test_the_benchmark_of_slices_compares_only_like_modes(run_main, vulkan_device, monkeypatch):
    if not vulkan_device.is_coherent:
        pytest.skip("the host cannot reach a running dispatch")
    can_map = type(vulkan_device).map

    def map_with_a_clock(device, *arguments, **options):
        has_clock = "shaderSubgroupClock" in device._logical.physical.feature_names
        return can_map(device, *arguments, **options) if has_clock else None

    monkeypatch.setattr(type(vulkan_device), "map", map_with_a_clock)
    status, output = run_main(slices, "--quick", "-k", "fib(16)", "--seconds", 0, device="0")
    assert status == 1 and "only some modes could map" in output


def test_benchmarks_go_on_after_a_failure(run_main, tmp_path, monkeypatch):
    def beside(peer):
        work = workloads.Prepared(lambda: 5, lambda result: result == 5, peers=[workloads.Peer("peer", peer)])
        return workloads.Workload("beside", lambda executor: work)

    answers = iter([5, 6, 5])
    faulty = [
        (workloads.fixed("miscounted", fib.fib(5), 6), ["WRONG"]),
        (workloads.Workload("broken", Mock(side_effect=MemoryError)), ["FAILED"]),
        (beside(lambda cleanup: workloads.Prepared(answers.__next__, (5).__eq__)), ["ok", "WRONG"]),
        (beside(Mock(side_effect=OSError)), ["ok", "FAILED"]),
    ]
    sound = beside(Mock(side_effect=workloads.Unavailable("no library")))
    for workload, statuses in faulty:
        monkeypatch.setattr(benchmarks, "catalogue", Mock(return_value=[workload, sound]))
        assert run_main(benchmarks, "--repeats", 2, "--json", tmp_path / "out.json")[0] == 1
        results = json.loads((tmp_path / "out.json").read_text())["results"]
        found = [each["status"] for result in results for each in (result, *result["peers"])]
        assert found == [*statuses, "ok", "skipped"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since building leaves files behind."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in ("vkasync", "conformance", "examples", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--retries", "0", "-w", "dist", "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if "No matching distribution found for setuptools" in result.stderr or "named pip" in result.stderr:
        pytest.skip("needs pip, and an index to get setuptools from")
    assert result.returncode == 0, result.stderr
    return folder, next((folder / "dist").glob("*.whl"))


def test_the_wheel_is_pure_and_complete(wheel):
    folder, path = wheel
    assert path.name == f"vkasync-{va.__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {each.relative_to(folder).as_posix() for each in (folder / "vkasync").rglob("*.py")}
    assert held == sources | {"vkasync/py.typed"}


def test_the_wheel_works_without_the_vulkan_loader(wheel, tmp_path):
    with zipfile.ZipFile(wheel[1]) as archive:
        archive.extractall(tmp_path)
    (tmp_path / "vulkan.py").write_text("raise OSError('Cannot find Vulkan SDK')")  # as the real one does
    shutil.copy(ROOT / "examples" / "fib.py", tmp_path)
    environment = os.environ | {"PYTHONPATH": "", "VKASYNC_DEVICE": "", "VKASYNC_SUBGROUP_SIZE": "4"}
    command = [sys.executable, "fib.py", "10"]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert result.stdout.startswith("fib(10) = 55"), result.stderr
    assert "the Vulkan loader is not installed" in result.stderr

"""The examples, the commands, the benchmarks and the wheel, as a new user meets them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import vkasync as va
from benchmarks import __main__ as benchmarks
from benchmarks import workloads
from examples import basics, fib, queens, uts
from vkasync import _cli, _demo

ROOT = Path(__file__).parents[1]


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


def test_queens(run_main):
    assert run_main(queens, 6)[1].startswith("6 queens: 4 solutions")


def test_uts_counts_a_published_tree(run_main, needs_vulkan):
    assert run_main(uts, "T1", device="0")[1].startswith("T1: 4,130,071 nodes")


def test_devices(run_main, needs_vulkan):
    status, output = run_main(_cli, "devices")
    assert status == 0 and output.startswith(f"0: {va.devices()[0].name}\n")


def test_demo(run_main):
    status, output = run_main(_cli, "demo")
    assert (status, output.count("(ok)")) == (0, 3)
    assert "610 (ok)" in output and "118 (ok)" in output


def test_demo_fails_on_a_wrong_answer(run_main, monkeypatch):
    monkeypatch.setattr(_demo, "_host_fib", lambda n: 611)
    status, output = run_main(_cli, "demo")
    assert status == 1 and "WRONG, expected 611" in output


def test_quick_benchmarks(run_main, tmp_path):
    status, output = run_main(benchmarks, "--quick", "--repeats", 1, "--json", tmp_path / "out.json")
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (status, output.count("  ok\n")) == (0, 4)
    assert [(each["name"], each["correct"]) for each in results] == [
        (each.name, True) for each in workloads.quick()
    ]


def test_benchmarks_fail_on_a_wrong_answer(run_main, tmp_path, monkeypatch):
    wrong = replace(workloads.quick()[1], answer=5)
    monkeypatch.setattr(workloads, "quick", lambda: [wrong])
    status, output = run_main(benchmarks, "--quick", "--repeats", 1, "--json", tmp_path / "out.json")
    assert status == 1 and "WRONG" in output


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since building leaves files behind."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in ("vkasync", "examples", "benchmarks"):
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

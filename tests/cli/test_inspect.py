"""`vkasync inspect`."""

import shutil
import sys

import pytest

from vkasync.cli import main

SOURCE = """\
import vkasync as va

@va.task
async def leaf(n: int) -> int:
    return n

@va.task
async def scaled(n: int, by: va.Const[int]) -> int:
    kept = n * by
    got = await leaf(n)
    return kept + got

@va.task
async def broken(n: int) -> int:
    return nil

def plain():
    pass

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    (tmp_path / "inspected.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda *arguments: (main.main(["inspect", *arguments]), *capsys.readouterr())
    sys.modules.pop("inspected", None)


def test_states_ir_disassembly_and_module(inspect, tmp_path, needs_spirv_val):
    options = ["--const", "by=7919", "--subgroup-size", "128", "--ir", "--spirv", "-o", "out.spv"]
    status, out, _ = inspect("inspected:scaled", *options)
    assert status == 0
    assert "line 10: got = await leaf(n)\n      frame 8 bytes; saves kept\n" in out
    assert "7919_i32" in out
    assert "LocalSize 128 1 1" in out
    module = (tmp_path / "out.spv").read_bytes()
    assert module[:4] == bytes.fromhex("03022307")
    assert f"SPIR-V: {len(module):,} bytes" in out


def test_a_file_on_a_device(inspect, vulkan_device):
    status, out, _ = inspect("inspected.py:leaf")
    assert status == 0
    assert f"{vulkan_device.info.name}, subgroup size {vulkan_device.width}" in out
    assert "OpCapability" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspected"], "as in examples.fib:fib"),
        (["absent:leaf"], "no module absent"),
        (["absent.py:leaf"], "no file absent.py"),
        (["inspected:lief"], "Its tasks: leaf, scaled, broken."),
        (["inspected:plain"], "`plain` is not a @va.task"),
        (["inspected:scaled"], "give --const by=VALUE"),
        (["inspected:scaled", "--const", "by=1.5"], "by"),
        (["inspected:leaf", "--const", "n=1"], "`n` is not a va.Const parameter"),
        (["inspected:leaf", "--subgroup-size", "5"], "must be one of"),
        (["inspected:broken"], "line 15\n    return nil\n           ^^^"),
    ],
)
def test_mistakes_are_explained(inspect, arguments, message):
    status, out, error = inspect(*arguments)
    assert (status, out) == (1, "")
    assert message in error


def test_a_missing_disassembler_says_how_to_install_it(inspect, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    status, _, error = inspect("inspected:leaf", "--spirv")
    assert status == 1
    assert "apt install spirv-tools" in error

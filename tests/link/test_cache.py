"""The disk cache: it is used, it is never stale, and nothing on the disk can break a run."""

import math
import os
import shutil
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest

import vkasync as va
from vkasync.executor import programs
from vkasync.executor.compile import link_for, portable_options
from vkasync.ir import nodes as ir
from vkasync.link.cache import fingerprint, kernels, store
from vkasync.spirv_gen import Target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VKASYNC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("VKASYNC_CACHE_MB", raising=False)
    return tmp_path / "cache"


def scaling(factor, adjust=lambda x: x):
    @va.task
    async def scale(x: float, y: float) -> float:
        return adjust(x) * factor - y

    return scale(0, 0)


def key_of(call, width=32, checks=True, target=Target()):  # noqa: B008
    return link_for(call, portable_options(width, checks)).kernel.key(target)


def test_keys_follow_everything_that_changes_the_code():
    @va.task
    async def swapped(x: float, y: float) -> float:
        return y * 2.0 - x

    @va.task
    async def waiting(x: float, y: float) -> float:
        channel = va.Channel[float](1)
        await channel.send(x)
        return await channel.recv()

    keys = [
        *(key_of(scaling(factor)) for factor in (2.0, 3.0, 0.0, -0.0, math.inf, math.nan)),
        key_of(scaling(2.0, lambda x: -x)),
        key_of(scaling(2.0), width=16),
        key_of(scaling(2.0), checks=False),
        key_of(scaling(2.0), target=Target(preserves_denormals=frozenset({32}))),
        key_of(swapped(0, 0)),
        key_of(waiting(0, 0)),
    ]
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert key_of(scaling(2.0)) == keys[0]


def test_a_fingerprint_tells_variables_of_one_name_apart():
    def twice(is_same):
        x, other = ir.Var("x", ir.Type.I32), ir.Var("x", ir.Type.I32)
        return fingerprint.fingerprint([other, ir.Instr(ir.Op.ADD, x, (x, x if is_same else other))])

    assert twice(True) == twice(True) != twice(False)


def test_what_cannot_be_described_has_no_fingerprint():
    assert fingerprint.fingerprint({"link": object()}) is None
    assert fingerprint.fingerprint({"link": scaling}) is None


def test_a_hit_is_the_same_module_and_damage_is_rebuilt(folder, monkeypatch):
    built, generate = [], kernels.generate
    monkeypatch.setattr(kernels, "generate", lambda *args: built.append(args) or generate(*args))
    first = va.compile(scaling(2.0))
    assert (va.compile(scaling(2.0)), len(built)) == (first, 1)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-8] + bytes(8))
    assert (va.compile(scaling(2.0)), len(built)) == (first, 2)
    assert entry.read_bytes() == whole


def test_a_device_runs_what_was_cached(needs_vulkan, monkeypatch):
    @va.task
    async def ratio(n: int) -> int:
        return 84 // n

    def run(n):
        monkeypatch.setattr(programs, "_linked", OrderedDict())
        with va.Executor(0) as executor:
            return executor.run(ratio(n))

    assert run(2) == 42
    monkeypatch.setattr(kernels.DeferredKernel, "body", None)
    assert run(4) == 21
    with pytest.raises(ZeroDivisionError):
        run(0)


def test_the_store_gives_only_whole_entries_of_that_key(folder):
    store.save(b"a", b"first")
    (entry,) = folder.iterdir()
    store.save(b"b", b"second")
    assert (store.load(b"a"), store.load(b"b"), store.load(b"c")) == (b"first", b"second", None)
    (other,) = set(folder.iterdir()) - {entry}
    for damaged in (b"", entry.read_bytes()[:-1], other.read_bytes()):
        entry.write_bytes(damaged)
        assert store.load(b"a") is None


def test_the_least_recently_used_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setenv("VKASYNC_CACHE_MB", "1")
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(2 << 20))
    for key in (b"a", b"b", b"c"):
        store.save(key, bytes(300_000))
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    store.load(b"a")
    store.save(b"d", bytes(300_000))
    store.save(b"too large", bytes(1 << 20))
    assert [key for key in (b"a", b"b", b"c", b"d", b"too large") if store.load(key)] == [b"a", b"c", b"d"]
    assert (folder / "notes.txt").exists()


def test_an_unusable_folder_or_none_is_no_error(folder, monkeypatch):
    folder.write_text("a file is in the way")
    store.save(b"a", b"data")
    assert store.load(b"a") is None
    folder.unlink()
    monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
    store.save(b"a", b"data")
    assert not folder.exists()
    monkeypatch.setenv("VKASYNC_CACHE_MB", "lots")
    with pytest.raises(ValueError, match="VKASYNC_CACHE_MB"):
        store.load(b"a")


SCRIPT = """
import os, pathlib, vkasync as va
from vkasync.link.cache import kernels

@va.task
async def ratio(n: int) -> int:
    return 84 // n

if "EDIT" in os.environ:
    with open(pathlib.Path(va.__file__).with_name("shaders") / "worker.py", "a") as file:
        file.write("# edited")
generate = kernels.generate
kernels.generate = lambda *args: print("built", end=" ") or generate(*args)
print("line", va.compile(ratio).states[0].lineno)
"""


def test_other_processes_and_an_edited_package(tmp_path, folder):
    shutil.copytree(Path(va.__file__).parent, tmp_path / "vkasync")

    def run(script, **environment):
        (tmp_path / "script.py").write_text(script)
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
        command = [sys.executable, "script.py"]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )
        return done.stdout.splitlines()[-1]

    assert run(SCRIPT) == "built line 6"
    assert run("# moved down\n" + SCRIPT) == "line 7"
    entries = set(folder.iterdir())
    assert run(SCRIPT, EDIT="1") == "built line 6"  # its files are no longer the code that it runs
    assert set(folder.iterdir()) == entries
    assert run(SCRIPT) == "built line 6"

"""The disk cache: it is used, it is never stale, and nothing on the disk can break a run."""

import math
import os
import shutil
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vkasync as va
from vkasync.executor import programs
from vkasync.executor.compile import link_for, portable_options
from vkasync.link import program
from vkasync.link.cache import programs as cached_programs
from vkasync.link.cache import store
from vkasync.spirv_gen import Target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VKASYNC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("VKASYNC_CACHE_MB", raising=False)
    monkeypatch.setattr(cached_programs, "_in_memory", {})
    return tmp_path / "cache"


def scaling(factor, adjust=lambda x: x):
    @va.task
    async def scale(x: float, y: float) -> float:
        return adjust(x) * factor - y

    return scale(0, 0)


@pytest.fixture
def builds(monkeypatch):
    """The programs that were not found. Their scheduler is left out, since it is most of the time."""
    made, build = [], program._build
    monkeypatch.setattr(program, "_scheduler", lambda *args: [])
    monkeypatch.setattr(program, "_build", lambda *args: made.append(build(*args)) or made[-1])
    return made


def linked(call, width=32, checks=True, target=Target()):  # noqa: B008
    return link_for(call, portable_options(width, checks, target))


def test_keys_follow_everything_that_changes_the_code(builds):
    @va.task
    async def swapped(x: float, y: float) -> float:
        return y * 2.0 - x

    @va.task
    async def sized(n: va.Const[int]) -> int:
        return n

    for _ in range(2):
        for factor in (2, 3, 2.0, True, va.f32(2), np.float32(2)):
            linked(scaling(factor))
        linked(scaling(2, lambda x: -x))
        linked(scaling(2, lambda x: +x))
        linked(scaling(2, math.sin))
        linked(scaling(2, math.cos))
        linked(scaling(2), width=16)
        linked(scaling(2), checks=False)
        linked(scaling(2), target=Target(preserves_denormals=frozenset({32})))
        linked(swapped(0, 0))
        linked(sized(1))
        linked(sized(2))
        assert len(builds) == 16


MODULE = """
import enum, types
from typing import NamedTuple
import vkasync as va

LIMIT, TABLE, Real = 10, (1, (2, 0.0)), va.f32
settings = types.SimpleNamespace(inner=types.SimpleNamespace(depth=3))

class Flag:
    def __bool__(self):
        return True

class Mode(enum.Enum):
    A = 1
    B = 2

class Point(NamedTuple):
    x: "Real"
    y: int = 7
    SCALE = 2

    def doubled(self):
        return self.y * self.SCALE

class Trouble(KeyError):
    pass

def first(x, k=4, *, j=5):
    kept: va.i32 = x
    return kept + k + j

def make(offset):
    return lambda x: x + offset

flag, shifted, chosen, other = Flag(), make(6), first, first

@va.host
def ask(x: int, extra: int = 8) -> int:
    return x + extra

@va.task
async def child(n: int) -> "Real":
    return n // LIMIT

@va.task
async def root(point: Point, mode: Mode) -> Point:
    total = TABLE[1][0] + settings.inner.depth + shifted(1) + chosen(2) + mode.value + abs(point.doubled())
    if flag and chosen is other:
        total += await ask(total)
    print(mode, point)
    try:
        if total == 99:
            raise Trouble(total)
    except LookupError:
        total = 0
    return Point(await child(total) + TABLE[1][1])
"""
EDITS = [
    ("= 10,", "= 11,"),
    ("(2, 0.0)", "(2, -0.0)"),
    ("0.0)), va.f32", "0.0)), va.f64"),
    ("depth=3", "depth=4"),
    ("return True", "return False"),
    ("B = 2", "B = 3"),
    ("B = 2", "B = 2; C = 3"),
    ("y: int = 7", "y: int = 8"),
    ("SCALE = 2", "SCALE = 3"),
    ("self.y *", "self.y +"),
    ("k=4", "k=K"),
    ("j=5", "j=K"),
    ("kept: va.i32", "kept: int   "),
    ("Trouble(KeyError)", "Trouble(ValueError)"),
    ("make(6)", "make(7)"),
    ("first, first", "first, make"),
    ("extra: int = 8", "extra: int = 9"),
    ("import enum, types", "import enum, types; abs = lambda x: x"),
    ("@va.task\nasync def child", "@va.task(scope='subgroup')\nasync def child"),
]


def load(tmp_path, text, **names):
    """As another process would import it."""
    (file := tmp_path / f"module{len(list(tmp_path.iterdir()))}.py").write_text(text)
    names["__name__"] = "wave"  # a module of the standard library has this name too
    exec(compile(text, str(file), "exec"), names)
    return SimpleNamespace(**names, file=str(file))


def test_no_change_to_what_was_read_is_missed(builds, tmp_path):
    linked(load(tmp_path, MODULE).root(None, None))
    for count, (old, new) in enumerate(EDITS, 2):
        assert old in MODULE
        for _ in range(2):
            linked(load(tmp_path, MODULE.replace(old, new), K=0).root(None, None))
            assert len(builds) == count, new
    for old in ("k=4", "j=5"):  # the same text, with another default
        linked(load(tmp_path, MODULE.replace(old, f"{old[0]}=K"), K=1).root(None, None))
    assert len(builds) == len(EDITS) + 3


def test_a_hit_refers_to_this_process_and_to_the_present_lines(builds, tmp_path):
    first = linked(load(tmp_path, MODULE).root(None, None))
    module = load(tmp_path, "UNUSED = 1\n\n" + MODULE)
    later = linked(module.root(None, None))
    assert builds == [first]
    assert later.signature.result.cls is module.Point
    assert later.host_sites[0].function is module.ask
    places = [[(each.span.file, each.span.line) for each in found.states] for found in (first, later)]
    own = [(old, new) for old, new in zip(*places, strict=True) if old[0].startswith(str(tmp_path))]
    assert own and all(new == (module.file, old[1] + 2) for old, new in own)
    assert later.is_current()
    module.settings.inner.depth = 0
    assert not later.is_current()


def test_glsl_is_part_of_the_key(builds, needs_glslang):
    def calling(body):
        library = va.glsl(f"float f(float x) {{ return {body}; }}")

        @va.task
        async def call(x: float) -> float:
            return library.f(x)

        return call(0)

    kernels = [linked(calling(body)).kernel for body in ("x + 1.0", "x * 3.0", "x + 1.0")]
    assert len(builds) == 2
    assert kernels[2] == kernels[0]


def test_what_cannot_be_checked_is_a_miss(builds):
    @va.task
    async def computed(x: "[float, int][0]") -> float:
        return x

    for count in (1, 2):
        linked(computed(0))
        assert len(builds) == count


def test_a_hit_is_the_same_module_and_damage_is_rebuilt(folder, monkeypatch):
    built, generate = [], program.generate
    monkeypatch.setattr(program, "generate", lambda *args: built.append(args) or generate(*args))
    first = va.compile(scaling(2.0))
    assert (va.compile(scaling(2.0)), len(built)) == (first, 1)
    entry = max(folder.iterdir(), key=lambda each: each.stat().st_size)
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
    monkeypatch.setattr(program, "_build", lambda *args: pytest.fail("it was built again"))
    assert run(4) == 21
    with pytest.raises(ZeroDivisionError):
        run(0)


def test_a_program_with_host_channels_is_cached(needs_vulkan, monkeypatch):
    @va.task
    async def double(numbers: va.Channel[int], doubled: va.Channel[int]) -> None:
        async for number in numbers:
            await doubled.send(2 * number)
        doubled.close()

    def run():
        with va.Executor(0) as ex:
            numbers, doubled = ex.channel(int, 2), ex.channel(int, 2)
            future = ex.submit(double(numbers, doubled))
            numbers.put(21)
            numbers.close()
            assert list(doubled) == [42] and future.result() is None

    run()
    monkeypatch.setattr(programs, "_linked", OrderedDict())
    monkeypatch.setattr(program, "_build", lambda *args: pytest.fail("it was built again"))
    run()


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
from vkasync.link import program

@va.task
async def ratio(n: int) -> int:
    return 84 // n

if "EDIT" in os.environ:
    with open(pathlib.Path(va.__file__).with_name("shaders") / "worker.py", "a") as file:
        file.write("# edited")
generate = program.generate
program.generate = lambda *args: print("built", end=" ") or generate(*args)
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

"""The code that runs is the code that Python loaded, whatever happens to files and functions afterwards."""

import importlib
import os
import sys
import time
from typing import NamedTuple

import pytest

import vkasync as va

HELPERS = """
from typing import NamedTuple
import vkasync as va

def price(x):
    return x * 2

double = lambda x: x + x

def narrowed(x):
    kept: va.f32 = x
    return kept

class Item(NamedTuple):
    count: int

    def total(self):
        return self.count * 2
"""
TASKS = """
import vkasync as va
from {helpers} import Item, double, narrowed, price

def tax(x):
    return x * 2

@va.task
async def bill(x: int) -> tuple[int, int, int, int]:
    return price(x), double(x), Item(x).total(), tax(x)

@va.task
async def third(x: va.f32) -> va.f64:
    return narrowed(x) / 3

def make():
    @va.task
    async def late(x: int) -> int:
        return x * 2
    return late
"""


def run(call):
    return va.run(call, device="python")


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """Writes modules, and forgets them afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    names = set()

    def write(name, text):
        names.add(name := f"{name}_{tmp_path.name}")
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        return name

    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("* 2", "* 9").replace("x + x", "x - x").replace("t: va.f32", "t: va.f64"),
        lambda text: "# moved down\n" + text,
        lambda text: "def broken(:",
    ],
    ids=["in place", "moved", "broken"],
)
def test_saving_a_file_changes_nothing(modules, edit):
    tasks = TASKS.format(helpers=modules("helpers", HELPERS))
    module = importlib.import_module(modules("tasks", tasks))
    modules("helpers", edit(HELPERS))
    modules("tasks", edit(tasks))
    assert run(module.bill(3)) == (6, 6, 6, 6)
    assert run(module.third(1.0)) == va.f32(1 / 3)
    assert run(module.make()(3)) == 6


@pytest.mark.parametrize("name", ["price", "double"])
def test_a_file_that_changed_before_any_task_was_defined_is_refused(modules, name):
    helper = getattr(importlib.import_module(modules("helpers", HELPERS)), name)
    modules("helpers", HELPERS.replace("* 2", "* 9").replace("x + x", "x - x"))

    @va.task
    async def use(x: int) -> int:
        return helper(x)

    with pytest.raises(va.CompileError, match="has changed since it was imported"):
        run(use(3))


def test_stale_bytecode_is_not_taken_for_the_file(modules, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    module = importlib.import_module(name := modules("helpers", HELPERS))
    before = os.stat(module.__file__)
    modules("helpers", HELPERS.replace("* 2", "* 9"))
    os.utime(module.__file__, ns=(before.st_atime_ns, before.st_mtime_ns))
    del sys.modules[name]
    price = importlib.import_module(name).price
    assert price(3) == 6

    @va.task
    async def use(x: int) -> int:
        return price(x)

    with pytest.raises(va.CompileError, match="has changed since it was imported"):
        run(use(3))


def test_a_reloaded_module_and_its_functions_patched_in_place(modules):
    helpers = importlib.import_module(name := modules("helpers", HELPERS))
    module = importlib.import_module(modules("tasks", TASKS.format(helpers=name)))
    assert run(module.bill(3)) == (6, 6, 6, 6)
    modules("helpers", "\n" + HELPERS.replace("* 2", "* 10"))
    importlib.reload(helpers)
    assert run(module.bill(3)) == (6, 6, 6, 6)
    module.price.__code__, module.Item.total.__code__ = helpers.price.__code__, helpers.Item.total.__code__
    assert run(module.bill(3)) == (30, 6, 30, 6)


def test_autoreload(modules, tmp_path, monkeypatch):
    shells = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = shells.InteractiveShell()
    tasks = modules("tasks", TASKS.format(helpers=(helpers := modules("helpers", HELPERS))))
    shell.run_cell(
        f"%load_ext autoreload\n%autoreload 1\n%aimport {helpers}\nfrom {tasks} import *"
    ).raise_error()
    bill, third = shell.user_ns["bill"], shell.user_ns["third"]
    assert (run(bill(3)), run(third(1.0))) == ((6, 6, 6, 6), va.f32(1 / 3))
    modules("helpers", HELPERS.replace("* 2", "* 5").replace("t: va.f32", "t: va.f64"))
    os.utime(tmp_path / f"{helpers}.py", (time.time() + 10,) * 2)
    shell.run_cell("pass").raise_error()
    assert (run(bill(3)), run(third(1.0))) == ((15, 6, 15, 6), 1 / 3)


def test_a_function_that_was_compiled_by_itself(modules):
    """As %autoreload does from IPython 9 on, when only functions have changed."""
    helpers = importlib.import_module(name := modules("helpers", HELPERS))
    module = importlib.import_module(modules("tasks", TASKS.format(helpers=name)))
    assert run(module.bill(3)) == (6, 6, 6, 6)
    modules("helpers", HELPERS.replace("x * 2", "va.i32(x) * 5"))
    exec(compile("def price(x):\n    return va.i32(x) * 5", helpers.__file__, "exec"), new := {})
    helpers.price.__code__ = new["price"].__code__
    assert run(module.bill(3)) == (15, 6, 6, 6)


def test_every_part_of_a_helper_can_be_patched():
    def helper(x, k=1, *, offset=0) -> int:
        return x * k + offset

    def newer(x, k=5, *, offset=7) -> int:
        return x - k - offset

    @va.task
    async def use(x: int) -> float:
        return helper(x)

    for patch in (
        lambda: None,
        lambda: setattr(helper, "__defaults__", newer.__defaults__),
        lambda: helper.__kwdefaults__.update(offset=2),
        lambda: setattr(helper, "__kwdefaults__", newer.__kwdefaults__),
        lambda: setattr(helper, "__code__", newer.__code__),
    ):
        patch()
        assert run(use(3)) == helper(3)
    helper.__annotations__["return"] = bool
    with pytest.raises(va.CompileError, match="is bool"):
        run(use(3))


def test_a_task_can_be_patched():
    async def older(x: int, k: int = 1) -> int:
        return x * k

    async def newer(y: float, k: float = 0.5) -> float:
        return y + k

    task = va.task(older)

    @va.task
    async def parent() -> float:
        return await task(3)

    assert (run(task(3)), run(parent())) == (3, 3)
    older.__defaults__ = (2,)
    assert (run(task(3)), run(parent())) == (6, 6)
    for part in ("__code__", "__defaults__", "__annotations__"):
        setattr(older, part, getattr(newer, part))
    assert (run(task(y=1.25)), run(parent())) == (1.75, 3.5)


Real = va.f32


class Box(NamedTuple):
    value: "Real"


def test_names_in_annotations_are_followed(monkeypatch):
    @va.task
    async def in_signature(x: "Real") -> va.f64:
        return x

    @va.task
    async def in_body() -> va.f64:
        x: Real = 0.1
        return x

    @va.task
    async def in_field(box: Box) -> va.f64:
        return box.value

    for kind in (va.f32, va.f64):
        monkeypatch.setitem(globals(), "Real", kind)
        assert [run(in_signature(0.1)), run(in_body()), run(in_field(Box(0.1)))] == [kind(0.1)] * 3

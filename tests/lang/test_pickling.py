"""Calls travel to processes that cannot import their tasks."""

import math
import pickle
import runpy
import sys
import traceback
from pathlib import Path

import pytest

import vkasync as va
from examples.fib import fib
from vkasync.lang import source

SCRIPT = """\
from __future__ import annotations
import enum, math, threading
from typing import NamedTuple
import vkasync as va

lock = threading.Lock()  # cannot be pickled, and only a parameter has its name
Word, STEPS = va.u32, (lambda x: x + 1, lambda x: 2 * x)

def stepped(x, by=3):
    wide: Word = va.u32(x)
    return int(STEPS[1](STEPS[0](wide))) // by + math.floor(0.5)

@va.task
async def is_even(lock: int) -> bool:
    return True if lock == 0 else await is_odd(lock - 1)

@va.task
async def is_odd(n: int) -> bool:
    return False if n == 0 else await is_even(n - 1)

@va.host
def digits(n: int) -> int:
    return len(str(n))

@va.task
async def answer(n: int, *, by: int = 2) -> tuple[bool, int]:
    return await is_even(n), stepped(n, by)

@va.task
async def asks_the_host(n: int) -> int:
    return await digits(n)

class Side(enum.Enum):
    LEFT, RIGHT = 1, 2

class Point(NamedTuple):
    x: Word
    side: Side

    def moved(self):
        return Point(va.u32(stepped(self.x)), Side.RIGHT)

@va.task
async def move(point: Point) -> Point:
    return point.moved()
"""


@pytest.fixture
def script(tmp_path):
    """The names of a `__main__` whose file is gone, as it is for a worker on another machine."""
    file = tmp_path / "script.py"
    file.write_text(SCRIPT)
    names = {"__name__": "__main__"}
    exec(compile(SCRIPT, str(file), "exec"), names)
    for function in (names["stepped"], *names["STEPS"], names["Point"].moved):
        source.remember(function)
    file.unlink()
    return names


def simulate(call):
    return va.run(call, device="simulator", subgroup_size=4)


def test_a_task_in_a_module_goes_by_name():
    assert pickle.loads(pickle.dumps(fib(3)))._task is fib


def test_plain_pickle_carries_tasks_functions_and_source(script):
    answer = pickle.loads(pickle.dumps(script["answer"]))
    assert answer is not script["answer"]
    assert simulate(answer(7)) == (False, 8)
    with pytest.raises(ZeroDivisionError) as caught:
        simulate(answer(4, by=0))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line.startswith("return int(STEPS")


def test_host_functions_travel_with_their_task(script):
    assert simulate(pickle.loads(pickle.dumps(script["asks_the_host"](12345)))) == 5


def test_a_closure_is_the_same_task_until_its_values_change():
    zero = 0.0

    @va.task
    async def sign() -> float:
        return math.copysign(1, zero)

    first, again = (pickle.loads(pickle.dumps(sign)) for _ in range(2))
    zero = -0.0
    changed = pickle.loads(pickle.dumps(sign))
    assert first is again is not changed
    assert (first._function.__closure__[0].cell_contents.hex(), simulate(changed())) == ("0x0.0p+0", -1)


def test_a_host_function_starts_from_the_values_that_were_sent():
    seen = []

    @va.host
    def count() -> int:
        seen.append(None)
        return len(seen)

    assert [pickle.loads(pickle.dumps(count))() for _ in range(2)] == [1, 1]


def test_another_version_of_python_is_refused(script, monkeypatch):
    data = pickle.dumps(script["is_odd"](3))
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    with pytest.raises(TypeError, match="use one version of Python"):
        pickle.loads(data)


def test_a_local_dask_cluster(script, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("VKASYNC_DEVICE", "simulator")
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/dask_cluster.py"))
    point, side = script["Point"], script["Side"]
    with distributed.Client(**example["LOCAL_CLUSTER"] | {"n_workers": 1}) as client:
        assert example["count"](client, 4) == 2
        moved = point(8, side.LEFT)
        for expected in (6, 4):  # the class comes back with the result, and goes out again
            moved = client.submit(va.run, script["move"](moved)).result(60)
            assert (type(moved), moved) == (point, (expected, side.RIGHT))

"""Dropping checks and batching rounds changes nothing: random loops over overlapping views, against CPython.

VKASYNC_LOOP_SEEDS=100 tries more programs.
"""

import os
import random
import runpy

import numpy as np
import pytest

import vkasync as va
from vkasync.ir import nodes as ir
from vkasync.ir.tasks import Fail, WrapIndex
from vkasync.link import pipeline

LOOPS, RUNS, CELLS = 8, 25, 256
HEADS = [
    "for i in range(n):",
    "for i in range(len(a)):",
    "for i in range(16):",
    "for i in range(p, n):",
    "for i in range(p, n, q):",
    "for i in range(n, p, -2):",
    "for i in reversed(range(min(n, len(b)))):",
    "for i, t in enumerate(b):",
    "i = p\nwhile i < n:\n    i += 1",
]
INDICES = "i|i|i|i + 1|i - 1|i + p|i * q|-i|p|-1|j|t|i & 7|i >> 1|n - i|min(i, 9)|max(i - q, 0)|i % 5".split(
    "|"
)
STATEMENTS = [
    "t = {load}",
    "t = ({load} + {load}) & 15",
    "s += {load} * {load}",
    "s += {array}[{load}]",
    "{load} = (t + {load}) & 15",
    "{load} = (t + {load}) & 15",
    "{array}[{load}] ^= 1",
    "t = va.atomic_xor({array}, {index}, 3)",
    "j += 1",
    "j += {load} & 1",
    "own[{index}] ^= t; s += own[i & 3]",
    "if {load} > 7: {load} = 1",
    "if 0 <= {index} < len(a): s += a[{index}]",
    "if i == 3 * q + 20: break",
    "if {load} == 15 and i > 30: break",
    "if t == 3: continue",
    "assert {load} + i != 60, i",
    "s += 99 // ({load} + 60 - i)",
    "s += b[:64].reshape(8, 8)[i >> 3, {index}]",
    "s += view[0]; view = a[{load}:]",
]


def random_loop(choose):
    def load():
        return f"{choose('abc')}[{choose(INDICES)}]"

    lines = ["s, t, j, own, view = 0, 0, p, va.local(int, 8), b", *choose(HEADS).split("\n")]
    for _ in range(choose((1, 2, 2, 3))):
        first, *rest = (
            choose(STATEMENTS).format(load="$", array=choose("abc"), index=choose(INDICES)).split("$")
        )
        lines.append("    " + first + "".join(load() + each for each in rest))
    return [*lines, "return int(s + 3 * t + 5 * j)"]


def random_source(choose):
    parameters = "a: va.Array[int], b: va.Array[int], c: va.Array[int], n: int, p: int, q: int"
    lines = ["import vkasync as va"]
    for which in range(LOOPS):
        lines += [f"def loop{which}(a, b, c, n, p, q):", *(f"    {line}" for line in random_loop(choose))]
    lines += ["@va.task", f"async def main(which: int, {parameters}) -> int:"]
    lines += [f"    if which == {which}: return loop{which}(a, b, c, n, p, q)" for which in range(LOOPS)]
    return "\n".join([*lines, "    return 0\n"])


def outcome(run, *arguments):
    try:
        return run(*arguments)
    except (IndexError, AssertionError) as error:
        return type(error), str(error)
    except (ZeroDivisionError, ValueError) as error:
        return type(error)


class Exact(np.ndarray):
    """Gives Python's integers, which raise on a division by zero."""

    def __getitem__(self, key):
        item = super().__getitem__(key)
        return item if isinstance(item, np.ndarray) else int(item)


@pytest.mark.parametrize("seed", range(int(os.environ.get("VKASYNC_LOOP_SEEDS", "1"))))
def test_random_loops(seed, tmp_path):
    choose, path = random.Random(seed).choice, tmp_path / "loops.py"
    path.write_text(random_source(choose))
    names = runpy.run_path(str(path))
    with va.Executor() as ex:
        device = ex.zeros(CELLS, int)
        for which in list(range(LOOPS)) * RUNS:
            host = np.array([choose(range(16)) for _ in range(CELLS)], np.int32)
            device[...] = host
            starts = [choose((0, 0, 1, 3, 9, 80, 160)) for _ in "abc"]
            views = [slice(start, start + choose((0, 13, 40, 64, 90, 90, 90))) for start in starts]
            numbers = choose((0, 7, 8, 17, 35, 70)), choose((-9, -1, 0, 0, 1, 5)), choose((1, 1, 2, 3, -1, 0))
            expected = outcome(names[f"loop{which}"], *(host.view(Exact)[each] for each in views), *numbers)
            found = outcome(ex.run, names["main"](which, *(device[each] for each in views), *numbers))
            assert (found, device.numpy().tolist()) == (expected, host.tolist()), (
                path,
                which,
                views,
                numbers,
            )


def compiled_body(task, monkeypatch):
    bodies, split = [], pipeline.StateMachines
    monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
    monkeypatch.setattr(
        pipeline,
        "StateMachines",
        lambda tasks, *rest: (bodies.extend(ir.walk(tasks[0].body)), split(tasks, *rest))[1],
    )
    va.compile(task)
    return bodies


@va.task
async def provable(x: va.Array[int], y: va.Array[va.u8]) -> int:
    counts, total = va.local(int, 16), 0
    for i in range(len(x)):
        counts[x[i] & 15] = i + 1
    for i in range(min(len(x), 4)):
        for j in reversed(range(4)):
            total ^= counts[4 * i + j]
    for item in y:
        total ^= counts[item >> 4]
    return total


def test_checks_that_cannot_fail_are_dropped(monkeypatch):
    assert not any(isinstance(each, Fail | WrapIndex) for each in compiled_body(provable, monkeypatch))


@va.task
async def gather(into: va.Array[float], table: va.Array[float], picks: va.Array[int], n: int) -> None:
    for i in range(n):
        into[i] = table[picks[i]]


def test_the_loads_of_several_rounds_stand_together(monkeypatch):
    marks = "".join(
        {ir.Op.LOAD: "L", ir.Op.STORE: "S"}.get(
            getattr(each, "op", None), "" if isinstance(each, ir.Instr) else " "
        )
        for each in compiled_body(gather, monkeypatch)
    )
    assert marks.split()[:2] == ["LLLL", "LLLLSSSS"]

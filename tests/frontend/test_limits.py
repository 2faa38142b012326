"""Below each limit of the manual a program works, and above it the program is refused."""

import numpy as np
import pytest

import vkasync as va
from tests.random_programs.comparison import load
from vkasync.ir import size

HEADER = """import math
import vkasync as va
@va.task
async def plus(by: va.Const[int], x: int) -> int:
    return x + by
"""


def task(*lines, before=""):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{HEADER}{before}@va.task\nasync def main(x: int, a: va.Array[int]) -> int:\n{body}"


def branches(depth):
    tests = (f"{' ' * level}if x > -{level}:" for level in range(depth))
    return task(*tests, f"{' ' * depth}for i in range(x): a[i] = await plus(1, x * x % 7)", "return a[0]")


def loops(depth):
    levels = "".join(
        f"def f{i}(x, a):\n    for _ in range(x):\n        f{i + 1}(x, a)\n" for i in range(depth)
    )
    return task("f0(x, a)", "return a[0]", before=f"{levels}def f{depth}(x, a):\n    a[0] = x * x + 1\n")


def held(words):
    names = [f"t{i}" for i in range(words // 64)]
    made = (f"{name} = va.local(int, 64); {name}[x] = 1" for name in names)
    return task(*made, "await va.yield_now()", f"return {' | '.join(f'{name}[x]' for name in names)}")


def local(length):
    return task(f"t = va.local(int, {length})", "t[-x] = 2", "return t[0] + t[-1]")


def unrolled(rounds, step):
    return task(f"for i in va.static_range({rounds}):", f"    {step}", "return x")


def doubling(depth, last="math.sin(x)"):
    levels = "".join(f"def f{i}(x): return f{i + 1}(f{i + 1}(x))\n" for i in range(depth))
    return task("return va.i32(f0(va.f32(x)))", before=f"{levels}def f{depth}(x): return {last}\n")


def display(length, item, ends="[]"):
    """Its last item is the first that is a float."""
    items = ", ".join(item.format(i=i) for i in range(length))
    return task(f"items = {ends[0]}{items} + 0.5{ends[1]}", "return int(sum(items) * 2)")


WITHIN = {
    "list": (display(200, "x + {i}"), 200 * 201 + 1),
    "set": (display(200, "x + {i}", "{}"), 200 * 201 + 1),
    "dict": (display(200, "x + {i}: x", "{}"), 200 * 201),
    "branches": (branches(56), 2),
    "loops": (loops(28), 2),
    "held": (held(4032), 1),
    "local": (local(2**18), 2),
    "constants": (unrolled(512, "x = await plus(i, x)"), 1 + sum(range(512))),
}
BEYOND = {
    "branches": (branches(65), "nested too deeply"),
    "loops": (loops(40), "nested too deeply"),
    "held": (held(4160), "more than 16384 bytes"),
    "local": (local(2**18 + 1), "at most 1048576 bytes"),
    "rounds": (unrolled(4097, "pass"), "at most 4096 rounds"),
    "nested rounds": (unrolled(4096, "for j in va.static_range(4096): pass"), "65536 rounds in all"),
    "constants": (unrolled(513, "x = await plus(i, x)"), "over 512 values"),
    "unrolled size": (unrolled(4096, "x = va.i32(math.sin(x))"), "inlined and its loops unrolled"),
    "endless size": (task(*["x = va.i32(math.sin(x))"] * 20_000, "return unknown"), "131072 operations"),
    "calls": (doubling(30, "x"), "65536 calls"),
    "items": (task("return len(tuple(0 for i in range(4096) for j in range(4096)))"), "65536 rounds in all"),
    "states": (task(*["x = await plus(1, x)"] * 20_000, "return unknown"), "over 4096 states"),
    "inlined size": (doubling(30), "inlined and its loops unrolled"),
}


@pytest.mark.parametrize("name", WITHIN)
def test_within_a_limit(name, tmp_path):
    source, expected = WITHIN[name]
    main = load(source, tmp_path / "within.py")
    assert va.run(main(1, np.zeros(1, np.int32)), device="simulator", subgroup_size=4) == expected


@pytest.mark.parametrize("name", BEYOND)
def test_beyond_a_limit(name, tmp_path, monkeypatch):
    if name == "inlined size":  # reaching the real limit again would only take longer
        monkeypatch.setattr(size, "MOST_OPERATIONS", 2000)
    source, message = BEYOND[name]
    with pytest.raises(va.CompileError, match=message):
        va.compile(load(source, tmp_path / "beyond.py"))


def test_a_driver_takes_a_long_unrolled_chain(tmp_path, needs_vulkan):
    main, expected = load(unrolled(1024, "x = va.i32(x * 3 + 1)"), tmp_path / "chain.py"), 1
    for _ in range(1024):
        expected = va.i32(expected * 3 + 1)
    assert va.run(main(1, np.zeros(1, np.int32))) == expected


def test_a_driver_takes_a_long_list(tmp_path, needs_vulkan):
    main = load(display(1000, "x + {i}"), tmp_path / "long.py")
    assert va.run(main(1, np.zeros(1, np.int32))) == 1000 * 1001 + 1

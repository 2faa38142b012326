"""Long code must not become deep code, and frames hold only what is live."""

import numpy as np
import pytest

import vkasync as va
from tests.random_programs.comparison import load

COUNT = 120  # nesting this deep would be refused


def lines(template, separator="\n    "):
    return separator.join(template.format(i=i) for i in range(COUNT))


LONG_BODIES = {
    "checks": lines("assert x != -1 - {i}") + "\n    return x",
    "returns": lines("if x == {i}: return {i}") + "\n    return -1",
    "elif": "y = -1\n    " + lines("if x == {i}: y = {i}", "\n    el") + "\n    return y",
    "match": "match x:\n     " + lines("case {i}: return {i}", "\n     ") + "\n    return -1",
    "continue": "for _ in range(x + 1):\n     "
    + lines("if x == {i}: continue", "\n     ")
    + "\n    return x",
    "or": "return (" + lines("(x == {i}) * ({i} + 1)", " or ") + ") - 1",
    "conditional": "return " + lines("{i} if x == {i}", " else ") + " else -1",
    "comparison": "return x * (" + lines("x + {i}", " < ") + ")",
    "sum": "return x" + " + x - x" * 600,
    "unrolled": f"for i in va.static_range({COUNT}):\n     if x == i: break\n    return i",
}


def task_source(name, body):
    return f"@va.task\nasync def {name}(x: int) -> int:\n    {body}\n"


def test_long_code_is_right(tmp_path):
    tasks = [task_source(f"long_{name}", body) for name, body in LONG_BODIES.items()]
    stores = [f"    out[{i}] = await long_{name}(x)" for i, name in enumerate(LONG_BODIES)]
    header = "@va.task\nasync def main(x: int, out: va.Array[int]) -> None:"
    main = load("\n".join(["import vkasync as va", *tasks, header, *stores]), tmp_path / "long.py")
    for x in (0, 13, 90, COUNT - 1):
        out = np.zeros(len(LONG_BODIES), np.int32)
        va.run(main(x, out), device="simulator", subgroup_size=4)  # a driver would take minutes
        assert dict(zip(LONG_BODIES, out.tolist(), strict=True)) == dict.fromkeys(LONG_BODIES, x)


DEEP_SOURCES = {
    "branches": task_source(
        "main", "".join(f"if x > {i}:\n    {' ' * (i + 1)}" for i in range(90)) + "x = 0\n    return x"
    ),
    "calls": "".join(f"\ndef g{i}(x): return g{i + 1}(x)" for i in range(400))
    + "\ndef g400(x): return x\n"
    + task_source("main", "return g0(x)"),
    "signs": task_source("main", "return " + "-" * 900 + "x"),
}


@pytest.mark.parametrize("name", DEEP_SOURCES)
def test_deep_code_is_refused(name, tmp_path):
    main = load("import vkasync as va\n" + DEEP_SOURCES[name], tmp_path / "deep.py")
    with pytest.raises(va.CompileError, match="nested too deeply"):
        va.compile(main)


@va.task
async def leaf(x: int) -> int:
    return x


@va.task
async def holder(x: int, wide: va.i64, a: va.Array[int]) -> int:
    constant, unread = 7, x * 3
    first = await leaf(unread)
    cells = va.local(int, 4)
    cells[x] = a[first]
    second = await leaf(first)
    third = await leaf(cells[second] + int(wide))
    return third + constant


def test_a_frame_holds_only_what_is_live_across_its_own_await():
    compiled = va.compile(holder)
    frames = [(set(state.saved), state.frame_bytes) for state in compiled.states if state.frame_bytes]
    assert frames == [({"x", "wide", "a"}, 28), ({"wide", "local"}, 28), (set(), 4)]
    assert compiled.frame_bytes == 28


def test_a_join_adds_one_slot_for_each_later_child():
    @va.task
    async def three(x: int) -> int:
        a, b, c = await va.join(leaf(x), leaf(x + 1), leaf(x + 2))
        return a + b + c

    assert va.compile(three).frame_bytes == 12

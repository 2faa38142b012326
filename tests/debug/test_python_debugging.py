"""Debuggers and coverage tools see a task on `device="python"` as they see any Python."""

import inspect
import os
import re
import subprocess
import sys

import pytest

import vkasync as va

SCRIPT = """\
import numpy as np, vkasync as va

def scaled(x):
    return x * 1000

@va.task
async def child(a: va.Array[int], n: int) -> int:
    breakpoint()
    big = scaled(n)
    return big + a[1]

@va.task
async def parent(a: va.Array[int]) -> int:
    label = 7
    return await child(a, 2_000_000)

print("result", va.run(parent(np.arange(3, dtype=np.int32)), device="python"))
"""


def test_a_session_in_pdb(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    first = ["next"] * (sys.version_info >= (3, 13))  # which stops in the line of the call
    commands = [*first, "p a", "up", "p label", "down", "step", "step", "step", "next", "p big", "big = 5"]
    session = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        input="\n".join([*commands, "a[1] = 10", "continue"]).replace("a[1] =", "!a[1] ="),
        env=os.environ | {"PYTHONPATH": os.getcwd(), "PYTHONBREAKPOINT": ""},
        capture_output=True,
        text=True,
        timeout=60,
    )
    stops = re.findall(r"> .*?(\w+\.py)\((\d+)\)(\w+)", session.stdout)[len(first) :]
    assert {file for file, _, _ in stops} == {"script.py"}, session.stdout
    assert [int(line) for _, line, _ in stops] == [9, 15, 9, 3, 4, 4, 10]
    for shown in ("array([0, 1, 2], dtype=int32)", "(Pdb) 7\n", "(Pdb) 2000000000\n", "result 15\n"):
        assert shown in session.stdout


@va.task
async def branchy(n: int) -> int:
    total = 0
    for i in range(n):
        if i > 5:
            total -= 1  # missed
        total += i
    try:
        total += await va.sum(branchy(0) for _ in range(n))
    except va.ChannelClosed:  # missed
        total = 0  # missed
    finally:  # no code
        total *= 2
    return total


def test_the_lines_that_run_are_the_tasks_own():
    source, first = inspect.getsourcelines(branchy)
    ran, before = set(), sys.gettrace()

    def note(frame, event, _):
        if event == "line" and frame.f_code.co_filename == __file__:
            ran.add(frame.f_lineno - first)
        return note

    with va.Executor("python") as ex:
        ex.run(branchy(0))
        sys.settrace(note)
        try:
            result = ex.run(branchy(3))
        finally:
            sys.settrace(before)
    assert result == 6
    assert ran == {index for index, line in enumerate(source) if index > 1 and "#" not in line}


def test_other_devices_refuse_a_breakpoint():
    @va.task
    async def stops() -> None:
        breakpoint()

    with pytest.raises(va.CompileError, match='device="python"'):
        va.compile(stops)

"""What the host sees when a run fails, and that the executor is none the worse for it."""

import gc
import sys
import traceback
import weakref
from pathlib import Path

import numpy as np
import pytest

import vkasync as va

FINE, RAISE, ASSERT, INDEX, DIVIDE, SHIFT, STOP, MEMORY, BAD_ARGUMENTS, SPIN, RUNAWAY = range(11)
CALL, JOIN, RANGE = range(3)


class TooDeep(Exception):
    def __init__(self, *, depth):
        super().__init__(f"depth {depth}")


def divide(a, b):
    return a // b


def halve_or_fail(how):
    return divide(14, 2 * (how != DIVIDE))


@va.task
async def runaway(n: int) -> int:
    return 1 + await runaway(n + 1)


@va.task
async def leaf(a: va.Array[int], how: int) -> int:
    a[0] = 1
    if how == RAISE:
        raise TooDeep(depth=len(a))
    assert how != ASSERT, f"how is {how}"
    if how == STOP:
        raise StopIteration(how)
    if how == MEMORY:
        raise MemoryError
    if how == BAD_ARGUMENTS:
        raise TooDeep(1, 2)
    while how == SPIN:
        pass
    if how == RUNAWAY:
        return await runaway(0)
    a[0] = a[len(a) * (how == INDEX)] << -(how == SHIFT)
    return halve_or_fail(how)


@va.task
async def descend(a: va.Array[int], how: int, depth: int = 0, route: int = CALL) -> int:
    """Gives 7 for FINE. At a fork, the branch with a negative depth ends at once."""
    if depth < 0:
        return 0
    if depth == 0:
        return await leaf(a, how)
    if route == CALL:
        return 0 + await descend(a, how, depth - 1, route)
    if route == JOIN:
        x, y = await va.join(descend(a, how, -1, route), descend(a, how, depth - 1, route))
        return x + y
    return await va.sum(descend(a, how, depth - 1 if i == 2 else -1, route) for i in range(4))


def cells(length=3):
    return np.zeros(length, np.int32)


@pytest.fixture(scope="module")
def simulated():
    with va.Executor("simulator", 4, memory=1 << 17, slice_ms=20) as executor:
        yield executor


@pytest.fixture(scope="module")
def vulkan(needs_vulkan):
    with va.Executor(0, memory=1 << 17, slice_ms=20) as executor:
        yield executor


@pytest.fixture(params=["simulated", "vulkan"])
def ex(request):
    return request.getfixturevalue(request.param)


def task_entries(error):
    entries = traceback.extract_tb(error.__traceback__)
    return [entry for entry in entries if entry.filename == __file__ and not entry.name.startswith("test_")]


FAILURES = {
    RAISE: (TooDeep, "depth 3"),
    ASSERT: (AssertionError, "how is 2"),
    INDEX: (IndexError, "3"),
    DIVIDE: (ZeroDivisionError, "by zero"),
    SHIFT: (ValueError, "negative shift count"),
    STOP: (RuntimeError, "coroutine raised StopIteration"),
    MEMORY: (MemoryError, "^$"),
    BAD_ARGUMENTS: (TypeError, "positional argument"),
    SPIN: (TimeoutError, "timeout=0.002 s"),
    RUNAWAY: (va.OutOfFrames, "memory=131072"),
}


def timeout_for(how):
    return 0.002 if how == SPIN else None


@pytest.mark.parametrize("how", FAILURES)
def test_a_failure_changes_nothing(ex, how):
    array, (error, message) = cells(), FAILURES[how]
    with pytest.raises(error, match=message) as caught:
        ex.run(descend(array, how, 3, JOIN), timeout_for(how))
    assert type(caught.value) is error and caught.value.__context__ is None
    assert not array.any() and ex.stats.live_frames == 0
    assert ex.run(descend(array, FINE, 20, RANGE)) == 7
    assert array[0] == 1 and ex.stats.live_frames == 0


@pytest.mark.parametrize("depth", [0, 2, 150])
@pytest.mark.parametrize(("route", "text"), [(CALL, "0 + await"), (JOIN, "va.join"), (RANGE, "va.sum")])
def test_the_traceback_goes_through_every_task_and_function(ex, depth, route, text):
    with pytest.raises(ZeroDivisionError) as caught:
        ex.run(descend(cells(), DIVIDE, depth, route))
    expected = [("descend", text)] * depth + [
        ("descend", "await leaf"),
        ("leaf", "halve_or_fail(how)"),
        ("halve_or_fail", "divide(14"),
        ("divide", "a // b"),
    ]
    entries = task_entries(caught.value)
    assert [entry.name for entry in entries] == [name for name, _ in expected]
    assert all(part in entry.line for entry, (_, part) in zip(entries, expected, strict=True))


def test_a_very_deep_traceback_keeps_the_innermost_frames(needs_vulkan):
    with va.Executor(0) as executor, pytest.raises(TooDeep) as caught:
        executor.run(descend(cells(), RAISE, 20_000))
    entries = task_entries(caught.value)
    assert 1000 <= len(entries) < 1200 and entries[-1].name == "leaf"


def test_a_traceback_prints_with_carets(simulated):
    with pytest.raises(ZeroDivisionError) as caught:
        simulated.run(descend(cells(), DIVIDE))
    place, source, carets, last = "".join(traceback.format_exception(caught.value)).splitlines()[-4:]
    assert place == f'  File "{__file__}", line {divide.__code__.co_firstlineno + 1}, in divide'
    assert (source, carets) == ("    return a // b", "           ~~^^~~")
    assert last.startswith("ZeroDivisionError")
    assert "return a // b" in str(caught.getrepr(showlocals=True))


@pytest.mark.parametrize("how", [FINE, *FAILURES])
def test_no_cycle_keeps_an_argument_alive(ex, how):
    ex.run(descend(cells(), FINE))
    array = cells()
    reference = weakref.ref(array)
    gc.disable()
    try:
        try:
            ex.run(descend(array, how), timeout_for(how))
        except Exception:
            pass
        del array
        assert reference() is None
    finally:
        gc.enable()


def resident_bytes():
    statm = Path("/proc/self/statm")
    return int(statm.read_text().split()[1]) * 4096 if statm.exists() else 0


def test_a_thousand_mixed_runs_leak_nothing(vulkan, monkeypatch):
    device = vulkan._connection.device
    allocate, live = device.allocate, set()

    def tracked(nbytes, **options):
        memory = allocate(nbytes, **options)
        live.add(memory)
        return memory

    def measure_after(runs):
        for n in range(runs):
            how = n // 2 % 11 if n % 2 else FINE
            array = cells(1 << 16) if n % 3 else vulkan.zeros(1 << 16, int)
            try:
                outcome = vulkan.run(descend(array, how, n % 5, n % 3), timeout_for(how))
            except Exception as error:
                outcome = type(error)
            assert outcome == (FAILURES[how][0] if how else 7)
            live.difference_update([memory for memory in live if not memory.is_live])
        gc.collect()
        return len(live), len(device._buffers.live), sys.getallocatedblocks(), resident_bytes()

    monkeypatch.setattr(device, "allocate", tracked)
    # The mix repeats every 330 runs, so both counts are taken at the same point in it.
    before, after = measure_after(71), measure_after(71 + 3 * 330)
    assert after[0] <= before[0] and after[1] <= before[1]
    assert after[2] - before[2] < 300
    assert after[3] - before[3] < 16 << 20

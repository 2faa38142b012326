"""`device="python"` gives what a device gives."""

import asyncio
import math
import threading
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.frontend import test_statements
from tests.random_programs.comparison import compare, load
from tests.random_programs.programs import generate


@pytest.fixture
def ex():
    with va.Executor("python") as executor:
        yield executor


def test_a_random_program_agrees_with_cpython(ex, tmp_path):
    program = generate(3, tasks=2)
    assert compare(ex, program, load(program.device_source, tmp_path / "program.py"))["returned"] >= 10


def test_the_statements_of_the_language(monkeypatch):
    monkeypatch.setenv("VKASYNC_DEVICE", "python")
    cases = test_statements.cases
    for which in range(len(cases.tasks)):
        cases.check(which)


class Money(NamedTuple):
    amount: float

    def __mul__(self, by):
        return Money(self.amount * by)

    @property
    def cents(self):
        return int(self.amount * 100)


def twice(x):
    return x + x


TABLE = tuple(n / 7 for n in range(12))


@va.task
async def tenth(i: int) -> float:
    return 0.1


@va.task
async def widths(n: int, x: float, wide: va.f64, out: va.Array[va.f64], small: va.Array[va.u8]) -> va.u32:
    total = 0
    total += n << 20
    total *= va.i64(5000)
    out[0], out[1], out[2] = total, twice(n << 20), twice(va.i64(n) << 20)
    out[3] = (0.1 if n > 0 else x) + wide
    out[4] = wide if n < 0 else 0.1
    out[5] = math.sin(x) ** 3 + TABLE[n % 12] + 1 / (x - x) * 0 if n < 0 else math.exp(x) / 3 + TABLE[n % 12]
    out[6] = (Money(x) * 3 * 0.1).cents
    out[7] = await va.sum(tenth(i) for i in range(7))
    for item in (n, x, va.u32(n)):
        out[8] += -item * 65537
    match x:
        case 0.1:
            out[9] = 1 < x * 20 <= 2.0
    seen = 0
    try:
        if n < 0:
            return 0
        seen = 1
    finally:
        out[10] = twice(seen)
    out[11] = (n < 0 and wide) or ((n > 0 and 0.1) or x)
    small[n % 2] += n & 255
    return va.u32(0) - va.u32(n)


@pytest.mark.parametrize("n", [2000, -3])
def test_numbers_have_the_simulators_bits(n):
    outcomes = []
    for device in ("python", "simulator"):
        out, small = np.zeros(12), np.full(2, 200, np.uint8)
        result = va.run(widths(n, 0.1, 1e-3, out, small), device=device, subgroup_size=4)
        outcomes.append((result, list(map(repr, out)), small.tolist()))
    assert outcomes[0] == outcomes[1]


@va.task
async def descend(a: va.Array[int], depth: int) -> int:
    if depth == 0:
        a[0] = 1
        return a[len(a)]
    try:
        return await descend(a, depth - 1)
    finally:
        print("cleaning up")


def test_a_failure_has_every_frame_and_changes_nothing(ex, capsys):
    a = np.zeros(3, np.int32)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3") as caught:
        ex.run(descend(a, 2000))
    frames = [frame for frame in traceback.extract_tb(caught.tb) if frame.name == "descend"]
    assert (len(frames), frames[-1].line) == (1000, "return a[len(a)]")
    assert not a.any()
    assert capsys.readouterr().out == "cleaning up\n" * 2000


def spin(flag):
    while va.atomic_load(flag, 0) == 0:
        pass


@va.task
async def spinner(flag: va.Array[int]) -> None:
    spin(flag)


@va.task
async def holder(lock: va.Lock, log: va.Channel[int], never: va.Channel[int]) -> None:
    try:
        async with lock:
            await never.recv()
    finally:
        await log.send(7)


@va.task
async def note(log: va.Channel[int], item: int) -> None:
    await log.send(item)


@va.task
async def coordinate(flag: va.Array[int], stuck: bool) -> tuple[int, int, bool]:
    lock, log, never = va.Lock(), va.Channel[int](8), va.Channel[int]()
    if stuck:
        await va.each(holder(lock, log, never) for _ in range(3))
    winner, _ = await va.select(spinner(flag), holder(lock, log, never), va.sleep(0.001))
    async with va.TaskGroup() as group:
        for k in range(1, 3):
            group.spawn(va.each(note(log, k * i) for i in range(1, 2)))
    log.close()
    digits = 0
    async for item in log:
        digits = 10 * digits + item
    return winner, digits, lock.locked()


def test_cancellation_and_deadlock(ex):
    assert ex.run(coordinate(np.zeros(1, np.int32), False)) == (2, 712, False)
    with pytest.raises(
        va.Deadlock, match=r"2 tasks in holder wait for a lock\n +async with lock:\n.* an item"
    ):
        ex.run(coordinate(np.zeros(1, np.int32), True))


def test_endless_loops_can_be_ended(ex):
    flag = ex.zeros(1, int)
    with pytest.raises(TimeoutError):
        ex.run(spinner(flag), timeout=0.01)
    doomed = ex.submit(spinner(flag))
    assert doomed.cancel()
    waiting = ex.submit(spinner(flag))
    with pytest.raises(TimeoutError):
        waiting.result(0.01)
    flag[0] = 1
    assert waiting.result(10) is None


@va.task
async def raise_flag(flag: va.Array[int]) -> None:
    flag[0] = 1


def test_a_plain_loop_lets_other_submissions_run(ex):
    flag = ex.zeros(1, int)
    waiting = ex.submit(spinner(flag))
    with pytest.raises(TimeoutError):
        waiting.result(0.01)
    assert ex.submit(raise_flag(flag)).result(10) is waiting.result(10) is None


@va.host
async def look_up(key: int, notes: va.Array[int]) -> float:
    await asyncio.sleep(0)
    notes[key] = 1
    return {0: 0.1, 1: 2}[key]


@va.task
async def serve(keys: va.Channel[int], answers: va.Channel[float], notes: va.Array[int]) -> None:
    async for key in keys:
        await answers.send(await look_up(key, notes))
    answers.close()


def test_host_functions_and_channels(ex):
    keys, answers, notes = ex.channel(int), ex.channel(float, 4), np.zeros(3, np.int32)
    future = ex.submit(serve(keys, answers, notes))
    threading.Thread(target=lambda: (keys.put(0), keys.put(1), keys.close()), daemon=True).start()
    assert list(answers) == [float(np.float32(0.1)), 2.0]
    assert (future.result(10), notes.tolist()) == (None, [1, 1, 0])

    keys, answers = ex.channel(int, 1), ex.channel(float)
    keys.put(2)
    with pytest.raises(TimeoutError):
        keys.put(2, timeout=0)
    ex.submit(serve(keys, answers, notes))
    with pytest.raises(KeyError):
        answers.get(10)


@va.task
async def mark(i: int, marks: va.Array[int]) -> int:
    marks[i] = 12 // i
    return -i


def test_map(ex):
    marks = np.zeros(4, np.int32)
    assert (ex.map(mark, [1, 3], marks=marks), marks.tolist()) == ([-1, -3], [0, 12, 0, 4])
    with pytest.raises(ZeroDivisionError, match="In item 1 of the map"):
        ex.map(mark, [2, 0], marks=marks)
    assert (marks[2], ex.stats.tasks) == (0, 4)


def test_a_callback_may_wait_and_closing_fails_what_is_open(ex):
    marks, got, called = ex.zeros(4, int), [], threading.Event()
    endless = ex.submit(spinner(marks))
    with ex._connection.turn():  # so that it has not ended yet
        first = ex.submit(mark(1, marks))
        first.add_done_callback(lambda _: (got.append(ex.submit(mark(2, marks)).result(10)), called.set()))
    assert called.wait(20)
    assert got == [-2]
    ex.close()
    assert isinstance(endless.exception(0), va.DeviceError)


def test_what_is_refused(ex):
    @va.task
    async def mixes(n: int) -> int:
        return n + va.u32(n)

    @va.task(scope="subgroup")
    async def lanes() -> int:
        return va.subgroup.sum(1)

    @va.task
    async def uses_freed() -> int:
        a = va.alloc(int, 2)
        va.free(a)
        return a[0]

    with pytest.raises(va.CompileError) as here:
        ex.run(mixes(1))
    with pytest.raises(va.CompileError) as there:
        va.compile(mixes)
    assert str(here.value) == str(there.value)
    with pytest.raises(va.DeviceError, match=r'subgroup task `lanes`; use device="simulator"'):
        ex.run(lanes())
    with pytest.raises(ValueError, match=r"given to va\.free"):
        ex.run(uses_freed())
    with pytest.raises(va.OutOfFrames, match="memory=4096"):
        va.run(descend(np.zeros(1, np.int32), -1), device="python", memory=4096)
    with pytest.raises(va.DeviceError, match="no workers to trace"):
        va.Executor("python", trace="run.json")


async def repeated(n: int) -> int:
    table = [[0] * (n + 1) for _ in range(n + 2)]
    return len(table[-1]) + 10 * len((2 * n - 1) * [1, 2]) + len([1] * -n)


async def sought(n: int) -> tuple[bool, bool, bool, bool, bool, bool, bool, bool, bool]:
    items, by_key = [4, -3, 1], {4: 2}
    return (
        n + 1 in items,
        -n in items,
        abs(n - 4) not in items,
        0 < n + 1 in items,
        n + 1 in by_key,
        n - 1 in by_key.values(),
        n * 3 in {n, 9} | {1},
        n + 1 in range(5),
        n + 94 in b"abc",
    )


@pytest.mark.parametrize("function", [repeated, sought])
def test_arithmetic_beside_a_container_is_computed(ex, function):
    assert ex.run(va.task(function)(3)) == asyncio.run(function(3))

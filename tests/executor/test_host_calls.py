"""`@va.host`, `print` and host channels."""

import asyncio
import enum
import sys
import threading
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.executor.soak import HANG_SECONDS, relay

PLAIN, LOCAL, CROWD, WAITING, RACE, RAISE, WRONG = range(7)
seen = []
crowd, nap_ended = threading.Barrier(6), threading.Event()


class Point(NamedTuple):
    x: va.i64
    y: float


class Colour(enum.Enum):
    RED = "red"


@va.host
def visit(how: int, cells: va.Array[int], point: Point, *, step: int = 2) -> Point:
    if how == RAISE:
        raise LookupError(point)
    if how == CROWD:
        crowd.wait(HANG_SECONDS)
    cells += step
    return "no point" if how == WRONG else Point(point.x << 32, point.y + len(cells))


@va.host
async def nap(seconds: float) -> int:
    seen.append(asyncio.get_running_loop())
    try:
        await asyncio.sleep(seconds)
    finally:
        nap_ended.set()
    return 7


@va.task
async def guest(how: int, cells: va.Array[int]) -> Point:
    return await visit(how, cells, Point(3, 0.5))


@va.task
async def first_field(how: int, cells: va.Array[int]) -> int:
    return int((await guest(how, cells)).y)


@va.task
async def caller(how: int, cells: va.Array[int]) -> int:
    if how == LOCAL:
        own = va.local(int, 3)
        own[1] = 5
        await guest(how, own)
        return own[0] + own[1]
    if how == WAITING:
        return await nap(cells[0])
    return await va.sum(first_field(how, cells[i : i + 1]) for i in range(len(cells)))


@va.task
async def race(seconds: float, patience: float) -> tuple[int, int]:
    return await va.select(nap(seconds), va.sleep(patience))


def shout(n):
    print(f"{n:03d}!", Colour.RED, sep="|", end="\n\n", file=sys.stderr)


@va.task
async def talk(lines: int, divisor: int) -> None:
    for i in range(lines):
        print(i, i > 0, Point(i, 1.5))
    shout(lines)
    print(1 // divisor)


@va.task
async def take(source: va.Channel[int], count: int) -> int:
    total = 0
    for _ in range(count):
        total += await source.recv()
    return total


@va.task
async def both_ways(channel: va.Channel[int]) -> None:
    await channel.send(await channel.recv())


@pytest.fixture(scope="module")
def ex():
    with va.Executor("simulator", 4) as executor:
        yield executor


def test_structs_and_views_go_to_the_host_and_changes_come_back(ex):
    cells = np.arange(9, dtype=np.int32)
    assert ex.run(caller(PLAIN, cells[::2])) == 5
    assert cells.tolist() == [2, 1, 4, 3, 6, 5, 8, 7, 10]
    assert ex.run(caller(LOCAL, cells)) == 9 and ex.stats.live_frames == 0
    assert visit(PLAIN, cells[:1], Point(1, 0.0), step=1) == (1 << 32, 1.0)


def test_many_calls_are_in_flight_at_once(ex):
    assert ex.run(caller(CROWD, ex.zeros(crowd.parties, int))) == crowd.parties


def test_an_exception_has_the_tasks_frames_and_then_the_hosts(ex):
    cells = np.zeros(2, np.int32)
    error = ex.submit(caller(RAISE, cells)).exception()
    names = [each.name for each in traceback.extract_tb(error.__traceback__)]
    assert names == ["caller", "first_field", "guest", "visit"] and error.args == (Point(3, 0.5),)
    with pytest.raises(TypeError, match=r"the result of visit\(\) must be a Point"):
        ex.run(caller(WRONG, cells))
    assert not cells.any()


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_a_stop_iteration_is_a_runtime_error_as_from_any_coroutine(device):
    @va.host
    def pull() -> int:
        return next(iter(()))

    @va.task
    async def careful() -> int:
        try:
            return await pull()
        except StopIteration:
            return -1

    with va.Executor(device, 4) as executor, pytest.raises(RuntimeError) as caught:
        executor.run(careful())
    assert isinstance(caught.value.__cause__, StopIteration)


def test_a_coroutine_runs_on_the_submitting_loop_unless_that_is_blocked(ex, monkeypatch):
    async def main(blocks):
        future = ex.submit(caller(WAITING, np.zeros(1, np.int32)))
        return future.result(HANG_SECONDS) if blocks else await future, seen[-1] is asyncio.get_running_loop()

    assert asyncio.run(main(blocks=True)) == (7, False)
    monkeypatch.setattr("vkasync.executor.host_calls._LOOP_PATIENCE", HANG_SECONDS)
    assert asyncio.run(main(blocks=False)) == (7, True)


def test_a_timeout_cancels_the_coroutine(ex):
    assert ex.run(caller(WAITING, np.zeros(1, np.int32))) == 7
    nap_ended.clear()
    with pytest.raises(TimeoutError):
        ex.run(caller(WAITING, np.array([1000], np.int32)), timeout=0.3)
    assert nap_ended.wait(HANG_SECONDS)


def test_a_call_that_loses_a_select_is_cancelled(ex):
    assert ex.run(race(1000.0, 0.05)) == (1, 0)
    assert ex.run(race(0.0, 1000.0)) == (0, 7) and ex.stats.live_frames == 0


def test_print_drops_nothing_and_stops_at_a_fault(ex, capsys):
    lines = 600  # more than the simulator's outbox holds
    with pytest.raises(ZeroDivisionError):
        ex.run(talk(lines, 0))
    out, err = capsys.readouterr()
    assert out == "".join(f"{i} {i > 0} Point(x={i}, y=1.5)\n" for i in range(lines))
    assert err == "600!|Colour.RED\n\n"


@pytest.mark.parametrize("capacity", [0, 3])
def test_a_stream_goes_through_tasks_with_back_pressure(ex, capacity):
    source, sink = ex.channel(int, capacity), ex.channel(int, capacity)
    future, sent = ex.submit(relay(source, sink)), 0
    source.put(0, HANG_SECONDS)
    with pytest.raises(TimeoutError):
        for sent in range(1, 100):
            source.put(sent, timeout=0.2)
    assert sent <= 2 * capacity + 2
    source.close()
    assert list(sink) == [2 * n for n in range(sent)] and future.result(HANG_SECONDS) is None
    for use in (sink.get, lambda: source.put(1)):
        with pytest.raises(va.ChannelClosed):
            use()


def test_closing_the_hosts_end_stops_the_sender(ex):
    source, sink = ex.channel(int, 1), ex.channel(int)
    future = ex.submit(relay(source, sink))
    source.put(1)
    sink.close()
    assert isinstance(future.exception(HANG_SECONDS), va.ChannelClosed)


def test_a_failure_reaches_whoever_waits_on_the_channel(ex):
    source, sink = ex.channel(int, 2), ex.channel(int, 2)
    ex.submit(relay(source, sink))
    source.put(-1)
    with pytest.raises(LookupError):
        sink.get(HANG_SECONDS)


def test_items_that_no_task_took_stay_in_the_channel(ex):
    source = ex.channel(int, 10)
    for n in range(10):
        source.put(n)
    assert ex.run(take(source, 3)) == 3
    source.close()
    assert sum(ex.map(take, [source] * 2, [2, 5])) == sum(range(3, 10))
    assert not list(source) and ex.stats.live_frames == 0


def test_misuse_is_refused(ex):
    @va.host
    def untyped(n) -> int:
        return n

    @va.task
    async def misuse(how: va.Const[int], cells: va.Array[int]) -> None:
        if how == 0:
            await untyped(1)
        elif how == 1:
            print(cells)
        else:
            await nap(1.0, 2.0)

    for how, message in enumerate(
        ["`n` of the host function `untyped` has no type", "cannot show an array", "too many"]
    ):
        with pytest.raises(va.CompileError, match=message):
            ex.run(misuse(how, np.zeros(1, np.int32)))
    with pytest.raises(va.CompileError, match="both send to and receive from"):
        ex.run(both_ways(ex.channel(int)))
    for use, error, message in [
        (lambda: ex.run(take(ex.channel(float), 1)), TypeError, "not a channel of"),
        (lambda: ex.run(relay(ex.channel(int), 5)), TypeError, "`sink`.*ex.channel"),
        (lambda: ex.channel(va.Array[int]), TypeError, "carries numbers"),
        (lambda: ex.channel(complex), TypeError, "type of its items"),
        (lambda: ex.channel(int, -1), ValueError, "capacity"),
        (lambda: ex.channel(int, 1).put(2**31), OverflowError, "the item"),
        (lambda: ex.channel(int).get(timeout=0), TimeoutError, "no item"),
        (lambda: va.host(print), TypeError, "@va.host goes on"),
    ]:
        with pytest.raises(error, match=message):
            use()

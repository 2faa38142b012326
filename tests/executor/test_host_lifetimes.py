"""What a host call keeps alive, and what becomes of it when its event loop stops."""

import asyncio
import gc
import threading
import traceback
import weakref

import pytest

import vkasync as va
from tests.executor.soak import HANG_SECONDS
from vkasync.executor.dispatching.completion import Completion
from vkasync.executor.failures import forget_variables

lent, begun = [], threading.Event()


@va.host
def mark(cells: va.Array[int], fails: bool) -> int:
    """Gives the number of earlier calls whose arrays are still alive."""
    alive = sum(each() is not None for each in lent)
    lent.append(weakref.ref(cells.base))
    cells[0] += 1
    if fails:
        try:
            raise ValueError
        except ValueError as error:
            raise KeyError from error
    return alive


@va.task
async def marking(calls: int, fails: bool) -> tuple[int, int]:
    cells = va.alloc(int, 2)
    for _ in range(calls):
        try:
            await mark(cells, fails)
        except KeyError:
            pass
    return await mark(cells, False), cells[0]


@va.host
async def slow() -> int:
    begun.set()
    while begun.is_set():
        await asyncio.sleep(0.001)
    return 7


@va.task
async def waiting() -> int:
    return await slow()


@va.task
async def chatter(lines: int) -> None:
    for line in range(lines):
        print(line)


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        executor.prepare(marking, waiting)
        yield executor


@pytest.mark.parametrize(("fails", "most"), [(False, 1), (True, 9)])
def test_a_calls_arrays_go_back_and_are_freed_without_the_cycle_collector(ex, fails, most):
    lent.clear()
    gc.disable()
    try:
        alive, count = ex.run(marking(30, fails))
    finally:
        gc.enable()
    assert count == 31 and alive <= most


@pytest.fixture
def stopped(ex, monkeypatch):
    """A future whose host call has begun on a loop, and that loop, which no longer runs."""

    async def start():
        future = ex.submit(waiting())
        while not begun.is_set():
            await asyncio.sleep(0.001)
        return [future]

    begun.clear()
    loop = asyncio.new_event_loop()
    with monkeypatch.context() as patch:
        patch.setattr("vkasync.executor.host_calls._LOOP_PATIENCE", HANG_SECONDS)
        patch.setattr("vkasync.executor.host_calls._WATCH_SECONDS", 0.01)
        yield *loop.run_until_complete(start()), loop
    loop.close()


def test_a_wait_that_keeps_the_loop_from_running_raises_and_loses_nothing(stopped, monkeypatch):
    future, loop = stopped
    monkeypatch.setattr("vkasync.executor.submission._SECONDS_FOR_A_BLOCKED_LOOP", 1)
    with pytest.raises(RuntimeError, match="await the future"):
        future.result()
    begun.clear()
    assert loop.run_until_complete(asyncio.wrap_future(future, loop=loop)) == 7


def test_a_call_fails_when_its_loop_is_closed(stopped):
    future, loop = stopped
    loop.close()
    with pytest.raises(RuntimeError, match="loop was closed"):
        future.result(HANG_SECONDS)


def test_a_dispatch_prints_only_so_much_before_others_get_a_turn(needs_vulkan, monkeypatch, capsys):
    posted, complete = [], Completion.complete
    monkeypatch.setattr(
        Completion, "complete", lambda self, each: posted.append(each.mailbox.unread) or complete(self, each)
    )
    with va.Executor(0) as ex:
        ex.run(chatter(10_000))
    assert capsys.readouterr().out.split() == [str(line) for line in range(10_000)]
    assert 0 < max(posted) < 10_000


def test_forgetting_an_exceptions_variables_keeps_its_places_and_closes_no_generator():
    def catcher():
        try:
            {}[0]
        except KeyError as error:
            yield error
        yield "alive"

    error = next(generator := catcher())
    before = traceback.format_tb(error.__traceback__)
    forget_variables(error)
    assert traceback.format_tb(error.__traceback__) == before
    assert not error.__traceback__.tb_frame.f_locals and next(generator) == "alive"

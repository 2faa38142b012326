"""Futures' callbacks, event loops, and submissions that are translated in the background."""

import asyncio
import concurrent.futures
import gc
import io
import itertools
import sys
import threading
import time
import weakref
from unittest.mock import Mock

import numpy as np
import pytest

import vkasync as va
from tests.executor.soak import HANG_SECONDS
from vkasync.executor.dispatching import backend
from vkasync.executor.submission import Submission
from vkasync.executor.threads import ThreadPool
from vkasync.executor.transfers import Transfers

gate = threading.Event()
stdout = io.StringIO()  # it outlives its test: CPython 3.11 crashes if `print` loses its file midway


@va.host
def pass_gate() -> None:
    gate.wait(HANG_SECONDS)


@va.task
async def gated(n: int) -> int:
    await pass_gate()
    return n


@va.task
async def announce() -> None:
    print("here")
    await pass_gate()


@va.task
async def successor(n: int) -> int:
    return n + 1


@va.task
async def store(cells: va.Array[int], n: int) -> int:
    cells[0] = n
    return n


@va.task
async def send(channel: va.Channel[int], n: int) -> None:
    await channel.send(n)


@pytest.fixture
def ex(request):
    gate.clear()
    with va.Executor(getattr(request, "param", "simulator"), 4, memory=1 << 16) as executor:
        yield executor
        gate.set()


@pytest.fixture
def translating(monkeypatch):
    """Holds up every translation until it is set."""
    link, may_go_on = backend.link_once, threading.Event()
    monkeypatch.setattr(backend, "link_once", lambda *given: may_go_on.wait(HANG_SECONDS) and link(*given))
    yield may_go_on
    may_go_on.set()


on_both_kinds = pytest.mark.parametrize("ex", ["simulator", "python"], indirect=True)


def in_callback(future, action):
    outcome = concurrent.futures.Future()
    future.add_done_callback(lambda _: outcome.set_result(action()))
    return outcome


def from_a_coroutine(action):
    async def main():
        return action()

    return asyncio.run(main())


def by_result(ex):
    return ex.submit(successor(6)).result(HANG_SECONDS)


def by_wait(ex):
    (done,) = concurrent.futures.wait([ex.submit(successor(6))], HANG_SECONDS).done
    return done.result()


def by_channel(ex):
    channel = ex.channel(int, 1)
    ex.submit(send(channel, 7))
    return channel.get(HANG_SECONDS)


def by_coroutine(ex):
    async def main():
        return await asyncio.wait_for(ex.submit(successor(6)), HANG_SECONDS)

    return asyncio.run(main())


@on_both_kinds
@pytest.mark.parametrize("waits", [by_result, by_wait, by_channel, by_coroutine])
def test_a_callback_may_wait_for_the_device_in_any_way(ex, waits):
    outcome = in_callback(ex.submit(gated(0)), lambda: waits(ex))
    gate.set()
    assert outcome.result(HANG_SECONDS) == 7


def test_a_callback_added_while_results_are_copied_may_wait_too(ex, monkeypatch):
    download, outcomes = Transfers.copy_back, []

    def add_callback_first(transfers):
        if not outcomes:
            outcomes.append(in_callback(futures[0], lambda: [each.result(HANG_SECONDS) for each in futures]))
        download(transfers)

    monkeypatch.setattr(Transfers, "copy_back", add_callback_first)
    with ex._connection.turn():  # so that they end together
        futures = [ex.submit(store(np.zeros(1, np.int32), n)) for n in range(3)]
    assert not concurrent.futures.wait(futures, HANG_SECONDS).not_done
    assert outcomes[0].result(HANG_SECONDS) == [0, 1, 2]


@on_both_kinds
def test_closing_runs_the_callbacks_before_it_returns(ex):
    channel = ex.channel(int)
    first = ex.submit(gated(0))
    first.add_done_callback(lambda _: channel.get())  # until the close reaches the channel
    outcome = in_callback(ex.submit(gated(1)), lambda: first.exception(0))
    ex.close()
    assert isinstance(outcome.result(0), va.DeviceError)


@on_both_kinds
def test_a_callback_may_close_the_executor(ex):
    outcome = in_callback(ex.submit(gated(0)), ex.close)
    gate.set()
    assert outcome.result(HANG_SECONDS) is None
    with pytest.raises(va.DeviceError, match="closed"):
        ex.submit(successor(1))


@on_both_kinds
def test_callbacks_that_close_the_executor_do_not_nest(ex):
    were_alone, running = [], threading.Lock()

    def close(_):
        were_alone.append(running.acquire(blocking=False))
        ex.close()
        if were_alone[-1]:
            running.release()

    for n in range(5):
        ex.submit(gated(n)).add_done_callback(close)
    gate.set()
    ex.close()
    assert were_alone == [True] * 5


def test_a_close_that_interrupts_a_use_of_the_device_does_not_wait_for_callbacks(ex):
    has_begun, has_closed = threading.Event(), threading.Event()
    outcome = in_callback(ex.submit(gated(0)), lambda: has_begun.set() or has_closed.wait(HANG_SECONDS))
    gate.set()
    assert has_begun.wait(HANG_SECONDS)
    with ex._backend._driving:
        ex.close()
    has_closed.set()
    assert outcome.result(HANG_SECONDS)


def test_a_close_that_interrupts_a_copy_does_not_wait_for_the_driver(ex):
    ex.prepare(gated)
    with ex._connection.turn():
        future = ex.submit(gated(0))
        while ex._backend._driver is None:
            time.sleep(0.001)
        with pytest.raises(va.DeviceError, match="signal handler"):
            ex.close()
    assert isinstance(future.exception(HANG_SECONDS), va.DeviceError)


@on_both_kinds
def test_the_file_that_a_task_prints_to_may_close_the_executor(ex, monkeypatch):
    monkeypatch.setattr(stdout, "write", lambda _: ex.close())
    monkeypatch.setattr(sys, "stdout", stdout)
    assert isinstance(ex.submit(announce()).exception(HANG_SECONDS), va.DeviceError)


def test_a_submission_that_ends_during_a_close_does_not_reopen_its_channel(ex):
    channel = ex.channel(int)
    channel._attach()
    ex.close()
    channel._detach(None)
    with pytest.raises(va.DeviceError, match="closed"):
        channel.get(1)


def test_an_awaited_future_does_not_keep_its_loop():
    async def main():
        future = ex.submit(successor(1))
        return future, await future, weakref.ref(asyncio.get_running_loop())

    with va.Executor("python") as ex:
        future, result, loop = asyncio.run(main())
    deadline = time.monotonic() + HANG_SECONDS
    while loop() and time.monotonic() < deadline:  # the thread that woke the loop may still be doing so
        gc.collect()
    assert future.result() == result == 2 and loop() is None


@on_both_kinds
def test_asyncio_wait_takes_futures(ex):
    async def main():
        slow, quick = ex.submit(gated(1)), ex.submit(successor(1))
        assert await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED) == ({quick}, {slow})
        assert not slow._on_loops
        gate.set()
        return await asyncio.wait([slow, quick], timeout=HANG_SECONDS) == ({slow, quick}, set())

    assert asyncio.run(asyncio.wait_for(main(), HANG_SECONDS), debug=True)  # which checks the threads


def test_a_removed_callback_is_not_called(ex):
    future, called = ex.submit(gated(0)), []
    future.add_done_callback(called.append)
    future.add_done_callback(called.append)
    outcome = in_callback(future, lambda: list(called))
    assert future.remove_done_callback(called.append) == 2
    gate.set()
    assert outcome.result(HANG_SECONDS) == []


def test_a_new_task_is_translated_away_from_the_event_loop(ex, translating):
    async def main():
        cancelled, wrong, right = (ex.submit(successor(n)) for n in (1, 2**31, 1))
        assert cancelled.cancel() and not right.done()
        translating.set()
        return await asyncio.gather(wrong, right, return_exceptions=True)

    error, result = asyncio.run(main())
    assert isinstance(error, OverflowError) and result == 2 and ex.stats.tasks == 1


@pytest.mark.parametrize("first", [1, 2**31], ids=["runs", "is refused"])
def test_a_callback_may_wait_for_a_translation(ex, translating, first):
    one, other = from_a_coroutine(lambda: (ex.submit(successor(first)), ex.submit(gated(5))))
    outcome = in_callback(one, lambda: other.result(HANG_SECONDS))
    gate.set()
    translating.set()
    assert outcome.result(HANG_SECONDS) == 5


def test_closing_fails_what_is_being_translated(ex, translating):
    futures = from_a_coroutine(lambda: [ex.submit(successor(n)) for n in range(2)])
    outcome = in_callback(futures[1], lambda: "called")
    ex.close()
    assert all(isinstance(each.exception(0), va.DeviceError) for each in futures)
    assert outcome.result(0) == "called"


def test_a_translation_may_raise_anything(ex):
    class Settings:
        @property
        def size(self):
            sys.exit("no size is set")

    settings = Settings()

    @va.task
    async def configured() -> int:
        return settings.size

    exits, later = from_a_coroutine(lambda: (ex.submit(configured()), ex.submit(successor(1))))
    assert isinstance(exits.exception(HANG_SECONDS), SystemExit) and later.result(HANG_SECONDS) == 2


def test_a_helper_outlives_work_that_raises(capsys):
    helpers, ran = ThreadPool(most_threads=1), threading.Event()
    helpers.run(lambda: sys.exit("gone"))
    helpers.run(ran.set)
    assert ran.wait(HANG_SECONDS) and "gone" in capsys.readouterr().err


def test_a_submission_may_end_before_it_has_a_future(needs_vulkan, monkeypatch):
    send, ended = backend.DeviceBackend.send_at_once, []

    def send_and_let_it_end(self, *arguments):
        if (submission := send(self, *arguments)) is not None:
            while not submission.has_ended:
                self._drive(None, may_block=True)
            ended.append(submission)
        return submission

    monkeypatch.setattr(backend.DeviceBackend, "send_at_once", send_and_let_it_end)
    with va.Executor(0, resident=True) as ex:
        if not ex.resident:
            pytest.skip("only a device that the host can reach is sent to at once")
        for n in range(20):
            future = ex.submit(successor(n))
            assert future.result(HANG_SECONDS) == n + 1 and future.done()
    assert ended


@pytest.mark.parametrize("cancels", [True, False])
def test_a_result_that_arrives_at_any_line_of_a_cancel_or_failure(cancels):
    error, outcomes = KeyError(), set()
    for line in range(20):
        submission = Submission(successor(41), Mock())
        submission.loaded = Mock(**{"codec.decode.return_value": 42})
        future, lines = submission.make_future(Mock()), itertools.count()

        def switch_threads(frame, event, argument, submission=submission, lines=lines, line=line):
            if event == "line" and next(lines) == line:
                submission.succeed(b"", ())
                submission.end()
            return switch_threads

        before = sys.gettrace()
        sys.settrace(switch_threads)
        try:
            was_in_time = submission.cancel() if cancels else submission.fail(error)
        finally:
            sys.settrace(before)
        if future.done():
            assert future.cancelled() == bool(was_in_time)
            outcomes.add("cancelled" if future.cancelled() else future.exception() or future.result())
    assert outcomes == {42, "cancelled" if cancels else error}

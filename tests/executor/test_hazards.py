"""The runtime neither hangs nor loses anything, whichever backend stands behind it."""

import threading
import time

import pytest

import vkasync as va
from tests.executor import hazards
from tests.executor.hazards import HANG_SECONDS, HAZARDS, NEST, RECEIVE, SEND, cells, on_host, stream, talk
from vkasync.executor import threads


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4, memory=1 << 18) as executor:
        yield executor


@pytest.fixture
def few_threads(monkeypatch):
    monkeypatch.setattr(threads, "_HOST_THREADS", 2)
    threads.host_pools.clear()
    yield
    threads.host_pools.clear()


@pytest.mark.parametrize("hazard", HAZARDS)
def test_hazard(ex, hazard):
    hazard(ex)


def test_nested_host_calls_need_no_thread_of_their_callers(ex, few_threads, monkeypatch):
    monkeypatch.setattr(threads, "_STALL_SECONDS", 10 * HANG_SECONDS)
    hazards.nested_host_calls_find_threads(ex)


def test_host_calls_that_wait_for_each_other_get_more_threads(ex, few_threads, monkeypatch):
    monkeypatch.setattr(threads, "_STALL_SECONDS", 0.02)
    crowd = threading.Barrier(5)
    with on_host(lambda *_: crowd.wait(HANG_SECONDS)) as key:
        assert ex.run(talk(NEST, key, 5, cells())) == sum(range(5))


def test_nothing_is_dispatched_while_tasks_wait_for_the_host(ex):
    source = ex.channel(int)
    future, gate = hazards.start_gated(ex, RECEIVE, source, ex.channel(int))
    gate[0] = 1

    def is_quiet():
        before = ex.stats.dispatches
        time.sleep(0.1)
        return ex.stats.dispatches == before

    hazards.wait_until(is_quiet)
    source.put(3)
    assert future.result(HANG_SECONDS) == 3


def test_a_get_that_has_timed_out_is_no_receiver(ex):
    sink = ex.channel(int)
    future, gate = hazards.start_gated(ex, SEND, ex.channel(int), sink)
    with pytest.raises(TimeoutError):
        sink.get(0.2)
    hazards.wait_until(lambda: not any(each._promised for each in list(sink._asking)))
    gate[0] = 1
    with pytest.raises(TimeoutError):
        future.result(0.3)
    assert sink.get(HANG_SECONDS) == future.result(HANG_SECONDS) == 5


def test_prepare_leaves_nothing_to_compile_and_runs_nothing(ex, monkeypatch):
    with va.Executor(ex.device.name, 4) as fresh:
        fresh.prepare(stream, hazards.mark(cells(), 0, 1))
        assert fresh.stats.tasks == 0
        monkeypatch.setattr(fresh._intake.programs, "_translate", None)
        monkeypatch.setattr(fresh._intake, "_defer", None)
        sink = fresh.channel(int, 1)
        assert (
            fresh.submit(stream(SEND, fresh.channel(int), sink, hazards.open_gate())).result() == sink.get()
        )
        assert fresh.submit(hazards.mark(cells(), 0, 1)).result().tolist() == [0]
        with pytest.raises(TypeError, match=r"ex\.prepare\(mark\(\.\.\.\)\)"):
            fresh.prepare(hazards.mark)

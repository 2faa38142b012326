"""Options, statistics, threads, `va.run` and `va.compile`."""

import inspect
import math
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vkasync as va
from examples.fib import fib
from vkasync.executor import executor as executor_module
from vkasync.executor.dispatching.dispatch import Dispatch

SIMULATOR = {"device": "simulator", "subgroup_size": 4}
HANG_SECONDS = 120


@va.task
async def fill(a: va.Array[int], value: int) -> int:
    while value < 0:
        pass
    for i in range(len(a)):
        a[i] = value
    return 100 // value


@va.task
async def sized(length: va.Const[int]) -> int:
    return length


@pytest.fixture
def ex():
    with va.Executor(**SIMULATOR, slice_ms=10) as executor:
        yield executor


@pytest.fixture
def run_started(monkeypatch):
    started, finish = threading.Event(), Dispatch.launch

    def announced(*given, **named):
        started.set()
        return finish(*given, **named)

    monkeypatch.setattr(Dispatch, "launch", announced)
    return started


def cells():
    return np.zeros(3, np.int32)


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        *(("workgroups", each, ValueError) for each in (0, 2**16)),
        *(("workgroups", each, TypeError) for each in (1.0, True)),
        ("memory", 0, ValueError),
        ("memory", "1G", TypeError),
        *(("slice_ms", each, ValueError) for each in (0, -1, math.nan)),
        ("slice_ms", "1", TypeError),
        ("checks", "no", TypeError),
        ("resident", "yes", TypeError),
        ("seed", 1.5, TypeError),
        ("subgroup_size", 4.0, TypeError),
        ("device", 1.5, TypeError),
        ("device", "no such thing", va.DeviceError),
        ("colour", 1, TypeError),
    ],
)
def test_a_bad_option_is_named(option, value, error):
    with pytest.raises(error, match=option):
        va.Executor(**SIMULATOR | {option: value})


@pytest.mark.parametrize(
    "options",
    [{"memory": 1024}, {"memory": 2**70}, {"slice_ms": math.inf}, {"slice_ms": None}, {"slice_ms": 1e-9}],
    ids=str,
)
def test_extreme_options_work(options):
    with va.Executor(**SIMULATOR | options) as executor:
        assert executor.run(fib(6)) == 8


def test_timeouts_that_are_odd_or_wrong(ex):
    assert [ex.run(fib(5), timeout) for timeout in (math.inf, 1e30, np.float32(60))] == [5, 5, 5]
    for timeout, error in ((-1, ValueError), (math.nan, ValueError), ("1", TypeError)):
        with pytest.raises(error, match="timeout"):
            ex.run(fib(5), timeout)
    with pytest.raises(TimeoutError):
        ex.run(fill(cells(), -1), timeout=0)
    with (
        va.Executor(**SIMULATOR, slice_ms=None) as unsliced,
        pytest.raises(ValueError, match="slice_ms=None"),
    ):
        unsliced.run(fib(5), timeout=1)


def test_a_repeated_run_checks_its_arguments_like_the_first(ex):
    assert [ex.run(sized(length)) for length in (3, 3, 4, np.int64(3), 3)] == [3, 3, 4, 3, 3]
    with pytest.raises(TypeError, match="must be"):
        ex.run(sized(3.0))
    resident = ex.zeros(3, int)
    assert [ex.run(fill(resident, value)) for value in (5, 10)] == [20, 10]
    assert resident.numpy().tolist() == [10] * 3
    with pytest.raises(OverflowError, match="`value`"):
        ex.run(fill(resident, 1 << 31))
    with pytest.raises(TypeError, match="`a`"):
        ex.run(fill(ex.zeros(3), 1))
    with va.Executor(**SIMULATOR) as other, pytest.raises(ValueError, match="another executor"):
        ex.run(fill(other.zeros(3, int), 1))


def test_stats_are_snapshots_of_totals():
    with va.Executor(**SIMULATOR) as executor:
        before = executor.stats
        executor.run(fib(10))
        executor.run(fib(1))
        after = executor.stats
    assert before == va.Stats()
    assert (after.dispatches, after.tasks, after.live_frames) == (2, 177 + 1, 0)
    assert after.peak_memory > 0


def test_threads_share_an_executor(ex):
    def work(value):
        on_host, on_device = cells(), ex.zeros(3, int)
        try:
            return ex.run(fill(on_host, value)), ex.run(fill(on_device, value), 60), on_host[2], on_device[2]
        except ZeroDivisionError:
            return None

    values = [n % 5 for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, values)) == [(100 // n, 100 // n, n, n) if n else None for n in values]


def test_threads_compile_at_once_on_executors_of_their_own():
    def work(length):
        with va.Executor(**SIMULATOR) as executor:
            return executor.run(sized(length))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [1, 2, 3])) == [1, 2, 3]


def test_another_thread_runs_beside_an_endless_run_and_then_closes(ex, run_started):
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(ex.run, fill(cells(), -1), HANG_SECONDS)
        assert run_started.wait(HANG_SECONDS)
        try:
            assert ex.run(fill(cells(), 1), HANG_SECONDS) == 100
            assert ex.array([1, 2]).numpy().tolist() == [1, 2]
        finally:
            ex.close()
        with pytest.raises(va.DeviceError, match="closed"):
            endless.result()


def test_a_run_inside_a_run_is_refused(ex, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(va.DeviceError, match="in the middle of another"):
        patch.setattr(Dispatch, "launch", lambda *_: ex.run(fib(3)))
        ex.run(fib(3))
    assert ex.run(fib(7)) == 13


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(executor_module, "_shared", OrderedDict())
    return executor_module._shared


def test_run_shares_an_executor_for_each_set_of_options(shared, monkeypatch):
    assert va.run(fib(7), device="simulator", subgroup_size=4) == 13
    assert va.run(fib(8), subgroup_size=4, device="simulator", timeout=60) == 21
    assert [each.stats.dispatches for each in shared.values()] == [2]
    monkeypatch.setenv("VKASYNC_DEVICE", "simulator")
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "4")
    assert va.run(fib(9)) == 34
    assert [(each.device.kind, each.subgroup_size) for each in shared.values()] == [("simulator", 4)] * 2
    monkeypatch.setenv("VKASYNC_SUBGROUP_SIZE", "5")
    with pytest.raises(va.DeviceError, match="no subgroup size 5"):
        va.run(fib(9))


def test_run_lets_go_of_old_executors(shared):
    va.run(fib(2), **SIMULATOR)
    first = weakref.ref(next(iter(shared.values()))._connection)
    assert all(va.run(fib(2), **SIMULATOR, slice_ms=n) == 1 for n in range(100, 110))
    assert first() is None


def test_compile_needs_no_device(monkeypatch):
    monkeypatch.setenv("VKASYNC_DEVICE", "no such thing")
    compiled = va.compile(fib, subgroup_size=np.int64(64))
    assert compiled.spirv[:4] == b"\x03\x02\x23\x07"
    assert compiled.subgroup_size == 64
    lines, first = inspect.getsourcelines(fib)
    assert {state.task for state in compiled.states} == {"fib"}
    assert any("va.join" in lines[state.lineno - first] for state in compiled.states)
    assert compiled.frame_bytes >= max(state.frame_bytes for state in compiled.states) > 0


def test_compile_wants_constants_and_a_real_width():
    assert va.compile(sized(3), 4).states[0].task == "sized"
    with pytest.raises(TypeError, match=r"va\.compile\(sized\(\.\.\.\)\)"):
        va.compile(sized)
    for width, error in ((5, ValueError), (32.0, TypeError), (None, TypeError)):
        with pytest.raises(error, match="subgroup_size"):
            va.compile(fib, width)

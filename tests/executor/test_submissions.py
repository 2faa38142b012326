"""`submit`, `map` and futures: sharing, isolation, closing."""

import asyncio
import concurrent.futures
import gc
import itertools
import threading
import traceback
import weakref

import numpy as np
import pytest

import vkasync as va
from tests.executor.hazards import wait_until
from tests.executor.soak import (
    ENDLESS,
    FAULT,
    HANG_SECONDS,
    MEMORY,
    RANGE,
    RUNAWAY,
    SCRATCH,
    TREE,
    answer,
    footprint,
    soak,
    tenant,
)
from vkasync.executor.dispatching import launcher, tenants

SIMULATOR = {"device": "simulator", "subgroup_size": 4}


@va.task
async def count(counts: va.Array[int], index: int, limit: int) -> int:
    """Until the first count reaches the limit."""
    while va.atomic_load(counts, 0) < limit:
        va.atomic_add(counts, index, 1)
    return index


@va.task
async def echo(small: int, big: va.u64, real: float, flag: bool = True) -> tuple[int, va.u64, float, bool]:
    return small, big, real, flag


@va.task
async def numbered(n: int, cells: va.Array[int]) -> tuple[va.Array[int], va.Array[int]]:
    own = va.alloc(int, 60)
    own[0] = cells[n] = n
    return own, cells[n:]


@va.task
async def bulky_leaves(depth: int) -> int:
    if depth:
        left, right = await va.join(bulky_leaves(depth - 1), bulky_leaves(depth - 1))
        return left + right
    return await bulky_leaf(1)


@va.task
async def bulky_leaf(n: int) -> int:
    cells = va.local(int, 100)
    for index in range(100):
        cells[index] = index
    return cells[n]


def cell():
    return np.zeros(1, np.int32)


@pytest.fixture
def ex():
    with va.Executor(**SIMULATOR, memory=1 << 16) as executor:
        yield executor


@pytest.fixture(scope="module", params=[False, True], ids=["sliced", "resident"])
def vulkan(request, needs_vulkan):
    with va.Executor(0, memory=MEMORY, resident=request.param) as executor:
        yield executor


def test_a_soak_leaves_nothing_behind(vulkan):
    soak(vulkan, 1, steps=3)
    before = footprint(vulkan)
    assert len(soak(vulkan, 2, steps=12)) >= 5
    after = footprint(vulkan)
    assert after[0] - before[0] < 2000 and after[1] - before[1] < 32 << 20


def test_small_submissions_one_after_another(vulkan):
    out, before = vulkan.zeros(1, int), vulkan.stats
    for key in range(200):
        call = tenant(TREE, out, key, key)
        assert (vulkan.submit(call).result() if key % 2 else vulkan.run(call)) == answer(TREE, key, key)
    after = vulkan.stats
    assert after.tasks - before.tasks == sum(2 << key % 11 for key in range(200))
    assert after.live_frames == 0 and out[0] == answer(TREE, 199, 199)
    assert not vulkan.resident or after.dispatches - before.dispatches < 100


def test_a_resident_dispatch_and_its_thread_end_when_there_is_no_work(vulkan):
    assert vulkan.submit(tenant(TREE, vulkan.zeros(1, int), 2, 1)).result() == 4
    driver = vulkan._backend
    if (thread := driver._thread) is not None:
        thread.join(HANG_SECONDS)
    assert driver._thread is None
    wait_until(lambda: all(each.has_ended() for each in driver.scheduler.mailboxes.all))


def test_resident_falls_back_where_the_probe_fails(needs_vulkan, monkeypatch):
    from vkasync.device.vulkan import device, physical

    monkeypatch.setitem(device._coherent, physical.survey()[0][0], False)
    with va.Executor(0, resident=True) as failing, va.Executor(**SIMULATOR, resident=True) as simulated:
        assert not failing.resident and not simulated.resident
        assert simulated.submit(tenant(TREE, cell(), 3, 1)).result() == 8


def test_submissions_share_dispatches_and_devices_do_not_interfere(ex, vulkan):
    futures = [[each.submit(tenant(TREE, cell(), 1, key)) for each in (ex, vulkan)] for key in range(30)]
    assert [[each.result() for each in pair] for pair in futures] == [[2 * key] * 2 for key in range(30)]
    assert ex.stats.dispatches < 30


def test_endless_submissions_hold_up_neither_their_own_type_nor_a_new_one(ex):
    endless = [ex.submit(tenant(ENDLESS, cell(), 0, 0), priority=1) for _ in range(3)]
    assert ex.submit(tenant(RANGE, cell(), 9, 1), priority=0).result(HANG_SECONDS) == answer(RANGE, 9, 1)
    assert ex.run(echo(1, 2, 3.0), HANG_SECONDS) == (1, 2, 3.0, True)
    assert all(each.cancel() for each in endless)
    assert not concurrent.futures.wait(endless, 0).not_done
    for error in (va.CancelledError, concurrent.futures.CancelledError):
        with pytest.raises(error):
            endless[0].result()


def test_a_higher_priority_gets_a_larger_share():
    with va.Executor(**SIMULATOR, workgroups=1, slice_ms=0.2) as ex:
        counts = ex.zeros(3, int)
        with ex._connection.turn():  # so that they start together
            futures = [
                ex.submit(count(counts, index, 3000), priority) for index, priority in enumerate((1, 0, -1))
            ]
        assert [each.result(HANG_SECONDS) for each in futures] == [0, 1, 2]
        high, middle, low = counts.numpy()
    assert high > 2 * middle > 3 * low > 0


@pytest.mark.parametrize(("memory", "setting"), [(2048, r"2048.*ex\.submit"), (None, r"65536.*va\.Executor")])
def test_runaway_recursion_fails_alone_and_its_memory_serves_again(ex, memory, setting):
    counts, out = ex.zeros(2, int), cell()
    bystander = ex.submit(count(counts, 1, 1))
    with pytest.raises(va.OutOfFrames, match=setting):
        ex.submit(tenant(RUNAWAY, out, 0, 0), memory=memory).result(HANG_SECONDS)
    assert ex.submit(tenant(SCRATCH, out, 60, 1)).result(HANG_SECONDS) == 960
    counts[0] = 1
    assert bystander.result(HANG_SECONDS) == 1 and ex.stats.live_frames == 0


def test_many_runaways_fail_no_small_submission():
    with va.Executor(**SIMULATOR, memory=1 << 14) as ex:
        runaways = [ex.submit(tenant(RUNAWAY, cell(), 0, 0)) for _ in range(8)]
        while not all(each.done() for each in runaways):
            assert ex.submit(tenant(SCRATCH, cell(), 1, 1)).result(HANG_SECONDS) == 16
        assert all(isinstance(each.exception(), va.OutOfFrames) for each in runaways)


def test_in_a_heap_of_short_gaps_lanes_look_only_in_those_that_fit(monkeypatch):
    with va.Executor(**SIMULATOR, memory=1 << 20) as ex:
        tenancy = ex._backend.scheduler.tenancy
        (heap := tenancy.heap).reset(1 << 18)
        starts = heap.cursor + np.cumsum([0, *[2, 2, 2, 21] * 100])[:-1]
        gaps = np.column_stack([starts, starts + [1, 1, 1, 20] * 100])
        monkeypatch.setattr(tenancy.shortages, "collect", lambda: heap._start_era(starts[:0], gaps))
        for block, longest, holes in ((16, 20, 99), (1, 20, 399), (16, 1000, 399)):
            gaps[-1, 1] = gaps[-1, 0] + longest
            assert tenancy.shortages._make_room(block) and heap.holes == holes


def test_the_cap_counts_allocations(ex):
    call = tenant(SCRATCH, cell(), 20, 1)
    assert ex.submit(call, memory=8192).result() == 320
    assert isinstance(ex.submit(call, memory=1024).exception(), va.OutOfFrames)


def test_a_capped_submission_gathers_no_more_workers_than_its_cap_suits(monkeypatch):
    monkeypatch.setattr(launcher, "SHARED_SLICE", 0.008)  # several rounds, as on a GPU
    with va.Executor(**SIMULATOR, workgroups=8, seed=3) as ex:
        assert ex.submit(bulky_leaves(8), memory=1 << 14).result(HANG_SECONDS) == 256
        assert ex.stats.steals > 0


def test_what_items_never_free_is_reclaimed_and_those_that_find_no_room_wait():
    with va.Executor(**SIMULATOR, workgroups=6, memory=8000) as ex:
        got = ex.map(tenant, [SCRATCH] * 20, [ex.zeros(1, int)] * 20, [8] * 20, range(20))
    assert got == [answer(SCRATCH, 8, key) for key in range(20)]


def test_an_items_allocated_result_outlives_its_memory():
    with va.Executor(**SIMULATOR, memory=4096) as ex:
        results = ex.map(numbered, range(30), cells=np.zeros(30, np.int32))
    assert [(own[0], view[0]) for own, view in results] == [(n, n) for n in range(30)]


def test_numbers_and_accounts_are_used_again(ex, monkeypatch):
    monkeypatch.setattr(tenants, "NUMBERS", 12)
    endless = ex.submit(tenant(ENDLESS, cell(), 0, 0), memory=4096)
    futures = [ex.submit(tenant(SCRATCH, cell(), 1, key), memory=4096) for key in range(30)]
    assert [each.result(HANG_SECONDS) for each in futures] == [16 * key for key in range(30)]
    assert endless.cancel()


def test_a_fault_has_its_traceback_and_keeps_nothing_alive(ex):
    out = cell()
    reference, error = weakref.ref(out), ex.submit(tenant(FAULT, out, 3, 5)).exception()
    assert [each.name for each in traceback.extract_tb(error.__traceback__)] == ["tenant", *["tree"] * 4]
    assert error.args == (5,) and out[0] == 0
    del out
    assert ex.submit(echo(1, 2, 3.0)).result() == (1, 2, 3.0, True)
    gc.collect()
    assert reference() is None


def test_arguments_are_read_at_once_and_written_by_one_submission_at_a_time(ex):
    counts = np.zeros(4, np.int32)
    endless = ex.submit(count(counts[:2], 1, 1))
    for start in (ex.submit, ex.run):
        with pytest.raises(ValueError, match=r"`counts`.*has not ended"):
            start(count(counts[1:3], 0, 5))
    other = ex.submit(count(counts[2:], 0, 5))
    counts[2] = 100
    assert other.result() == 0 and endless.cancel()
    assert ex.submit(count(counts[:2], 0, 7)).result() == 0 and counts.tolist() == [7, 0, 5, 0]


def test_bad_options_and_arguments_are_refused_at_once(ex):
    assert ex.submit(echo(1, 2, 3.0)).result() == (1, 2, 3.0, True)
    for call, options, error, message in [
        (echo(1, 2, 3.0), {"priority": 1.5}, TypeError, "priority"),
        (echo(1, 2, 3.0), {"memory": 5}, ValueError, "memory"),
        (echo, {}, TypeError, "not the task itself"),
        (echo(2**31, 2, 3.0), {}, OverflowError, "`small`"),
        (echo(1, -2, 3.0), {}, OverflowError, "`big`"),
        (echo(1, 2, 1e39), {}, OverflowError, "`real`"),
        (echo(1, 2, 3.0, 1), {}, TypeError, "`flag`"),
    ]:
        with pytest.raises(error, match=message):
            ex.submit(call, **options)


def test_map_takes_any_iterables_and_keywords(ex):
    expected = [(n, 2**64 - 1 - n, n / 2, False) for n in range(5)]
    bigs = [row[1] for row in expected]
    assert ex.map(echo, range(5), bigs, np.arange(9) / 2, flag=False) == expected
    assert ex.map(echo, itertools.count(), iter(bigs), (n / 2 for n in range(7)), [False] * 5) == expected
    assert ex.map(echo, ex.array([3, 4], int), big=1, real=2) == [(3, 1, 2.0, True), (4, 1, 2.0, True)]
    assert ex.map(echo, [], [], []) == []
    rows = np.zeros((3, 2), np.int32)
    assert ex.map(count, rows, [0] * 3, [4, 5, 6]) == [0] * 3 and rows[:, 0].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        (([1, 2**31], [0, 0], [0, 0]), OverflowError, "`small` of echo.., in item 1"),
        (([1, 2], np.array([0, -1]), [0, 0]), OverflowError, "`big`.*item 1"),
        (([1, 2], [0, 0], np.array([1e39, 0])), OverflowError, "`real`.*item 0"),
        (([1, 2.0], [0, 0], [0, 0]), TypeError, "`small`.*item 1"),
        (([1], [0]), TypeError, "'real'"),
        ((), TypeError, "at least one iterable"),
    ],
)
def test_map_names_the_bad_item(ex, columns, error, message):
    with pytest.raises(error, match=message):
        ex.map(echo, *columns)


def test_map_runs_every_item_and_raises_the_first_error(ex):
    outs = ex.zeros((5, 1), int)
    with pytest.raises(KeyError, match="11") as caught:
        ex.map(tenant, [TREE, FAULT, TREE, FAULT, TREE], outs, [1] * 5, range(10, 15))
    assert caught.value.__notes__ == ["In item 1 of the map."]
    assert outs.numpy().ravel().tolist() == [20, 0, 24, 0, 28]


def test_asyncio_awaits_and_cancels(ex):
    async def main():
        endless = ex.submit(tenant(ENDLESS, cell(), 0, 0))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endless, 0.01)
        calls = [tenant(kind, cell(), 2, 3) for kind in (TREE, FAULT)]
        return endless.cancelled(), await asyncio.gather(*map(ex.submit, calls), return_exceptions=True)

    cancelled, (result, error) = asyncio.run(main())
    assert cancelled and result == 12 and isinstance(error, KeyError)


def test_callbacks_may_wait_for_other_submissions_and_raise_anything(vulkan, caplog):
    out, got, done = vulkan.zeros(1, int), [], threading.Event()

    def wait_for_another(_):
        call = tenant(TREE, out, 0, len(got))
        got.append(vulkan.run(call) if len(got) % 2 else vulkan.submit(call).result())
        if len(got) == 400:
            done.set()
        if len(got) == 300:
            raise SystemExit

    assert vulkan.submit(tenant(TREE, out, 0, 1)).result() == 1
    with vulkan._connection.turn():  # so that none ends before it has its callback
        for _ in range(400):
            vulkan.submit(tenant(TREE, out, 0, 1)).add_done_callback(wait_for_another)
    assert done.wait(HANG_SECONDS) and got == list(range(400))
    assert vulkan.submit(tenant(TREE, out, 0, 1)).result() == 1 and "SystemExit" in caplog.text


def test_closing_fails_all_that_is_open(ex):
    assert ex.submit(tenant(TREE, cell(), 1, 1)).result() == 2
    futures = [ex.submit(tenant(ENDLESS, cell(), 0, 0)) for _ in range(5)] + [ex.submit(echo(1, 2, 3.0))]
    ex.close()
    assert all(isinstance(each.exception(0), va.DeviceError) for each in futures[:5]) and futures[5].done()
    for use in (
        lambda: ex.submit(echo(1, 2, 3.0)),
        lambda: ex.map(echo, [1], [2], [3]),
        lambda: ex.channel(int),
    ):
        with pytest.raises(va.DeviceError, match="closed"):
            use()


def test_a_lost_device_fails_every_future(needs_vulkan, monkeypatch):
    from vkasync.device.vulkan import queue

    class Losing:
        def __getattr__(self, name):
            return (lambda *_: -4) if name == "vkGetFenceStatus" else getattr(real, name)

    real = queue.lib
    with va.Executor(0, memory=MEMORY) as ex:
        out = ex.zeros(1, int)
        assert ex.submit(tenant(TREE, out, 1, 1)).result() == 2
        futures = [ex.submit(tenant(ENDLESS, out, 0, 0)) for _ in range(5)]
        monkeypatch.setattr(queue, "lib", Losing())
        concurrent.futures.wait(futures, HANG_SECONDS)
        for future in [*futures, ex.submit(tenant(TREE, out, 1, 1))]:
            with pytest.raises(va.DeviceError, match="lost"):
                future.result(HANG_SECONDS)

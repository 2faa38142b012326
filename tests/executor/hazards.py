"""Situations in which a runtime could hang or lose something. Each is a test, and a move of the soak.

Any number of threads may play them at once on one executor. They share a few programs, which keeps them quick.
"""

import asyncio
import concurrent.futures
import itertools
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import vkasync as va

HANG_SECONDS = 120
RECEIVE, SEND, STUCK, FAIL = range(4)
STORE, POKE, NEST, CHATTER = range(4)
_keys, _actions = itertools.count(1), {}


class Lines:
    """A file that counts the lines that are printed with each key."""

    def __init__(self):
        self.counts = Counter()

    def write(self, text):
        if text != "\n":
            self.counts[int(text)] += 1


LINES = Lines()


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def on_host(action):
    """Gives the key by which a task has the host call `action(index, cells)`."""
    _actions[key := next(_keys)] = action
    try:
        yield key
    finally:
        del _actions[key]


@va.host
def act(key: int, index: int, cells: va.Array[int]) -> int:
    return _actions.get(key, lambda *_: 0)(index, cells) or 0


@va.task
async def talk(how: int, key: int, count: int, cells: va.Array[int]) -> int:
    if how == CHATTER:
        for _ in range(count):
            print(key, file=LINES)
        va.atomic_store(cells, 0, 1)
        while True:
            await va.yield_now()
    if how == POKE:
        cells[0] = 7
    return await va.sum(act(key, index, cells[: 2 * (how == STORE)]) for index in range(count))


@va.task
async def stream(how: int, source: va.Channel[int], sink: va.Channel[int], gate: va.Array[int]) -> int:
    """It says that it has begun, and waits until the gate is open."""
    va.atomic_store(gate, 1, 1)
    while va.atomic_load(gate, 0) == 0:
        await va.yield_now()
    item = 5 if how == SEND else await source.recv()
    if how != RECEIVE:
        await sink.send(item)
    if how == FAIL:
        for _ in range(item):
            await sink.send(await source.recv())
        raise KeyError(item)
    if how == STUCK:
        await va.Event().wait()
    return item


@va.task
async def mark(cells: va.Array[int], place: va.Const[int], divisor: int) -> va.Array[int]:
    cells[place] = 10 // divisor
    while divisor < 0:
        pass
    return cells[1:]


def cells(length=2):
    return np.zeros(length, np.int32)


def start_gated(ex, how, source, sink):
    gate = ex.zeros(2, int)
    future = ex.submit(stream(how, source, sink, gate))
    wait_until(lambda: gate[1])
    return future, gate


def open_gate():
    return np.ones(2, np.int32)


def timeouts_hold_while_tasks_wait_for_the_host(ex):
    release = threading.Event()
    with on_host(lambda *_: release.wait(HANG_SECONDS)) as key:
        for make in (
            lambda: talk(NEST, key, 1, cells()),
            lambda: stream(RECEIVE, ex.channel(int, 1), ex.channel(int), open_gate()),
        ):
            with pytest.raises(TimeoutError):
                ex.run(make(), timeout=0.02)
            future = ex.submit(make())
            for wait in (future.result, future.exception):
                with pytest.raises(TimeoutError):
                    wait(0.01)
            assert future.cancel()
        release.set()


def copying_back_keeps_what_the_host_has_stored(ex):
    array = cells(4)
    with on_host(lambda *_: array.put(3, 9)) as key:
        ex.run(talk(POKE, key, 1, array))
    assert array.tolist() == [7, 0, 0, 9]


def host_calls_store_whole_elements(ex):
    both_have_copies = threading.Barrier(2)

    def store(index, lent):
        both_have_copies.wait(HANG_SECONDS)
        lent[0] = (1, 256)[index]
        lent[1] += 3 * index

    array = cells()
    with on_host(store) as key:
        ex.run(talk(STORE, key, 2, array))
    assert array.tolist() in ([1, 3], [256, 3])


def nested_host_calls_find_threads(ex, count=6):
    with (
        on_host(lambda *_: 2) as leaf,
        on_host(lambda *_: ex.run(talk(NEST, leaf, 1, cells()), HANG_SECONDS)) as key,
    ):
        assert ex.run(talk(NEST, key, count, cells()), HANG_SECONDS) == 2 * count


def a_cancel_drops_no_printed_line(ex):
    key, done = next(_keys), ex.zeros(1, int)
    future = ex.submit(talk(CHATTER, key, 60, done))
    wait_until(lambda: done[0])
    assert future.cancel()
    with pytest.raises(va.CancelledError):
        future.result(HANG_SECONDS)
    assert LINES.counts.pop(key) == 60


def a_receiver_gets_what_another_has_borrowed(ex):
    source, sink = ex.channel(int, 8), ex.channel(int)
    for item in (1, 2, 3):
        source.put(item)
    first, gate = start_gated(ex, RECEIVE, source, sink)
    assert ex.run(stream(RECEIVE, source, sink, open_gate()), HANG_SECONDS) in (1, 2)
    assert source.get(HANG_SECONDS) in (1, 2, 3)
    gate[0] = 1
    assert first.result(HANG_SECONDS) in (1, 2, 3)
    source.close()
    assert not list(source)


def a_rendezvous_needs_both_sides(ex):
    source, sink = ex.channel(int), ex.channel(int)
    receiver, gate = start_gated(ex, RECEIVE, source, ex.channel(int))
    with pytest.raises(TimeoutError):
        source.put(1, timeout=0.05)
    gate[0] = 1
    source.put(2, HANG_SECONDS)
    assert receiver.result(HANG_SECONDS) == 2
    sender = ex.submit(stream(SEND, ex.channel(int), sink, open_gate()))
    assert ex.run(stream(RECEIVE, sink, ex.channel(int), open_gate()), HANG_SECONDS) == 5
    assert sender.result(HANG_SECONDS) == 5


def a_deadlock_beside_host_channels_is_reported(ex):
    source, sink = ex.channel(int, 8), ex.channel(int, 8)
    source.put(4)
    with pytest.raises(va.Deadlock, match="stream waits for an event") as caught:
        ex.run(stream(STUCK, source, sink, open_gate()), HANG_SECONDS)
    assert str(caught.value).count("File") == 1 and sink.get(0) == 4


def a_failure_loses_no_item_and_doubles_none(ex):
    for more in range(4):
        source, sink = ex.channel(int, 8), ex.channel(int, 8)
        for item in range(more, more + 6):
            source.put(item)
        with pytest.raises(KeyError):
            ex.run(stream(FAIL, source, sink, open_gate()), HANG_SECONDS)
        source.close()
        sink.close()
        assert (list(sink), list(source)) == ([*range(more, 2 * more + 1)], [*range(2 * more + 1, more + 6)])


def a_failed_map_changes_nothing(ex):
    array = cells(3)
    with pytest.raises(ZeroDivisionError, match="In item 1 of"):
        ex.map(mark, [array] * 4, [0, 1, 0, 1], [1, 0, 0, 1])
    assert not array.any()
    views = ex.map(mark, [array] * 2, [0, 1], [1, 2])
    assert array.tolist() == [10, 5, 0] and all(np.shares_memory(view, array) for view in views)


def a_map_takes_rows_and_columns(ex):
    matrix = np.zeros((12, 12), np.int32)
    for lines in (matrix, matrix.T, ex.array(matrix)):
        views = ex.map(mark, lines, place=1, divisor=2)
        assert [view[0] for view in views] == [5] * 12
    assert matrix.sum() == 5 * 23


def coroutines_cancel_what_they_give_up_on(ex):
    async def main():
        endless = [ex.submit(mark(cells(), 0, -1)) for _ in range(4)]
        with suppress(TimeoutError):
            await asyncio.wait_for(endless[0], 0)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(endless[1], endless[2]), 0)
        asyncio.ensure_future(endless[3]).cancel()
        assert all(each.cancelled() for each in endless)
        views = await asyncio.gather(*(ex.submit(mark(cells(), 1, divisor)) for divisor in (1, 2, 5)))
        assert not concurrent.futures.wait(endless, 0).not_done
        return [view[0] for view in views]

    assert asyncio.run(main()) == [10, 5, 2]


HAZARDS = [
    timeouts_hold_while_tasks_wait_for_the_host,
    copying_back_keeps_what_the_host_has_stored,
    host_calls_store_whole_elements,
    nested_host_calls_find_threads,
    a_cancel_drops_no_printed_line,
    a_receiver_gets_what_another_has_borrowed,
    a_rendezvous_needs_both_sides,
    a_deadlock_beside_host_channels_is_reported,
    a_failure_loses_no_item_and_doubles_none,
    a_failed_map_changes_nothing,
    a_map_takes_rows_and_columns,
    coroutines_cancel_what_they_give_up_on,
]

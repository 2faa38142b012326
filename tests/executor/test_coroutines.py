"""`submit` from a coroutine reads everything at once, and leaves the slow work to other threads."""

import asyncio
import threading
import types
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.executor.hazards import HANG_SECONDS

SCALE = 1
settings = types.SimpleNamespace(inner=types.SimpleNamespace(offset=0))


class Point(NamedTuple):
    x: int

    def scaled(self):
        return self.x * SCALE


def offset_in(group):
    return group.offset


@pytest.fixture
def ex():
    with va.Executor("python") as executor:
        yield executor


@pytest.fixture
def may_translate(ex, monkeypatch):
    """Holds up every translation until it is set."""
    translate, event = ex._intake.programs._translate, threading.Event()
    monkeypatch.setattr(
        ex._intake.programs, "_translate", lambda *given: event.wait(HANG_SECONDS) and translate(*given)
    )
    yield event
    event.set()


def test_globals_cells_attributes_and_arguments_are_read_at_once(ex, may_translate, monkeypatch):
    extra = 0

    @va.task
    async def combined(point: Point, cells: va.Array[int], number: int) -> int:
        cells[1] = point.scaled() + offset_in(settings.inner) + extra + cells[0] + number
        return cells[1]

    async def main():
        nonlocal extra
        futures, arrays, number = [], [], np.array(0)
        for n in (1, 2, 3):
            monkeypatch.setitem(globals(), "SCALE", n)
            monkeypatch.setattr(settings.inner, "offset", 10 * n)
            extra, number[()] = 100 * n, 10_000 * n
            arrays.append(np.array([1000 * n, 0], np.int32))
            futures.append(ex.submit(combined(Point(1), arrays[-1], number)))
            arrays[-1][0] = -1
        assert not any(each.done() for each in futures)
        may_translate.set()
        return await asyncio.gather(*futures), [each.tolist() for each in arrays]

    assert asyncio.run(main()) == ([11111, 22222, 33333], [[-1, 11111], [-1, 22222], [-1, 33333]])


@va.task
async def forward(source: va.Channel[int], times: va.Const[int]) -> int:
    return times * await source.recv()


def test_a_channel_or_a_new_constant_does_not_block_the_loop(ex, may_translate):
    async def main():
        source = ex.channel(int, 2)
        futures = [ex.submit(forward(source, times)) for times in (2, 3)]
        source.put(5)
        source.put(5)
        may_translate.set()
        return [await each for each in asyncio.as_completed(futures)]

    assert sorted(asyncio.run(main())) == [10, 15]


def test_asyncio_treats_futures_as_its_own(ex):
    async def main():
        source, threads = ex.channel(int, 2), []
        future, doomed = (ex.submit(forward(source, 2)) for _ in range(2))
        asyncio.ensure_future(future).add_done_callback(lambda _: threads.append(threading.current_thread()))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(future), 0)
        both = asyncio.gather(asyncio.wrap_future(future), doomed, return_exceptions=True)
        doomed.cancel()
        source.put(4)
        result, error = await both
        assert isinstance(error, asyncio.CancelledError) and threads == [threading.current_thread()]
        return result

    assert asyncio.run(main(), debug=True) == 8
    source, loop = ex.channel(int, 1), asyncio.new_event_loop()
    source.put(1)
    assert loop.run_until_complete(ex.submit(forward(source, 2))) == 2
    loop.close()

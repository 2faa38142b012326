"""The host ends a submission by cancelling its first task, so `finally` blocks run."""

import concurrent.futures
import contextlib
import os
import signal
import threading
import time

import pytest

import vkasync as va

Cells = va.Array[int]
YIELDS, COMPUTES, NEVER_ENDS, WAITS = range(4)
PATIENCE = 60


@pytest.fixture(scope="module", params=["simulator", "python"])
def ex(request):
    with va.Executor(request.param, 4) as executor:
        yield executor


@va.task
async def polling(mode: int, state: Cells) -> None:
    """Nothing waits for a scope here, so the host only sets a flag."""
    try:
        va.atomic_store(state, 0, 1)
        while mode == COMPUTES:
            va.atomic_add(state, 1, 0)
        while True:
            await va.yield_now()
    finally:
        state[0] = 2
        while mode == NEVER_ENDS:
            await va.yield_now()


@va.task
async def waiting(mode: int, state: Cells) -> None:
    try:
        async with va.TaskGroup() as group:
            if mode != WAITS:
                group.spawn(polling(mode, state))
            await va.Event().wait()
    finally:
        state[1] = 3


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("mode", [YIELDS, COMPUTES])
@pytest.mark.parametrize(("root", "expected"), [(polling, [2, 0]), (waiting, [2, 3])])
def test_cancelling_a_future(ex, root, expected, mode):
    state = ex.zeros(2, int)
    future = ex.submit(root(mode, state))
    wait_until(lambda: state[0] == 1)
    assert future.cancel()
    wait_until(lambda: state.numpy().tolist() == expected)
    assert future.cancelled()


@pytest.mark.parametrize("mode", [YIELDS, NEVER_ENDS])
def test_a_timeout_is_raised_after_the_clean_up(ex, mode):
    state = ex.zeros(2, int)
    with pytest.raises(TimeoutError, match="timeout="):
        ex.run(polling(mode, state), timeout=0.3)
    assert state[0] == 2


def interrupt_when(condition):
    def interrupt():
        wait_until(condition)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()


def test_ctrl_c(ex):
    state = ex.zeros(2, int)
    interrupt_when(lambda: state[0] == 1)
    with pytest.raises(KeyboardInterrupt):
        ex.run(waiting(YIELDS, state))
    wait_until(lambda: state.numpy().tolist() == [2, 3])


def test_a_deadlock_is_reported_after_the_clean_up(ex):
    state = ex.zeros(2, int)
    with pytest.raises(va.Deadlock, match="an event"):
        ex.run(waiting(WAITS, state))
    assert state[1] == 3


def test_ctrl_c_in_a_map(ex):
    states = [ex.zeros(2, int) for _ in range(3)]
    interrupt_when(lambda: states[0][0] == 1)
    with pytest.raises(KeyboardInterrupt):
        ex.map(polling, [YIELDS] * 3, states)
    assert {state[0] for state in states} in ({2}, {0, 2})


@va.task
async def last_words(out: va.Channel[int]) -> None:
    try:
        await out.send(1)
        raise KeyError
    finally:
        await out.send(2)


@va.task
async def last_words_without_try(out: va.Channel[int]) -> None:
    await out.send(1)
    await out.send(2)
    raise KeyError


@pytest.mark.parametrize("task", [last_words, last_words_without_try])
def test_what_a_failing_task_has_sent_reaches_the_host(ex, task):
    out = ex.channel(int, 4)
    with pytest.raises(KeyError):
        ex.run(task(out))
    assert [out.get(0), out.get(0)] == [1, 2]


@va.task
async def cancelled_then_timed_out(state: Cells) -> int:
    try:
        async with va.timeout(0.5), va.TaskGroup() as group:
            group.spawn(polling(COMPUTES, state))
            while va.atomic_load(state, 0) == 0:
                await va.yield_now()
            group.cancel()  # which a loop inside `try` does not heed
    except TimeoutError:
        return state[0]
    return 0


def test_a_timeout_reaches_a_scope_that_a_request_has_closed(ex):
    assert ex.run(cancelled_then_timed_out(ex.zeros(2, int)), timeout=PATIENCE) == 2


@va.task
async def tally(items: va.Channel[int], seen: Cells) -> None:
    async for item in items:
        seen[item] += 1


def test_a_receiver_that_is_cancelled_loses_no_item(ex):
    items, seen = ex.channel(int, 40), ex.zeros(40, int)
    for item in range(40):
        items.put(item)
    items.close()
    for _ in range(8):
        before, future = seen.numpy().sum(), ex.submit(tally(items, seen))
        wait_until(lambda: future.done() or seen.numpy().sum() > before)  # noqa: B023
        future.cancel()
        with contextlib.suppress(concurrent.futures.CancelledError):
            future.result()
    assert sorted([*seen.numpy().nonzero()[0], *items]) == list(range(40))


def test_a_channel_raises_the_timeout_of_its_run(ex):
    items, depths = ex.channel(int), set()
    with pytest.raises(TimeoutError):
        ex.run(tally(items, ex.zeros(1, int)), timeout=0.05)
    for _ in range(3):
        with pytest.raises(TimeoutError, match="the run that had the channel") as raised:
            items.put(0)
        depths.add(len(raised.traceback))
    assert len(depths) == 1

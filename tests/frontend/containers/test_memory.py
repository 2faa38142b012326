"""A container's memory is returned when the container goes."""

import pytest

import vkasync as va
from vkasync.executor.dispatching.shortages import Shortages

MEMORY = 1 << 14


@va.task
async def scratch_work(n: int) -> int:
    return len({item % 13 for item in range(n)})


@va.task
async def churn(rounds: int) -> int:
    """A row is still in use when the next is made, and every fifth one for longer."""
    row, kept, total = [0], [0], 0
    for turn in range(rounds):
        following = []
        for _ in range(20):
            following.append(row[-1] + 1)
        row, kept = following, row if turn % 5 == 0 else kept
        total += await scratch_work(14) + kept[-1]
    return total


@va.task
async def boxes(rounds: int) -> int:
    """Lists inside a list are left to the collector."""
    box = [[0]]
    for _ in range(rounds):
        box[0] = [box[0][0] + 1]
    return box[0][0]


@pytest.fixture
def collections(monkeypatch):
    found, collect = [], Shortages.collect
    monkeypatch.setattr(Shortages, "collect", lambda self: (found.append(None), collect(self)))
    return found


def test_a_task_frees_its_own_containers(collections):
    with va.Executor("simulator", 4, 1, MEMORY) as executor:
        assert executor.run(churn(40)) == sum(13 + turn // 5 * 5 for turn in range(40))
    assert not collections


def test_the_collector_frees_the_others(collections):
    with va.Executor("simulator", 4, 1, MEMORY) as executor:
        assert executor.run(boxes(300)) == 300
    assert collections


def test_a_small_heap_grows_before_it_is_traced_even_if_earlier_runs_left_garbage(collections):
    with va.Executor("simulator", 4, 1) as executor:
        assert executor.run(boxes(2)) == 2
        assert executor.run(boxes(200)) == 200
        assert executor.stats.peak_memory > MEMORY
    assert not collections

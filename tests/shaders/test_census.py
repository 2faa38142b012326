"""A range is cut for the workers that run, who may be fewer than were launched."""

import vkasync as va
from vkasync.executor.frame_heap import FrameHeap
from vkasync.shaders import invitations
from vkasync.shaders.tenancy.layout import RAISED
from vkasync.shaders.tenancy.tenant_accounts import ledger

SEEN = RAISED + 1  # an unused word of the ledger
real_open_cell = invitations.open_cell


def open_cell_and_tell():
    real_open_cell()
    va.atomic_max(ledger(), SEEN, invitations.census.running)


@va.task
async def phases(count: int, items: int) -> int:
    total = 0
    for phase in range(count):
        total += await va.sum(phase + item for item in range(items))
    return total


def test_saved_contexts_do_not_count_as_workers(plant, monkeypatch):
    plant(invitations, "open_cell", open_cell_and_tell)
    heaps, reset = [], FrameHeap.reset
    monkeypatch.setattr(FrameHeap, "reset", lambda heap, block: (heaps.append(heap), reset(heap, block)))
    with va.Executor("simulator", 4, 6, seed=2, slice_ms=1) as executor:  # at most three run at a time
        assert executor.run(phases(8, 2000)) == 2000 * sum(range(8)) + 8 * sum(range(2000))
        assert executor.stats.dispatches > 5
        assert 3 <= heaps[0]._ledger_word(SEEN) < 6

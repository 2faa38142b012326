"""One dispatch of a program, and the rules for when it should end.

A *wide* dispatch has all the program's workers, and only one runs at a time. New submissions that find the device
in use get a *narrow* one beside it, and a turn at being wide if they outlast that.

Where the host can reach a running dispatch, it may run for a whole slice: newcomers join it as late entries, and
the host stops it when somebody has waited. Elsewhere it is short, unless a lone `run` has the device to itself.
"""

from __future__ import annotations

import itertools
import math
import random
import struct
from time import perf_counter

from vkasync.executor.dispatching.batch import Batch
from vkasync.executor.dispatching.mailbox import Mailbox
from vkasync.executor.dispatching.program_queue import ProgramQueue
from vkasync.executor.frame_heap import FrameHeap
from vkasync.shaders.layout import CLAIMED, DISPATCH, HOST_MICROSECONDS, NONCE
from vkasync.shaders.tenancy.layout import BUSY, ENTRIES, LATE_TAKEN, NONCE_STEP, OPEN, TERMS, YOUNG, Term

SHARED_SLICE = 0.002  # seconds for which a dispatch runs while others want its workers
LEAST_TURN = SHARED_SLICE / 4  # for which it runs even if a newcomer waits
TENANTS_PER_SLICE = 256  # the host's part grows with the tenants, so beyond this the slice does too
NEW = OPEN | YOUNG
_WORD_MASK = 0xFFFFFFFF
_NONCE_OF_ALL = random.Random().getrandbits(32) | 1 << 31
_serials = itertools.count()


def _control_format(words: list[int]) -> str:
    """For those words of the control area, which are in order, with zeros between and after."""
    gaps = (word - before - 1 for before, word in itertools.pairwise([-1, *words, ENTRIES]))
    return "<" + "I".join(f"{4 * gap}x" for gap in gaps)


_pack_control = struct.Struct(
    _control_format([NONCE, DISPATCH, HOST_MICROSECONDS, *range(TERMS, TERMS + len(Term)), BUSY])
).pack


def nonce_of(number: int) -> int:
    """As a worker has it while it serves that tenant."""
    return _NONCE_OF_ALL ^ (number * NONCE_STEP & _WORD_MASK) >> 1


class Dispatch:
    report: tuple[int, ...] | None = None  # its last message
    is_stopped = False  # it has been asked to end
    lingers = False  # it waits for late entries when it has no work
    has_begun = True  # False for one beside another, until a worker is seen to have drawn an entry
    budget = idle_budget = 0  # in the units of `shaders.slices`
    deadline = math.inf  # at which the host stops it, should its budget last longer
    _late_before = _late_taken = 0  # entries that had been sent at the last check, and that were seen drawn

    def __init__(
        self, queue: ProgramQueue, mailbox: Mailbox, batch: Batch, workers: int, is_wide: bool
    ) -> None:
        self.queue, self.mailbox, self.batch, self.workers, self.is_wide = (
            queue,
            mailbox,
            batch,
            workers,
            is_wide,
        )
        self.first_late = batch.count
        self.started = self.checked = perf_counter()
        #: Whether its messages are only results, and so many that they are best read together at its end.
        self.reads_in_bulk = batch.has_map and not queue.loaded.program.host_sites

    def launch(self, heap: FrameHeap, seconds: float | None, linger: float, reserved: int) -> None:
        """`reserved` workers keep themselves free for late entries."""
        queue, mailbox, count, workers = self.queue, self.mailbox, self.batch.count, self.workers
        loaded, self.lingers = queue.loaded, linger > 0
        self.budget = loaded.pace.budget(seconds)
        self.idle_budget = loaded.pace.idle_budget(linger) if linger else 0
        if seconds is not None:
            self.deadline = self.started + seconds
        if queue.mailbox is not mailbox:
            mailbox.fit(loaded)
        queue.mailbox = mailbox
        queue.offer_spare_contexts(mailbox)
        self.batch.send(mailbox)
        high, low = divmod(mailbox.outbox.address, 1 << 32)
        control = _pack_control(
            _NONCE_OF_ALL,
            next(_serials) & _WORD_MASK,
            int(self.started * 1e6) & _WORD_MASK,
            *(count, self.idle_budget, reserved),  # in the order of `Term`
            *(mailbox.room_for(loaded), mailbox.saved_at, heap.holes, low, high),
            count,
        )
        mailbox.write(0, control)
        if not count:
            self.stop()
        settings = workers, self.budget, heap.end, heap.sharing_end, loaded.workers
        clear = () if queue.era == heap.era else (queue.scheduler_memory(),)
        mailbox.launch(loaded, workers, [*queue.addresses(mailbox.control, heap), *settings], clear)
        queue.era = heap.era

    def stop(self) -> None:
        if not self.is_stopped:
            self.mailbox.stop()
            self.is_stopped = True

    def send_late(self) -> None:
        """Gives it the newcomers and replies of its queue, as far as they fit."""
        queue, batch, now = self.queue, self.batch, perf_counter()
        if queue.may_start:
            newcomers, taken = queue.newcomers, 0
            for tenant in newcomers:
                if not (tenant.is_closed or batch.add_start(tenant, NEW)):
                    break
                tenant.sent_at, taken = now, taken + 1
            del newcomers[:taken]
        if queue.replied:
            for tenant in list(queue.replied):
                if tenant not in batch.tenants:
                    tenant.sent_at = now
                batch.add_notes(tenant, len(tenant.notes), 0 if tenant.is_queued else OPEN)
                if not tenant.notes:
                    del queue.replied[tenant]
        if batch.sent != batch.count:
            batch.send(self.mailbox)
            self.mailbox.give_late(batch.count - self.first_late)

    def has_had_its_turn(self, waiting: ProgramQueue, now: float) -> bool:
        """Whether it should make way for work of that queue, which may be its own."""
        turn = LEAST_TURN if waiting.newcomers or waiting.replied else self._shared_slice
        return not self.batch.tenants or now - self.started > turn

    @property
    def _shared_slice(self) -> float:
        return SHARED_SLICE * (1 + len(self.batch.tenants) // TENANTS_PER_SLICE)

    def is_kept_out(self) -> bool:
        """Whether the other dispatches leave it no room on the device."""
        self.has_begun = self.has_begun or self.mailbox.word(CLAIMED) != 0
        return not self.has_begun

    def keeps_others_waiting(self, now: float, narrow_stay: float) -> bool:
        """Whether it should end, so that the host can divide the workers anew. It has tenants."""
        queue, tenants = self.queue, self.batch.tenants
        late, self._late_before = self._late_before, self.batch.count - self.first_late
        if late > self._late_taken and now - self.started > LEAST_TURN:
            self._late_taken = self.mailbox.word(LATE_TAKEN)
            if late > self._late_taken:
                queue.last_crowded_at = now
                return True
        oldest, *second = itertools.islice(tenants, 2)
        if not self.is_wide and queue.loaded.program.forks and now - oldest.sent_at > narrow_stay:
            queue.needs_all_workers = True
            return True
        if self.batch.is_divided and now - self.started > self._shared_slice:
            return True
        if second or oldest.map or (oldest.requests is not None and oldest.requests.needs_a_look):
            return now - (second[0] if second else oldest).sent_at > self._shared_slice
        return False

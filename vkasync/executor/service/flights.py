"""One dispatch of a shared program, from its launch to its landing."""

from __future__ import annotations

import itertools
import struct
import time

from vkasync.executor.run import SHARED_SLICE, Engine, new_nonce
from vkasync.executor.service.batches import Batch
from vkasync.executor.service.mailbox import Mailbox
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.service.stations import Station
from vkasync.shaders.layout import CURSOR, DISPATCH, HOST_MICROSECONDS, NONCE, Setting
from vkasync.shaders.tenancy.layout import (
    BUSY,
    ENTRIES,
    NONCE_STEP,
    OUTBOX_HIGH,
    OUTBOX_LOW,
    SPARE,
    TERMS,
    Term,
)

_LINGER = 0.04  # a resident dispatch with no work ends after half of this at least, and all of it at most
_LONGEST_STAY = 2.0
_WORKERS_PER_DOORMAN = 32
_LEAST_RESIDENT_WORKERS = 64
_JOBS_PER_SLICE = 256  # the host's part grows with the jobs, so beyond this the slice does too
_WORD_MASK = 0xFFFFFFFF
_NEWS = struct.Struct("<3I")
_WORD = struct.Struct("<I")
_TERMS = struct.Struct(f"<{len(Term) - 2}IQ")
assert (NONCE + 1, NONCE + 2) == (DISPATCH, HOST_MICROSECONDS)
_serials = itertools.count()
NONCE_OF_ALL = new_nonce()


def nonce_of(number: int) -> int:
    """As a worker has it while it serves that submission."""
    return NONCE_OF_ALL ^ (number * NONCE_STEP & _WORD_MASK) >> 1


class Flight:
    is_stopping = False

    def __init__(self, station: Station, batch: Batch, *, resident: bool) -> None:
        self.station, self.batch, self.is_resident = station, batch, resident
        self.first_late = batch.count
        self.started = self.checked = time.perf_counter()
        # What the host knew when it last asked whether anyone waits for this dispatch to end.
        self.known_entries, self.known_number = batch.count, 0

    def launch(self, engine: Engine, heap: SharedHeap, mailbox: Mailbox) -> None:
        station, batch, loaded = self.station, self.batch, self.station.loaded
        seconds = SHARED_SLICE * (1 + len(batch.jobs) // _JOBS_PER_SLICE)
        workers, doormen, linger = loaded.workers, 0, 0
        if not loaded.program.forks:
            workers = min(workers, max(batch.count, _LEAST_RESIDENT_WORKERS * self.is_resident))
        if self.is_resident:
            seconds, linger = _LONGEST_STAY, max(loaded.pace.budget(_LINGER), 1)
            doormen = workers // _WORKERS_PER_DOORMAN if loaded.program.forks else workers
        spare = station.spare(workers)
        mailbox.fit(loaded, engine.device.width)

        control = bytearray(4 * ENTRIES)
        clock = int(self.started * 1e6) & _WORD_MASK
        _NEWS.pack_into(control, 4 * NONCE, NONCE_OF_ALL, next(_serials) & _WORD_MASK, clock)
        _WORD.pack_into(control, 4 * CURSOR, heap.cursor)
        _WORD.pack_into(control, 4 * BUSY, batch.count)
        terms = batch.count, linger, doormen, mailbox.room, mailbox.saved_at, heap.holes  # as in `Term`
        _TERMS.pack_into(control, 4 * TERMS, *terms, heap.ledger.address)
        mailbox.write(0, control)
        mailbox.write(SPARE, spare)
        batch.send(mailbox)

        settings = [0] * len(Setting)
        settings[Setting.WORKERS], settings[Setting.PATIENCE] = loaded.workers, engine.patience
        settings[Setting.BUDGET] = loaded.pace.budget(min(seconds, engine.slice_seconds or seconds))
        settings[Setting.HEAP_END], settings[Setting.SHARING_END] = heap.end, heap.sharing_end
        settings[OUTBOX_HIGH], settings[OUTBOX_LOW] = divmod(mailbox.outbox.address, 1 << 32)
        clear = [] if station.era == heap.era else [station.scheduler_memory()]
        parameters = station.address_words(mailbox.control, heap) + settings
        mailbox.launch(loaded, workers, parameters, clear, batch.patches, resident=self.is_resident)
        station.era = heap.era

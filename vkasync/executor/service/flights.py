"""One dispatch of a shared program, from its launch to its landing."""

from __future__ import annotations

import itertools
import time

from vkasync.executor.run import SHARED_SLICE, WORD_MASK, Engine, control_words, new_nonce
from vkasync.executor.service.batches import Batch
from vkasync.executor.service.mailbox import Mailbox
from vkasync.executor.service.roster import Roster
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.service.stations import Station
from vkasync.shaders.layout import DISPATCH, HOST_MICROSECONDS, NONCE
from vkasync.shaders.tenancy.layout import (
    BUSY,
    ENTRIES,
    LATE_TAKEN,
    NONCE_STEP,
    SPARE,
    TERMS,
    Term,
)

_LINGER = 0.04  # a resident dispatch with no work ends after half of this at least, and all of it at most
_CHECK = SHARED_SLICE / 2  # how often one that lingers is checked for anyone whom it keeps waiting
_LEAST_TURN = SHARED_SLICE / 4  # for which a resident one runs even if a newcomer waits
_LONGEST_STAY = 2.0
_WORKERS_PER_DOORMAN = 32
_LEAST_RESIDENT_WORKERS = 64
_JOBS_PER_SLICE = 256  # the host's part grows with the jobs, so beyond this the slice does too
_CONTROL = control_words(
    [NONCE, DISPATCH, HOST_MICROSECONDS, *range(TERMS, TERMS + len(Term)), BUSY], range(ENTRIES)
)
_serials = itertools.count()
NONCE_OF_ALL = new_nonce()


def nonce_of(number: int) -> int:
    """As a worker has it while it serves that submission."""
    return NONCE_OF_ALL ^ (number * NONCE_STEP & WORD_MASK) >> 1


class Flight:
    __slots__ = (
        "batch",
        "checked",
        "first_late",
        "known_entries",
        "known_number",
        "lingers",
        "started",
        "station",
    )

    def __init__(self, station: Station, batch: Batch, *, lingers: bool, newest_number: int = 0) -> None:
        self.station, self.batch = station, batch
        self.lingers = lingers  # it waits for late entries, and runs for a whole slice unless it is stopped
        self.first_late = batch.count
        self.started = self.checked = time.perf_counter()
        # What the host knew when it last asked whether anyone waits for this dispatch to end.
        self.known_entries, self.known_number = batch.count, newest_number

    @property
    def has_had_a_turn(self) -> bool:
        return time.perf_counter() - self.started > _LEAST_TURN

    def keeps_waiting(self, mailbox: Mailbox, roster: Roster, others_wait: bool, newest_number: int) -> bool:
        """Whether a dispatch that lingers should end, so that the host can divide the workers anew."""
        now = time.perf_counter()
        if now - self.checked < _CHECK:
            return False
        second = next(itertools.islice(roster.jobs, 1, None), None)
        is_contested = others_wait or (second is not None and second <= self.known_number)
        late = self.known_entries - self.first_late
        self.checked, self.known_entries, self.known_number = now, self.batch.count, newest_number
        return (is_contested and now - self.started >= SHARED_SLICE) or (
            late > 0 and mailbox.word(LATE_TAKEN) < late
        )

    def launch(
        self, engine: Engine, heap: SharedHeap, mailbox: Mailbox, *, resident: bool, is_alone: bool = False
    ) -> None:
        """The mailbox has been fitted."""
        station, batch, loaded = self.station, self.batch, self.station.loaded
        seconds = SHARED_SLICE * (1 + len(batch.jobs) // _JOBS_PER_SLICE)
        workers, doormen, linger = loaded.workers, 0, 0
        if not loaded.program.forks:
            workers = min(workers, max(batch.count, _LEAST_RESIDENT_WORKERS * self.lingers))
        if (
            len(batch.jobs) == 1
            and is_alone
            and next(iter(batch.jobs)).is_run
            and not loaded.program.needs_host_time
        ):
            seconds = 25 * SHARED_SLICE
        if self.lingers:
            seconds, linger = _LONGEST_STAY, max(loaded.pace.budget(_LINGER), 1)
            doormen = 0 if engine.device.info.kind == "cpu" else workers // _WORKERS_PER_DOORMAN
        mailbox.write(SPARE, station.spare(workers))
        batch.send(mailbox)
        news = NONCE_OF_ALL, next(_serials) & WORD_MASK, int(self.started * 1e6) & WORD_MASK
        terms = batch.count, linger, doormen, mailbox.room, mailbox.saved_at, heap.holes, workers
        mailbox.write(0, _CONTROL.pack(*news, *terms, batch.count))

        budget = loaded.pace.budget(min(seconds, engine.slice_seconds or seconds))
        settings = loaded.workers, budget, heap.end, heap.sharing_end
        clear = [] if station.era == heap.era else [station.scheduler_memory()]
        parameters = [*station.address_words(mailbox.control, mailbox.outbox, heap), *settings]
        mailbox.launch(loaded, workers, parameters, clear, batch.patches, resident=resident)
        station.era, engine.is_contested = heap.era, True

"""Admits jobs, sends them to the device a slice at a time, and ends them.

Invariants:
- Other threads only append to `arrivals` and `commands`. All else belongs to the thread that is driving, and
  touches the device only while that holds the connection's turn.
- Users' code never runs here. Whatever may call it is put in `outcomes`, for the driver to run without the turn.
- A job ends once, and its result is read before the next dispatch, so before its blocks can be used again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import InvalidStateError
from functools import partial
from typing import Any

import numpy as np

from vkasync.executor.run import Engine, Stats
from vkasync.executor.service import landing
from vkasync.executor.service.batches import Batch
from vkasync.executor.service.flights import Flight
from vkasync.executor.service.jobs import Job, Map, Note
from vkasync.executor.service.mailbox import Letter, MappedMailbox, open_mailbox
from vkasync.executor.service.probe import has_live_mail
from vkasync.executor.service.roster import Roster
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.service.shortages import Shortages
from vkasync.executor.service.stations import Station, Stations
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, OPEN, Action, Topic

_RESULT, _STRAY = int(Topic.RESULT), int(Topic.STRAY)


class Service:
    def __init__(
        self, engine: Engine, heap: SharedHeap, load: Callable[[Job], None], *, resident: bool
    ) -> None:
        self.engine, self.heap, self._load = engine, heap, load
        self.arrivals: deque[Job] = deque()
        self.commands: deque[Callable[[], object]] = deque()
        self.outcomes: deque[Callable[[], object]] = deque()
        self.stats = Stats()
        self.mailbox = open_mailbox(engine.device, engine.tracer)
        mapped = self.mailbox if isinstance(self.mailbox, MappedMailbox) else None
        self._live = mapped if mapped and resident and has_live_mail(engine.device, mapped) else None
        self.is_resident = self._live is not None
        self.flight: Flight | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.roster, self.stations = Roster(), Stations(self.engine.device)
        self.shortages = Shortages(self.heap, self.roster)
        self._newest_number = 0
        self._has_newcomer = False  # a job has come that the running dispatch cannot take

    @property
    def has_work(self) -> bool:
        """Whether a step would do more than look at a dispatch that nobody waits for."""
        waits = self.roster.jobs and (self.flight or self.stations.ready or self.shortages.benched)
        return bool(self.arrivals or self.commands or self.outcomes or waits)

    def step(self, most_arrivals: int = -1) -> None:
        """Does what can be done without waiting."""
        # Counted first: whatever was cancelled before one of these was submitted is then among the commands.
        arrived = len(self.arrivals) if most_arrivals < 0 else most_arrivals
        while self.commands:
            self.commands.popleft()()
        if (flight := self.flight) is not None:
            if self.is_resident:
                self._admit_arrivals(arrived)
                self._attend(flight)
            if self.mailbox.has_letter() and (
                not self.roster.maps or flight.station.loaded.program.host_sites
            ):
                self.read_letters()
            if self.outcomes or not self.mailbox.has_ended():
                return
            self.land()
            if self.outcomes:
                return
        if flight is None or not self.is_resident:
            self._admit_arrivals(arrived)
        self._launch()

    def land(self) -> None:
        flight, self.flight = self.flight, None
        assert flight is not None
        landing.land(self, flight)
        if not self.roster.jobs:
            self._rest()

    def _admit_arrivals(self, most: int) -> None:
        for _ in range(min(most, len(self.arrivals))):
            self.admit(self.arrivals[0])
            self.arrivals.popleft()

    def admit(self, job: Job) -> None:
        if job.has_ended:
            return
        if not job.loaded.is_loaded:
            self._load(job)
            return
        try:
            station = self.stations.of(job.loaded)
        except MemoryError as error:
            self.end(job, error.with_traceback(None))
            return
        if self.roster.admit(job):
            self.open(job, station)
            self.enqueue(job)
            self._has_newcomer |= job.is_queued
        elif self.roster.has_run_out:
            self.stop()

    def open(self, job: Job, station: Station) -> None:
        job.station, self._newest_number = station, job.first
        station.weights[job.weight] = station.weights.get(job.weight, 0) + 1

    def enqueue(self, job: Job) -> None:
        """For a job that has new entries. A dispatch that lingers takes them at once if it can."""
        flight = self.flight
        if flight and flight.lingers and flight.station is job.station and not self.mailbox.is_stopped:
            if job.started:
                flight.batch.add_notes(job, len(job.notes), 0 if job.is_queued else OPEN)
            elif job.count == 1 and not job.patches and flight.station.may_start:
                flight.batch.add_starts(job, 1, OPEN)
            if not job.entries:
                return
        self.stations.enqueue(job)

    def _attend(self, flight: Flight) -> None:
        """Sends a resident dispatch its late entries, and ends it once it has kept somebody waiting."""
        batch, live = flight.batch, self._live
        assert live is not None
        if batch.has_unsent:
            batch.send(live)
            live.give_late(batch.count - flight.first_late)
        others_wait = bool(self.stations.ready)
        if others_wait and (not flight.station.weights or (self._has_newcomer and flight.has_had_a_turn)):
            self.stop()
        elif flight.lingers and flight.keeps_waiting(live, self.roster, others_wait, self._newest_number):
            self.stop()

    def stop(self) -> None:
        """Asks a resident dispatch to end. Any other soon will."""
        if self._live and self.flight and not self._live.is_stopped:
            self._live.stop()

    def _launch(self) -> None:
        if self.roster.waiting:
            self._admit_waiting()
        if self.shortages.benched:
            for job in self.shortages.unbench(others_can_run=bool(self.stations.ready)):
                self.stations.enqueue(job)
        while (station := self.stations.take_turn()) is not None:
            if self.heap.is_open:
                self.shortages.let_sharing_resume()
            else:
                self.heap.reset(station.loaded.program.largest_block_bytes)
            batch = Batch(self.engine.device.width)
            station.shares.fill(batch, station.may_start)
            self.stations.note_queue(station)
            if batch.count:
                break
            for job in batch.jobs:  # only new ones, and no room for their contexts
                self.stations.enqueue(job)
            if batch.jobs:
                return
        else:
            return
        loaded, self._has_newcomer = station.loaded, False
        lingers = (
            self.is_resident
            and loaded.has_run
            and not (self.stations.ready or self.roster.maps or loaded.program.needs_host_time)
            and not any(job.entries for job in batch.jobs)
        )
        self.mailbox.fit(loaded)
        self.flight = Flight(station, batch, lingers=lingers, newest_number=self._newest_number)
        self.flight.launch(
            self.engine,
            self.heap,
            self.mailbox,
            resident=self.is_resident,
            is_alone=len(self.roster.jobs) == 1,
        )

    def _admit_waiting(self) -> None:
        roster = self.roster
        if roster.has_run_out:
            if self.heap.is_open:
                self.shortages.collect()
            roster.start_again()
        while roster.waiting and roster.has_room_for(roster.waiting[0]):
            self.admit(roster.waiting.popleft())

    def _rest(self) -> None:
        """With no job open and no dispatch running, nothing in the heap is live."""
        if self.heap.has_garbage:
            self.stats.live_frames = 0
        self.heap.rest()
        self.stations.trim()

    def read_letters(self) -> None:
        while (letter := self.mailbox.next_letter()) is not None:
            self.take_letter(letter)

    def take_letter(self, letter: Letter) -> None:
        topic, tenant, record, words = letter
        number = tenant >> NUMBER_SHIFT
        if topic == _RESULT:
            self.finish(number, words)
        elif topic == Topic.END:
            self.mailbox.end = words
        elif (job := self.roster.find(number)) is None or not job.is_live(number):
            self.heap.has_garbage = True
        elif topic == _STRAY:
            job.add_note(Note(tenant, Action.RUN, record.to_bytes(4, "little")))
        else:
            assert job.requests is not None
            job.requests.take(letter)

    @staticmethod
    def resolve(setter: Callable[[Any], None], outcome: object) -> None:
        try:
            setter(outcome)
        except InvalidStateError:  # it has been cancelled
            pass

    def finish(self, number: int, words: bytes) -> None:
        """That submission has returned."""
        job = self.roster.find(number)
        if isinstance(job, Map):
            job.note_results(np.array([number]), np.frombuffer(words, "<u4")[None], self.heap.segments)
            self.finish_if_complete(job)
        elif job is not None:
            self._succeed(job, words)

    def finish_if_complete(self, job: Map) -> None:
        self.shortages.may_have_eased = True
        self.heap.has_garbage |= job.loaded.program.keeps_storage
        if job.left == 0 and job.error is None:
            self._succeed(job, b"")
        elif job.left == 0:
            self.end(job, job.first_error())

    def _succeed(self, job: Job, words: bytes) -> None:
        transfers = job.transfers
        if transfers is not None and not job.future._claim():
            self.end(job, None)
            return
        try:
            if transfers is not None:
                transfers.heap = self.heap.segments
                transfers.download()
            result = job.decode(words)
        except Exception as error:
            self.end(job, error)
        else:
            self._close(job, None, is_tidy=not job.loaded.program.keeps_storage)
            self.outcomes.append(partial(self.resolve, job.future.set_result, result))

    def fail(self, number: int, make: Callable[[], BaseException], *, ends_job: bool = False) -> None:
        """Ends that submission alone. `make` is called only if its error will be seen."""
        job = self.roster.find(number)
        if job is None or not job.is_live(number):
            return
        self.heap.has_garbage = True
        if not isinstance(job, Map):
            self.end(job, make())
            return
        job.note_failure(number, make)
        if job.requests is not None:
            job.requests.drop(number)
        if ends_job:
            job.left = 0
        self.discard(job)
        self.finish_if_complete(job)

    def end(self, job: Job, error: BaseException | None) -> None:
        """Ends it before its time: with None, because its future has been cancelled."""
        if not job.has_ended:
            if job.started and self.flight and self.flight.station is job.station:
                self.stop()
            self._close(job, error, is_tidy=not job.started)
            if error is not None:
                self.outcomes.append(partial(self.resolve, job.future.set_exception, error))

    def _close(self, job: Job, error: BaseException | None, *, is_tidy: bool) -> None:
        job.has_ended = self.shortages.may_have_eased = True
        self.heap.has_garbage |= not is_tidy
        if job.station is not None:
            self.roster.remove(job)
            job.station.leave(job.weight)
            if len(job.contexts) or len(job.benched):
                self.discard(job)
        job.let_go(error)
        if not self.roster.jobs:
            if self.flight is None:
                self.commands.append(self._rest_if_idle)
            if self.engine.tracer:
                self.engine.tracer.flush()

    def _rest_if_idle(self) -> None:
        if not (self.roster.jobs or self.flight):
            self._rest()

    def discard(self, job: Job) -> None:
        """Frees the contexts of its submissions that have ended."""
        if job.station is not None and len(dropped := job.purge()):
            job.station.vacate(dropped)
            self.heap.has_garbage = True

    def abandon(self, make: Callable[[], BaseException]) -> None:
        """Fails every open job and starts afresh, after something that may have left any state half changed."""
        self.stop()
        self.flight = None
        for job in [*self.roster.jobs.values(), *self.roster.waiting]:
            job.has_ended = True
            job.let_go(error := make())
            self.outcomes.append(partial(self.resolve, job.future.set_exception, error))
        self.stations.free()
        self.heap.release()
        self.stats.live_frames = 0
        self._start_afresh()
        self.mailbox.is_dirty = True

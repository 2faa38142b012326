"""The short way for a small submission on an idle executor: it goes to the device with none of a job's bookkeeping.

Invariants:
- The caller drives the service, and no job is open, from `send` until `receive` has given the result or `adopt`
  has made it an ordinary job.
- Its program does not talk to the host, and it has no NumPy arguments and no cap.
"""

from __future__ import annotations

from time import perf_counter, sleep

from vkasync.executor.run import PAUSE
from vkasync.executor.service.batches import Batch
from vkasync.executor.service.flights import Flight
from vkasync.executor.service.jobs import Job
from vkasync.executor.service.mailbox import Letter, MappedMailbox
from vkasync.executor.service.service import Service
from vkasync.executor.workspace import LoadedProgram
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Topic

_PATIENCE = 3e-4  # seconds of polling; it holds the GIL
_RESULT = int(Topic.RESULT)


class Express:
    def __init__(self, service: Service, mailbox: MappedMailbox, *, spins: bool) -> None:
        self._service, self._mailbox, self._spins = service, mailbox, spins
        self._turn = service.engine.connection.turn()
        self._number = 0
        self._other: Letter | None = None  # what came instead of the result

    def send(self, loaded: LoadedProgram, arguments: bytes) -> bool:
        """Says whether it could."""
        service, mailbox = self._service, self._mailbox
        roster, flight = service.roster, service.flight
        if roster.jobs or roster.waiting or service.commands:
            return False
        self._number = number = roster.pass_number()
        if not number:
            return False
        if not service.is_resident:
            return self._launch(loaded, arguments)
        if flight is None or flight.station.loaded is not loaded or not flight.lingers or mailbox.is_stopped:
            return False
        if not flight.batch.send_start(mailbox, number, arguments):
            return False
        mailbox.give_late(flight.batch.count - flight.first_late)
        return True

    def _launch(self, loaded: LoadedProgram, arguments: bytes) -> bool:
        service = self._service
        try:
            if not self._turn.acquire(blocking=False):
                return False
            if service.flight is not None:
                if not self._sees_end():
                    return False
                service.land()
            station = service.stations.find(loaded)
            if station is None or not service.heap.is_open:
                return False
            service.mailbox.fit(loaded)
            batch = Batch(service.engine.device.width)
            batch.send_start(self._mailbox, self._number, arguments)
            service.flight = Flight(station, batch, lingers=False)
            service.flight.launch(service.engine, service.heap, self._mailbox, resident=False)
            return True
        finally:
            try:
                self._turn.release()
            except RuntimeError:  # not acquired; a flag could be missed by an interrupt
                pass

    def _sees_end(self) -> bool:
        deadline = perf_counter() + _PATIENCE
        while not self._mailbox.has_ended():
            if not self._spins or perf_counter() > deadline:
                return False
        return True

    def receive(self, loaded: LoadedProgram) -> bytes | None:
        """The result's words, if they come soon."""
        next_letter, deadline = self._mailbox.next_letter, perf_counter() + _PATIENCE
        while (letter := next_letter()) is None:
            if perf_counter() > deadline:
                return None
            if not self._spins:
                sleep(PAUSE)
        topic, tenant, _, words = letter
        if topic != _RESULT or tenant >> NUMBER_SHIFT != self._number:
            self._other = letter
            return None
        if loaded.program.keeps_storage:
            self._service.heap.has_garbage = True
        return words

    def adopt(self, job: Job) -> None:
        service, (other, self._other) = self._service, (self._other, None)
        assert service.flight is not None
        service.roster.enter(job, self._number)
        service.open(job, service.flight.station)
        service.flight.batch.adopt_start(job)
        if other is not None:
            with self._turn:
                service.take_letter(other)

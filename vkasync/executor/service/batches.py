"""The entries of one dispatch, taken from jobs, and given back if no worker draws them."""

from __future__ import annotations

import itertools
import struct
from collections import deque
from typing import Any

import numpy as np

from vkasync.device.interface import Patch
from vkasync.executor.service.jobs import ENTRY_FORMAT, Job, Note, Rows
from vkasync.executor.service.mailbox import Mailbox
from vkasync.shaders.tenancy.layout import (
    COUNT_SHIFT,
    ENTRIES,
    ENTRY,
    GRANULES_PER_LANE,
    MOST_ENTRIES,
    NUMBER_SHIFT,
    OPEN,
    PAYLOAD,
    PAYLOAD_WORDS,
    YOUNG,
    Action,
    Entry,
)

_MOST_PATCHES = 1024
_START, _RESUME, _WAKE = int(Action.START), int(Action.RESUME), int(Action.WAKE)


class Batch:
    __slots__ = (
        "_entries",
        "_payload",
        "_payload_words",
        "_pieces",
        "_sent",
        "_width",
        "count",
        "jobs",
        "patches",
    )

    def __init__(self, width: int) -> None:
        self.count = self._payload_words = 0
        self.patches: list[Patch] = []
        self.jobs: dict[Job, int] = {}  # and, after `settle`, how many entries of each were drawn
        self._width, self._sent = width, (0, 0)
        self._entries: list[bytes] = []
        self._payload: list[bytes] = []
        self._pieces: list[tuple[Job, int, int, int, Any]] = []  # the action, which entries, and their source

    def _add(self, job: Job, action: int, count: int, source: Any, entries: bytes, payload: bytes) -> int:
        self._pieces.append((job, action, self.count, count, source))
        self._entries.append(entries)
        self._payload.append(payload)
        self.count += count
        self._payload_words += len(payload) >> 2
        self.jobs[job] = 0
        return count

    def send_start(self, mailbox: Mailbox, number: int, arguments: bytes) -> bool:
        """Writes the entry of a submission that has no job, if there is room. All before it must have been sent."""
        count, place = self.count, self._payload_words
        end = place + (len(arguments) >> 2)
        if count == MOST_ENTRIES or end > PAYLOAD_WORDS or self._entries:
            return False
        mailbox.write(PAYLOAD + place, arguments)
        mailbox.write(
            ENTRIES + ENTRY * count,
            ENTRY_FORMAT.pack(number << NUMBER_SHIFT | OPEN | YOUNG, _START, place, 0),
        )
        self.count, self._payload_words = self._sent = count + 1, end
        return True

    def adopt_start(self, job: Job) -> None:
        """Gives the last entry a job after all."""
        self._pieces.append((job, _START, self.count - 1, 1, None))
        job.started, self.jobs[job] = 1, 0

    def add_starts(self, job: Job, most: int, flags: int) -> int:
        """This and its like give the number of entries that they added."""
        fitting = (PAYLOAD_WORDS - self._payload_words) // (job.argument_words or 1)
        count = min(most, job.count - job.started, MOST_ENTRIES - self.count, fitting)
        if count <= 0 or len(job.benched):
            return 0
        if job.patches:
            if len(self.patches) >= _MOST_PATCHES:
                return 0
            self.patches += job.patches
            job.patches = ()
        entries, payload = job.starts(count, self._payload_words, flags and flags | YOUNG)
        job.started += count
        return self._add(job, _START, count, None, entries, payload)

    def add_contexts(self, job: Job, most: int, flags: int) -> int:
        count = min(most, len(job.contexts), MOST_ENTRIES - self.count)
        if count <= 0:
            return 0
        if job.cap and len(job.contexts) > job.cap // 2 // (self._width * GRANULES_PER_LANE):
            flags = 0  # it has all the workers that `guests.may_join` means it to have
        rows, job.contexts = job.contexts[:count], job.contexts[count:]
        rows[:, Entry.TENANT] = rows[:, Entry.TENANT] & ~np.uint32(OPEN | YOUNG) | flags
        sent = rows.copy()
        sent[:, Entry.AMOUNT] = count + len(job.contexts)
        return self._add(job, _RESUME, count, rows, sent.tobytes(), b"")

    def add_notes(self, job: Job, most: int, flags: int) -> int:
        added = 0
        while isinstance(job.notes, deque) and job.notes and added < most and self.count < MOST_ENTRIES:
            tenant, action, _ = job.notes[0]
            alike = itertools.takewhile(lambda note: note[:2] == (tenant, action), job.notes)  # noqa: B023
            notes = list(itertools.islice(alike, self._width))
            payload = b"".join([note.words for note in notes])
            if action == _WAKE:
                offsets = itertools.accumulate(
                    (len(note.words) // 4 for note in notes[:-1]), initial=len(notes)
                )
                payload = struct.pack(f"<{len(notes)}I", *offsets) + payload
            if self._payload_words + len(payload) // 4 > PAYLOAD_WORDS:
                break
            for _ in notes:
                job.notes.popleft()
            tenant = tenant & ~(OPEN | YOUNG) | flags
            entry = ENTRY_FORMAT.pack(tenant, action | len(notes) << COUNT_SHIFT, self._payload_words, 0)
            added += self._add(job, action, 1, notes, entry, payload)
        return added

    @property
    def has_unsent(self) -> bool:
        return bool(self._entries)

    def send(self, mailbox: Mailbox) -> None:
        """Writes what has been added since it last did."""
        if not self._entries:
            return
        entries, payload_words = self._sent
        mailbox.write(PAYLOAD + payload_words, b"".join(self._payload))
        mailbox.write(ENTRIES + ENTRY * entries, b"".join(self._entries))
        self._entries, self._payload, self._sent = [], [], (self.count, self._payload_words)

    def settle(self, first_late: int, drawn: int, drawn_late: int) -> list[Rows]:
        """Gives the jobs back what was not drawn. The result is the contexts that were, and so are spare."""
        spent = []
        for job, action, start, count, source in reversed(self._pieces):
            taken = (first_late + drawn_late if start >= first_late else drawn) - start
            taken = count if taken >= count else max(taken, 0)
            self.jobs[job] += taken
            if action == _START:
                job.started -= count - taken
            elif action == _RESUME:
                spent.append(source[:taken])
                job.contexts = np.concatenate([source[taken:], job.contexts])
            elif not taken and isinstance(job.notes, deque):
                job.notes.extendleft(reversed(list[Note](source)))
        return spent

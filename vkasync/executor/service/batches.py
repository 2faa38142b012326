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
    MOST_ENTRIES,
    OPEN,
    PAYLOAD,
    PAYLOAD_WORDS,
    YOUNG,
    Entry,
    Errand,
)

_MOST_PATCHES = 1024
_START, _RESUME, _WAKE = Errand.START, Errand.RESUME, Errand.WAKE


class Batch:
    def __init__(self, width: int) -> None:
        self.count = 0
        self.patches: list[Patch] = []
        self.jobs: dict[Job, int] = {}  # and, after `settle`, how many entries of each were drawn
        self._width, self._payload_words, self._sent = width, 0, (0, 0)
        self._entries: list[bytes] = []
        self._payload: list[bytes] = []
        self._pieces: list[tuple[Job, Errand, int, Any]] = []  # so many entries, and what they were made from

    def _add(self, job: Job, errand: Errand, count: int, source: Any, entries: bytes, payload: bytes) -> int:
        self._pieces.append((job, errand, count, source))
        self._entries.append(entries)
        self._payload.append(payload)
        self.count, self._payload_words, self.jobs[job] = (
            self.count + count,
            self._payload_words + len(payload) // 4,
            0,
        )
        return count

    def add_starts(self, job: Job, most: int, flags: int) -> int:
        """This and its like give the number of entries that they added."""
        count = min(most, job.count - job.started, MOST_ENTRIES - self.count)
        if words := job.loaded.program.states[0].inputs:
            count = min(count, (PAYLOAD_WORDS - self._payload_words) // words)
        if count <= 0 or len(job.benched) or (job.patches and len(self.patches) >= _MOST_PATCHES):
            return 0
        if job.patches:
            self.patches += job.patches
            job.patches = ()
        entries, payload = job.starts(count, self._payload_words, flags | (YOUNG if flags else 0))
        job.started += count
        return self._add(job, _START, count, None, entries, payload)

    def add_contexts(self, job: Job, most: int, flags: int) -> int:
        count = min(most, len(job.contexts), MOST_ENTRIES - self.count)
        if count <= 0:
            return 0
        rows, job.contexts = job.contexts[:count], job.contexts[count:]
        rows[:, Entry.TENANT] = rows[:, Entry.TENANT] & ~np.uint32(OPEN | YOUNG) | flags
        return self._add(job, _RESUME, count, rows, rows.tobytes(), b"")

    def add_notes(self, job: Job, most: int, flags: int) -> int:
        added = 0
        while isinstance(job.notes, deque) and job.notes and added < most and self.count < MOST_ENTRIES:
            tenant, errand, _ = job.notes[0]
            alike = itertools.takewhile(lambda note: note[:2] == (tenant, errand), job.notes)  # noqa: B023
            notes = list(itertools.islice(alike, self._width))
            payload = b"".join([note.words for note in notes])
            if errand is _WAKE:
                offsets = itertools.accumulate(
                    (len(note.words) // 4 for note in notes[:-1]), initial=len(notes)
                )
                payload = struct.pack(f"<{len(notes)}I", *offsets) + payload
            if self._payload_words + len(payload) // 4 > PAYLOAD_WORDS:
                break
            for _ in notes:
                job.notes.popleft()
            tenant = tenant & ~(OPEN | YOUNG) | flags
            entry = ENTRY_FORMAT.pack(tenant, errand | len(notes) << COUNT_SHIFT, self._payload_words, 0)
            added += self._add(job, errand, 1, notes, entry, payload)
        return added

    @property
    def has_unsent(self) -> bool:
        return bool(self._entries)

    def send(self, mailbox: Mailbox) -> None:
        """Writes what has been added since it last did."""
        entries, payload_words = self._sent
        mailbox.write(PAYLOAD + payload_words, b"".join(self._payload))
        mailbox.write(ENTRIES + ENTRY * entries, b"".join(self._entries))
        self._entries, self._payload, self._sent = [], [], (self.count, self._payload_words)

    def settle(self, first_late: int, drawn: int, drawn_late: int) -> list[Rows]:
        """Gives the jobs back what was not drawn. The result is the contexts that were, and so are spare."""
        spent, end = [], self.count
        for job, errand, count, source in reversed(self._pieces):
            end -= count
            taken = min(max((first_late + drawn_late if end >= first_late else drawn) - end, 0), count)
            self.jobs[job] += taken
            if errand is _START:
                job.started -= count - taken
            elif errand is _RESUME:
                spent.append(source[:taken])
                job.contexts = np.concatenate([source[taken:], job.contexts])
            elif not taken and isinstance(job.notes, deque):
                job.notes.extendleft(reversed(list[Note](source)))
        return spent

"""The entries of one dispatch, taken from tenants, and given back if no worker draws them."""

from __future__ import annotations

import itertools
import struct
from collections import deque
from typing import Any

import numpy as np

from vkasync.executor.dispatching.mailbox import Mailbox
from vkasync.executor.dispatching.tenants import Note, Rows, Tenant
from vkasync.shaders.tenancy.layout import (
    CAPPED,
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

_START, _RESUME, _WAKE = int(Action.START), int(Action.RESUME), int(Action.WAKE)
_pack_entry = struct.Struct(f"<{ENTRY}I").pack


class Batch:
    count = sent = 0  # entries
    has_map = False
    is_divided = False  # some of its tenants may be closed to idle workers
    _payload_words = _payload_sent = 0

    def __init__(self, width: int) -> None:
        self._width = width
        #: The open ones that it has entries of and, after `settle`, how many of those were drawn.
        self.tenants: dict[Tenant, int] = {}
        #: For all but the starts of single submissions: the action, which entries, and their source.
        self.pieces: list[tuple[Tenant, int, int, int, Any]] = []
        self._entries = bytearray()
        self._payload = bytearray()

    def add_start(self, tenant: Tenant, flags: int) -> bool:
        """For a tenant that is no map. Says whether there was room."""
        arguments, place = tenant.submission.arguments, self._payload_words
        if self.count == MOST_ENTRIES or place + (len(arguments) >> 2) > PAYLOAD_WORDS:
            return False
        self.tenants[tenant] = 0
        if tenant.count:  # else it is there only to have the program dispatched
            word = tenant.number << NUMBER_SHIFT | flags | (CAPPED if tenant.cap else 0)
            self._entries += _pack_entry(word, _START, place, tenant.cap)
            self._payload += arguments
            tenant.entry, tenant.started = self.count, 1
            self.count, self._payload_words = self.count + 1, place + (len(arguments) >> 2)
        return True

    def send_start(self, mailbox: Mailbox, word: int, arguments: bytes) -> bool:
        """Writes the entry of a submission that has no tenant, if there is room. All before it have been sent."""
        count, place = self.count, self._payload_words
        end = place + (len(arguments) >> 2)
        if count == MOST_ENTRIES or end > PAYLOAD_WORDS:
            return False
        mailbox.write(PAYLOAD + place, arguments)
        mailbox.write(ENTRIES + ENTRY * count, _pack_entry(word, _START, place, 0))
        self.count = self.sent = count + 1
        self._payload_words = self._payload_sent = end
        return True

    def _add(
        self, tenant: Tenant, action: int, count: int, source: Any, entries: bytes, payload: bytes
    ) -> int:
        self.pieces.append((tenant, action, self.count, count, source))
        self._entries += entries
        self._payload += payload
        self.count += count
        self._payload_words += len(payload) >> 2
        self.tenants[tenant] = 0
        self.has_map |= tenant.map is not None
        return count

    def add_starts(self, tenant: Tenant, most: int, flags: int) -> int:
        """This and its like give the number of entries that they added."""
        flags, first, arguments = flags and flags | YOUNG, tenant.started, tenant.submission.arguments
        if most <= 0 or first == tenant.count or len(tenant.stalled):
            return 0
        if tenant.map is None:
            return int(self.add_start(tenant, flags))
        words = len(arguments) // 4 // tenant.count
        fitting = (PAYLOAD_WORDS - self._payload_words) // (words or 1)
        if (count := min(most, tenant.count - first, MOST_ENTRIES - self.count, fitting)) <= 0:
            return 0
        items, entries = np.arange(count), np.zeros((count, ENTRY), "<u4")
        entries[:, Entry.TENANT] = items + (tenant.number + first) << NUMBER_SHIFT | flags
        entries[:, Entry.ACTION], entries[:, Entry.PLACE] = _START, self._payload_words + items * words
        tenant.started += count
        payload = arguments[4 * words * first : 4 * words * (first + count)]
        return self._add(tenant, _START, count, None, entries.tobytes(), payload)

    def add_contexts(self, tenant: Tenant, most: int, flags: int) -> int:
        count = min(most, len(tenant.contexts), MOST_ENTRIES - self.count)
        if count <= 0:
            return 0
        if tenant.cap and len(tenant.contexts) > tenant.cap // 2 // (self._width * GRANULES_PER_LANE):
            flags = 0  # it has all the workers that `tenant_accounts.may_join` means it to have
        rows, tenant.contexts = tenant.contexts[:count], tenant.contexts[count:]
        rows[:, Entry.TENANT] = rows[:, Entry.TENANT] & ~np.uint32(OPEN | YOUNG) | flags
        sent = rows.copy()
        sent[:, Entry.AMOUNT] = count + len(tenant.contexts)
        return self._add(tenant, _RESUME, count, rows, sent.tobytes(), b"")

    def add_notes(self, tenant: Tenant, most: int, flags: int) -> int:
        added = 0
        while isinstance(tenant.notes, deque) and tenant.notes and added < most and self.count < MOST_ENTRIES:
            word, action, _ = tenant.notes[0]
            alike = itertools.takewhile(lambda note: note[:2] == (word, action), tenant.notes)  # noqa: B023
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
                tenant.notes.popleft()
            word = word & ~(OPEN | YOUNG) | flags
            entry = _pack_entry(word, action | len(notes) << COUNT_SHIFT, self._payload_words, 0)
            added += self._add(tenant, action, 1, notes, entry, payload)
        return added

    def send(self, mailbox: Mailbox) -> None:
        """Writes what has been added since it last did."""
        if self.sent == self.count:
            return
        mailbox.write(PAYLOAD + self._payload_sent, self._payload)
        mailbox.write(ENTRIES + ENTRY * self.sent, self._entries)
        self._entries.clear()
        self._payload.clear()
        self.sent, self._payload_sent = self.count, self._payload_words

    def settle(self, first_late: int, drawn: int, drawn_late: int) -> list[Rows]:
        """Gives the tenants back what was not drawn. The result is the contexts that were, and so are spare."""

        def taken_of(start: int, count: int) -> int:
            return min(max((first_late + drawn_late if start >= first_late else drawn) - start, 0), count)

        for tenant in self.tenants:
            if tenant.entry >= 0:
                self.tenants[tenant] = tenant.started = taken_of(tenant.entry, 1)
                tenant.entry = -1
        spent = []
        for tenant, action, start, count, source in reversed(self.pieces):
            taken = taken_of(start, count)
            if tenant.is_closed:
                spent += [source] if action == _RESUME else []
                continue
            self.tenants[tenant] += taken
            if action == _START:
                tenant.started -= count - taken
            elif action == _RESUME:
                spent.append(source[:taken])
                tenant.contexts = np.concatenate([source[taken:], tenant.contexts])
            elif not taken and isinstance(tenant.notes, deque):
                tenant.notes.extendleft(reversed(list[Note](source)))
        return spent

"""The memory through which the host and a dispatch talk: the control area with its entries, and the outbox.

Where the host can map both, it reads messages while the dispatch runs. Elsewhere they are copied around it.
"""

from __future__ import annotations

import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vkasync.debug.tracing.tracer import Tracer
from vkasync.device.interface import Device, MappingDevice, Memory, Patch, Region, Window
from vkasync.executor.workspace import LoadedProgram
from vkasync.shaders.layout import CLAIMED, HALF, LINE, LOW_HALF, REPORT, STOP, STOP_COPIES, Report
from vkasync.shaders.tenancy.layout import (
    ENTRY,
    LATE_GIVEN,
    MESSAGE,
    PAYLOAD,
    PAYLOAD_WORDS,
    POSTED,
    Message,
    Topic,
)

_CONTROL_BYTES = 4 * (PAYLOAD + PAYLOAD_WORDS)
_LARGEST_PATCH = 1 << 16
_HEAD = struct.Struct(f"<{MESSAGE}I")
_REPORT = struct.Struct(f"<{len(Report)}I")
_WORD = struct.Struct("<I")
_STOPPED = b"\1\0\0\0" * (STOP_COPIES * LINE)


Letter = tuple[int, int, int, bytes]  # the topic, the tenant, the record and the words


class Mailbox(ABC):
    control: Memory
    outbox: Memory
    is_mapped: bool
    end = b""
    _control_words: memoryview  # at least from CLAIMED to LATE_GIVEN; `_first_word` is where it starts
    _first_word = 0
    _letters: memoryview
    is_stopped = False  # the running dispatch has been asked to end
    is_dirty = False  # the last dispatch was abandoned, and may even be running
    _unread = 0  # the offset of the next message

    def __init__(self, device: Device) -> None:
        self.room = 1 << (12 if device.info.kind == "simulator" else 20)  # words; see `Term.OUTBOX_ROOM`
        self.saved_at, self._width = 0, device.width
        self._fitted: weakref.WeakSet[LoadedProgram] = weakref.WeakSet()

    def fit(self, loaded: LoadedProgram) -> None:
        """Before anything is written for a dispatch."""
        if self.is_dirty:
            self.empty()
        if loaded in self._fitted:
            return
        program, workers = loaded.program, loaded.workers
        kept = (MESSAGE + program.result_words + MESSAGE * self._width) * workers + (1 << HALF)
        self.saved_at = max(self.saved_at, self.room + kept)
        if self.outbox.nbytes < (needed := 4 * (self.saved_at + ENTRY * workers)):
            self._replace_outbox(needed)
        self._fitted.add(loaded)

    @abstractmethod
    def _replace_outbox(self, nbytes: int) -> None: ...

    @abstractmethod
    def write(self, word: int, data: bytes | bytearray) -> None:
        """To the control area."""

    @abstractmethod
    def launch(
        self,
        loaded: LoadedProgram,
        workers: int,
        parameters: list[int],
        clear: Sequence[Region],
        patches: list[Patch],
        *,
        resident: bool,
    ) -> None: ...

    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def saved(self, count: int) -> NDArray[np.uint32]:
        """The entries of the contexts that the dispatch saved."""

    @abstractmethod
    def empty(self) -> None:
        """Makes the outbox ready for the next dispatch."""

    def word(self, index: int) -> int:
        value: int = _WORD.unpack_from(self._control_words, 4 * (index - self._first_word))[0]
        return value

    def report(self) -> tuple[int, int, tuple[int, ...]]:
        """The heap's cursor, the tickets drawn and the `Report`. Each read of mapped device memory is a round trip."""
        start = 4 * (REPORT - self._first_word)
        report = _REPORT.unpack(self._control_words[start : start + _REPORT.size].tobytes())
        return 0, self.word(CLAIMED), report

    def has_letter(self) -> bool:
        return _WORD.unpack_from(self._letters, self._unread)[0] != 0  # type: ignore[no-any-return]

    def next_letter(self) -> Letter | None:
        """None if it has not all arrived."""
        check, topic, tenant, record = _HEAD.unpack_from(self._letters, self._unread)
        if not check:
            return None
        start = self._unread + _HEAD.size
        end = start + 4 * (topic >> HALF)
        words = self._letters[start:end].tobytes()
        bits = int.from_bytes(words).bit_count() + (topic << 64 | tenant << 32 | record).bit_count()
        if check != 1 + bits:
            return None
        self._unread = end
        return topic & LOW_HALF, tenant, record, words

    def results(self, words: int) -> NDArray[np.uint32]:
        """After a dispatch: the next messages, as rows, for as long as they are results."""
        size = MESSAGE + words
        count = (self.word(POSTED) - self._unread // 4) // size
        rows = np.frombuffer(self._letters[self._unread : self._unread + 4 * size * count].tobytes(), "<u4")
        rows = rows.reshape(count, size)
        others = np.flatnonzero(rows[:, Message.TOPIC] != Topic.RESULT | words << HALF)
        rows = rows[: others[0]] if len(others) else rows
        self._unread += rows.nbytes
        return rows


class MappedMailbox(Mailbox):
    is_mapped = True

    def __init__(self, device: MappingDevice, control: Window) -> None:
        super().__init__(device)
        self._device, self.control, self._control_words = device, control.memory, control.view
        self.outbox, self._letters = device.allocate(0), memoryview(bytearray(_HEAD.size))
        # The CPU gathers writes to device memory in any order. The atomics of a lock send them on.
        self._fence = threading.Lock()
        self._late_given = control.view[4 * LATE_GIVEN : 4 * LATE_GIVEN + 4].cast("I")

    def _replace_outbox(self, nbytes: int) -> None:
        window = self._device.map(nbytes, on_device=False)
        if window is None:
            raise MemoryError(f"the host has no {nbytes:,} bytes to share with the device")
        self.outbox.free()
        self.outbox, self._letters = window

    def write(self, word: int, data: bytes | bytearray) -> None:
        self._control_words[4 * word : 4 * word + len(data)] = data

    def give_late(self, count: int) -> None:
        """Tells a running dispatch that so many entries now follow its batch."""
        with self._fence:
            self._late_given[0] = count  # in one store

    def stop(self) -> None:
        self.is_stopped = True
        with self._fence:
            self.write(STOP, _STOPPED)

    def launch(
        self,
        loaded: LoadedProgram,
        workers: int,
        parameters: list[int],
        clear: Sequence[Region],
        patches: list[Patch],
        *,
        resident: bool,
    ) -> None:
        hurry, self.is_stopped = self.stop if resident else _let_it_end, False
        self._device.launch(loaded.pipeline, workers, parameters, clear=clear, patches=patches, hurry=hurry)

    def has_ended(self) -> bool:
        return self._device.has_ended()

    def saved(self, count: int) -> NDArray[np.uint32]:
        rows = self._letters[4 * self.saved_at : 4 * (self.saved_at + ENTRY * count)]
        found = np.frombuffer(bytearray(rows), "<u4").reshape(count, ENTRY)
        rows[:] = bytes(len(rows))  # a larger program's messages may reach this far
        return found

    def empty(self) -> None:
        if self.is_dirty:
            self._device.finish()
        used = len(self._letters) if self.is_dirty else self._unread
        if used:
            self._letters[:used], self._unread = bytes(used), 0
        self.is_dirty = False


def _let_it_end() -> None:
    """A dispatch that is not resident is short."""


class CopiedMailbox(Mailbox):
    is_mapped = False
    _first_word = CLAIMED

    def __init__(self, device: Device, tracer: Tracer | None) -> None:
        super().__init__(device)
        self._device, self._tracer, self._patches = device, tracer, list[Patch]()
        self.control, self.outbox = device.allocate(_CONTROL_BYTES), device.allocate(0)
        self.empty()

    def _replace_outbox(self, nbytes: int) -> None:
        larger = self._device.allocate(nbytes)
        self.outbox.free()
        self.outbox = larger

    def write(self, word: int, data: bytes | bytearray) -> None:
        for start in range(0, len(data), _LARGEST_PATCH):
            self._patches.append(
                Patch(self.control, 4 * word + start, bytes(data[start : start + _LARGEST_PATCH]))
            )

    def launch(
        self,
        loaded: LoadedProgram,
        workers: int,
        parameters: list[int],
        clear: Sequence[Region],
        patches: list[Patch],
        *,
        resident: bool,
    ) -> None:
        dispatch, patches, self._patches = self._device.dispatch, patches + self._patches, []
        if self._tracer:
            dispatch = partial(self._tracer.dispatch, loaded.program.traced_names, self.control)
        fetch = Region(self.control, 4 * CLAIMED, 4 * (LATE_GIVEN - CLAIMED))
        fetched = dispatch(loaded.pipeline, workers, parameters, clear=clear, patches=patches, fetch=fetch)
        self._control_words = memoryview(fetched)
        self._letters = memoryview(self._read(0, self.word(POSTED)) + bytes(_HEAD.size))

    def _read(self, word: int, count: int) -> bytearray:
        data = bytearray(4 * count)
        self._device.read(self.outbox, 4 * word, memoryview(data))
        return data

    def has_ended(self) -> bool:
        return True

    def saved(self, count: int) -> NDArray[np.uint32]:
        return np.frombuffer(self._read(self.saved_at, ENTRY * count), "<u4").reshape(count, ENTRY)

    def empty(self) -> None:
        self._letters, self._unread = memoryview(bytes(_HEAD.size)), 0
        self._patches, self.is_dirty = [], False


def open_mailbox(device: Device, tracer: Tracer | None) -> Mailbox:
    if tracer is None and isinstance(device, MappingDevice):
        if (control := device.map(_CONTROL_BYTES, on_device=True)) is not None:
            return MappedMailbox(device, control)
    return CopiedMailbox(device, tracer)

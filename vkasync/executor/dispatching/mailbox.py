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

from vkasync.device.coherence import publish
from vkasync.device.interface import Device, MappingDevice, Memory, Patch, Region, Stream, Window
from vkasync.executor.backend import Tracer
from vkasync.executor.dispatching.loading import DeviceProgram
from vkasync.shaders.layout import HALF, LINE, LOW_HALF, STOP, STOP_COPIES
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

CONTROL_BYTES = 4 * (PAYLOAD + PAYLOAD_WORDS)
_LARGEST_PATCH = 1 << 16
_HEAD = struct.Struct(f"<{MESSAGE}I")
_STOPPED = b"\1\0\0\0" * (STOP_COPIES * LINE)
_ROOM_FOR_REQUESTS = 1 << 13  # words, which hold about 25 ms of printing

Received = tuple[int, int, int, bytes]  # a message: the topic, the tenant, the record and the words


class Mailbox(ABC):
    control: Memory
    outbox: Memory
    posted: memoryview  # the outbox's words
    unread = 0  # the index there of the next message
    is_busy = False  # a dispatch has it
    spare_key: object = None  # names the list of spare contexts that the control area holds
    _bytes: memoryview

    def __init__(self, device: Device) -> None:
        self.room = 1 << (12 if device.info.kind == "simulator" else 20)  # words; see `Term.OUTBOX_ROOM`
        self.saved_at = 0
        self._fitted: weakref.WeakSet[DeviceProgram] = weakref.WeakSet()
        self.outbox = device.allocate(0)
        self._read_from(memoryview(bytearray(_HEAD.size)))

    def _read_from(self, view: memoryview) -> None:
        self._bytes, self.posted, self.unread = view, view.cast("I"), 0

    def room_for(self, loaded: DeviceProgram) -> int:
        """A dispatch ends when it has posted this much. Other submissions wait while the host works through it."""
        return min(self.room, _ROOM_FOR_REQUESTS) if loaded.prints_or_calls else self.room

    def fit(self, loaded: DeviceProgram) -> None:
        """Makes room in the outbox for all that a dispatch of this program can post."""
        if loaded in self._fitted:
            return
        program, workers = loaded.program, loaded.workers
        kept = (MESSAGE + program.result_words + MESSAGE * loaded.width) * workers + (1 << HALF)
        self.saved_at = max(self.saved_at, self.room + kept)
        if self.outbox.nbytes < (needed := 4 * (self.saved_at + ENTRY * workers)):
            self._replace_outbox(needed + needed // 8)
        self._fitted.add(loaded)

    @abstractmethod
    def _replace_outbox(self, nbytes: int) -> None: ...

    @abstractmethod
    def write(self, word: int, data: bytes | bytearray) -> None:
        """To the control area."""

    @abstractmethod
    def word(self, index: int) -> int:
        """Of the control area. Each read of mapped device memory is a round trip."""

    @abstractmethod
    def launch(
        self, loaded: DeviceProgram, workers: int, parameters: list[int], clear: Sequence[Region]
    ) -> None: ...

    @abstractmethod
    def has_ended(self) -> bool:
        """Whether the driver says so."""

    @abstractmethod
    def saved(self, count: int) -> NDArray[np.uint32]:
        """The entries of the contexts that the dispatch saved."""

    @abstractmethod
    def empty(self) -> None:
        """Makes the outbox ready for the next dispatch."""

    @abstractmethod
    def finish(self) -> None:
        """Stops the dispatch, if there is one, and waits for it."""

    @abstractmethod
    def reset(self) -> None:
        """As `empty`, for a dispatch that was left in any state and has since been finished."""

    def seconds(self) -> float | None:
        """As `Stream.seconds`."""
        return None

    def give_late(self, count: int) -> None:
        """Tells a running dispatch that so many entries now follow its batch."""
        raise NotImplementedError

    def stop(self) -> None:
        """Asks the dispatch to end."""
        self.write(STOP, _STOPPED)

    def next_message(self) -> Received | None:
        """None if it has not all arrived."""
        check, topic, tenant, record = _HEAD.unpack_from(self._bytes, 4 * self.unread)
        if not check:
            return None
        start = self.unread + MESSAGE
        end = start + (topic >> HALF)
        words = self._bytes[4 * start : 4 * end].tobytes()
        if check != 1 + int.from_bytes(words).bit_count() + (topic << 64 | tenant << 32 | record).bit_count():
            return None
        self.unread = end
        return topic & LOW_HALF, tenant, record, words

    def results(self, words: int) -> NDArray[np.uint32]:
        """After a dispatch: the next messages, as rows, for as long as they are results."""
        size = MESSAGE + words
        count = (self.word(POSTED) - self.unread) // size
        rows = np.array(self.posted[self.unread : self.unread + size * count], "<u4").reshape(count, size)
        others = np.flatnonzero(rows[:, Message.TOPIC] != Topic.RESULT | words << HALF)
        rows = rows[: others[0]] if len(others) else rows
        self.unread += rows.size
        return rows


class MappedMailbox(Mailbox):
    def __init__(self, device: MappingDevice, stream: Stream, control: Window) -> None:
        super().__init__(device)
        self._device, self._stream, (self.control, self._control) = device, stream, control
        self._words = control.view.cast("I")
        self._fence = threading.Lock()  # see `publish`

    def _replace_outbox(self, nbytes: int) -> None:
        window = self._device.map(nbytes + -nbytes % 4, on_device=False)
        if window is None:
            raise MemoryError(f"the host has no {nbytes:,} bytes to share with the device")
        smaller, self.outbox = self.outbox, window.memory
        self._read_from(window.view)
        smaller.free()

    def write(self, word: int, data: bytes | bytearray) -> None:
        self._control[4 * word : 4 * word + len(data)] = data

    def word(self, index: int) -> int:
        return self._words[index]

    def give_late(self, count: int) -> None:
        publish(self._words, LATE_GIVEN, count, self._fence)

    def stop(self) -> None:
        with self._fence:
            super().stop()

    def launch(
        self, loaded: DeviceProgram, workers: int, parameters: list[int], clear: Sequence[Region]
    ) -> None:
        self._stream.launch(
            loaded.shared.pipeline, workers, parameters, clear, self.stop, loaded.pace.wants_timestamps
        )

    def has_ended(self) -> bool:
        return self._stream.has_ended()

    def seconds(self) -> float | None:
        return self._stream.seconds()

    def saved(self, count: int) -> NDArray[np.uint32]:
        rows = self._bytes[4 * self.saved_at : 4 * (self.saved_at + ENTRY * count)]
        found = np.frombuffer(bytearray(rows), "<u4").reshape(count, ENTRY)
        rows[:] = bytes(len(rows))  # a larger program's messages may reach this far
        return found

    def empty(self) -> None:
        self._bytes[: 4 * self.unread], self.unread = bytes(4 * self.unread), 0

    def finish(self) -> None:
        self._stream.finish()

    def reset(self) -> None:
        self._read_from(self._bytes)
        self._bytes[:], self.spare_key = bytes(len(self._bytes)), None


class CopiedMailbox(Mailbox):
    """Its `launch` returns only when the dispatch has ended."""

    _posted_words = 0

    def __init__(self, device: Device, tracer: Tracer | None) -> None:
        super().__init__(device)
        self._device, self._tracer, self._patches = device, tracer, list[Patch]()
        self.control = device.allocate(CONTROL_BYTES)

    def _replace_outbox(self, nbytes: int) -> None:
        smaller, self.outbox = self.outbox, self._device.allocate(nbytes)
        smaller.free()

    def write(self, word: int, data: bytes | bytearray) -> None:
        for start in range(0, len(data), _LARGEST_PATCH):
            self._patches.append(
                Patch(self.control, 4 * word + start, bytes(data[start : start + _LARGEST_PATCH]))
            )

    def word(self, index: int) -> int:
        assert index == POSTED
        return self._posted_words

    def launch(
        self, loaded: DeviceProgram, workers: int, parameters: list[int], clear: Sequence[Region]
    ) -> None:
        dispatch, patches, self._patches = self._device.dispatch, self._patches, []
        if self._tracer:
            dispatch = partial(self._tracer.dispatch, loaded.program.traced_names, self.control)
        fetch = Region(self.control, 4 * POSTED, 4)
        fetched = dispatch(
            loaded.shared.pipeline, workers, parameters, clear=clear, patches=patches, fetch=fetch
        )
        self._posted_words = int.from_bytes(fetched, "little")
        self._read_from(memoryview(self._read(0, self._posted_words) + bytes(_HEAD.size)))

    def _read(self, word: int, count: int) -> bytearray:
        data = bytearray(4 * count)
        self._device.read(self.outbox, 4 * word, memoryview(data))
        return data

    def has_ended(self) -> bool:
        return True

    def saved(self, count: int) -> NDArray[np.uint32]:
        return np.frombuffer(self._read(self.saved_at, ENTRY * count), "<u4").reshape(count, ENTRY)

    def empty(self) -> None:
        self._read_from(memoryview(bytes(_HEAD.size)))
        self._patches = []

    def finish(self) -> None:
        """There is none."""

    def reset(self) -> None:
        self.empty()
        self.spare_key = None


class Mailboxes:
    """One for each dispatch that may run at a time. All but the first are made when they are first needed."""

    def __init__(self, device: Device, tracer: Tracer | None) -> None:
        self.all: list[Mailbox] = []
        self._mapping = device if tracer is None and isinstance(device, MappingDevice) else None
        self.are_mapped = self.add() is not None
        if not self.are_mapped:
            self._mapping, self.all = None, [CopiedMailbox(device, tracer)]
        #: Whether a running dispatch and the host see each other's writes.
        self.are_live = self._mapping is not None and self._mapping.is_coherent

    def add(self) -> Mailbox | None:
        device, count = self._mapping, len(self.all)
        if device is None or count >= (len(device.streams) if device.is_coherent else 1):
            return None
        if (control := device.map(CONTROL_BYTES, on_device=True)) is None:
            self._mapping = None
            return None
        self.all.append(MappedMailbox(device, device.streams[count], control))
        return self.all[-1]

    def free_one(self, last: Mailbox | None) -> Mailbox | None:
        """That which a program had `last` has its commands recorded already."""
        if last is not None and not last.is_busy:
            return last
        return next((each for each in self.all if not each.is_busy), None) or self.add()

"""A job is one submission, or all those of one `map`, and the work that they have outside a dispatch.

Only the thread that drives the service touches a job once it has been handed in.
"""

from __future__ import annotations

import math
import struct
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Memory, Patch
from vkasync.executor import marshal
from vkasync.executor.service import columns
from vkasync.executor.transfers import Transfers
from vkasync.executor.workspace import LoadedProgram
from vkasync.frontend.host_calls import holds
from vkasync.frontend.types import ArrayType
from vkasync.shaders.tenancy.layout import CAPPED, ENTRY, NUMBER_SHIFT, Action, Entry

if TYPE_CHECKING:
    from vkasync.executor.service.futures import Future
    from vkasync.executor.service.requests import Requests
    from vkasync.executor.service.stations import Station

Rows = NDArray[np.uint32]  # of entries
NO_ROWS: Rows = np.zeros((0, ENTRY), np.uint32)
_START = int(Action.START)
ENTRY_FORMAT = struct.Struct(f"<{ENTRY}I")


class Note(NamedTuple):
    """A task for a worker to run, or a reply to wake one with."""

    tenant: int
    action: Action
    words: bytes


def weight_of(priority: int) -> float:
    """It grows slowly, so that no priority starves another."""
    gain = 1 + 3 * math.log2(1 + abs(priority))
    return gain if priority >= 0 else 1 / gain


class Job:
    """One submission. The class's attributes are the defaults, which keeps making one quick."""

    count = 1
    first = 0  # the number of its first submission, once it is admitted
    serial = 0  # in the order of arrival
    is_plain = False  # it may go by `express`
    is_run = False  # its caller waits for it
    started = 0
    weight = 1.0
    cap = 0  # in granules
    memory: int | None = None  # the same, as it was asked for
    transfers: Transfers | None = None
    patches: list[Patch] | tuple[()] = ()
    station: Station | None = None
    has_ended = False
    progress = 0.0  # in its station's virtual time
    is_queued = False
    is_hungry = True  # it may have work for more workers
    contexts = NO_ROWS
    benched = NO_ROWS  # contexts that wait for memory
    notes: deque[Note] | tuple[()] = ()
    requests: Requests | None = None  # if its program talks to the host
    release: Callable[[], None] | None = None  # gives up its claim on NumPy arrays

    def __init__(self, loaded: LoadedProgram, arguments: bytes, keeps: object, future: Future[Any]) -> None:
        self.loaded, self.arguments, self.future = loaded, arguments, future
        self.argument_words = len(arguments) >> 2
        self.keeps = keeps  # whatever holds its device arrays

    @property
    def entries(self) -> int:
        """About how many it could fill."""
        return len(self.contexts) + len(self.notes) + (0 if len(self.benched) else self.count - self.started)

    def add_note(self, note: Note) -> None:
        if not isinstance(self.notes, deque):
            self.notes = deque()
        self.notes.append(note)

    def starts(self, count: int, place: int, flags: int) -> tuple[bytes, bytes]:
        """The entries and the payload, at `place`, of the next submissions."""
        tenant = self.first << NUMBER_SHIFT | flags | (CAPPED if self.cap else 0)
        return ENTRY_FORMAT.pack(tenant, _START, place, self.cap), self.arguments

    def is_live(self, number: int) -> bool:
        return not self.has_ended

    def first_unfinished(self) -> int:
        return self.first

    def purge(self) -> Rows:
        """Drops the work of submissions that have ended, and gives their contexts."""
        if not self.has_ended or (self.contexts is NO_ROWS and self.benched is NO_ROWS):
            return NO_ROWS
        dropped = np.concatenate([self.contexts, self.benched])
        self.contexts, self.benched, self.notes = NO_ROWS, NO_ROWS, ()
        return dropped

    def let_go(self, error: BaseException | None) -> None:
        """Of all that it holds on the host. A dispatch that is still running keeps freed memory from being used."""
        self.future._owner = self.future._work = self.keeps = None
        if self.transfers is not None:
            self.transfers.close()
            self.transfers, self.patches = None, ()
        if self.release is not None:
            self.release()
        if self.requests is not None:
            self.requests.close(error)
            self.requests = None

    def decode(self, words: bytes) -> Any:
        if self.transfers is None:
            return self.loaded.codec.decode(words)
        return marshal.decode_result(words, self.loaded.program, self.transfers)


class Map(Job):
    """It ends when all its items have, with their results or with the error of the first that failed."""

    error: tuple[int, BaseException] | None = None

    def __init__(self, loaded: LoadedProgram, rows: Rows, table: columns.Table, future: Future[Any]) -> None:
        super().__init__(loaded, b"", table, future)
        self._items, self.argument_words = table.items, rows.shape[1]
        self.rows, self.count, self.left = rows, len(rows), len(rows)
        self.results = np.zeros((len(rows), loaded.program.result_words), np.uint32)
        self.rescued: dict[int, list[Any]] = {}  # for an item, the arrays of its result that lay in the heap
        self.done = np.zeros(len(rows), np.bool_)

    def starts(self, count: int, place: int, flags: int) -> tuple[bytes, bytes]:
        items, entries = np.arange(count), np.zeros((count, ENTRY), "<u4")
        entries[:, Entry.TENANT] = items + (self.first + self.started) << NUMBER_SHIFT | flags
        entries[:, Entry.ACTION], entries[:, Entry.PLACE] = Action.START, place + items * self.rows.shape[1]
        return entries.tobytes(), self.rows[self.started : self.started + count].tobytes()

    def is_live(self, number: int) -> bool:
        return not (self.has_ended or self.done[number - self.first])

    def first_unfinished(self) -> int:
        return self.first + int(self.done.argmin())

    def purge(self) -> Rows:
        if self.has_ended:
            return super().purge()
        if self.notes:
            self.notes = deque(note for note in self.notes if self.is_live(note.tenant >> NUMBER_SHIFT))
        (self.contexts, some), (self.benched, others) = self._split(self.contexts), self._split(self.benched)
        return np.concatenate([some, others])

    def _split(self, rows: Rows) -> tuple[Rows, Rows]:
        done = self.done[(rows[:, Entry.TENANT] >> NUMBER_SHIFT) - self.first]
        return rows[~done], rows[done]

    def note_results(self, numbers: NDArray[Any], words: NDArray[np.uint32], heap: list[Memory]) -> None:
        items, program = numbers - self.first, self.loaded.program
        if program.keeps_storage and holds(program.signature.result, ArrayType):
            assert self.transfers is not None
            self.transfers.heap = heap
            for item, row in zip(items.tolist(), words, strict=True):
                self.rescued[item] = columns.arrays_in_heap(row, program, self.transfers)
        self.left -= len(items) - int(self.done[items].sum())  # a host call may have failed one already
        self.results[items], self.done[items] = words, True

    def note_failure(self, number: int, make: Callable[[], BaseException]) -> None:
        item = number - self.first
        self.done[item], self.left = True, self.left - 1
        if self.error is None or item < self.error[0]:
            self.error = item, make()

    def first_error(self) -> BaseException:
        assert self.error is not None
        (item, error), self.error = self.error, None
        error.add_note(f"In item {self._items[item]} of the map.")
        return error

    def decode(self, words: bytes) -> Any:
        assert self.transfers is not None
        return columns.decode_results(self.results, self.loaded.program, self.transfers, self.rescued)

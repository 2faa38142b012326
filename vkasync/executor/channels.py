"""Channels between the host and tasks.

Invariants:
- The items live here. A pump borrows some and says as tasks take each; those that none took come back, in order.
  Until then they count towards the capacity.
- A pump borrows before its tasks ask, so the host recalls the items when somebody else is waiting for one.
- A pump takes an item from a task only when it has been promised room for it. That promise can be recalled too.
- One lock guards a channel and its endpoints.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from vkasync.executor import marshal
from vkasync.executor.connection import CLOSED, Connection
from vkasync.executor.options import duration, whole
from vkasync.frontend.host.host_calls import holds
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.types import ArrayType, ReferenceType, parts_of
from vkasync.ir.builder import word_count
from vkasync.lang.errors import ChannelClosed, DeviceError
from vkasync.shaders.tenancy.layout import MOST_REPLY_WORDS

_T = TypeVar("_T")
_Answer = Callable[[bytes], None]
_MOST_CAPACITY = (1 << 31) - 1
_NO_MORE, _RECALL = bytes(4), b"\1\0\0\0"


class _Item:
    __slots__ = ("is_lent", "is_taken", "is_withdrawn", "words")

    def __init__(self, words: bytes) -> None:
        self.words, self.is_taken, self.is_lent, self.is_withdrawn = words, False, False, False


if TYPE_CHECKING:  # so that it may be given for a `va.Channel` parameter
    from vkasync.lang.sync import Channel as _Base
else:
    _Base = Generic


class HostChannel(_Base[_T]):
    """What `Executor.channel` gives. Pass it for a `va.Channel` parameter; any thread may use the host's end."""

    __module__ = "vkasync"

    def __init__(self, connection: Connection, item: type[_T], capacity: int) -> None:
        try:
            self._kind = hints.resolve(item, None, ())
        except hints.BadAnnotation as error:
            raise TypeError(f"a channel needs the type of its items, such as int: {error}") from None
        self._parts = parts_of(self._kind)
        if holds(self._kind, ArrayType, ReferenceType) or word_count(self._parts) >= MOST_REPLY_WORDS:
            most = 4 * (MOST_REPLY_WORDS - 1)
            raise TypeError(
                f"a host channel carries numbers and tuples of up to {most} bytes, not {self._kind}"
            )
        self._capacity = whole("capacity", capacity, 0, _MOST_CAPACITY) or 0
        self._changed, self._shared = threading.Condition(), connection.shared
        self._items: deque[_Item] = deque()
        self._lent = self._getters = self._submissions = self._endpoints = 0
        self._is_closed = self._is_shut_down = False
        self._failure: BaseException | None = None  # why nobody is at the other end any more
        self._traceback: TracebackType | None = None  # as that came
        self._asking: dict[Endpoint, None] = {}
        #: Those that are asking for an item, with tasks known to wait for it.
        self._hungry: set[Endpoint] = set()
        connection.users.add(self)

    def put(self, item: _T, timeout: float | None = None) -> None:
        """Waits for room, or at capacity 0 for the item to be taken. Raises `ChannelClosed` if that comes first."""
        words = marshal.encode("the item", item, self._kind, itertools.repeat(False), None)  # type: ignore[arg-type]
        self._shared.wait_for_cuda()
        entry, deadline = _Item(words), _deadline(timeout)
        with self._changed:
            while not self._is_closed and len(self._items) + self._lent >= max(self._capacity, 1):
                self._wait(deadline, "had no room")
            if self._is_closed:
                raise ChannelClosed("the channel is closed")
            self._items.append(entry)
            self._notify()
            try:
                while self._capacity == 0 and not entry.is_taken:
                    if self._is_closed:
                        raise ChannelClosed("the channel is closed")
                    self._wait(deadline, "had no receiver")
            except BaseException as error:
                entry.is_withdrawn = True
                if entry in self._items:
                    self._items.remove(entry)
                self._notify()
                # An item on the device may be taken before it can be recalled, and then the put has succeeded.
                while entry.is_lent and isinstance(error, Exception) and not self._is_shut_down:
                    self._changed.wait()
                if not (entry.is_taken and isinstance(error, Exception)):
                    raise

    def get(self, timeout: float | None = None) -> _T:
        """Waits for an item. Raises `ChannelClosed` once the channel is closed and drained."""
        entry = self._next(_deadline(timeout))
        if entry is None:
            raise ChannelClosed("the channel is closed")
        return self._value_of(entry)

    def close(self) -> None:
        """Items already in the channel can still be received. Closing twice does nothing."""
        with self._changed:
            self._is_closed = True
            self._notify()

    def __iter__(self) -> Iterator[_T]:
        while (entry := self._next(None)) is not None:
            yield self._value_of(entry)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a host channel cannot be pickled")

    def __repr__(self) -> str:
        return f"<HostChannel[{self._kind}] of capacity {self._capacity}>"

    @property
    def _has_ended(self) -> bool:
        """What a pump has borrowed may yet come back."""
        return self._is_closed and not self._items and not self._lent

    def _value_of(self, entry: _Item) -> _T:
        value: _T = marshal.decode(self._kind, marshal.numbers_in(entry.words, self._parts), None)  # type: ignore[arg-type]
        return value

    def _next(self, deadline: float | None) -> _Item | None:
        with self._changed:
            self._getters += 1
            try:
                while not self._items:
                    if self._has_ended:
                        return None
                    self._serve_endpoints()
                    self._wait(deadline, "had no item")
            finally:
                self._getters -= 1
                if not self._items:
                    self._serve_endpoints()
            entry = self._items.popleft()
            entry.is_taken = True
            self._notify()
            return entry

    def _wait(self, deadline: float | None, problem: str) -> None:
        if self._failure is not None:
            raise self._failure.with_traceback(self._traceback)  # or each call would lengthen it
        if self._is_shut_down:
            raise DeviceError(CLOSED)
        if deadline is not None and time.perf_counter() >= deadline:
            raise TimeoutError(f"the channel {problem} within the timeout")
        self._changed.wait(None if deadline is None else deadline - time.perf_counter())

    def _notify(self) -> None:
        self._serve_endpoints()
        self._changed.notify_all()

    def _serve_endpoints(self) -> None:
        for endpoint in list(self._asking):
            endpoint.serve()

    def _attach(self) -> None:
        with self._changed:
            self._submissions, self._failure = self._submissions + 1, None

    def _detach(self, error: BaseException | None) -> None:
        with self._changed:
            self._submissions -= 1
            self._failure = None if self._submissions else error
            self._traceback = error.__traceback__ if error else None
            self._changed.notify_all()

    def _shut_down(self) -> None:
        with self._changed:
            self._is_shut_down = True
            self._changed.notify_all()

    def _join(self) -> None:
        """It has no thread."""


def _deadline(timeout: float | None) -> float | None:
    seconds = duration("timeout", timeout, may_be_zero=True)
    return None if seconds is None else time.perf_counter() + seconds


class Endpoint:
    """One submission's end of a channel. Its pumps call these methods; see `shaders.tenancy.calls`."""

    def __init__(self, channel: HostChannel[Any]) -> None:
        self._channel, self._borrowed = channel, deque[_Item]()
        self._questions: dict[str, _Answer] = {}  # by the name of the method that answers it
        self._port = self._promised = 0
        self._has_waiters = self._is_stopping = self._closes = False
        with channel._changed:
            channel._endpoints += 1

    def ask(self, verb: str, port: bytes, answer: _Answer) -> None:
        with self._channel._changed:
            self._port, self._questions[verb] = int.from_bytes(port, "little"), answer
            self._channel._asking[self] = None
            self.serve()

    def serve(self) -> None:
        for verb in list(self._questions):
            if (words := _NO_MORE if self._is_stopping else getattr(self, verb)()) is not None:
                self._questions[verb](words)
                del self._questions[verb]
                if verb in ("take", "reserve"):
                    self._has_waiters = False
                    self._channel._hungry.discard(self)
        if not self._questions:
            self._channel._asking.pop(self, None)

    @property
    def port_in_question(self) -> int:
        """Its handle while the pump waits for an item or for room, and else 0."""
        return self._port if "take" in self._questions or "reserve" in self._questions else 0

    @property
    def is_awaited(self) -> bool:
        with self._channel._changed:
            return self._has_waiters

    @property
    def needs_a_look(self) -> bool:
        return "take" in self._questions and not self._has_waiters and self._channel._endpoints > 1

    def note_waiters(self, are_there: bool) -> None:
        """Whether tasks are waiting at the port."""
        channel = self._channel
        with channel._changed:
            was, self._has_waiters = self._has_waiters, are_there and bool(self.port_in_question)
            if was != self._has_waiters and "take" in self._questions:
                channel._hungry.add(self) if are_there else channel._hungry.discard(self)
                channel._serve_endpoints()

    # The questions. Each gives None while it has no answer.

    def take(self) -> bytes | None:
        channel = self._channel
        if not channel._items:
            return _NO_MORE if channel._has_ended else None
        if not self._has_waiters and (channel._getters or channel._hungry):
            return None
        is_shared = channel._submissions > 1 or channel._endpoints > 1
        fitting = (MOST_REPLY_WORDS - 1) // max(word_count(channel._parts), 1)
        for _ in range(1 if is_shared else min(len(channel._items), fitting)):
            self._borrowed.append(channel._items.popleft())
            self._borrowed[-1].is_lent = True
            channel._lent += 1
        return len(self._borrowed).to_bytes(4, "little") + b"".join(each.words for each in self._borrowed)

    def watch_items(self) -> bytes | None:
        channel = self._channel
        is_wanted = not channel._items and (channel._getters or channel._hungry)
        return _RECALL if self._borrowed and (is_wanted or self._borrowed[0].is_withdrawn) else None

    def reserve(self) -> bytes | None:
        channel = self._channel
        if channel._is_closed:
            return _NO_MORE
        room = (
            (channel._capacity or channel._getters + len(channel._hungry))
            - len(channel._items)
            - channel._lent
        )
        self._promised = max(room, 0)
        return room.to_bytes(4, "little") if room > 0 else None

    def watch_room(self) -> bytes | None:
        channel = self._channel
        if channel._is_closed:
            return _NO_MORE
        return (
            _RECALL
            if self._promised and not (channel._capacity or channel._getters or channel._hungry)
            else None
        )

    # What pumps report.

    def taken(self, _: bytes) -> None:
        with self._channel._changed:
            item = self._borrowed.popleft()
            item.is_taken, item.is_lent = True, False
            self._channel._lent -= 1
            self._channel._notify()

    def put(self, words: bytes) -> None:
        with self._channel._changed:
            self._promised -= 1
            self._channel._items.append(_Item(words))
            self._channel._notify()

    def recalled(self, _: bytes) -> None:
        channel = self._channel
        with channel._changed:
            self._promised = 0
            while self._borrowed:
                item = self._borrowed.pop()
                item.is_lent, channel._lent = False, channel._lent - 1
                if not item.is_withdrawn:
                    channel._items.appendleft(item)
            channel._notify()

    def close(self, _: bytes) -> None:
        """A pump has found its port closed: by a task, unless the root has ended."""
        self.recalled(b"")
        if not self._is_stopping:
            self._channel.close()

    def stop_pumps(self, was_closed: bytes) -> None:
        with self._channel._changed:
            self._is_stopping, self._closes = True, any(was_closed)
            self.serve()

    def detach(self, _: bytes) -> None:
        channel = self._channel
        with channel._changed:
            channel._asking.pop(self, None)
            channel._hungry.discard(self)
            channel._endpoints -= 1
            channel._is_closed |= self._closes
            self.recalled(b"")

"""What tasks coordinate through. These exist only on a device; the compiler knows each by identity."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Generator, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TypeVar

from vkasync.lang.functions import _device_only

_T = TypeVar("_T")


class _OnDevice:
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _device_only(cls.__name__)


class Channel(_OnDevice, Generic[_T]):
    """A first-in, first-out queue for many senders and receivers. A capacity of 0 is a rendezvous."""

    def __init__(self, capacity: int = 0) -> None: ...

    def send(self, item: _T) -> Awaitable[None]:
        """Waits for room. Raises `ChannelClosed` if the channel is closed first."""
        _device_only("Channel")

    def recv(self) -> Awaitable[_T]:
        """Waits for an item. Raises `ChannelClosed` once the channel is closed and drained."""
        _device_only("Channel")

    def try_send(self, item: _T) -> bool:
        """Sends the item if that needs no waiting, and says whether it did. Raises `ChannelClosed` as `send` does."""
        _device_only("Channel")

    def try_recv(self) -> _T | None:
        """Gives an item if that needs no waiting, or else None. Raises `ChannelClosed` as `recv` does."""
        _device_only("Channel")

    def __len__(self) -> int:
        """The number of items in its buffer."""
        _device_only("Channel")

    def close(self) -> None:
        """Items already in the channel can still be received. Closing twice does nothing."""

    def __aiter__(self) -> AsyncIterator[_T]:
        _device_only("Channel")


class Semaphore(_OnDevice):
    """Lets `value` tasks in at a time, in the order in which they asked."""

    def __init__(self, value: int = 1) -> None: ...

    def acquire(self) -> Awaitable[bool]:
        _device_only("Semaphore")

    def release(self) -> None: ...

    def locked(self) -> bool:
        _device_only("Semaphore")

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *exception: object) -> None: ...


class Lock(Semaphore):
    """Lets one task in at a time. Releasing it while it is unlocked raises `RuntimeError`."""

    def __init__(self) -> None: ...


class Event(_OnDevice):
    """A flag that any number of tasks can wait for."""

    def __init__(self) -> None: ...

    def wait(self) -> Awaitable[bool]:
        _device_only("Event")

    def set(self) -> None: ...

    def clear(self) -> None: ...

    def is_set(self) -> bool:
        _device_only("Event")


class Barrier(_OnDevice):
    """Holds tasks until `parties` of them wait, again and again."""

    def __init__(self, parties: int) -> None: ...

    def wait(self) -> Awaitable[int]:
        """Gives each party its own number, from 0."""
        _device_only("Barrier")


class Handle(_OnDevice, Generic[_T]):
    """A spawned task. Awaiting it gives its result, or raises `CancelledError` if it was cancelled."""

    def __await__(self) -> Generator[Any, None, _T]:
        _device_only("Handle")

    def cancel(self) -> None: ...

    def done(self) -> bool:
        _device_only("Handle")

    def cancelled(self) -> bool:
        _device_only("Handle")


class TaskGroup(_OnDevice):
    """`async with va.TaskGroup() as group:` ends when every task spawned into the group has."""

    def __init__(self) -> None: ...

    def spawn(self, call: Awaitable[_T]) -> Handle[_T]:
        """Tasks start roughly oldest first."""
        _device_only("TaskGroup")

    def cancel(self) -> None:
        """Cancels its tasks, also those spawned later. The block itself runs on."""

    async def __aenter__(self) -> Self:
        _device_only("TaskGroup")

    async def __aexit__(self, *exception: object) -> None: ...


class _Indexable(_OnDevice, Generic[_T]):
    def __getitem__(self, index: int) -> _T:
        _device_only(type(self).__name__)

    def __len__(self) -> int:
        _device_only(type(self).__name__)

    def __iter__(self) -> Iterator[_T]:
        _device_only(type(self).__name__)


class Events(_Indexable[Event]):
    """What `va.events` gives."""


class Locks(_Indexable[Lock]):
    """What `va.locks` gives."""


class Channels(_Indexable[Channel[_T]]):
    """What `va.channels` gives."""


def events(n: int) -> Events:
    _device_only("events")


def locks(n: int) -> Locks:
    _device_only("locks")


def channels(item: type[_T], n: int, capacity: int = 0) -> Channels[_T]:
    _device_only("channels")


def select(*branches: Awaitable[Any]) -> Awaitable[tuple[int, Any]]:
    """Gives the index and the value of the first branch to finish. Losing calls are cancelled."""
    _device_only("select")


def sleep(seconds: float) -> Awaitable[None]:
    """Lets others run for at least that long."""
    _device_only("sleep")


def timeout(seconds: float | None) -> AbstractAsyncContextManager[None]:
    """Cancels the block of an `async with` when the time is up, and then raises `TimeoutError`. None sets no limit."""
    _device_only("timeout")


SETS: dict[type, type] = {Events: Event, Locks: Lock, Channels: Channel}
WITH_ITEMS = (Channel, Channels, Handle)
CLASSES = (*WITH_ITEMS, Semaphore, Lock, Event, Barrier, TaskGroup, Events, Locks)

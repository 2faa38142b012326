"""An open device, shared by an executor and its arrays."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from typing import Any, Protocol

from vkasync.device.interface import Device
from vkasync.executor.callbacks import Callbacks, finish_all
from vkasync.executor.interop.sharing import SharedMemory
from vkasync.executor.overlaps import Claims
from vkasync.lang.errors import DeviceError

CLOSED = "this executor is closed; create a new va.Executor"
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class User(Protocol):
    """Has threads that use the device, or wait for it."""

    def _shut_down(self) -> None:
        """Ends its work. On return it no longer touches the device, except to compile."""

    def _join(self) -> None:
        """Waits for the compiling too."""


class Connection:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._process = os.getpid()
        self.closed = False
        self.users: weakref.WeakSet[User] = weakref.WeakSet()
        self.callbacks, self.claims = Callbacks(), Claims()
        self.shared = SharedMemory[Any]()  # of the device arrays that other libraries use in place
        self.locks = [self._lock]  # those that a callback may need
        weakref.finalize(self, device.close).atexit = False
        _connections.add(self)

    def turn(self) -> threading.RLock:
        """The lock to hold while using `device`. A wrapper in Python could keep it after an interrupt."""
        # Before the lock is taken, which a thread that the fork left behind may hold for ever.
        if os.getpid() != self._process:
            raise DeviceError(
                "a device does not survive fork(); start the process with multiprocessing's 'spawn' method"
            )
        return self._lock

    @property
    def device(self) -> Device:
        self.require_open()
        return self._device

    def require_usable(self) -> None:
        if self.closed or os.getpid() != self._process:
            self.turn()
            self.require_open()

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError(CLOSED)

    def close(self) -> None:
        """It waits for the callbacks, unless it has interrupted this thread's own use of the device."""
        self._close_device()
        if os.getpid() == self._process and not any(each._is_owned() for each in self.locks):  # type: ignore[attr-defined]
            self.callbacks.finish()

    def _close_device(self) -> None:
        """A run in another thread sees `closed` at the end of its slice, and lets go of the lock."""
        self.closed = True
        if os.getpid() == self._process:
            for user in list(self.users):
                user._shut_down()
            with self._lock:
                self._device.close()

    def close_at_exit(self) -> None:
        """A driver that is compiling would crash as the process takes its libraries down."""
        self._close_device()
        for user in list(self.users) if os.getpid() == self._process else ():
            user._join()


@atexit.register
def _close_all() -> None:
    """Registered on import, so that the program's own exit handlers, which run earlier, can use a device."""
    for connection in list(_connections):
        connection.close_at_exit()
    finish_all()  # last, as a callback may be waiting for any executor

"""An open device, shared by an executor and its arrays."""

from __future__ import annotations

import atexit
import os
import threading
import weakref

from vkasync._errors import DeviceError
from vkasync.device.interface import Device

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


class Connection:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._process = os.getpid()
        self.closed = False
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

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError("this executor is closed; create a new va.Executor")

    def close(self) -> None:
        """A run in another thread sees `closed` at the end of its slice, and lets go of the lock."""
        self.closed = True
        if os.getpid() == self._process:
            with self._lock:
                self._device.close()


@atexit.register
def _close_all() -> None:
    """Registered on import, so that the program's own exit handlers, which run earlier, can use a device."""
    for connection in list(_connections):
        connection.close()

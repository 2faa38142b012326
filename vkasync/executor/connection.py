"""An open device, shared by an executor and its arrays."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from vkasync._errors import DeviceError
from vkasync.device.interface import Device


class Connection:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.RLock()
        self._process = os.getpid()
        self.closed = False

    @contextmanager
    def use(self) -> Iterator[Device]:
        """Gives the device to one thread at a time."""
        # Before the lock, which a thread that the fork left behind may hold for ever.
        if os.getpid() != self._process:
            raise DeviceError(
                "a device does not survive fork(); start the process with multiprocessing's 'spawn' method"
            )
        with self._lock:
            self.require_open()
            yield self._device

    def require_open(self) -> None:
        if self.closed:
            raise DeviceError("this executor is closed; create a new va.Executor")

    def close(self) -> None:
        """A run in another thread sees `closed` at the end of its slice, and lets go of the lock."""
        self.closed = True
        if os.getpid() == self._process:
            with self._lock:
                self._device.close()

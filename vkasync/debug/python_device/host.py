"""Host functions and host channels. The functions run where they would beside a device: on other threads."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar, cast

from vkasync.debug.python_device import ports
from vkasync.debug.python_device.memory import HostMemory, blocks
from vkasync.debug.python_device.scheduler import Awaitable, current
from vkasync.debug.python_device.values import from_words, to_words
from vkasync.debug.python_device.waits import Wait
from vkasync.device.interface import Device
from vkasync.executor import marshal
from vkasync.executor.channels import HostChannel, _deadline
from vkasync.executor.connection import Connection
from vkasync.executor.host_calls import HostCall, Loans
from vkasync.executor.transfers import region_in
from vkasync.frontend.host.host_calls import CallSite
from vkasync.lang.errors import ChannelClosed
from vkasync.lang.host import HostFunction

_T = TypeVar("_T")


class CallOfHost(Awaitable):
    def __init__(
        self, function: HostFunction[..., Any], values: tuple[Any, ...], named: dict[str, Any]
    ) -> None:
        self._function, self._given = function, function._signature.bind(*values, **named)
        self._given.apply_defaults()

    async def begin(self) -> Any:
        run, where, replied = current.run, self.where, ports.Event()
        sites = (each for each in where.table.unit.host_sites if isinstance(each, CallSite))
        site = next(each for each in sites if each.function is self._function)
        ports.checkpoint(where)
        loans, outcomes = (
            Loans(cast(Device, HostMemory()), partial(region_in, blocks())),
            list[bytes | BaseException](),
        )
        call = HostCall(site, to_words(site.parameters, tuple(self._given.arguments.values())), loans)

        def done(outcome: bytes | BaseException) -> None:
            outcomes.append(outcome)
            run.replies.append(replied.set)

        call.start(run.call_runner, done)
        try:
            await ports.first_of([replied.wait(None)], where)
        except BaseException:
            call.cancel()
            raise
        loans.give_back(lambda: None)
        if isinstance(outcomes[0], bytes):
            return from_words(site.result, outcomes[0])
        raise cast(BaseException, outcomes.pop())  # a variable would be in a cycle with its traceback


class PythonChannel(HostChannel[_T]):
    """The host's threads wait in the same lists as tasks do, under the lock that tasks run with."""

    def __init__(self, connection: Connection, item: type[_T], capacity: int) -> None:
        super().__init__(connection, item, capacity)
        self._connection, self._changed = connection, threading.Condition(connection.turn())
        self._port = ports.Channel(self._capacity, has_host=True)

    def put(self, item: _T, timeout: float | None = None) -> None:
        words = marshal.encode("the item", item, self._kind, itertools.repeat(False), None)  # type: ignore[arg-type]
        problem = "had no room" if self._capacity else "had no receiver"
        self._do(self._port.send(from_words(self._kind, words)), timeout, problem)

    def get(self, timeout: float | None = None) -> _T:
        words = to_words(self._kind, self._do(self._port.recv(), timeout, "had no item"))
        return cast(_T, from_words(self._kind, words))

    def close(self) -> None:
        with self._changed:
            self._port.close()

    def __iter__(self) -> Iterator[_T]:
        while True:
            try:
                item = self.get()
            except ChannelClosed:
                if self._port.closed:
                    return
                raise  # a submission failed with it
            yield item

    def _do(self, case: ports.Case, timeout: float | None, problem: str) -> Any:
        deadline = _deadline(timeout)
        with self._changed:
            if (value := case.attempt()) is not ports.NOT_READY:
                return case.read(value)
            wait = Wait([(case.waiters, case.item)], self._changed.notify_all)
            try:
                while wait.outcome is None:
                    self._wait(deadline, problem)
            finally:
                wait.withdraw()
            return case.read(wait.outcome[1])

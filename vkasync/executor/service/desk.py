"""Turns calls into jobs, in the caller's thread: it checks and reads their arguments, and hands them to the driver."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from vkasync.executor import marshal
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.frame_heap import GRANULE_BYTES, MOST_BYTES
from vkasync.executor.programs import Programs, constants_of, signature
from vkasync.executor.run import Engine, timed_out
from vkasync.executor.service import columns
from vkasync.executor.service.channels import HostChannel
from vkasync.executor.service.claims import Claims
from vkasync.executor.service.columns import Table
from vkasync.executor.service.driver import Driver
from vkasync.executor.service.futures import Future
from vkasync.executor.service.host_calls import Venue
from vkasync.executor.service.jobs import Job, Map, weight_of
from vkasync.executor.service.requests import Requests
from vkasync.executor.service.shared_heap import SharedHeap
from vkasync.executor.service.translator import Translator
from vkasync.executor.transfers import Transfers
from vkasync.lang.task import Call
from vkasync.link.program import Program

_J = TypeVar("_J", bound=Job)
_MOST_ITEMS = 1 << 24  # in one job, which needs a number for each
_COMPILING = 0.01  # seconds between looks at whether a program has run


class Desk:
    def __init__(self, engine: Engine, programs: Programs, claims: Claims, *, resident: bool) -> None:
        self._connection, self._programs, self._claims = engine.connection, programs, claims
        self._translator = Translator(engine.connection)
        self.driver = Driver(
            engine, SharedHeap(engine.device, engine.heap.first_bytes, engine.heap.limit), resident=resident
        )

    def submit(self, call: Call[Any], priority: int, memory: int | None) -> Future[Any]:
        loaded = self._programs.quick.get(call._task)
        arguments = loaded.encode_quickly(call, self._connection) if loaded else None
        if loaded is not None and arguments is not None:
            job = Job(loaded, arguments, call, Future())
            job.is_plain = memory is None
        elif (venue := Venue(may_use_loop=True)).loop and self._can_wait(call):
            return self._submit_later(call, priority, memory, venue)
        else:
            job = self._job_for(call, venue)
        return self._hand_in(job, priority, memory)

    def _can_wait(self, call: Call[Any]) -> bool:
        """Whether its task has yet to be translated, and it has no argument that could change meanwhile."""
        return not self._programs.knows(call._task) and all(map(_is_fixed, call._arguments.values()))

    def _submit_later(self, call: Call[Any], priority: int, memory: int | None, venue: Venue) -> Future[Any]:
        def hand_in(job: Job) -> None:
            self._hand_in(job, priority, memory)
            self.driver.hasten()  # for those who began to wait before it had an owner

        return self._translator.submit(lambda: self._job_for(call, venue), hand_in)

    def _hand_in(self, job: Job, priority: int, memory: int | None) -> Future[Any]:
        if priority:
            job.weight = weight_of(priority)
        if memory is not None:
            job.memory, job.cap = memory, min(memory, MOST_BYTES) // GRANULE_BYTES
        self.driver.hand_in(job)
        return job.future

    def _job_for(self, call: Call[Any], venue: Venue) -> Job:
        found = self._programs.for_call(call)
        channels = _channels_in(call, found.program)

        def make(transfers: Transfers) -> Job:
            return Job(found, marshal.encode_arguments(call, found.program, transfers), call, Future())

        job = self._with_arrays(make)
        if found.program.host_sites:
            job.requests = Requests(self.driver, job, venue, channels, lambda _, name: call._arguments[name])
        return job

    def _with_arrays(self, make: Callable[[Transfers], _J]) -> _J:
        transfers, release = Transfers(self._connection), None
        self.driver.service.engine.is_contested = True
        try:
            with self._connection.turn():
                job = make(transfers)
                if written := transfers.written():
                    release = self._claims.hold(written)
                job.patches = transfers.upload()
        except BaseException:
            transfers.close()
            if release is not None:
                release()
            raise
        job.transfers, job.release = transfers, release
        return job

    def run(self, call: Call[Any], timeout: float | None) -> Any:
        loaded = self._programs.quick.get(call._task)
        arguments = loaded.encode_quickly(call, self._connection) if loaded else None
        if loaded is None or arguments is None:
            return self._finish(self._job_for(call, Venue(may_use_loop=False)), timeout)
        adopted: list[Job] = []

        def make_job() -> Job:
            adopted.append(Job(loaded, arguments, call, Future()))
            return adopted[0]

        if (words := self.driver.run_express(loaded, arguments, make_job)) is not None:
            return loaded.codec.decode(words)
        if adopted:
            return self._finish(adopted.pop(), timeout, is_running=True)
        return self._finish(Job(loaded, arguments, call, Future()), timeout)

    def _finish(self, job: Job, timeout: float | None, *, is_running: bool = False) -> Any:
        future, loaded, job.is_run = job.future, job.loaded, True
        try:
            if not is_running:
                self.driver.hand_in(job)
            # Some drivers compile in the first dispatch, and compiling does not count.
            while timeout is not None and not (loaded.has_run or future.done()):
                future._wait(_COMPILING)
            if timeout is not None and not future._wait(timeout) and future.cancel():
                raise timed_out(timeout)
            return future.result()
        except BaseException:
            future.cancel()
            raise
        finally:
            del job, future

    def map(self, table: Table) -> list[Any]:
        results: list[Any] = [None] * len(table.items)
        parts = _parts_of(table)
        if len(parts) == 1:
            return self._map_part(table)
        for part in parts:
            for item, result in zip(part.items, self._map_part(part), strict=True):
                results[item] = result
        return results

    def _map_part(self, table: Table) -> list[Any]:
        arrays = [
            name for name, kind in signature(table.task).parameters.items() if not columns.is_plain(kind)
        ]
        others = [value for name in arrays for value in table.columns.get(name, ())]
        loaded = self._programs.for_call(table.call(0), others=others)

        def make(transfers: Transfers) -> Map:
            return Map(loaded, columns.encode_arguments(table, loaded.program, transfers), table, Future())

        channels = _channels_in(table.call(0), loaded.program)
        if channels and table.columns.keys() - loaded.program.signature.parameters.keys():
            channels.update(
                *(_channels_in(table.call(row), loaded.program) for row in range(len(table.items)))
            )
        job = self._with_arrays(make)
        if loaded.program.host_sites:
            venue = Venue(may_use_loop=False)
            job.requests = Requests(
                self.driver, job, venue, channels, lambda row, name: table.call(row)._arguments[name]
            )
        results: list[Any] = self._finish(job, None)
        return results


def _is_fixed(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return isinstance(value, int | float | enum.Enum | np.number | np.bool_ | DeviceArray)


def _channels_in(call: Call[Any], program: Program) -> set[HostChannel[Any]]:
    found = set()
    for name, kind in signature(call._task).parameters.items():
        if name not in program.signature.parameters:
            channel, label = call._arguments[name], marshal.argument_name(call, name)
            if not isinstance(channel, HostChannel):
                raise TypeError(f"{label} must come from ex.channel(...), not be {type(channel).__name__}")
            if channel._kind != getattr(kind, "item", None):
                raise TypeError(f"{label} must be a {kind}, not a channel of {channel._kind}")
            found.add(channel)
    return found


def _parts_of(table: Table) -> list[Table]:
    """Each has one program, and fits in one job."""
    rows = range(len(table.items))
    groups: dict[str, list[int] | range] = {"": rows} if rows else {}
    if signature(table.task).constants.intersection(table.columns):
        by_constants: dict[str, list[int]] = {}
        for row in rows:
            by_constants.setdefault(repr(constants_of(table.call(row))), []).append(row)
        groups = dict(by_constants)
    pieces = [
        group[start : start + _MOST_ITEMS]
        for group in groups.values()
        for start in range(0, len(group), _MOST_ITEMS)
    ]
    return [table] if len(pieces) == 1 else [table.rows(piece) for piece in pieces]

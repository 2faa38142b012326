"""Finds the program for a call, compiling it when there is none or what it captured has changed."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.marshal import argument_name, checked_constant
from vkasync.executor.service.channels import HostChannel
from vkasync.executor.transfers import bytes_on_device
from vkasync.executor.workspace import Crew, LoadedProgram
from vkasync.frontend.signatures import signature as signature
from vkasync.lang.task import Call, Task
from vkasync.link.program import BuildOptions, Program, link

_MOST_PROGRAMS = 256
_HUGE_BYTES = 1 << 31
_MOST_LINKED = 32
_linked: OrderedDict[tuple[object, str, BuildOptions], Program] = OrderedDict()
_linked_lock = threading.Lock()


def _renew_lock() -> None:
    global _linked_lock
    _linked_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_call(call: object) -> Call[Any]:
    if isinstance(call, Call):
        return call
    if isinstance(call, Task):
        name = call._function.__name__
        raise TypeError(f"expected a call of the task `{name}`, as in {name}(...), not the task itself")
    if hasattr(call, "cr_code"):
        call.close()  # type: ignore[attr-defined]
        raise TypeError(f"`{call.cr_code.co_name}` is an `async def` but not a task; put @va.task on it")
    raise TypeError(f"expected a call of a @va.task function, not {type(call).__name__}")


def constants_of(call: Call[Any]) -> dict[str, object]:
    declared = signature(call._task)
    return {
        name: checked_constant(argument_name(call, name), call._arguments[name], declared.parameters[name])
        for name in sorted(declared.constants)
    }


def _link_once(task: Task[..., Any], constants: dict[str, object], options: BuildOptions) -> Program:
    """Executors with the same options share programs, as when a test opens one for each seed."""
    key = (task, repr(constants), options)
    program = _linked.get(key)
    if program is None or not program.is_current():
        program = link(task, constants, options)
    with _linked_lock:
        _linked[key] = program
        _linked.move_to_end(key)
        if len(_linked) > _MOST_LINKED:
            _linked.popitem(last=False)
    return program


def _holds_huge_array(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_huge_array, value))
    return bytes_on_device(value) >= _HUGE_BYTES


class Programs:
    """Keeps those most recently used. Any thread may ask for one."""

    def __init__(self, device: Device, options: BuildOptions, crew: Crew) -> None:
        self._device, self._options, self._crew = device, options, crew
        self._known: OrderedDict[tuple[Task[..., Any], str, bool, bool], LoadedProgram] = OrderedDict()
        self._lock = threading.RLock()
        self._shared_tasks: weakref.WeakSet[Task[..., Any]] = weakref.WeakSet()
        #: The shared programs of tasks whose arguments may go through their `Codec`. They can be out of date.
        self.quick: dict[Task[..., Any], LoadedProgram] = {}

    def for_call(self, call: Call[Any], *, others: Iterable[object] = ()) -> LoadedProgram:
        """It may not be loaded yet. `others` are further arguments that it must be able to take."""
        constants = constants_of(call)
        huge_arrays = any(map(_holds_huge_array, (*call._arguments.values(), *others)))
        host_channels = any(type(value) is HostChannel for value in call._arguments.values())
        kind = (call._task, repr(constants), huge_arrays, host_channels)
        loaded = self._known.get(kind)
        if loaded is None or not loaded.program.is_current():
            options = replace(self._options, huge_arrays=huge_arrays, host_channels=host_channels)
            loaded = LoadedProgram(self._device, _link_once(call._task, constants, options), self._crew)
        return self._keep(kind, loaded)

    def knows(self, task: Task[..., Any]) -> bool:
        """Whether it has had a shared program."""
        return task in self._shared_tasks

    def _keep(self, key: tuple[Task[..., Any], str, bool, bool], loaded: LoadedProgram) -> LoadedProgram:
        with self._lock:
            known = self._known.get(key, loaded)
            if known is not loaded and known.program.is_current():  # another thread was quicker
                loaded = known
            self._known[key] = loaded
            self._known.move_to_end(key)
            self._shared_tasks.add(key[0])
            if loaded.codec.applies:
                self.quick[key[0]] = loaded
            if len(self._known) > _MOST_PROGRAMS:
                (forgotten, *_), _ = self._known.popitem(last=False)
                self.quick.pop(forgotten, None)
        return loaded

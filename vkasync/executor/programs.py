"""Finds the program for a call, compiling it when there is none or what it captured has changed."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from typing import Any

from vkasync._task import Call, Task
from vkasync.compiler.frontend import Signature, Unit, signature_of
from vkasync.device.interface import Device
from vkasync.executor.marshal import checked_constant
from vkasync.executor.program import RUNTIME, BuildOptions, Program, link
from vkasync.executor.workspace import LoadedProgram

_MOST_PROGRAMS = 256
_MOST_LINKED = 32
_linked: OrderedDict[tuple[object, str, BuildOptions], Program] = OrderedDict()
_linked_lock = threading.Lock()
_signatures: weakref.WeakKeyDictionary[Task[..., Any], Signature] = weakref.WeakKeyDictionary()


def require_call(call: object) -> Call[Any]:
    if isinstance(call, Task):
        name = call._function.__name__
        raise TypeError(f"expected a call of the task `{name}`, as in {name}(...), not the task itself")
    if hasattr(call, "cr_code"):
        call.close()  # type: ignore[attr-defined]
        raise TypeError(f"`{call.cr_code.co_name}` is an `async def` but not a task; put @va.task on it")
    if not isinstance(call, Call):
        raise TypeError(f"expected a call of a @va.task function, not {type(call).__name__}")
    return call


def signature(task: Task[..., Any]) -> Signature:
    if task not in _signatures:
        _signatures[task] = signature_of(Unit(RUNTIME, False, frozenset()), task)
    return _signatures[task]


def argument_name(call: Call[Any], name: str) -> str:
    return f"the argument `{name}` of {call._task._function.__name__}()"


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


class Programs:
    """Keeps those most recently used."""

    def __init__(self, device: Device, options: BuildOptions, workers: int) -> None:
        self._device, self._options, self._workers = device, options, workers
        self._loaded: OrderedDict[tuple[object, str], LoadedProgram] = OrderedDict()

    def for_call(self, call: Call[Any]) -> LoadedProgram:
        constants = constants_of(call)
        key = (call._task, repr(constants))
        if key in self._loaded and not self._loaded[key].program.is_current():
            self._loaded.pop(key).free()
        if key not in self._loaded:
            self._loaded[key] = LoadedProgram(
                self._device, _link_once(call._task, constants, self._options), self._workers
            )
            if len(self._loaded) > _MOST_PROGRAMS:
                self._loaded.popitem(last=False)[1].free()
        self._loaded.move_to_end(key)
        return self._loaded[key]

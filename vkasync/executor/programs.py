"""Finds the program for a call, translating it when there is none or what it captured has changed."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from vkasync.device.interface import Memory
from vkasync.executor.channels import HostChannel
from vkasync.executor.codec import Codec
from vkasync.executor.marshal import argument_name, checked_constant
from vkasync.executor.threads import sharing_the_interpreter
from vkasync.executor.transfers import bytes_on_device
from vkasync.frontend.signatures import signature as signature
from vkasync.lang import structs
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


def link_once(task: Task[..., Any], constants: dict[str, object], options: BuildOptions) -> Program:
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


class Variant(NamedTuple):
    """What a program depends on besides its task."""

    constants: dict[str, object]
    huge_arrays: bool
    host_channels: bool


def variant_of(call: Call[Any], others: Iterable[object] = ()) -> Variant:
    """`others` are further arguments that the program must be able to take."""
    values = call._arguments.values()
    has_channels = any(isinstance(each, HostChannel) for each in values)
    return Variant(constants_of(call), _holds_huge_array((*values, *others)), has_channels)


def _holds_huge_array(value: object) -> bool:
    if type(value) in (int, float, str):
        return False
    if isinstance(items := structs.items_of(value), tuple):
        return any(map(_holds_huge_array, items))
    return bytes_on_device(value) >= _HUGE_BYTES


class LoadedProgram:
    """A program as one executor has it. A backend adds what it needs to run it."""

    is_loaded = True
    is_warm = True  # if not, the driver will compile it in its first dispatch
    constants: Sequence[Memory] = ()  # where its literal strings lie

    def __init__(self, program: Program, variant: Variant) -> None:
        self.program, self.variant, self.codec = program, variant, Codec(program, variant.constants)
        self.is_current = program.reads.are_current  # as `Program.is_current`, with one call fewer

    def load(self) -> None:
        """Has the driver compile it, while other threads go on using the device."""

    def check_channel(self, label: str, channel: HostChannel[Any]) -> None:
        """Refuses one that this backend cannot use."""


class Programs:
    """Keeps those most recently used. Any thread may ask for one."""

    def __init__(self, translate: Callable[[Task[..., Any], Variant], LoadedProgram]) -> None:
        self._translate = translate
        self._known: OrderedDict[tuple[Task[..., Any], str, bool, bool], LoadedProgram] = OrderedDict()
        self._lock = threading.RLock()
        #: For each task, the last of its programs whose `Codec` may take its calls. It can be out of date.
        self.recent: dict[Task[..., Any], LoadedProgram] = {}

    def find(self, task: Task[..., Any], variant: Variant) -> LoadedProgram | None:
        """None if that needs a translation."""
        loaded = self._known.get(key := (task, repr(variant.constants), *variant[1:]))
        return self._keep(key, loaded) if loaded is not None and loaded.program.is_current() else None

    def get(self, task: Task[..., Any], variant: Variant) -> LoadedProgram:
        """It may not be loaded yet."""
        if (loaded := self.find(task, variant)) is None:
            with sharing_the_interpreter():
                loaded = self._translate(task, variant)
            with self._lock:  # another thread may have been quicker
                return self.find(task, variant) or self._keep(
                    (task, repr(variant.constants), *variant[1:]), loaded
                )
        return loaded

    def _keep(self, key: Any, loaded: LoadedProgram) -> LoadedProgram:
        with self._lock:
            self._known[key] = loaded
            self._known.move_to_end(key)
            if loaded.codec.applies and not loaded.variant.huge_arrays:
                self.recent[key[0]] = loaded
            if len(self._known) > _MOST_PROGRAMS:
                self.recent.pop(self._known.popitem(last=False)[0][0], None)
        return loaded

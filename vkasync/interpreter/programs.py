"""Compiles a task as for the simulator, which refuses the same code, and keeps what the front end found."""

from __future__ import annotations

import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from vkasync._task import Task
from vkasync.compiler.frontend.tasks import context_class
from vkasync.device.simulator import Simulator
from vkasync.executor.program import BuildOptions, Program, link
from vkasync.executor.tuning import tuning_for
from vkasync.interpreter.facts import Table, Watcher

_MOST_PROGRAMS = 64


@dataclass(frozen=True)
class Watched:
    program: Program
    root: Table


def _watch(task: Task[..., Any], constants: dict[str, object], width: int, checks: bool) -> Watched:
    simulator = Simulator(width, None)
    options = BuildOptions(width, simulator.traits, tuning_for(simulator.info, simulator.traits), checks)
    simulator.close()
    watcher: type[Watcher] = type("Watcher", (Watcher,), {"tasks": {}})
    token = context_class.set(watcher)
    try:
        program = link(task, constants, options)
    finally:
        context_class.reset(token)
    tables = [table for _, table in watcher.tasks.values()]
    return Watched(program, next(table for table in tables if table.unit is tables[-1].unit))


class Programs:
    """Keeps those most recently used."""

    def __init__(self, width: int, checks: bool) -> None:
        self._width, self._checks, self._lock = width, checks, threading.RLock()
        self._known: OrderedDict[tuple[object, str], Watched] = OrderedDict()

    def find(self, task: Task[..., Any], constants: dict[str, object]) -> Watched:
        key = (task, repr(constants))
        with self._lock:
            if key not in self._known or not self._known[key].program.is_current():
                self._known[key] = _watch(task, constants, self._width, self._checks)
            self._known.move_to_end(key)
            if len(self._known) > _MOST_PROGRAMS:
                self._known.popitem(last=False)
            return self._known[key]

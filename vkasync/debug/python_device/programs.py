"""Compiles a task as for the simulator, which refuses the same code, and keeps what the front end found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vkasync.debug.python_device.facts import Table, Watcher
from vkasync.debug.python_device.tables import load_tables
from vkasync.device.simulator import Simulator
from vkasync.device.tuning import tuning_for
from vkasync.executor.programs import Variant
from vkasync.frontend.tasks import context_class
from vkasync.lang.task import Task
from vkasync.link.program import BuildOptions, Program, link

_MOST_PROGRAMS = 32
_recent: dict[object, Watched] = {}


@dataclass(frozen=True)
class Watched:
    program: Program
    root: Table


def _watch(
    task: Task[..., Any], constants: dict[str, object], width: int, checks: bool, host_channels: bool
) -> Watched:
    simulator = Simulator(width, None)
    options = BuildOptions(
        width,
        simulator.traits,
        tuning_for(simulator.info, simulator.traits),
        checks,
        host_channels=host_channels,
    )
    simulator.close()
    watcher: type[Watcher] = type("Watcher", (Watcher,), {"tasks": {}})
    token = context_class.set(watcher)
    try:
        program = link(task, constants, options)
    finally:
        context_class.reset(token)
    tables = [table for _, table in watcher.tasks.values()]
    # The last translation may have been given up, for an earlier one with narrower integers.
    linked = {id(state.span) for state in program.states}
    unit = next((table for key, (_, table) in watcher.tasks.items() if key in linked), tables[-1]).unit
    unit.table_blocks = load_tables(unit, program.reads)
    return Watched(program, next(table for table in tables if table.unit is unit))


def program_for(task: Task[..., Any], variant: Variant, width: int, checks: bool) -> Watched:
    constants, _, host_channels = variant
    key = (task, repr(constants), width, checks, host_channels)
    watched = _recent.pop(key, None)
    if watched is None or not watched.program.is_current():
        watched = _watch(task, constants, width, checks, host_channels)
    _recent[key] = watched
    for old in list(_recent)[:-_MOST_PROGRAMS]:
        _recent.pop(old, None)
    return watched

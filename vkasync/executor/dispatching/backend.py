"""The backend for devices that run shaders: it opens the device, and makes programs for it."""

from __future__ import annotations

import os
import weakref
from dataclasses import replace
from functools import partial
from threading import get_ident
from typing import Any

from vkasync.device.matrix_test import matrix_units_work
from vkasync.device.selection import open_device, resolve_width
from vkasync.device.tuning import tuning_for
from vkasync.executor.backend import DebugTools, Stats
from vkasync.executor.channels import HostChannel
from vkasync.executor.connection import Connection
from vkasync.executor.dispatching.driver import Driver
from vkasync.executor.dispatching.loading import DeviceProgram, SharedPipeline, workers_for
from vkasync.executor.dispatching.scheduler import Scheduler
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.options import Options
from vkasync.executor.programs import LoadedProgram, Variant, link_once
from vkasync.executor.submission import Submission
from vkasync.lang.task import Call, Task
from vkasync.link.compiling import CompileTimer
from vkasync.link.kernels import AnyKernel, CompiledKernel
from vkasync.link.program import BuildOptions, Program
from vkasync.spirv_gen import Feature


def _on_lanes(options: BuildOptions) -> BuildOptions:
    return replace(options, traits=replace(options.traits, matrix_units=None))


def _uses_matrix_units(program: Program) -> bool:
    """Those of a driver. The simulator's need no test."""
    return isinstance(program.kernel, CompiledKernel) and Feature.MATRICES in program.kernel.module.features


class DeviceBackend(Driver):
    channel_class: type[HostChannel[Any]] = HostChannel

    def __init__(self, options: Options) -> None:
        device = open_device(options.device, options.subgroup_size, options.seed)
        connection, self.info, self.width = Connection(device), device.info, device.width
        tuning, tracer = tuning_for(device.info, device.traits), DebugTools.tracer_for(device, options.trace)
        memory = options.memory or tuning.most_heap_bytes
        self._build = BuildOptions(device.width, device.traits, tuning, options.checks, traced=bool(tracer))
        if os.environ.get("VKASYNC_MATRIX_UNITS", "").strip() == "0":
            self._build = _on_lanes(self._build)
        filling = device.traits.compute_units * tuning.workers_per_unit
        self._count_workers = partial(workers_for, asked=options.workgroups, filling=filling, memory=memory)
        is_fixed = resolve_width(options.subgroup_size) is not None
        self._narrower_widths = [
            each for each in reversed(device.info.subgroup_sizes) if each < device.width and not is_fixed
        ]
        self._pipelines = weakref.WeakValueDictionary[AnyKernel, SharedPipeline]()
        heap = FrameHeap(device, tuning.first_heap_bytes, memory)
        slice_seconds = device.slice_limits.choose(options.slice_seconds)
        super().__init__(connection, Scheduler(device, heap, tracer, slice_seconds, options.resident))
        self.is_resident = self.scheduler.launcher.is_resident

    def translate(self, task: Task[..., Any], variant: Variant) -> LoadedProgram:
        options = replace(self._build, huge_arrays=variant.huge_arrays, host_channels=variant.host_channels)
        with (timer := CompileTimer(task._function.__name__)):
            program = link_once(task, variant.constants, options)
            on_lanes = _on_lanes(options)
            if _uses_matrix_units(program) and not self._trusts_matrix_units():
                program = link_once(task, variant.constants, on_lanes)
        # A program that can tell its width must have the one that the executor shows.
        widths = [] if program.shows_width else self._narrower_widths
        widths = [self.width, *widths] if _uses_matrix_units(program) else widths
        narrower = (link_once(task, variant.constants, replace(on_lanes, width=each)) for each in widths)
        return DeviceProgram(
            program, variant, self.connection, self._count_workers, narrower, self._pipelines, timer
        )

    def _trusts_matrix_units(self) -> bool:
        """If they fail their test, this and all later programs multiply tiles on ordinary lanes."""
        with self.connection.turn():
            they_work = matrix_units_work(self.connection.device)
        if not they_work:
            self._build = _on_lanes(self._build)
        return they_work

    def warm_up(self, loaded: LoadedProgram) -> None:
        """It sets up the program's memory, and dispatches it with no work."""
        if loaded in self.scheduler.queues:
            return
        with self._driving, self._lock:
            self.connection.require_open()
            if len(self.scheduler.mailboxes.all) <= len(self.scheduler.queues):
                self.scheduler.mailboxes.add()
            for mailbox in (each for each in self.scheduler.mailboxes.all if not each.is_busy):
                mailbox.fit(loaded)  # type: ignore[arg-type]
        nothing = Submission(Call(None, {}), self)  # type: ignore[arg-type]
        nothing.loaded, nothing.arguments, nothing.count, nothing.is_blocking = loaded, b"", 0, True
        if nothing.wait(None) and nothing.error is not None:
            raise nothing.error

    def stats(self) -> Stats:
        """With nothing open, they cover all that has been submitted."""
        scheduler = self.scheduler
        if not scheduler.tenancy.count and not (self._is_stepping and self._driver == get_ident()):
            with self._driving, self._lock:
                if not (scheduler.tenancy.count or self._shortcut.pending or self.connection.closed):
                    scheduler.finish_dispatches()
                    scheduler.tenancy.rest()
        return replace(scheduler.tenancy.stats)

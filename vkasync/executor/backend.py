"""What the runtime needs of whatever runs its submissions, and where `debug` adds what it has to offer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from vkasync.device.interface import Device, DeviceInfo, Memory, Patch, Pipeline, Region
from vkasync.executor.channels import HostChannel
from vkasync.executor.connection import Connection
from vkasync.executor.options import Options
from vkasync.executor.programs import LoadedProgram, Variant
from vkasync.executor.submission import Runner, Submission
from vkasync.lang.task import Call, Task


@dataclass
class Stats:
    """Totals over an executor's life."""

    __module__ = "vkasync"

    dispatches: int = 0
    tasks: int = 0  # calls of tasks that were started
    steals: int = 0  # batches of tasks that one workgroup took from another
    peak_memory: int = 0  # the most bytes of frames at once
    live_frames: int = 0  # blocks of frames that are in use now


class Backend(Runner, Protocol):
    """Any thread may call these."""

    connection: Connection
    info: DeviceInfo
    width: int
    is_resident: bool
    channel_class: type[HostChannel[Any]]

    def translate(self, task: Task[..., Any], variant: Variant) -> LoadedProgram: ...

    def warm_up(self, loaded: LoadedProgram) -> None:
        """Does whatever else the program's first submission would have to wait for."""

    def start(self, submission: Submission) -> None:
        """Its program has been loaded. One that `is_blocking` starts in `work_for` instead."""

    def send_at_once(self, call: Call[Any], loaded: LoadedProgram, arguments: bytes) -> Submission | None:
        """For a call with no arrays to copy, it may have a quicker way. If so, it gives a submission that `is_sent`."""

    def stats(self) -> Stats:
        """A snapshot."""


class Tracer(Protocol):
    def dispatch(
        self,
        names: tuple[str, ...],
        control: Memory,
        pipeline: Pipeline,
        workers: int,
        parameters: Sequence[int],
        *,
        clear: Sequence[Region] = (),
        patches: Sequence[Patch] = (),
        fetch: Region,
    ) -> bytes:
        """`Device.dispatch`, for a program with these `traced_names`."""

    def flush(self) -> None: ...


class DebugTools:
    """`vkasync.debug` sets these when it is imported, so that the runtime need not know it."""

    python_backend: Callable[[Options], Backend]
    tracer_for: Callable[[Device, Any], Tracer | None]

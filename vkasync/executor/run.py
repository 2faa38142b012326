"""One run: dispatches until the root task has returned, failed or run out of time."""

from __future__ import annotations

import random
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from vkasync.debug.tracing.tracer import Tracer
from vkasync.device.interface import Device, Patch, Region
from vkasync.executor.connection import Connection
from vkasync.executor.deadlocks import deadlock_of
from vkasync.executor.failures import exception_of
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.workspace import LoadedProgram, Workspace
from vkasync.lang.errors import DeviceError
from vkasync.shaders.layout import (
    CLAIMED,
    CURSOR,
    DISPATCH,
    HALF,
    HEAD,
    HOST_MICROSECONDS,
    NONCE,
    REPORT,
    RESULT,
    Area,
    Head,
    Report,
    granules,
)

# Without a limit, a context that no worker is free to adopt would wait for ever.
_SLICE_WHILE_CONTEXTS_WAIT = 2.0
_SLICE_FOR_SLEEPERS = 0.005  # on a device with no clock, time moves on only between dispatches
SHARED_SLICE = 0.002  # while others wait for the device, or the host may have something to say
PAUSE = 5e-5  # in which a thread that waits for a lock can take it
_TASKS_LOW, _TASKS_HIGH, _STEALS, _BLOCKS = Report.TASKS_LOW, Report.TASKS_HIGH, Report.STEALS, Report.BLOCKS
_nonces = random.Random()
WORD_MASK = 0xFFFFFFFF


def control_words(words: Sequence[int], span: range, address: int | None = None) -> struct.Struct:
    """Packs those words of a span of the control area, with zeros between. They are in order; one may be an address."""
    pieces, end = [], span.start
    for word in words:
        pieces.append(f"{4 * (word - end)}x{'Q' if word == address else 'I'}")
        end = word + 1 + (word == address)
    return struct.Struct(f"<{''.join(pieces)}{4 * (span.stop - end)}x")


_NEWS = control_words([NONCE, DISPATCH, HOST_MICROSECONDS, CURSOR], range(NONCE, CURSOR + 1))
_FETCHED = control_words([CURSOR, CLAIMED, *range(REPORT, REPORT + len(Report))], range(CURSOR, RESULT))


def new_nonce() -> int:
    return _nonces.getrandbits(32) | 1 << 31


def timed_out(timeout: float | None) -> TimeoutError:
    return TimeoutError(f"the run did not finish within timeout={timeout} s")


def loops_cut(device: Device) -> DeviceError:
    return DeviceError(
        f"{device.info.name} cut a loop short, as Mesa before 25 does after "
        f"{device.traits.loop_cap} iterations. Use a newer Mesa, or a GPU."
    )


@dataclass
class Stats:
    """Totals over an executor's life."""

    __module__ = "vkasync"

    dispatches: int = 0
    tasks: int = 0  # calls of tasks that were started
    steals: int = 0  # batches of tasks that one workgroup took from another
    peak_memory: int = 0  # the most bytes of frames that one run used
    live_frames: int = 0  # blocks of frames that are in use now

    def _plus(self, other: Stats) -> Stats:
        return Stats(
            self.dispatches + other.dispatches,
            self.tasks + other.tasks,
            self.steals + other.steals,
            max(self.peak_memory, other.peak_memory),
            self.live_frames + other.live_frames,
        )


def count_dispatch(stats: Stats, report: tuple[int, ...], used_bytes: int) -> None:
    stats.dispatches += 1
    stats.tasks += report[_TASKS_LOW] | report[_TASKS_HIGH] << 32
    stats.steals += report[_STEALS]
    stats.peak_memory = max(stats.peak_memory, used_bytes)
    stats.live_frames = (stats.live_frames + report[_BLOCKS]) % (1 << 32)


@dataclass
class Engine:
    """What an executor keeps from run to run."""

    connection: Connection
    device: Device
    heap: FrameHeap
    workspace: Workspace
    patience: int
    slice_seconds: float | None
    stats: Stats
    tracer: Tracer | None
    is_contested: bool = False  # a submission has wanted the device since the lone run began


class Run:
    def __init__(self, engine: Engine, loaded: LoadedProgram, arguments: bytes, patches: list[Patch]) -> None:
        self.engine, self.loaded = engine, loaded
        engine.workspace.fit(loaded)
        engine.heap.reset(loaded.program.largest_block_bytes)
        head = [0] * HEAD
        head[Head.PLACE] = RESULT | loaded.program.result_words << HALF
        head[Head.STATE], head[Head.SHAPE] = loaded.program.states[0].number, len(arguments) // 4 << HALF
        task = struct.pack(f"<{HEAD}I", *head) + arguments
        self.root = engine.heap.take(granules(len(task) // 4))
        memory, offset, _ = engine.heap.region(self.root, len(task))
        self.patches = [*patches, Patch(memory, offset, task)]
        self.first_context, self.waiting_contexts = 0, 1
        self.nonce, engine.is_contested = new_nonce(), False

    def finish(self, timeout: float | None) -> bytes:
        """The result's words."""
        deadline = None if timeout is None else time.perf_counter() + timeout
        engine, turn = self.engine, self.engine.connection.turn()
        while True:
            started, seconds = time.perf_counter(), self._seconds_left(deadline)
            with turn:
                engine.connection.require_open()
                report, result = self._dispatch(seconds)
                self._raise_any_error(report)
            # Some drivers compile in the first dispatch.
            if not self.loaded.has_run and timeout is not None and seconds is not None:
                deadline = time.perf_counter() + timeout - seconds
            self.loaded.has_run = True
            if report[Report.FINISHED]:
                if self.loaded.program.keeps_storage:
                    engine.stats.live_frames = 0
                return result
            if deadline is not None and time.perf_counter() >= deadline:
                raise timed_out(timeout)
            if report[Report.SHORT]:
                with turn:
                    engine.heap.grow(report[Report.SHORT])
            if engine.is_contested or time.perf_counter() - started > SHARED_SLICE:
                time.sleep(PAUSE)

    def _raise_any_error(self, report: tuple[int, ...]) -> None:
        device, sites = self.engine.device, self.loaded.program.wait_sites
        if report[Report.LOOPS_CUT]:
            raise loops_cut(device)
        if report[Report.FAULT]:
            raise self._failure(report[Report.FAULT] - 1)
        if not (report[Report.FINISHED] or self.waiting_contexts):
            raise deadlock_of(device, self.engine.heap, sites, self.nonce)

    def _seconds_left(self, deadline: float | None) -> float | None:
        seconds = self.engine.slice_seconds
        if seconds is None and not self.root:
            seconds = _SLICE_WHILE_CONTEXTS_WAIT
        if self.loaded.program.needs_host_time:
            seconds = min(seconds or _SLICE_FOR_SLEEPERS, _SLICE_FOR_SLEEPERS)
        if self.engine.is_contested:
            seconds = min(seconds or SHARED_SLICE, SHARED_SLICE)
        if deadline is None:
            return seconds
        return min(deadline - time.perf_counter(), _SLICE_WHILE_CONTEXTS_WAIT if seconds is None else seconds)

    def _dispatch(self, seconds: float | None) -> tuple[tuple[int, ...], bytes]:
        engine, loaded, heap = self.engine, self.loaded, self.engine.heap
        memory = engine.workspace.memory
        settings = (  # in the order of `Setting`
            loaded.workers,
            loaded.pace.budget(seconds),
            engine.patience,
            heap.end,
            heap.sharing_end,
            self.root,
            self.first_context,
            self.waiting_contexts,
        )
        started = time.perf_counter()
        news = _NEWS.pack(
            self.nonce, engine.stats.dispatches & WORD_MASK, int(started * 1e6) & WORD_MASK, heap.cursor
        )
        dispatch = engine.device.dispatch
        if engine.tracer:
            dispatch = partial(engine.tracer.dispatch, loaded.program.traced_names, memory)
        data = dispatch(
            loaded.pipeline,
            loaded.workers,
            [*loaded.address_words(memory, heap.addresses(), {}), *settings],
            clear=[engine.workspace.to_zero(loaded, new_run=bool(self.root))],
            patches=[*self.patches, Patch(memory, 4 * NONCE, news)],
            fetch=Region(memory, 4 * CURSOR, 4 * (RESULT + loaded.program.result_words - CURSOR)),
        )
        words = _FETCHED.unpack_from(data)
        cursor, claimed, report = words[0], words[1], words[2:]
        loaded.pace.observe(report[Report.SPENT], time.perf_counter() - started)

        adopted = min(claimed, self.waiting_contexts)
        self.first_context = (self.first_context + adopted) % (2 * loaded.workers)
        self.waiting_contexts += report[Report.SAVED] - adopted
        self.root, self.patches, heap.cursor = 0, [], min(cursor, heap.end)
        count_dispatch(engine.stats, report, heap.used_bytes)
        return report, data[4 * (RESULT - CURSOR) :]

    def _failure(self, failed_lane: int) -> BaseException:
        engine, loaded = self.engine, self.loaded
        context, lane = divmod(failed_lane, engine.device.width)
        size = 4 * loaded.context_words
        region = Region(engine.workspace.memory, loaded.offsets[Area.CONTEXTS] + context * size, size)
        return exception_of(engine.device, loaded.program, engine.heap, region, lane)

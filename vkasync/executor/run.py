"""One run: dispatches until the root task has returned, failed or run out of time."""

from __future__ import annotations

import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from vkasync.debug.tracing.tracer import Tracer
from vkasync.device.interface import Device
from vkasync.executor.connection import Connection
from vkasync.executor.frame_heap import FrameHeap
from vkasync.lang.errors import DeviceError
from vkasync.shaders.layout import (
    Report,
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
    slice_seconds: float | None
    stats: Stats
    tracer: Tracer | None
    is_contested: bool = False  # a submission has wanted the device since the lone run began

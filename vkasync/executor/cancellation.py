"""Cancels the first task of a submission whose program cleans up. See `shaders.sync.scopes` for the protocol."""

from __future__ import annotations

import struct
from collections.abc import Collection

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.failures import read_region
from vkasync.executor.frame_heap import FrameHeap
from vkasync.ir.urgency import Urgency
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.owners import Use
from vkasync.shaders.sync.layout import AFTER_SCOPE, URGENCY, Port, Record
from vkasync.shaders.sync.parking import NOTIFIED
from vkasync.shaders.sync.scopes import BY_HOST, WORDS

_RECORD = AFTER_SCOPE * GRANULE


def request_cancellation(device: Device, heap: FrameHeap, numbers: Collection[int]) -> dict[int, int]:
    """No dispatch of their program may be running.

    For each submission that has come far enough to be cancelled, it gives the task that is now ready, or 0.
    """
    blocks = heap.blocks()
    scopes = blocks.where((blocks.uses == Use.FIRST_SCOPE) & np.isin(blocks.owners, list(numbers)))
    pairs = zip(scopes.owners.tolist(), scopes.handles.tolist(), strict=True)
    return {number: _cancel(device, heap, scope) for number, scope in pairs}


def _cancel(device: Device, heap: FrameHeap, scope: int) -> int:
    region = heap.region(scope, 4 * WORDS)
    words: list[int] = list(struct.unpack(f"<{WORDS}I", read_region(device, region)))
    if words[_RECORD + Record.CLAIM] != 0:  # the first task has ended, or has been cancelled already
        return 0
    words[_RECORD + Record.CLAIM], watcher = BY_HOST, words[_RECORD + Record.TASK]
    words[URGENCY] = Urgency.HOST
    if words[_RECORD + Record.LINK]:
        words[_RECORD + Record.TASK] |= NOTIFIED
    else:
        words[Port.CLOSED] = 1
    device.write(region.memory, region.offset, memoryview(struct.pack(f"<{WORDS}I", *words)))
    return watcher

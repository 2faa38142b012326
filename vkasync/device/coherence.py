"""Finds out whether a running dispatch and the host see each other's writes. Vulkan does not promise it."""

from __future__ import annotations

import struct
import threading
import time

from vkasync.device.interface import MappingDevice
from vkasync.device.probes import kernel_of
from vkasync.frontend.intrinsics import acquire, lane_index, parameter, release, words_at
from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32

_MESSAGES = 16
_STOP, _GIVEN, _QUESTIONS, _ANSWERS, _WORDS = range(0, 160, 32)  # in device memory, each on a line of its own
_MOST_POLLS = 1 << 20  # bounds the dispatch where it never sees the host; a CPU polls many times faster
_FIRST_SECONDS = 5.0  # some drivers compile now
_SECONDS = 0.25


def _echo() -> None:
    """Reads from a line that it has read before, and answers both in device memory and in the host's."""
    words, outbox = words_at(parameter(0), parameter(1)), words_at(parameter(2), parameter(3))
    seen, polls = u32(0), u32(0)
    while lane_index() == 0 and polls < parameter(4) and atomic_load(words, _STOP) == 0:
        polls += 1
        if atomic_load(words, _GIVEN) != seen:
            acquire()
            word = words[_ANSWERS + seen] = words[_QUESTIONS + seen]
            release()
            outbox[seen] = word
            seen += 1


def publish(words: memoryview, index: int, value: int, lock: threading.Lock) -> None:
    """Stores a word that the device sees only after the host's earlier writes. It pairs with `acquire()` there.

    The CPU gathers writes to device memory in any order, and a lock's atomics send them on. On Arm, only a release
    that is followed by an acquire keeps earlier stores ahead of later ones.
    """
    with lock:
        pass
    with lock:
        words[index] = value


def echoes(device: MappingDevice) -> bool:
    inbox, outbox = device.map(4 * _WORDS, on_device=True), device.map(4 * _MESSAGES, on_device=False)
    if inbox is None or outbox is None:
        return False
    words, answers, fence = inbox.view.cast("I"), outbox.view.cast("I"), threading.Lock()
    pipeline, stream = device.build(kernel_of(_echo, device.width)), device.streams[0]
    addresses = struct.unpack("<4I", struct.pack("<2Q", inbox.memory.address, outbox.memory.address))
    polls = _MOST_POLLS << (6 if device.info.kind == "cpu" else 0)
    try:
        stream.launch(pipeline, 1, [*addresses, polls], (), lambda: words.__setitem__(_STOP, 1))
        for message in range(_MESSAGES):
            word = words[_QUESTIONS + message] = 0x9E3779B1 * (message + 1) & 0xFFFFFFFF
            publish(words, _GIVEN, message + 1, fence)
            deadline = time.perf_counter() + (_SECONDS if message else _FIRST_SECONDS)
            while answers[message] != word:
                if time.perf_counter() > deadline or stream.has_ended():
                    return False
                time.sleep(0)
            if words[_ANSWERS + message] != word:
                return False
        return True
    finally:
        stream.finish()
        for each in (pipeline, inbox.memory, outbox.memory):
            each.free()

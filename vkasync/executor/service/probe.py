"""Finds out whether a running dispatch and the host see each other's writes. Vulkan does not promise it."""

from __future__ import annotations

import struct
import time

from vkasync.device.interface import Device, MappingDevice
from vkasync.device.probes import kernel_of
from vkasync.executor.service.mailbox import MappedMailbox
from vkasync.frontend.intrinsics import acquire, lane_index, parameter, words_at
from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32
from vkasync.shaders.layout import STOP
from vkasync.shaders.tenancy.layout import LATE_GIVEN, PAYLOAD

_MESSAGES = 16
_MOST_POLLS = 1 << 20  # bounds the dispatch where it never sees the host; a CPU polls many times faster
_FIRST_SECONDS = 5.0  # some drivers compile now
_SECONDS = 0.25
_findings: dict[object, bool] = {}


def _echo() -> None:
    """Takes late entries as a worker does, from a line that it has read before, and answers in the outbox."""
    control, outbox = words_at(parameter(0), parameter(1)), words_at(parameter(2), parameter(3))
    seen, polls = u32(0), u32(0)
    while lane_index() == 0 and polls < parameter(4) and atomic_load(control, STOP) == 0:
        polls += 1
        if atomic_load(control, LATE_GIVEN) != seen:
            acquire()
            outbox[seen] = control[PAYLOAD + seen]
            seen += 1


def has_live_mail(device: Device, mailbox: MappedMailbox) -> bool:
    if device.info not in _findings:
        assert isinstance(device, MappingDevice)
        _findings[device.info] = device.traits.loop_cap is None and _echoes(device, mailbox)
    return _findings[device.info]


def _echoes(device: MappingDevice, mailbox: MappedMailbox) -> bool:
    outbox = device.map(4 * _MESSAGES, on_device=False)
    if outbox is None:
        return False
    pipeline = device.build(kernel_of(_echo, device.width))
    addresses = struct.unpack("<4I", struct.pack("<2Q", mailbox.control.address, outbox.memory.address))
    polls = _MOST_POLLS << (6 if device.info.kind == "cpu" else 0)
    try:
        device.launch(pipeline, 1, [*addresses, polls], hurry=mailbox.stop)
        for message in range(_MESSAGES):
            word = struct.pack("<I", 0x9E3779B1 * (message + 1) & 0xFFFFFFFF)
            mailbox.write(PAYLOAD + message, word)
            mailbox.give_late(message + 1)
            deadline = time.perf_counter() + (_SECONDS if message else _FIRST_SECONDS)
            while outbox.view[4 * message : 4 * message + 4] != word:
                if time.perf_counter() > deadline or device.has_ended():
                    return False
                time.sleep(0)
        return True
    finally:
        mailbox.stop()
        device.finish()
        pipeline.free()
        outbox.memory.free()

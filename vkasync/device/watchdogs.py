"""How long a dispatch may last on a device, before it freezes a desktop or the kernel resets the GPU."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from vkasync.device.interface import DEFAULT_SLICE, DeviceInfo, SliceLimits

# All times are in seconds.
_DESKTOP_SLICE = 0.01  # under one frame at 60 Hz
# The least that each vendor's drivers allow, on Windows too. Drivers for phones and boards allow half a second.
_WATCHDOGS = {"Intel": 0.64, "AMD": 2.0, "NVIDIA": 2.0, "Apple": 2.0}
_OTHER_WATCHDOG = 0.5
_CONNECTORS = Path("/sys/class/drm")


def slice_limits(info: DeviceInfo, card: int | None) -> SliceLimits:
    """`card` is the GPU's number among Linux's DRM devices, if the driver gives it."""
    if info.kind == "cpu":
        return SliceLimits()
    has_display = _drives_display(card)
    if info.driver == "NVIDIA" and not has_display:
        return SliceLimits()
    watchdog = _WATCHDOGS.get(info.vendor, _OTHER_WATCHDOG)
    return SliceLimits(_DESKTOP_SLICE if has_display else min(DEFAULT_SLICE, watchdog / 4), watchdog / 2)


def _drives_display(card: int | None) -> bool:
    """Where that cannot be found out, it does if there may be a desktop at all."""
    if sys.platform != "linux":
        return True
    if states := [each.read_text() for each in _CONNECTORS.glob(f"card{card}-*/enabled")]:
        return "enabled\n" in states
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))

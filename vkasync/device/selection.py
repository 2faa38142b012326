"""Lists the devices, and opens the one that the caller or the environment asks for."""

from __future__ import annotations

import inspect
import operator
import os
import platform
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, SupportsIndex

from vkasync.device.interface import Device, DeviceInfo
from vkasync.lang.errors import DeviceError

if TYPE_CHECKING:
    from vkasync.device.vulkan.physical import PhysicalDevice

SIMULATOR, PYTHON = "simulator", "python"


def list_devices() -> list[DeviceInfo]:
    """The usable Vulkan devices, best first. The simulator is not among them."""
    return [device.info for device in _survey()[0]]


def open_device(choice: int | str | None, subgroup_size: int | None, seed: int | None = None) -> Device:
    """`choice` is an index into `list_devices()`, part of a name or vendor, or "simulator".

    `VKASYNC_DEVICE` and `VKASYNC_SUBGROUP_SIZE` stand in for `None`. Only the simulator uses `seed`.
    """
    width = resolve_width(subgroup_size)
    physical = choose_device(choice)
    if physical is None:
        from vkasync.device.simulator import INFO, Simulator

        return Simulator(offered_width(INFO, width), seed)

    from vkasync.device.vulkan.device import VulkanDevice

    return VulkanDevice(physical, offered_width(physical.info, width))


def describe_device(choice: int | str | None) -> DeviceInfo:
    """The device that `open_device` would open."""
    from vkasync.device.simulator import INFO

    if is_python(choice):
        return replace(INFO, name=PYTHON, driver="CPython", driver_version=platform.python_version())
    physical = choose_device(choice)
    return INFO if physical is None else physical.info


def is_python(choice: object) -> bool:
    """That is no `Device`: it has an executor of its own."""
    return str(_resolve_choice(choice)[0]).casefold() == PYTHON


def choose_device(choice: int | str | None) -> PhysicalDevice | None:
    """None stands for the simulator."""
    choice, origin = _resolve_choice(choice)
    if isinstance(choice, str) and choice.casefold() == SIMULATOR:
        return None
    if is_python(choice):
        raise DeviceError(
            f"device={PYTHON!r} runs no shaders; for this, use a Vulkan device or {SIMULATOR!r}"
        )
    usable, obstacles = _survey()
    if choice is not None:
        return _find(choice, origin, usable, obstacles)
    if not usable:
        _warn(
            f"no usable Vulkan device ({'; '.join(obstacles)}): running on the simulator, which is very slow"
        )
        return None
    if usable[0].info.kind == "cpu":
        why = f" ({'; '.join(obstacles)})" if obstacles else ""
        _warn(f"no usable GPU{why}: running on the CPU driver {usable[0].info.name}")
    return usable[0]


def _survey() -> tuple[list[PhysicalDevice], list[str]]:
    """The usable devices, and why there are no more. There is a reason whenever there is no device."""
    try:
        from vkasync.device.vulkan import physical
    except OSError:
        return [], ["the Vulkan loader is not installed"]
    except ImportError as error:
        return [], [f"the vulkan package cannot be imported: {error}"]
    usable, obstacles = physical.survey()
    return usable, obstacles if usable or obstacles else ["no Vulkan driver found a device"]


def _resolve_choice(choice: object) -> tuple[int | str | None, str]:
    origin = "device"
    if choice is None:
        choice, origin = os.environ.get("VKASYNC_DEVICE", "").strip() or None, "VKASYNC_DEVICE"
    if choice is None:
        return None, origin
    if isinstance(choice, str):
        if not choice.strip():
            raise ValueError("device is empty: give an index, part of a name or vendor, or None")
        return choice.strip(), origin
    if isinstance(choice, bool) or not isinstance(choice, SupportsIndex):
        raise TypeError(f"device must be an index, part of a name or vendor, or None, not {choice!r}")
    return operator.index(choice), origin


def resolve_width(size: object) -> int | None:
    if size is None:
        text = os.environ.get("VKASYNC_SUBGROUP_SIZE", "").strip()
        if text and not text.isdecimal():
            raise ValueError(f"VKASYNC_SUBGROUP_SIZE must be a whole number such as 32, not {text!r}")
        return int(text) if text else None
    if isinstance(size, bool) or not isinstance(size, SupportsIndex):
        raise TypeError(f"subgroup_size must be an integer or None, not {size!r}")
    return operator.index(size)


def _find(
    choice: int | str, origin: str, usable: list[PhysicalDevice], obstacles: list[str]
) -> PhysicalDevice:
    # The environment and the command line give an index as text, but "4090" is part of a name.
    wanted = int(choice) if isinstance(choice, str) and choice.isdecimal() and len(choice) < 3 else choice
    for index, device in enumerate(usable):
        if isinstance(wanted, int):
            if wanted == index:
                return device
        elif any(wanted.casefold() in name.casefold() for name in _names(device.info)):
            return device
    offers = [f"{index}: {device.info.name} ({device.info.vendor})" for index, device in enumerate(usable)]
    why = f" ({'; '.join(obstacles)})" if obstacles else ""
    raise DeviceError(
        f"no device matches {origin}={choice!r}{why}. On offer: {'; '.join([*offers, repr(PYTHON), repr(SIMULATOR)])}."
    )


def _names(info: DeviceInfo) -> tuple[str, ...]:
    # Mesa's CPU driver is known as lavapipe, but calls itself llvmpipe.
    return (info.name, info.vendor, "lavapipe") if info.driver == "llvmpipe" else (info.name, info.vendor)


def offered_width(info: DeviceInfo, width: int | None) -> int:
    if width is None:
        return info.default_subgroup_size
    if width not in info.subgroup_sizes:
        hint = ""
        if info.driver == "llvmpipe" and width in (4, 8, 16):
            hint = f" Set LP_NATIVE_VECTOR_WIDTH={32 * width} before starting Python to get {width}."
        offered = ", ".join(map(str, info.subgroup_sizes))
        raise DeviceError(f"{info.name} has no subgroup size {width}. On offer: {offered}.{hint}")
    return width


def _warn(message: str) -> None:
    """Blames the first caller outside this package, however deep the call."""
    package, level = str(Path(__file__).parents[1]) + os.sep, 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"vkasync found {message}", RuntimeWarning, stacklevel=level)

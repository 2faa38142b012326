"""Builds programs as an executor would, on a driver that may have no hardware behind it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vkasync.device import probes
from vkasync.device.selection import choose_device
from vkasync.device.tuning import tuning_for
from vkasync.lang.errors import DeviceError
from vkasync.lang.task import Task
from vkasync.link.kernels import AnyKernel
from vkasync.link.program import BuildOptions, link
from vkasync.spirv_gen import Feature


class Compiler:
    def __init__(self, choice: str | None, width: int) -> None:
        physical = choose_device(choice)
        if physical is None:
            raise DeviceError("the simulator has no compiler to build programs with")
        from vkasync.device.vulkan.statistics import ReportingDevice

        self.device = ReportingDevice(physical)
        # The rate is no part of a program; only that there is a clock.
        clock_rate = 1.0 if Feature.CLOCK in physical.features else None
        traits = physical.traits(memory_bytes=0, clock_rate=clock_rate, loop_cap=None)
        self.options = BuildOptions(width, traits, tuning_for(physical.info, traits), checks=True)

    def build(self, code: Callable[..., Any], *, measures: bool) -> dict[str, float]:
        """Gives the driver's statistics if it `measures`. Otherwise it builds exactly as an executor does."""
        if isinstance(code, Task):
            kernel: AnyKernel = link(code, {}, self.options).kernel
        else:
            kernel = probes.kernel_of(code, self.options.width)
        if measures:
            return self.device.measure(kernel)
        self.device.destroy_pipeline(self.device.create_pipeline(kernel))
        return {}

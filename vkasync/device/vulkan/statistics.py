"""What a driver's compiler says of a kernel: registers, spills and so on, under the driver's own names."""

from __future__ import annotations

from functools import partial

from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.device.vulkan.logical import LogicalDevice
from vkasync.device.vulkan.physical import PhysicalDevice
from vkasync.link.kernels import AnyKernel

_VALUE_FIELDS = ("b32", "i64", "u64", "f64")  # by VkPipelineExecutableStatisticFormatKHR


class ReportingDevice(LogicalDevice):
    def __init__(self, physical: PhysicalDevice) -> None:
        super().__init__(physical)
        self._can_report = "pipelineExecutableInfo" in physical.feature_names

    def measure(self, kernel: AnyKernel) -> dict[str, float]:
        """Builds the kernel. The answer is empty where the driver keeps no statistics."""
        flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR if self._can_report else 0
        pipeline = self.create_pipeline(kernel, flags)
        try:
            return self._statistics(pipeline) if self._can_report else {}
        finally:
            self.destroy_pipeline(pipeline)

    def _statistics(self, pipeline: CData) -> dict[str, float]:
        name = "vkGetPipelineExecutableStatisticsKHR"
        function = ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(self.handle, name.encode()))
        # A compute shader with a pinned width is one executable.
        executable = struct("VkPipelineExecutableInfoKHR", pipeline=pipeline, executableIndex=0)
        count = ffi.new("uint32_t*")
        ask = partial(function, self.handle, executable, count)
        api.check(ask(NULL), "count a program's statistics")
        blank = {"sType": vk.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR}
        items = ffi.new("VkPipelineExecutableStatisticKHR[]", [blank] * count[0])
        api.check(ask(items), "give a program's statistics")
        found = {api.text(item.name): getattr(item.value, _VALUE_FIELDS[item.format]) for item in items}
        if self.physical.info.vendor == "NVIDIA" and "Local Memory Size" in found:
            found["Local Memory Size"] &= 0xFFFFFFFF  # its upper word is not part of the size
        return found

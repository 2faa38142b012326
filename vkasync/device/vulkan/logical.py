"""A logical device and its pipelines.

Nothing here touches a queue or memory, so it also works on drivers that compile with no hardware behind them.
"""

from __future__ import annotations

from vkasync.device.interface import BuildFailure, MissingFeature
from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.device.vulkan.physical import FEATURE_STRUCTS, PhysicalDevice, feature_fields
from vkasync.device.vulkan.pipeline_cache import pipeline_cache
from vkasync.ir.nodes import MAX_PARAMETERS
from vkasync.lang.errors import DeviceError
from vkasync.link.kernels import AnyKernel, module_for
from vkasync.spirv_gen import Module

_MOST_QUEUES = 6  # one for copies, and the others for dispatches that overlap


class LogicalDevice:
    def __init__(self, physical: PhysicalDevice) -> None:
        self.physical = physical
        self.queue_count = min(physical.queue_count, _MOST_QUEUES)
        self.handle = _create_device(physical, self.queue_count)
        self.failure: str | None = None  # why the device counts as lost
        self._pipelines: set[CData] = set()
        parameters = ffi.new("VkPushConstantRange*", [vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * MAX_PARAMETERS])
        layout = struct(
            "VkPipelineLayoutCreateInfo", pushConstantRangeCount=1, pPushConstantRanges=parameters
        )
        self.layout = api.create(
            lib.vkCreatePipelineLayout, "VkPipelineLayout", "make a layout", self.handle, layout
        )

    def create_pipeline(self, kernel: AnyKernel, flags: int = 0) -> CData:
        module = module_for(kernel, self.physical.target)
        self._check_needs(module)
        code = ffi.from_buffer("uint32_t[]", module.spirv)
        source = struct("VkShaderModuleCreateInfo", codeSize=len(module.spirv), pCode=code)
        shader = api.create(lib.vkCreateShaderModule, "VkShaderModule", "load a program", self.handle, source)
        try:
            stage = self._stage(shader, kernel.width)
            info = struct(
                "VkComputePipelineCreateInfo",
                flags=flags,
                stage=stage[0],
                layout=self.layout,
                basePipelineIndex=-1,
            )
            with pipeline_cache(self.handle, self.physical.info, module.spirv, flags) as cache:
                pipeline = self._compile(cache, info, kernel.width)
                self._pipelines.add(pipeline)
        finally:
            lib.vkDestroyShaderModule(self.handle, shader, NULL)
        return pipeline

    def _compile(self, cache: CData, info: CData, width: int) -> CData:
        pipeline = ffi.new("VkPipeline*")
        # Drivers give any error for a program that is too much for them, even that of a host with no memory.
        if (result := lib.vkCreateComputePipelines(self.handle, cache, 1, info, NULL, pipeline)) < 0:
            raise BuildFailure(
                f"{self.physical.info.name} failed to compile a program at subgroup size {width} "
                f"({api.result_name(result)})"
            )
        return pipeline[0]

    def destroy_pipeline(self, pipeline: CData) -> None:
        self._pipelines.remove(pipeline)
        lib.vkDestroyPipeline(self.handle, pipeline, NULL)

    def destroy(self) -> None:
        for pipeline in list(self._pipelines):
            self.destroy_pipeline(pipeline)
        lib.vkDestroyPipelineLayout(self.handle, self.layout, NULL)
        lib.vkDestroyDevice(self.handle, NULL)

    def _check_needs(self, module: Module) -> None:
        physical = self.physical
        if missing := module.features - physical.features:
            offered = ", ".join(sorted(map(str, physical.features))) or "no optional feature"
            raise MissingFeature(
                f"the program needs {' and '.join(sorted(map(str, missing)))}, which {physical.info.name} "
                f"lacks. It offers {offered}."
            )
        if module.shared_bytes > physical.shared_bytes:
            raise DeviceError(
                f"the program needs {module.shared_bytes:,} bytes of shared memory, and {physical.info.name} "
                f"offers {physical.shared_bytes:,}"
            )

    def _stage(self, shader: CData, width: int) -> CData:
        pinned = NULL
        if self.physical.can_pin_width:
            pinned = struct("VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=width)
        can_fill = "computeFullSubgroups" in self.physical.feature_names
        return struct(
            "VkPipelineShaderStageCreateInfo",
            pNext=pinned,
            flags=lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT if can_fill else 0,
            stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=shader,
            pName=ffi.new("char[]", b"main"),
        )


def _create_device(physical: PhysicalDevice, queue_count: int) -> CData:
    features, wanted = [], {api.PORTABILITY_SUBSET, api.EXTERNAL_MEMORY if physical.cuda_uuid else ""}
    for name, extension, fields in FEATURE_STRUCTS:
        offered = physical.feature_names.intersection(fields)
        if extension is not None and not offered:
            continue
        features.append(struct(name))
        for field in offered:
            setattr(feature_fields(features[-1]), field, vk.VK_TRUE)
        wanted.add(extension or "")
    extensions = [ffi.new("char[]", name.encode()) for name in sorted(wanted & physical.extensions)]
    queue = struct(
        "VkDeviceQueueCreateInfo",
        queueFamilyIndex=physical.queue_family,
        queueCount=queue_count,
        pQueuePriorities=ffi.new("float[]", [1.0] * queue_count),
    )
    info = struct(
        "VkDeviceCreateInfo",
        pNext=api.chain(*features),
        queueCreateInfoCount=1,
        pQueueCreateInfos=queue,
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=ffi.new("char*[]", extensions),
    )
    return api.create(lib.vkCreateDevice, "VkDevice", f"open {physical.info.name}", physical.handle, info)

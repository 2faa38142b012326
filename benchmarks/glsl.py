"""Runs hand-written GLSL in plain dispatches, on an executor's device and arrays.

This reaches into vkasync's private device layer. The executor must be idle while these commands run, since
they share its queue.
"""

from __future__ import annotations

import shutil
import struct
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import vkasync as va
from benchmarks.workloads import Unavailable

_KERNELS = Path(__file__).with_name("kernels")
_PUSH_BYTES = 128


class Dispatch(NamedTuple):
    spirv: bytes
    groups: tuple[int, ...]
    arguments: Sequence[va.DeviceArray | int | float]  # push constants; arrays, as addresses, come first


def kernel(name: str, **macros: int) -> bytes:
    """Compiles a file of `kernels/`."""
    compiler = shutil.which("glslang") or shutil.which("glslangValidator")
    if compiler is None:
        raise Unavailable("glslang is not installed")
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernel.spv")
        command = [compiler, "--target-env", "vulkan1.2", "-o", str(output), str(_KERNELS / f"{name}.comp")]
        command += [f"-D{macro}={value}" for macro, value in macros.items()]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"glslang failed on {name}.comp\n{done.stdout}{done.stderr}")
        return output.read_bytes()


def _pack(argument: va.DeviceArray | int | float) -> bytes:
    if isinstance(argument, va.DeviceArray):
        return struct.pack("<Q", argument._storage.memory.address + argument._offset)
    return struct.pack("<f" if isinstance(argument, float) else "<i", argument)


def recorded(executor: va.Executor, dispatches: Sequence[Dispatch], cleanup: ExitStack) -> Callable[[], None]:
    """Records one command buffer, with a barrier after each dispatch. Gives a function that runs it."""
    if executor.device.kind == "simulator":
        raise Unavailable("GLSL needs a Vulkan device")
    return _Commands(executor, dispatches, cleanup).run


class _Commands:
    def __init__(self, executor: va.Executor, dispatches: Sequence[Dispatch], cleanup: ExitStack) -> None:
        from vkasync.device.vulkan import api  # needs the Vulkan loader

        connection: Any = executor.zeros(1)._storage.connection
        logical = connection.device._logical
        self._api, self._device, self._cleanup = api, logical.handle, cleanup
        self._polls = executor.device.kind != "cpu"  # a CPU driver needs the core
        self._queue = api.ffi.new("VkQueue*")
        api.lib.vkGetDeviceQueue(self._device, logical.physical.queue_family, 0, self._queue)
        self._fences = api.ffi.new("VkFence[]", [self._create("Fence")])
        pool = self._create("CommandPool", queueFamilyIndex=logical.physical.queue_family)
        buffers = api.ffi.new("VkCommandBuffer[1]")
        request = api.struct("VkCommandBufferAllocateInfo", commandPool=pool, commandBufferCount=1)
        api.check(api.lib.vkAllocateCommandBuffers(self._device, request, buffers), "make a command buffer")
        self._submit = api.struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=buffers)
        self._dispatches = dispatches  # keeps their arrays alive
        self._record(buffers[0], dispatches)
        cleanup.callback(api.lib.vkQueueWaitIdle, self._queue[0])

    def run(self) -> None:
        api, device, fences = self._api, self._device, self._fences
        api.check(api.lib.vkQueueSubmit(self._queue[0], 1, self._submit, fences[0]), "run GLSL")
        while self._polls and api.lib.vkGetFenceStatus(device, fences[0]) == api.vk.VK_NOT_READY:
            pass
        api.check(api.lib.vkWaitForFences(device, 1, fences, api.vk.VK_TRUE, 2**64 - 1), "run GLSL")
        api.lib.vkResetFences(device, 1, fences)

    def _create(self, kind: str, **fields: object) -> Any:
        api = self._api
        info = api.struct(f"Vk{kind}CreateInfo", **fields)
        create, destroy = (getattr(api.lib, f"vk{verb}{kind}") for verb in ("Create", "Destroy"))
        handle = api.create(create, f"Vk{kind}", f"make a {kind}", self._device, info)
        self._cleanup.callback(destroy, self._device, handle, api.NULL)
        return handle

    def _pipeline(self, spirv: bytes, layout: Any) -> Any:
        api, ffi = self._api, self._api.ffi
        stage = api.struct(
            "VkPipelineShaderStageCreateInfo",
            stage=api.vk.VK_SHADER_STAGE_COMPUTE_BIT,
            module=self._create(
                "ShaderModule", codeSize=len(spirv), pCode=ffi.from_buffer("uint32_t[]", spirv)
            ),
            pName=ffi.new("char[]", b"main"),
        )
        info = api.struct("VkComputePipelineCreateInfo", stage=stage[0], layout=layout, basePipelineIndex=-1)
        arguments = self._device, ffi.cast("VkPipelineCache", 0), 1, info
        pipeline = api.create(api.lib.vkCreateComputePipelines, "VkPipeline", "compile GLSL", *arguments)
        self._cleanup.callback(api.lib.vkDestroyPipeline, self._device, pipeline, api.NULL)
        return pipeline

    def _record(self, commands: Any, dispatches: Sequence[Dispatch]) -> None:
        api = self._api
        ffi, lib, vk = api.ffi, api.lib, api.vk
        compute, shaders = vk.VK_SHADER_STAGE_COMPUTE_BIT, vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
        constants = ffi.new("VkPushConstantRange*", [compute, 0, _PUSH_BYTES])
        layout = self._create("PipelineLayout", pushConstantRangeCount=1, pPushConstantRanges=constants)
        pipelines = {spirv: self._pipeline(spirv, layout) for spirv in {each.spirv for each in dispatches}}
        barrier = api.struct(
            "VkMemoryBarrier",
            srcAccessMask=vk.VK_ACCESS_SHADER_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        )
        api.check(
            lib.vkBeginCommandBuffer(commands, api.struct("VkCommandBufferBeginInfo")), "record commands"
        )
        for index, (spirv, groups, arguments) in enumerate(dispatches):
            if index == 0 or spirv != dispatches[index - 1].spirv:
                lib.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipelines[spirv])
            words = b"".join(map(_pack, arguments))
            lib.vkCmdPushConstants(commands, layout, compute, 0, len(words), ffi.from_buffer(words))
            lib.vkCmdDispatch(commands, *(*groups, 1, 1)[:3])
            after = shaders if index + 1 < len(dispatches) else vk.VK_PIPELINE_STAGE_ALL_COMMANDS_BIT
            lib.vkCmdPipelineBarrier(commands, shaders, after, 0, 1, barrier, 0, api.NULL, 0, api.NULL)
        api.check(lib.vkEndCommandBuffer(commands), "record commands")

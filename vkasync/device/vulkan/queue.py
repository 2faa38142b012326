"""Records one command buffer at a time, submits it and waits for it.

Invariants:
- `run` leaves the device idle, however it ends. Should a second interrupt cut even that short, `settle`
  finishes the job, and the owner calls it before anything else.
- Only `submit` leaves the device working. `has_ended` or `settle` then makes it idle.
- Every command buffer ends with a barrier that covers the host and all later work, so none starts with one.
- Recording or submitting may raise `MemoryError`, and the device has then done none of that work. After any other
  failure, nobody knows what it did. It counts as lost for good.
"""

from __future__ import annotations

from bisect import bisect, insort
from collections.abc import Callable, Sequence
from time import perf_counter

from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.device.vulkan.buffers import RawBuffer
from vkasync.device.vulkan.logical import LogicalDevice
from vkasync.ir.nodes import MAX_PARAMETERS
from vkasync.lang.errors import DeviceError

#: Waking a thread that sleeps on a fence takes longer than a short dispatch, so a wait starts by polling.
POLL_SECONDS = 0.01

_DELAY_SECONDS = 0.001
_FOREVER = 2**64 - 1
_NOT_YET = (vk.VK_NOT_READY, vk.VK_TIMEOUT)
_LARGEST_FILL = 1 << 30  # drivers have counted fills in 32 bits
_WORK = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
_WORK_AND_HOST = _WORK | vk.VK_PIPELINE_STAGE_HOST_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
_ACCESSES = _WRITES | vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT


class Queue:
    def __init__(self, logical: LogicalDevice, index: int = 0) -> None:
        device, family = logical.handle, logical.physical.queue_family
        self._device, self._layout, self._name = device, logical.layout, logical.physical.info.name
        # A CPU driver needs the core that polling would take.
        self.poll_seconds = 0.0 if logical.physical.info.kind == "cpu" else POLL_SECONDS
        self._logical = logical
        self.on_delay: Callable[[], None] | None = None  # called if `run` seems to be held up
        self._unsettled = False
        self._will_signal = False  # the fence is known to have been submitted, and not been reset
        self.hurry: Callable[[], None] | None = None  # asks what was submitted to end soon
        self.recorded: object = None  # the owner's name for commands that it may submit again
        self._has_dispatched = False
        self._timestamps: CData = None  # a query pool, once a dispatch has been timed
        self._is_timed = False
        # By transfers since the last barrier: the spans in each buffer, in order.
        self._written: dict[RawBuffer, list[tuple[int, int]]] = {}

        queue = ffi.new("VkQueue*")
        lib.vkGetDeviceQueue(device, family, index, queue)
        self._queue = queue[0]
        fence = api.create(lib.vkCreateFence, "VkFence", "make a fence", device, struct("VkFenceCreateInfo"))
        self._fence, self._fences = fence, ffi.new("VkFence[]", [fence])
        pool = struct("VkCommandPoolCreateInfo", queueFamilyIndex=family)
        self._pool = api.create(lib.vkCreateCommandPool, "VkCommandPool", "make a command pool", device, pool)
        buffers = ffi.new("VkCommandBuffer[1]")
        request = struct("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        api.check(lib.vkAllocateCommandBuffers(device, request, buffers), "make a command buffer")
        self._commands = buffers[0]

        self._begin = struct("VkCommandBufferBeginInfo")
        self._submit = struct("VkSubmitInfo", commandBufferCount=1, pCommandBuffers=buffers)
        self._between = struct("VkMemoryBarrier", srcAccessMask=_WRITES, dstAccessMask=_ACCESSES)
        self._last = struct(
            "VkMemoryBarrier", srcAccessMask=_WRITES, dstAccessMask=_ACCESSES | vk.VK_ACCESS_HOST_READ_BIT
        )
        self._region = ffi.new("VkBufferCopy*")

    def dispatch_seconds(self) -> float | None:
        """Of the last dispatch, which has ended."""
        if not self._is_timed:
            return None
        ticks, physical = ffi.new("uint64_t[2]"), self._logical.physical
        if lib.vkGetQueryPoolResults(
            self._device, self._timestamps, 0, 2, 16, ticks, 8, vk.VK_QUERY_RESULT_64_BIT
        ):
            return None
        elapsed: int = (ticks[1] - ticks[0]) % (1 << physical.timestamp_bits)
        return elapsed * physical.timestamp_nanoseconds / 1e9

    def begin(self) -> None:
        self.settle()
        self.recorded, self._has_dispatched, self._is_timed = None, False, False
        self._written.clear()
        self._check_preparation(lib.vkResetCommandPool(self._device, self._pool, 0))
        self._check_preparation(lib.vkBeginCommandBuffer(self._commands, self._begin))

    def zero(self, buffer: RawBuffer, offset: int, nbytes: int) -> None:
        end = offset + nbytes
        self._order_write(buffer, offset, end)
        for start in range(offset, end, _LARGEST_FILL):
            lib.vkCmdFillBuffer(self._commands, buffer.handle, start, min(end - start, _LARGEST_FILL), 0)

    def update(self, buffer: RawBuffer, offset: int, data: bytes) -> None:
        if data:
            self._order_write(buffer, offset, offset + len(data))
            lib.vkCmdUpdateBuffer(self._commands, buffer.handle, offset, len(data), ffi.from_buffer(data))

    def dispatch(
        self, pipeline: CData, workgroups: int, parameters: Sequence[int], is_timed: bool = False
    ) -> None:
        """Comes after what was recorded before it. `dispatch_seconds` needs it to be timed."""
        commands = self._commands
        if self._written:
            self._barrier()
        words = ffi.new("uint32_t[]", MAX_PARAMETERS)
        words[0 : len(parameters)] = parameters
        lib.vkCmdBindPipeline(commands, vk.VK_PIPELINE_BIND_POINT_COMPUTE, pipeline)
        lib.vkCmdPushConstants(
            commands, self._layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * len(words), words
        )
        self._is_timed = is_timed and self._logical.physical.timestamp_bits != 0
        if self._is_timed and self._timestamps is None:
            info = struct("VkQueryPoolCreateInfo", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2)
            self._timestamps = api.create(
                lib.vkCreateQueryPool, "VkQueryPool", "time dispatches", self._device, info
            )
        if self._is_timed:
            lib.vkCmdResetQueryPool(commands, self._timestamps, 0, 2)
            lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, self._timestamps, 0)
        lib.vkCmdDispatch(commands, workgroups, 1, 1)
        if self._is_timed:
            lib.vkCmdWriteTimestamp(commands, vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._timestamps, 1)
        self._has_dispatched = True

    def copy(self, source: RawBuffer, start: int, target: RawBuffer, offset: int, nbytes: int) -> None:
        """It is ordered only after a dispatch."""
        if nbytes:
            if self._has_dispatched:
                self._barrier()
            region = self._region
            region.srcOffset, region.dstOffset, region.size = start, offset, nbytes
            lib.vkCmdCopyBuffer(self._commands, source.handle, target.handle, 1, region)

    def run(self, meanwhile: Callable[[], None] | None = None) -> None:
        """Submits what was recorded, calls `meanwhile` while the device works, and waits."""
        self.end()
        try:
            self.submit()
            if meanwhile is not None:
                meanwhile()
            self._wait()
            self._rearm()
        finally:
            self.settle()

    def end(self) -> None:
        lib.vkCmdPipelineBarrier(self._commands, _WORK, _WORK_AND_HOST, 0, 1, self._last, 0, NULL, 0, NULL)
        self._check_preparation(lib.vkEndCommandBuffer(self._commands))

    def submit(self, hurry: Callable[[], None] | None = None) -> None:
        self._unsettled, self.hurry = True, hurry
        if result := lib.vkQueueSubmit(self._queue, 1, self._submit, self._fence):
            self._unsettled, self.hurry = result not in api.OUT_OF_MEMORY, None
            self._check_preparation(result)
        self._will_signal = hurry is not None

    def has_ended(self) -> bool:
        if self._unsettled and self._logical.failure is None:
            result = lib.vkGetFenceStatus(self._device, self._fence)
            if result in _NOT_YET:
                return False
            self._check(result)
            self._rearm()
        self.settle()
        return True

    def _rearm(self) -> None:
        self._will_signal = False
        self._check(lib.vkResetFences(self._device, 1, self._fences))
        self._unsettled, self.hurry = False, None

    def settle(self) -> None:
        """Waits for what `submit` or an interrupted `run` has left working. Raises if the device is lost."""
        if self._unsettled:
            self.ask_to_hurry()
            if self._will_signal and self._logical.failure is None:
                # Waiting for the queue takes ten times as long.
                self._wait()
                self._rearm()
        if self._unsettled:
            result = lib.vkQueueWaitIdle(self._queue)
            if self._logical.failure is None:
                self._check(result or lib.vkResetFences(self._device, 1, self._fences))
            self._unsettled = False
        if self._logical.failure is not None:
            raise DeviceError(self._logical.failure)

    def ask_to_hurry(self) -> None:
        if self.hurry is not None and self._logical.failure is None:
            self.hurry()
        self.hurry = None

    def destroy(self) -> None:
        self.ask_to_hurry()
        lib.vkQueueWaitIdle(self._queue)
        lib.vkDestroyCommandPool(self._device, self._pool, NULL)
        lib.vkDestroyFence(self._device, self._fence, NULL)
        if self._timestamps is not None:
            lib.vkDestroyQueryPool(self._device, self._timestamps, NULL)

    def _wait(self) -> None:
        started, result, on_delay = perf_counter(), vk.VK_NOT_READY, self.on_delay
        while result == vk.VK_NOT_READY and (waited := perf_counter() - started) < self.poll_seconds:
            result = lib.vkGetFenceStatus(self._device, self._fence)
            if on_delay is not None and waited > _DELAY_SECONDS:
                on_delay()
                on_delay = None
        if on_delay is not None and result == vk.VK_NOT_READY:
            on_delay()
        while result in _NOT_YET:
            result = lib.vkWaitForFences(self._device, 1, self._fences, vk.VK_TRUE, _FOREVER)
        self._check(result)

    def _order_write(self, buffer: RawBuffer, start: int, end: int) -> None:
        # Transfers run in any order, but a barrier costs microseconds: use one only where they overlap.
        spans = self._written.get(buffer, [])
        place = bisect(spans, (start, end))
        if any(start < stop and first < end for first, stop in spans[max(place - 1, 0) : place + 1]):
            self._barrier()
        insort(self._written.setdefault(buffer, []), (start, end))

    def _barrier(self) -> None:
        lib.vkCmdPipelineBarrier(self._commands, _WORK, _WORK, 0, 1, self._between, 0, NULL, 0, NULL)
        self._written.clear()

    def _check_preparation(self, result: int) -> None:
        if result in api.OUT_OF_MEMORY:
            api.check(result, "start work on the device")
        self._check(result)

    def _check(self, result: int) -> None:
        if result < 0:
            self._logical.failure = (
                f"{self._name} was lost ({api.result_name(result)}): the driver gave up on it, as it does "
                "after a bad memory access or when a dispatch outlasts its watchdog. Open the device again."
            )
            raise DeviceError(self._logical.failure)

"""Buffers with a memory allocation each: on the device, or on the host for staging."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.device.vulkan.logical import LogicalDevice
from vkasync.lang.errors import DeviceError

_LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_TRANSFERS = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_SHADERS = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
_SMALL_BYTES = 4 << 20
_MOST_UNCACHED_READ, _MOST_UNCACHED_WRITE = 1 << 10, 256 << 10


@dataclass(eq=False, slots=True)
class RawBuffer:
    handle: CData
    nbytes: int
    allocation: CData = None
    address: int = 0  # of a buffer that shaders use
    mapped: CData = None  # of a buffer that the host uses: a `char*`
    flags: int = 0  # of its memory's type


class Buffers:
    """Makes buffers, and remembers them so that `destroy_all` misses none."""

    def __init__(self, logical: LogicalDevice) -> None:
        self.live: set[RawBuffer] = set()
        self._device = logical.handle
        memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
        lib.vkGetPhysicalDeviceMemoryProperties(logical.physical.handle, memory)
        types = [memory.memoryTypes[i] for i in range(memory.memoryTypeCount)]
        self._flags: list[int] = [kind.propertyFlags for kind in types]
        local = [kind for kind in types if kind.propertyFlags & _LOCAL]
        if not local:
            raise DeviceError(f"{logical.physical.info.name} has no memory, so it cannot run programs")
        self.heap_bytes: int = memory.memoryHeaps[local[0].heapIndex].size
        # Where the host can map only a small window of the device's memory, that is kept for small buffers.
        self._maps_all = any(
            kind.propertyFlags & _MAPPABLE == _MAPPABLE and kind.heapIndex == local[0].heapIndex
            for kind in local
        )
        self.max_bytes = min(self.heap_bytes, logical.physical.max_buffer_bytes)

    def on_device(self, nbytes: int) -> RawBuffer:
        if self._maps_all or nbytes <= _SMALL_BYTES:
            with suppress(MemoryError):
                return self._for_shaders(nbytes, [_LOCAL | _MAPPABLE])
        return self._for_shaders(nbytes, [_LOCAL])

    def in_place(self, buffer: RawBuffer, nbytes: int, *, reading: bool) -> CData | None:
        """Its bytes, if the host can copy so many of them itself, and sooner than the device would."""
        if buffer.flags & _MAPPABLE != _MAPPABLE:
            return None
        if not buffer.flags & _CACHED and nbytes > (_MOST_UNCACHED_READ if reading else _MOST_UNCACHED_WRITE):
            return None
        if buffer.mapped is None:
            try:
                self._mapped(buffer)
            except (MemoryError, DeviceError):  # such as for lack of addresses
                buffer.flags = 0
        return buffer.mapped

    def for_both(self, nbytes: int, *, on_device: bool) -> RawBuffer:
        preferences = [_LOCAL | _MAPPABLE] if on_device else [_MAPPABLE | _CACHED, _MAPPABLE]
        return self._mapped(self._for_shaders(nbytes, preferences))

    def _for_shaders(self, nbytes: int, preferences: list[int]) -> RawBuffer:
        flags = struct("VkMemoryAllocateFlagsInfo", flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT)
        buffer = self._create(nbytes, _TRANSFERS | _SHADERS, preferences, flags)
        query = struct("VkBufferDeviceAddressInfo", buffer=buffer.handle)
        buffer.address = lib.vkGetBufferDeviceAddress(self._device, query)
        return buffer

    def on_host(self, nbytes: int) -> RawBuffer:
        # Reading uncached memory is many times slower than the transfer that filled it.
        return self._mapped(self._create(nbytes, _TRANSFERS, [_MAPPABLE | _CACHED, _MAPPABLE], NULL))

    def _mapped(self, buffer: RawBuffer) -> RawBuffer:
        pointer, nbytes = ffi.new("void**"), buffer.nbytes
        api.check(lib.vkMapMemory(self._device, buffer.allocation, 0, nbytes, 0, pointer), "map memory")
        buffer.mapped = ffi.cast("char*", pointer[0])
        return buffer

    def destroy(self, buffer: RawBuffer) -> None:
        self.live.remove(buffer)
        lib.vkDestroyBuffer(self._device, buffer.handle, NULL)
        if buffer.allocation is not None:
            lib.vkFreeMemory(self._device, buffer.allocation, NULL)

    def destroy_all(self, but: Iterable[RawBuffer] = ()) -> None:
        for buffer in self.live.difference(but):
            self.destroy(buffer)

    def _create(self, nbytes: int, usage: int, preferences: list[int], extra: CData) -> RawBuffer:
        device, doing = self._device, f"allocate {nbytes:,} bytes"
        info = struct("VkBufferCreateInfo", size=nbytes, usage=usage)
        buffer = RawBuffer(api.create(lib.vkCreateBuffer, "VkBuffer", doing, device, info), nbytes)
        self.live.add(buffer)
        try:
            needs = ffi.new("VkMemoryRequirements*")
            lib.vkGetBufferMemoryRequirements(device, buffer.handle, needs)
            kind = self._memory_type(needs.memoryTypeBits, preferences)
            buffer.flags = self._flags[kind]
            request = struct(
                "VkMemoryAllocateInfo", pNext=extra, allocationSize=needs.size, memoryTypeIndex=kind
            )
            buffer.allocation = api.create(lib.vkAllocateMemory, "VkDeviceMemory", doing, device, request)
            api.check(lib.vkBindBufferMemory(device, buffer.handle, buffer.allocation, 0), doing)
        except BaseException:
            self.destroy(buffer)
            raise
        return buffer

    def _memory_type(self, allowed: int, preferences: list[int]) -> int:
        for wanted in preferences:
            for index, flags in enumerate(self._flags):
                if allowed >> index & 1 and flags & wanted == wanted:
                    return index
        raise MemoryError("the Vulkan driver has no memory of the type that is needed")

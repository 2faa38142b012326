"""Buffers with a memory allocation each: on the device, or on the host for staging."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from vkasync.device.cuda.context import Cuda, Imported, has_bindings
from vkasync.device.vulkan import api, memory_types
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.device.vulkan.logical import LogicalDevice
from vkasync.device.vulkan.memory_types import CACHED, LOCAL, MAPPABLE, MemoryTypes
from vkasync.lang.errors import DeviceError

_TRANSFERS = vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
_SHADERS = vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | lib.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
_AS_FILE = lib.VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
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
    heap: int = 0
    allocated_bytes: int = 0
    exports: bool = False
    imported: tuple[Cuda, Imported] | None = None


class Buffers:
    """Makes buffers, and remembers them so that `destroy_all` misses none."""

    def __init__(self, logical: LogicalDevice) -> None:
        self.live: set[RawBuffer] = set()
        self._device = logical.handle
        physical = logical.physical
        self._types = MemoryTypes(
            *memory_types.query(physical.handle), is_integrated=physical.info.kind == "integrated"
        )
        self.heap_bytes = self._types.total_bytes
        if not self.heap_bytes:
            raise DeviceError(f"{physical.info.name} has no memory, so it cannot run programs")
        self.max_bytes = min(self._types.largest_bytes, physical.max_buffer_bytes)
        self._max_count = physical.max_allocations
        #: NVIDIA's driver lets the host map no memory that it can export, so only those who can use CUDA pay for it.
        self.can_export = physical.cuda_uuid is not None and has_bindings()

    def on_device(self, nbytes: int, exports: bool = False) -> RawBuffer:
        # Where the host can map only a small window of the device's memory, that is kept for small buffers.
        may_map = self._types.maps_all or nbytes <= _SMALL_BYTES
        return self._for_shaders(nbytes, self._types.preferences_on_device(may_map=may_map), exports)

    def in_cuda(self, buffer: RawBuffer, cuda: Cuda) -> int:
        """The address of a buffer that `exports`. Importing takes milliseconds, so it lasts as the buffer does."""
        if buffer.imported is None:
            export = ffi.cast(
                "PFN_vkGetMemoryFdKHR", lib.vkGetDeviceProcAddr(self._device, b"vkGetMemoryFdKHR")
            )
            request = struct("VkMemoryGetFdInfoKHR", memory=buffer.allocation, handleType=_AS_FILE)
            api.check(export(self._device, request, descriptor := ffi.new("int*")), "export memory")
            buffer.imported = cuda, cuda.import_memory(descriptor[0], buffer.allocated_bytes)
        return buffer.imported[1].address

    def in_place(self, buffer: RawBuffer, nbytes: int, *, reading: bool) -> CData | None:
        """Its bytes, if the host can copy so many of them itself, and sooner than the device would."""
        if buffer.flags & MAPPABLE != MAPPABLE:
            return None
        if not buffer.flags & CACHED and nbytes > (_MOST_UNCACHED_READ if reading else _MOST_UNCACHED_WRITE):
            return None
        if buffer.mapped is None and not self._try_to_map(buffer):
            buffer.flags = 0
        return buffer.mapped

    def for_both(self, nbytes: int, *, on_device: bool) -> RawBuffer:
        preferences = [LOCAL | MAPPABLE] if on_device else [MAPPABLE | CACHED, MAPPABLE]
        return self._mapped(self._for_shaders(nbytes, preferences))

    def _for_shaders(self, nbytes: int, preferences: list[int], exports: bool = False) -> RawBuffer:
        flags = struct(
            "VkMemoryAllocateFlagsInfo",
            pNext=struct("VkExportMemoryAllocateInfo", handleTypes=_AS_FILE) if exports else NULL,
            flags=lib.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT,
        )
        external = struct("VkExternalMemoryBufferCreateInfo", handleTypes=_AS_FILE) if exports else NULL
        buffer = self._create(nbytes, _TRANSFERS | _SHADERS, preferences, flags, external)
        query, buffer.exports = struct("VkBufferDeviceAddressInfo", buffer=buffer.handle), exports
        buffer.address = lib.vkGetBufferDeviceAddress(self._device, query)
        return buffer

    def on_host(self, nbytes: int) -> RawBuffer:
        # Reading uncached memory is many times slower than the transfer that filled it.
        return self._mapped(self._create(nbytes, _TRANSFERS, [MAPPABLE | CACHED, MAPPABLE], NULL))

    def _mapped(self, buffer: RawBuffer) -> RawBuffer:
        if not self._try_to_map(buffer):
            self.destroy(buffer)
            raise MemoryError(f"the Vulkan driver cannot map {buffer.nbytes:,} bytes for the host")
        return buffer

    def _try_to_map(self, buffer: RawBuffer) -> bool:
        """It fails only for lack of memory or of addresses."""
        pointer = ffi.new("void**")
        if lib.vkMapMemory(self._device, buffer.allocation, 0, buffer.nbytes, 0, pointer) == vk.VK_SUCCESS:
            buffer.mapped = ffi.cast("char*", pointer[0])
        return buffer.mapped is not None

    def destroy(self, buffer: RawBuffer) -> None:
        self.live.remove(buffer)
        if buffer.imported is not None:
            Cuda.release(*buffer.imported)
        lib.vkDestroyBuffer(self._device, buffer.handle, NULL)
        if buffer.allocation is not None:
            lib.vkFreeMemory(self._device, buffer.allocation, NULL)
            self._types.used_bytes[buffer.heap] -= buffer.nbytes

    def destroy_all(self, but: Iterable[RawBuffer] = ()) -> None:
        for buffer in self.live.difference(but):
            self.destroy(buffer)

    def _create(
        self, nbytes: int, usage: int, preferences: list[int], extra: CData, external: CData = NULL
    ) -> RawBuffer:
        device, doing = self._device, f"allocate {nbytes:,} bytes"
        if len(self.live) >= self._max_count:  # a driver need not report this itself
            raise MemoryError(
                f"cannot {doing}: the driver allows only {self._max_count:,} allocations at a time"
            )
        info = struct("VkBufferCreateInfo", pNext=external, size=nbytes, usage=usage)
        buffer = RawBuffer(api.create(lib.vkCreateBuffer, "VkBuffer", doing, device, info), nbytes)
        self.live.add(buffer)
        try:
            needs = ffi.new("VkMemoryRequirements*")
            lib.vkGetBufferMemoryRequirements(device, buffer.handle, needs)
            self._allocate(buffer, needs, preferences, extra)
            api.check(lib.vkBindBufferMemory(device, buffer.handle, buffer.allocation, 0), doing)
        except BaseException:
            self.destroy(buffer)
            raise
        return buffer

    def _allocate(self, buffer: RawBuffer, needs: CData, preferences: list[int], extra: CData) -> None:
        doing = f"allocate {buffer.nbytes:,} bytes"
        for kind in self._types.candidates(needs.memoryTypeBits, preferences, needs.size):
            request = struct(
                "VkMemoryAllocateInfo", pNext=extra, allocationSize=needs.size, memoryTypeIndex=kind.number
            )
            with suppress(MemoryError):
                buffer.allocation = api.create(
                    lib.vkAllocateMemory, "VkDeviceMemory", doing, self._device, request
                )
                buffer.flags, buffer.heap, buffer.allocated_bytes = kind.flags, kind.heap, needs.size
                self._types.used_bytes[kind.heap] += buffer.nbytes
                return
        raise MemoryError(f"the Vulkan driver has no memory to {doing}")

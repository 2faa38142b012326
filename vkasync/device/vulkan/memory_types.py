"""Which of a device's memory types to allocate from, and how much of each heap is in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vkasync.device.vulkan.api import CData, ffi, lib, vk

LOCAL = vk.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
MAPPABLE = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
CACHED = vk.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_ORDINARY = LOCAL | MAPPABLE | CACHED  # the other kinds, such as protected memory, need a feature


class MemoryType(NamedTuple):
    number: int
    flags: int
    heap: int


def query(physical: CData) -> tuple[list[MemoryType], list[int]]:
    """The memory types, and the size of each heap."""
    memory = ffi.new("VkPhysicalDeviceMemoryProperties*")
    lib.vkGetPhysicalDeviceMemoryProperties(physical, memory)
    types = [(i, memory.memoryTypes[i]) for i in range(memory.memoryTypeCount)]
    return (
        [MemoryType(i, kind.propertyFlags, kind.heapIndex) for i, kind in types],
        [memory.memoryHeaps[i].size for i in range(memory.memoryHeapCount)],
    )


class MemoryTypes:
    """An integrated GPU works in the host's memory, so all its heaps serve alike, whatever they are called."""

    def __init__(
        self, types: Sequence[MemoryType], heap_bytes: Sequence[int], *, is_integrated: bool
    ) -> None:
        self._types = [kind for kind in types if not kind.flags & ~_ORDINARY]
        self._heap_bytes, self.used_bytes = heap_bytes, [0] * len(heap_bytes)
        self._overflow = [MAPPABLE, 0] if is_integrated else []
        local = [kind.heap for kind in self._types if kind.flags & LOCAL]
        heaps = {kind.heap for kind in self._types} if is_integrated else set(local[:1])
        self.total_bytes = sum(heap_bytes[heap] for heap in heaps)
        self.largest_bytes = max((heap_bytes[heap] for heap in heaps), default=0)
        #: If not, the host can map only a small window of the device's memory.
        self.maps_all = any(kind.heap in heaps for kind in self._with(LOCAL | MAPPABLE))

    def preferences_on_device(self, *, may_map: bool) -> list[int]:
        return [LOCAL | MAPPABLE] * may_map + [LOCAL, *self._overflow]

    def candidates(self, allowed: int, preferences: Sequence[int], nbytes: int) -> list[MemoryType]:
        """In the order to try them. Some drivers give more than a heap holds and fail later, so full ones are last."""
        matching = dict.fromkeys(kind for wanted in preferences for kind in self._with(wanted))
        possible = [
            kind for kind in matching if allowed >> kind.number & 1 and nbytes <= self._heap_bytes[kind.heap]
        ]
        return sorted(
            possible, key=lambda kind: self.used_bytes[kind.heap] + nbytes > self._heap_bytes[kind.heap]
        )

    def _with(self, wanted: int) -> list[MemoryType]:
        return [kind for kind in self._types if kind.flags & wanted == wanted]

"""Keeps what a driver compiled for one shader on disk. The driver itself rejects another driver's data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vkasync.device.interface import DeviceInfo
from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib, struct, vk
from vkasync.link.cache import store

_HEADER_BYTES = 32  # all that a driver with nothing to keep gives back


@contextmanager
def pipeline_cache(device: CData, info: DeviceInfo, spirv: bytes, flags: int) -> Iterator[CData]:
    """A `VkPipelineCache` for making this one pipeline."""
    key = f"pipeline {info!r} {flags} ".encode() + spirv
    known = store.load(key) or b""
    initial = ffi.from_buffer(known) if known else NULL
    wanted = struct("VkPipelineCacheCreateInfo", initialDataSize=len(known), pInitialData=initial)
    cache = api.create(lib.vkCreatePipelineCache, "VkPipelineCache", "make a pipeline cache", device, wanted)
    try:
        yield cache
        data = _contents(device, cache)
        if len(data) > _HEADER_BYTES and (len(data), data[:_HEADER_BYTES]) != (
            len(known),
            known[:_HEADER_BYTES],
        ):
            store.save(key, data)
    finally:
        lib.vkDestroyPipelineCache(device, cache, NULL)


def _contents(device: CData, cache: CData) -> bytes:
    size = ffi.new("size_t*")
    if lib.vkGetPipelineCacheData(device, cache, size, NULL) != vk.VK_SUCCESS:
        return b""
    data = ffi.new("char[]", size[0])
    is_whole = lib.vkGetPipelineCacheData(device, cache, size, data) == vk.VK_SUCCESS
    return bytes(ffi.buffer(data, size[0])) if is_whole else b""

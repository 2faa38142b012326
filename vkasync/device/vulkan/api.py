"""Raw access to Vulkan, and the guard against using it after `fork`.

Calls go through `lib`, not through the `vulkan` package's wrappers, which are ten times slower, raise on
results that are no errors and return the wrong thing from `vkGetBufferDeviceAddress`. Every call through
`lib` releases the GIL and cannot be interrupted.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import cffi  # type: ignore[import-untyped]
import vulkan

from vkasync.lang.errors import DeviceError

#: A cffi value: a handle, a pointer or an array.
CData: TypeAlias = Any

vk: Any = vulkan
ffi: Any = vulkan.ffi
lib: Any = vulkan.lib
NULL: CData = ffi.NULL

VULKAN_1_2 = 1 << 22 | 2 << 12
VULKAN_1_3 = 1 << 22 | 3 << 12

OUT_OF_MEMORY = (
    vk.VK_ERROR_OUT_OF_HOST_MEMORY,
    vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
    vk.VK_ERROR_TOO_MANY_OBJECTS,
)

# Without asking for these, an instance does not list drivers such as MoltenVK, and a device may not be opened.
_PORTABILITY_ENUMERATION = "VK_KHR_portability_enumeration"
PORTABILITY_SUBSET = "VK_KHR_portability_subset"
EXTERNAL_MEMORY = "VK_KHR_external_memory_fd"

# These are newer than the `vulkan` package. Each struct has its `sType`, and the names of its flags.
COMPONENT_TYPE_BFLOAT16 = 1000141000
_NEWER_STRUCTS = {
    "VkPhysicalDeviceShaderBfloat16FeaturesKHR": (
        1000141000,
        "shaderBFloat16Type, shaderBFloat16DotProduct, shaderBFloat16CooperativeMatrix",
    )
}

_loading_process: int | None = None


def result_name(result: int) -> str:
    return str(ffi.string(ffi.cast("VkResult", result)))


def check(result: int, doing: str) -> None:
    if result in OUT_OF_MEMORY:
        raise MemoryError(f"the Vulkan driver has no memory to {doing} ({result_name(result)})")
    if result < 0:
        raise DeviceError(f"the Vulkan driver failed to {doing} ({result_name(result)})")


@cache
def structure_type(name: str) -> int:
    return _NEWER_STRUCTS[name][0] if name in _NEWER_STRUCTS else int(getattr(vk, name)().sType)


@cache
def _definer(name: str) -> Any:
    if name not in _NEWER_STRUCTS:
        return ffi
    own = cffi.FFI()
    own.cdef(f"typedef struct {{ int32_t sType; void *pNext; uint32_t {_NEWER_STRUCTS[name][1]}; }} {name};")
    return own


def struct(name: str, **fields: object) -> CData:
    """A pointer to a new struct with its `sType` set. It keeps alive whatever its fields point at."""
    pointer = _definer(name).new(f"{name}*", {"sType": structure_type(name), **fields})
    return ffi.gc(pointer, lambda _: fields)


def chain(*structs: CData) -> CData:
    """Links structs through `pNext`. The caller keeps them alive."""
    for first, second in zip(structs, [*structs[1:], NULL], strict=True):
        first.pNext = second
    return structs[0]


def create(function: Callable[..., int], handle_type: str, doing: str, *arguments: object) -> CData:
    """Calls a function whose last parameters are allocation callbacks and the new handle."""
    handle = ffi.new(f"{handle_type}*")
    check(function(*arguments, NULL, handle), doing)
    return handle[0]


def enumerate_all(function: Callable[..., int | None], item_type: str, *arguments: object) -> CData:
    """Calls a function whose last parameters are a count and an array, and returns that array."""
    count = ffi.new("uint32_t*")
    check(function(*arguments, count, NULL) or 0, f"list each {item_type}")
    items = ffi.new(f"{item_type}[]", count[0])
    check(function(*arguments, count, items) or 0, f"list each {item_type}")
    return items if count[0] == len(items) else ffi.new(f"{item_type}[]", list(items)[: count[0]])


def extension_names(function: Callable[..., int], *arguments: object) -> frozenset[str]:
    listed = enumerate_all(function, "VkExtensionProperties", *arguments, NULL)
    return frozenset(text(extension.extensionName) for extension in listed)


def text(characters: CData) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def is_forked() -> bool:
    """Whether the driver was loaded by an ancestor, whose threads and locks this process did not get."""
    return _loading_process is not None and _loading_process != os.getpid()


def refuse_if_forked() -> None:
    if is_forked():
        raise DeviceError(
            "Vulkan does not survive fork, and this process was forked from one that had loaded the driver. "
            "Start it with multiprocessing's 'spawn' or 'forkserver' method, or fork before using a device."
        )


def set_driver_in_use(is_in_use: bool) -> None:
    global _loading_process
    _loading_process = os.getpid() if is_in_use else None


def create_instance() -> tuple[CData, int]:
    """An instance and its Vulkan version."""
    offered = ffi.new("uint32_t*")
    if hasattr(lib, "vkEnumerateInstanceVersion"):
        lib.vkEnumerateInstanceVersion(offered)
    if offered[0] < VULKAN_1_2:
        raise DeviceError("the Vulkan loader is older than version 1.2")
    version = VULKAN_1_3 if offered[0] >= VULKAN_1_3 else VULKAN_1_2
    application = struct("VkApplicationInfo", pEngineName=ffi.new("char[]", b"vkasync"), apiVersion=version)
    is_portable = _PORTABILITY_ENUMERATION in extension_names(lib.vkEnumerateInstanceExtensionProperties)
    extensions = [ffi.new("char[]", _PORTABILITY_ENUMERATION.encode())] * is_portable
    info = struct(
        "VkInstanceCreateInfo",
        flags=lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * is_portable,
        pApplicationInfo=application,
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=ffi.new("char*[]", extensions),
    )
    handle = ffi.new("VkInstance*")
    result = lib.vkCreateInstance(info, NULL, handle)
    if result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
        raise DeviceError("the Vulkan loader found no driver")
    check(result, "start")
    return handle[0], version

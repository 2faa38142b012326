"""Finds the physical devices and says what each can do, without opening any."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Literal

from vkasync.device.interface import DeviceInfo
from vkasync.device.vulkan import api, matrices
from vkasync.device.vulkan.api import CData, ffi, lib, struct, vk
from vkasync.ir.nodes import Type
from vkasync.ir.tiles import MatrixUnits
from vkasync.lang.errors import DeviceError
from vkasync.link.traits import Traits
from vkasync.spirv_gen import Feature, Target

_KINDS: dict[int, Literal["discrete", "integrated", "virtual", "cpu"]] = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete",
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated",
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual",
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: "cpu",
}
_VENDORS = {
    0x1002: "AMD",
    0x1010: "Imagination",
    0x106B: "Apple",
    0x10DE: "NVIDIA",
    0x13B5: "Arm",
    0x14E4: "Broadcom",
    0x1AE0: "Google",
    0x5143: "Qualcomm",
    0x8086: "Intel",
    0x10005: "Mesa",
}
# At any but their narrowest width, these vendors' compilers run far short of registers for the scheduler.
_BEST_WHEN_NARROW = ("AMD", "Intel")
_SIZE_CONTROL = "VK_EXT_subgroup_size_control"
_REQUIRED_FEATURES = ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope", "bufferDeviceAddress")
_REQUIRED_COLLECTIVES = ("basic", "vote", "arithmetic", "ballot", "shuffle")
_CHAINS = "vulkanMemoryModelAvailabilityVisibilityChains"

#: Every feature that is enabled where it exists: its struct, the extension that adds that, and its name.
FEATURE_STRUCTS: tuple[tuple[str, str | None, tuple[str, ...]], ...] = (
    ("VkPhysicalDeviceFeatures2", None, ("shaderInt16", "shaderInt64", "shaderFloat64")),
    ("VkPhysicalDeviceVulkan11Features", None, ("storageBuffer16BitAccess",)),
    (
        "VkPhysicalDeviceVulkan12Features",
        None,
        (
            *_REQUIRED_FEATURES,
            _CHAINS,
            "shaderInt8",
            "shaderFloat16",
            "storageBuffer8BitAccess",
            "shaderBufferInt64Atomics",
        ),
    ),
    (
        "VkPhysicalDeviceSubgroupSizeControlFeatures",
        _SIZE_CONTROL,
        ("subgroupSizeControl", "computeFullSubgroups"),
    ),
    (
        "VkPhysicalDeviceShaderClockFeaturesKHR",
        "VK_KHR_shader_clock",
        ("shaderDeviceClock", "shaderSubgroupClock"),
    ),
    (
        "VkPhysicalDeviceShaderAtomicFloatFeaturesEXT",
        "VK_EXT_shader_atomic_float",
        ("shaderBufferFloat32AtomicAdd", "shaderBufferFloat64AtomicAdd"),
    ),
    ("VkPhysicalDeviceCooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", ("cooperativeMatrix",)),
    (
        "VkPhysicalDeviceShaderBfloat16FeaturesKHR",
        "VK_KHR_shader_bfloat16",
        ("shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"),
    ),
    (
        "VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR",
        "VK_KHR_pipeline_executable_properties",
        ("pipelineExecutableInfo",),
    ),
)
_FLOAT_ADDS = {32: Feature.FLOAT32_ATOMIC_ADD, 64: Feature.FLOAT64_ATOMIC_ADD}

_survey_lock = threading.Lock()


def feature_fields(features: CData) -> CData:
    """The part of a feature struct that holds the flags; Vulkan 1.0's are nested."""
    return getattr(features, "features", features)


class PhysicalDevice:
    """A device of Vulkan 1.2 or later. It is usable if `missing` is empty."""

    def __init__(self, instance: CData, handle: CData, version: int) -> None:
        self.instance, self.handle = instance, handle
        self._version = version
        self.extensions = api.extension_names(lib.vkEnumerateDeviceExtensionProperties, handle)
        self.feature_names = self._query_features()
        self.features = frozenset(feature for feature in Feature if feature.value in self.feature_names)

        basics = _basic_properties(handle)
        vulkan11 = self._properties("VkPhysicalDeviceVulkan11Properties")
        vulkan12 = self._properties("VkPhysicalDeviceVulkan12Properties")
        pinnable = self._pinnable_widths()
        self.can_pin_width = bool(pinnable)
        vendor = _VENDORS.get(basics.vendorID, f"vendor {basics.vendorID:#x}")
        goes_narrow = pinnable and vendor in _BEST_WHEN_NARROW
        self.info = DeviceInfo(
            name=api.text(basics.deviceName),
            vendor=vendor,
            kind=_KINDS.get(basics.deviceType, "other"),
            subgroup_sizes=pinnable or (vulkan11.subgroupSize,),
            default_subgroup_size=pinnable[0] if goes_narrow else vulkan11.subgroupSize,
            driver=api.text(vulkan12.driverName),
            driver_version=api.text(vulkan12.driverInfo) or _dotted(basics.driverVersion),
        )
        is_lavapipe, is_swiftshader = self.info.driver == "llvmpipe", "SwiftShader" in self.info.driver
        is_old_lavapipe = is_lavapipe and self.info.driver_version < "Mesa 26"
        is_new_lavapipe = is_lavapipe and not is_old_lavapipe
        self.shared_bytes: int = basics.limits.maxComputeSharedMemorySize
        self.target = Target(
            visibility_chains=_CHAINS in self.feature_names,
            preserves_specials=_float_widths(vulkan12, "shaderSignedZeroInfNanPreserve"),
            preserves_denormals=_float_widths(vulkan12, "shaderDenormPreserve", "denormBehaviorIndependence"),
            rounds_to_even=_float_widths(vulkan12, "shaderRoundingModeRTE", "roundingModeIndependence"),
            clock_is_local=Feature.CLOCK not in self.features,
            looks_up_segments=self.info.driver == "NVIDIA" and Feature.INT64 in self.features,
            hides_float_zeros=is_lavapipe,
            hides_wide_constants=is_old_lavapipe,  # version 22 finds `6 < i64(x)` true where x is 5
            hides_broadcast_words=is_old_lavapipe,
            emulates_rounding=is_lavapipe,
            hides_uniform_addresses=is_lavapipe,
            keeps_loops=is_lavapipe,
            chains_cases=is_lavapipe,
            sums_votes=is_lavapipe,
            masks_assignments=is_new_lavapipe,
            runs_in_lockstep=is_new_lavapipe,
            room_for_lanes=self.shared_bytes if is_new_lavapipe else 0,
            proves_convergence=self.info.driver == "NVIDIA",
            pins_variables=is_swiftshader or is_old_lavapipe,
            casts_through_words=is_swiftshader,
            swaps_extremes=is_swiftshader,
            packs_only_finite_halves=is_swiftshader,
            # Version 26 overruns its own stack when 16 lanes each join two words.
            avoids_packing=is_lavapipe and vulkan11.subgroupSize > 8,
        )
        self.timestamp_nanoseconds: float = basics.limits.timestampPeriod
        self.max_workgroups: int = basics.limits.maxComputeWorkGroupCount[0]
        self.max_allocations: int = basics.limits.maxMemoryAllocationCount
        self.max_buffer_bytes = self._max_buffer_bytes(vulkan11.maxMemoryAllocationSize)
        self.compute_units = self._compute_units()
        self.card = self._card()
        exports = (
            vulkan12.driverID == lib.VK_DRIVER_ID_NVIDIA_PROPRIETARY
            and api.EXTERNAL_MEMORY in self.extensions
        )
        #: By which CUDA knows this GPU, if it can map its memory.
        self.cuda_uuid = bytes(vulkan11.deviceUUID) if exports else None
        self.matrix_units = self._matrix_units()

        families = api.enumerate_all(
            lib.vkGetPhysicalDeviceQueueFamilyProperties, "VkQueueFamilyProperties", handle
        )
        computing = [i for i, family in enumerate(families) if family.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        # A long dispatch on a graphics queue holds up the desktop, and on NVIDIA the copies and dispatches beside it.
        self.queue_family = min(
            computing, key=lambda i: families[i].queueFlags & vk.VK_QUEUE_GRAPHICS_BIT, default=0
        )
        self.queue_count: int = families[self.queue_family].queueCount if computing else 0
        self.timestamp_bits: int = families[self.queue_family].timestampValidBits if computing else 0
        self.missing = [name for name in _REQUIRED_FEATURES if name not in self.feature_names]
        self.missing += [
            f"subgroup {name} operations"
            for name in _REQUIRED_COLLECTIVES
            if not vulkan11.subgroupSupportedOperations
            & getattr(vk, f"VK_SUBGROUP_FEATURE_{name.upper()}_BIT")
        ]
        if not computing:
            self.missing.append("a compute queue")

    def traits(self, memory_bytes: int, clock_rate: float | None, loop_cap: int | None) -> Traits:
        """The arguments are what only an open device can tell."""
        # Vulkan gives the shader clock no unit, but it is usually the clock of timestamps.
        stated = 1e9 / (self.timestamp_nanoseconds or 1)
        is_exact = clock_rate and 0.6 * stated <= clock_rate <= stated and not self.target.clock_is_local
        return Traits(
            target=self.target,
            exact_clock_rate=stated if is_exact else None,
            compute_units=self.compute_units or 1,
            shared_bytes=self.shared_bytes,
            memory_bytes=memory_bytes,
            clock_rate=clock_rate,
            loop_cap=loop_cap,
            matrix_units=self.matrix_units,
            float_atomic_add=frozenset(bits for bits, add in _FLOAT_ADDS.items() if add in self.features),
            wide_atomics={Feature.INT64, Feature.INT64_ATOMICS} <= self.features,
        )

    def supports(self, extension: str | None) -> bool:
        """Whether the extension's structs may be used, be it as part of Vulkan 1.3."""
        is_core = extension is None or (extension == _SIZE_CONTROL and self._version >= api.VULKAN_1_3)
        return is_core or extension in self.extensions

    def _query_features(self) -> frozenset[str]:
        asked = [
            (struct(name), fields) for name, extension, fields in FEATURE_STRUCTS if self.supports(extension)
        ]
        lib.vkGetPhysicalDeviceFeatures2(self.handle, api.chain(*(answer for answer, _ in asked)))
        return frozenset(
            field for answer, fields in asked for field in fields if getattr(feature_fields(answer), field)
        )

    def _properties(self, name: str) -> CData:
        answer = struct(name)
        lib.vkGetPhysicalDeviceProperties2(self.handle, struct("VkPhysicalDeviceProperties2", pNext=answer))
        return answer

    def _pinnable_widths(self) -> tuple[int, ...]:
        if "subgroupSizeControl" not in self.feature_names:
            return ()
        control = self._properties("VkPhysicalDeviceSubgroupSizeControlProperties")
        if not control.requiredSubgroupSizeStages & vk.VK_SHADER_STAGE_COMPUTE_BIT:
            return ()
        return tuple(1 << i for i in range(8) if control.minSubgroupSize <= 1 << i <= control.maxSubgroupSize)

    def _max_buffer_bytes(self, promised_allocation: int) -> int:
        limit = 1 << 62
        if self._version >= api.VULKAN_1_3:
            limit = self._properties("VkPhysicalDeviceMaintenance4Properties").maxBufferSize
        # Past the promised size an allocation may succeed or fail, so a GPU gets to try. A CPU driver would
        # succeed, and then copy with 32-bit offsets.
        return min(limit, promised_allocation) if self.info.kind == "cpu" else limit

    def _matrix_units(self) -> MatrixUnits | None:
        # Before SPIR-V 1.6, a shader with cooperative matrices must ask for full subgroups.
        if Feature.MATRICES not in self.features or "computeFullSubgroups" not in self.feature_names:
            return None
        has_mixed_dot_products = (
            self._version >= api.VULKAN_1_3
            and self._properties(
                "VkPhysicalDeviceVulkan13Properties"
            ).integerDotProduct4x8BitPackedMixedSignednessAccelerated
        )
        if matrices.is_known_to_be_bad(self.info, bool(has_mixed_dot_products)):
            return None
        needs = {
            Type.F16: {Feature.FLOAT16, Feature.STORAGE_16_BIT},
            Type.BF16: {Feature.BFLOAT16, Feature.BFLOAT16_MATRICES},
        }
        offers = matrices.offers_of(self.instance, self.handle)
        return matrices.best_units(each for each in offers if needs[each[0]] <= self.features)

    def _card(self) -> int | None:
        """Its number among Linux's DRM devices."""
        if "VK_EXT_physical_device_drm" not in self.extensions:
            return None
        drm = self._properties("VkPhysicalDeviceDrmPropertiesEXT")
        return int(drm.primaryMinor) if drm.hasPrimary else None

    def _compute_units(self) -> int | None:
        """None if the driver does not say."""
        if "VK_NV_shader_sm_builtins" in self.extensions:
            return int(self._properties("VkPhysicalDeviceShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties" in self.extensions:
            core = self._properties("VkPhysicalDeviceShaderCorePropertiesAMD")
            arrays = core.shaderEngineCount * core.shaderArraysPerEngineCount
            return max(1, int(arrays * core.computeUnitsPerShaderArray))
        if self.info.kind == "cpu":
            return _cpu_threads(is_lavapipe=self.info.driver == "llvmpipe")
        return None


def _basic_properties(handle: CData) -> CData:
    properties = ffi.new("VkPhysicalDeviceProperties*")
    lib.vkGetPhysicalDeviceProperties(handle, properties)
    return properties


def _dotted(version: int) -> str:
    return f"{version >> 22}.{version >> 12 & 0x3FF}.{version & 0xFFF}"


def _float_widths(properties: CData, mode: str, independence_field: str | None = None) -> frozenset[int]:
    """The widths that can have a mode. Widths that the device ties together have it all or not at all."""
    offered = {bits for bits in (16, 32, 64) if getattr(properties, f"{mode}Float{bits}")}
    tied = {
        vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: {16, 64},
        vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE: {16, 32, 64},
    }.get(independence_field and getattr(properties, independence_field), set())
    return frozenset(offered if tied <= offered else offered - tied)


def _cpu_threads(is_lavapipe: bool) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = os.environ.get("LP_NUM_THREADS", "")
    if is_lavapipe and chosen.isdecimal():
        cores = int(chosen)
    return max(1, min(cores, 16))  # both CPU drivers stop at about this many threads


def survey() -> tuple[list[PhysicalDevice], list[str]]:
    """The usable devices, best first, and for each other device the reason why it is not."""
    api.refuse_if_forked()
    api.set_driver_in_use(True)
    with _survey_lock:
        usable, reasons = _survey()
    api.set_driver_in_use(bool(usable))  # with no device, a forked child can still fall back on the simulator
    return usable, reasons


@cache
def _survey() -> tuple[list[PhysicalDevice], list[str]]:
    # The instance lasts as long as the process: drivers are slow to load and unload.
    try:
        instance, instance_version = api.create_instance()
        handles = api.enumerate_all(lib.vkEnumeratePhysicalDevices, "VkPhysicalDevice", instance)
    except DeviceError as error:
        return [], [str(error)]
    usable, reasons = [], []
    for handle in handles:
        basics = _basic_properties(handle)
        if basics.apiVersion < api.VULKAN_1_2:
            reasons.append(f"{api.text(basics.deviceName)} lacks Vulkan 1.2")
            continue
        device = PhysicalDevice(instance, handle, min(instance_version, basics.apiVersion))
        if device.missing:
            reasons.append(f"{device.info.name} lacks {', '.join(device.missing)}")
        else:
            usable.append(device)
    ranks = ["discrete", "integrated", "virtual", "other", "cpu"]
    return sorted(usable, key=lambda device: ranks.index(device.info.kind)), reasons

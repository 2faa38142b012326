"""Chooses one of the shapes that a driver reports for `VK_KHR_cooperative_matrix`."""

from __future__ import annotations

from collections.abc import Iterable

from vkasync.device.interface import DeviceInfo
from vkasync.device.vulkan import api
from vkasync.device.vulkan.api import NULL, CData, ffi, lib
from vkasync.ir.nodes import Type
from vkasync.ir.tiles import MatrixUnits

Offer = tuple[Type, int, int, int]  # the operands' element, and the rows, columns and depth

_ELEMENTS = {lib.VK_COMPONENT_TYPE_FLOAT16_KHR: Type.F16, api.COMPONENT_TYPE_BFLOAT16: Type.BF16}
_SIDES = (8, 16)  # these divide every tile, and keep each matrix in shared memory aligned
_PROPERTIES = "VkCooperativeMatrixPropertiesKHR"


def offers_of(instance: CData, handle: CData) -> list[Offer]:
    """The products of a subgroup that add in f32."""
    name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
    query, count = (
        ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(instance, name.encode())),
        ffi.new("uint32_t*"),
    )
    if query == NULL or query(handle, count, NULL) < 0:
        return []
    listed = ffi.new(f"{_PROPERTIES}[]", [{"sType": api.structure_type(_PROPERTIES)}] * count[0])
    api.check(query(handle, count, listed), "list its matrix shapes")
    return [
        (_ELEMENTS[each.AType], each.MSize, each.NSize, each.KSize)
        for each in listed[0 : count[0]]
        if each.AType == each.BType
        and each.AType in _ELEMENTS
        and each.CType == each.ResultType == lib.VK_COMPONENT_TYPE_FLOAT32_KHR
        and each.scope == lib.VK_SCOPE_SUBGROUP_KHR
        and not each.saturatingAccumulation
    ]


def best_units(offers: Iterable[Offer]) -> MatrixUnits | None:
    """The largest shape. One program has only one, so it serves the elements that are offered with it."""
    shapes: dict[tuple[int, int, int], dict[Type, None]] = {}
    for element, rows, columns, depth in offers:
        if all(each in _SIDES for each in (rows, columns, depth)):
            shapes.setdefault((rows, columns, depth), {})[element] = None
    candidates = (MatrixUnits(*shape, tuple(elements)) for shape, elements in shapes.items())
    return max(
        candidates, key=lambda each: (each.rows * each.columns * each.depth, len(each.elements)), default=None
    )


def is_known_to_be_bad(info: DeviceInfo, has_mixed_dot_products: bool) -> bool:
    """These drivers report matrix units that are slower than lanes, or wrong."""
    if info.vendor == "Intel":
        return 8 in info.subgroup_sizes  # Arc A and older; later ones start at 16 lanes
    # AMD's own driver also reports them before RDNA 3, which was the first to have those dot products.
    return info.driver.startswith("AMD") and not has_mixed_dot_products

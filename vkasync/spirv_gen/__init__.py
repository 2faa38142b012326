"""Turns a `Kernel` into a SPIR-V 1.5 compute shader for Vulkan 1.2. It knows nothing of tasks."""

from vkasync.ir.nodes import Kernel
from vkasync.spirv_gen.control_flow import KernelWriter
from vkasync.spirv_gen.forwarding import forwarded
from vkasync.spirv_gen.target import Feature, Module, Target

__all__ = ["Feature", "Module", "Target", "generate"]


def generate(kernel: Kernel, target: Target) -> Module:
    """`kernel` must be one that `validate` accepts; for speed, that is not checked here."""
    if target.masks_assignments:
        kernel = Kernel(forwarded(kernel.body), kernel.width)
    return KernelWriter(kernel, target).write()

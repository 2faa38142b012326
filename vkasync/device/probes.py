"""Runs small kernels without the scheduler, to test what tasks cannot reach: collectives and fences.

A probe is a function of no arguments in the scheduler's own language. All lanes run it, on `words()`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from vkasync import frontend
from vkasync.device.interface import Device, Region
from vkasync.frontend.intrinsics import TargetOptions, parameter, words_at
from vkasync.ir.nodes import Buffer, Kernel, Type
from vkasync.lang.linked import placeholders
from vkasync.link.pipeline import lower_kernel
from vkasync.link.program import RUNTIME

Probe = Callable[[], None]


@dataclass(kw_only=True)
class _ProbeOptions(TargetOptions):
    shared: Buffer


_OPTIONS = placeholders(_ProbeOptions)
WIDTH = _OPTIONS.width
SHARED: Any = _OPTIONS.shared  # a word for each lane


def words() -> Any:
    return words_at(parameter(0), parameter(1))


def workgroup_count() -> Any:
    return parameter(2)


@cache
def kernel_of(probe: Probe, width: int) -> Kernel:
    options = _ProbeOptions(width, shared=Buffer("shared", Type.U32, width, shared=True))
    unit = frontend.Unit(RUNTIME, False, frozenset(), options)
    return Kernel(lower_kernel(frontend.compile_procedure(unit, cast(FunctionType, probe))), width)


def run(device: Device, probe: Probe, workgroups: int, before: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The words after one dispatch."""
    after = np.array(before, order="C")
    pipeline = device.build(kernel_of(probe, device.width))
    memory = device.allocate(after.nbytes)
    try:
        device.write(memory, 0, after.data)
        parameters = (memory.address & 0xFFFFFFFF, memory.address >> 32, workgroups)
        device.dispatch(pipeline, workgroups, parameters, fetch=Region(memory, 0, 4))
        device.read(memory, 0, after.data)
    finally:
        memory.free()
        pipeline.free()
    return after

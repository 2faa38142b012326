"""Python `async def` tasks, compiled to SPIR-V and run by a persistent executor on a Vulkan device.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from vkasync._compile import Compiled, ResumeState, compile
from vkasync._errors import CompileError, DeviceError, OutOfFrames
from vkasync._language import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xor,
    bitcast,
    each,
    join,
    local,
    reduce,
    static_range,
    sum,
    yield_now,
)
from vkasync._task import Call, Task, task
from vkasync._types import (
    Array,
    Array2,
    Array3,
    Array4,
    Const,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
)
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import list_devices as devices
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.executor import Executor, run
from vkasync.executor.run import Stats

__version__ = "0.1.0"
__all__ = [
    "Array",
    "Array2",
    "Array3",
    "Array4",
    "Call",
    "CompileError",
    "Compiled",
    "Const",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Executor",
    "OutOfFrames",
    "ResumeState",
    "Stats",
    "Task",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_xor",
    "bitcast",
    "compile",
    "devices",
    "each",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "join",
    "local",
    "reduce",
    "run",
    "static_range",
    "sum",
    "task",
    "u8",
    "u16",
    "u32",
    "u64",
    "yield_now",
]

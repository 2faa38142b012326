"""Python `async def` tasks, compiled to SPIR-V and run by a persistent executor on a Vulkan device.

The names in `__all__` are the whole public API. Every submodule is private.
"""

from asyncio import CancelledError

from vkasync import debug  # noqa: F401, it offers the Python device and tracing to the executor

# This comes first, to note the time before any other file is read.
from vkasync import lang as _lang  # noqa: F401
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import list_devices as devices
from vkasync.executor.backend import Stats
from vkasync.executor.channels import HostChannel
from vkasync.executor.compile import Compiled, ResumeState, compile
from vkasync.executor.device_array import DeviceArray
from vkasync.executor.executor import Executor, run
from vkasync.executor.futures import Future
from vkasync.frontend.glsl.source import Glsl, glsl
from vkasync.frontend.type_system.host_arrays import alloc, dtype, local
from vkasync.lang import pickling as _pickling  # noqa: F401, it tells `pickle` how to send tasks
from vkasync.lang.algorithms import argsort, cumsum, sort
from vkasync.lang.containers import add_new
from vkasync.lang.errors import ChannelClosed, CompileError, Deadlock, DeviceError, OutOfFrames
from vkasync.lang.functions import (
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
    free,
    join,
    reduce,
    static_range,
    sum,
    yield_now,
)
from vkasync.lang.host import HostFunction, host
from vkasync.lang.matrices import det, inverse, mat2, mat2d, mat3, mat3d, mat4, mat4d
from vkasync.lang.random import random_f32, random_u32
from vkasync.lang.subgroup import Mask, subgroup
from vkasync.lang.sync import (
    Barrier,
    Channel,
    Channels,
    Event,
    Events,
    Handle,
    Lock,
    Locks,
    Semaphore,
    TaskGroup,
    channels,
    events,
    locks,
    select,
    sleep,
    timeout,
)
from vkasync.lang.task import Call, Task, task
from vkasync.lang.tile import Tile, tile
from vkasync.lang.types import (
    Array,
    Array2,
    Array3,
    Array4,
    Const,
    bf16,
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
from vkasync.lang.vectors import cross, dot, length, normalize, vec2, vec2d, vec3, vec3d, vec4, vec4d

__version__ = "0.1.0"
__all__ = [
    "Array",
    "Array2",
    "Array3",
    "Array4",
    "Barrier",
    "Call",
    "CancelledError",
    "Channel",
    "ChannelClosed",
    "Channels",
    "CompileError",
    "Compiled",
    "Const",
    "Deadlock",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Event",
    "Events",
    "Executor",
    "Future",
    "Glsl",
    "Handle",
    "HostChannel",
    "HostFunction",
    "Lock",
    "Locks",
    "Mask",
    "OutOfFrames",
    "ResumeState",
    "Semaphore",
    "Stats",
    "Task",
    "TaskGroup",
    "Tile",
    "add_new",
    "alloc",
    "argsort",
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
    "bf16",
    "bitcast",
    "channels",
    "compile",
    "cross",
    "cumsum",
    "det",
    "devices",
    "dot",
    "dtype",
    "each",
    "events",
    "f16",
    "f32",
    "f64",
    "free",
    "glsl",
    "host",
    "i8",
    "i16",
    "i32",
    "i64",
    "inverse",
    "join",
    "length",
    "local",
    "locks",
    "mat2",
    "mat2d",
    "mat3",
    "mat3d",
    "mat4",
    "mat4d",
    "normalize",
    "random_f32",
    "random_u32",
    "reduce",
    "run",
    "select",
    "sleep",
    "sort",
    "static_range",
    "subgroup",
    "sum",
    "task",
    "tile",
    "timeout",
    "u8",
    "u16",
    "u32",
    "u64",
    "vec2",
    "vec2d",
    "vec3",
    "vec3d",
    "vec4",
    "vec4d",
    "yield_now",
]

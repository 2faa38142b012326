"""`va.compile`: a task's SPIR-V and states, with no device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from vkasync.executor.options import require_flag
from vkasync.executor.programs import constants_of, require_call, signature
from vkasync.lang.task import Call, Task
from vkasync.link.compiling import CompileTimer
from vkasync.link.kernels import module_for
from vkasync.link.program import BuildOptions, Program, link
from vkasync.link.traits import Traits
from vkasync.shaders.tuning import GPU
from vkasync.spirv_gen import Target

_WIDTHS = (4, 8, 16, 32, 64, 128)
# What every Vulkan 1.2 device has.
_PORTABLE = Traits(
    compute_units=1,
    shared_bytes=16384,
    memory_bytes=0,
    clock_rate=None,
    loop_cap=None,
    float_atomic_add=frozenset(),
)


@dataclass(frozen=True)
class ResumeState:
    """A place where a task starts, or goes on after an await or a preemption."""

    task: str
    filename: str
    lineno: int
    saved: tuple[str, ...]  # the variables that its frame holds
    frame_bytes: int


@dataclass(frozen=True)
class Compiled:
    spirv: bytes  # the tasks and the scheduler, as one compute shader
    states: tuple[ResumeState, ...]
    frame_bytes: int  # of the largest frame
    subgroup_size: int


def compile(task: Task[..., Any] | Call[Any], subgroup_size: int = 32, *, checks: bool = True) -> Compiled:
    """Compiles a task and all that it calls. For one with `va.Const` parameters, give a call of it."""
    options = portable_options(require_width(subgroup_size), require_flag("checks", checks), Target())
    call = default_call(task, "va.compile")
    with CompileTimer(call._task._function.__name__):
        return compiled_from(link_for(call, options), Target())


def require_width(size: int) -> int:
    if not hasattr(size, "__index__"):
        raise TypeError(f"subgroup_size must be an integer, not {size!r}")
    if int(size) not in _WIDTHS:
        raise ValueError(f"subgroup_size must be one of {_WIDTHS}, not {int(size)}")
    return int(size)


def portable_options(width: int, checks: bool = True, target: Target | None = None) -> BuildOptions:
    return BuildOptions(width, replace(_PORTABLE, target=target), GPU, checks)


def link_for(call: Call[Any], options: BuildOptions) -> Program:
    return link(call._task, constants_of(call), options)


def compiled_from(program: Program, target: Target) -> Compiled:
    states = tuple(
        ResumeState(state.task, state.span.file, state.span.line, state.saved, 4 * state.frame)
        for state in program.states
        if not state.span.is_privileged
    )
    spirv = module_for(program.kernel, target).spirv
    return Compiled(spirv, states, 4 * max(state.frame for state in program.states), program.kernel.width)


def default_call(task: Task[..., Any] | Call[Any], caller: str) -> Call[Any]:
    """Enough of a call to compile the task for."""
    if not isinstance(task, Task):
        return require_call(task)
    parameters = [task._signature.parameters[name] for name in signature(task).constants]
    for parameter in parameters:
        if parameter.default is parameter.empty:
            name = task._function.__name__
            raise TypeError(
                f"`{parameter.name}` is a va.Const parameter, so give a call: {caller}({name}(...))"
            )
    return Call(task, {parameter.name: parameter.default for parameter in parameters})

"""What the linker needs to know of a device."""

from __future__ import annotations

from dataclasses import dataclass

from vkasync.ir.tiles import MatrixUnits
from vkasync.spirv_gen import Target


@dataclass(frozen=True)
class Traits:
    """What the executor tunes itself by."""

    compute_units: int  # multiprocessors, compute units or CPU threads; a guess if the driver is silent
    shared_bytes: int  # most shared memory for one workgroup
    memory_bytes: int  # size of the heap that `allocate` draws on
    clock_rate: float | None  # a measured lower bound of `Op.CLOCK` ticks a second; None without a clock
    loop_cap: int | None  # loop iterations in a dispatch after which the driver silently cuts loops short
    float_atomic_add: frozenset[int]  # the float widths that have `Op.ATOMIC_ADD`
    wide_atomics: bool = False  # on 64-bit integers
    fused_fma: frozenset[int] = frozenset()  # those for which `Op.FMA` is known to round once
    exact_division: frozenset[int] = frozenset()  # those for which `Op.DIV` and `Op.SQRT` are IEEE 754's
    exact_clock_rate: float | None = None  # the rate that the driver states, if `clock_rate` bears it out
    matrix_units: MatrixUnits | None = None  # as the driver reports them; see `device.matrix_test`
    target: Target | None = None  # what SPIR-V is made for; None for the simulator, which runs the IR

"""Finds out by experiment where a driver's floats are better than Vulkan demands."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from vkasync.device.interface import Device, Patch, Region
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Instr, Kernel, Op, Type, Var, u32

_SAMPLES = 2048  # dividing through a reciprocal gets about one in four wrong
_EDGES = (0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -3.0)


class FloatFindings(NamedTuple):
    """As the fields of `Traits`."""

    fused_fma: frozenset[int]
    exact_division: frozenset[int]


def probe_floats(device: Device, kinds: Iterable[Type]) -> FloatFindings:
    found = {kind.bits: _probe(device, kind) for kind in kinds}
    return FloatFindings(
        frozenset(bits for bits, (fuses, _) in found.items() if fuses),
        frozenset(bits for bits, (_, is_exact) in found.items() if is_exact),
    )


def _probe(device: Device, kind: Type) -> tuple[bool, bool]:
    a, b = _operands(kind)
    # Its square is 1 + 2 eps + eps ** 2, and only a fused FMA can see the last term.
    eps = np.finfo(a.dtype).eps
    given = np.stack([a, b, np.full_like(a, 1 + eps)])
    pipeline, memory = device.build(_kernel(kind, device.width)), device.allocate(given.nbytes)
    fetched = device.dispatch(
        pipeline,
        _SAMPLES // device.width,
        (memory.address & 0xFFFFFFFF, memory.address >> 32),
        patches=[Patch(memory, 0, given.tobytes())],
        fetch=Region(memory, 0, given.nbytes),
    )
    pipeline.free()
    memory.free()
    quotients, roots, errors = np.frombuffer(fetched, a.dtype).reshape(given.shape)
    with np.errstate(all="ignore"):
        is_exact = _agree(quotients, a / b) and _agree(roots, np.sqrt(b))
    return bool(np.all(errors == eps * eps)), is_exact


def _operands(kind: Type) -> Any:
    """Normal numbers of every size, then each pair of edge values."""
    limits, random = np.finfo(kind.value), np.random.default_rng(0)
    # `ldexp` takes C's `int` everywhere, but an int64 only where that is C's `long`.
    exponents = random.integers(limits.minexp, limits.maxexp, (2, _SAMPLES)).astype(np.intc)
    operands = np.ldexp(random.uniform(1, 1.999, (2, _SAMPLES)), exponents).astype(kind.value)
    operands[:, : len(_EDGES) ** 2] = np.reshape(np.meshgrid(_EDGES, _EDGES), (2, -1))
    return operands


def _agree(found: Any, expected: Any) -> bool:
    is_same = (found == expected) & (np.signbit(found) == np.signbit(expected))
    is_flushed = (found == 0) & (abs(expected) < np.finfo(found.dtype).tiny)
    return bool(np.all(is_same | is_flushed | (np.isnan(found) & np.isnan(expected))))


def _kernel(kind: Type, width: int) -> Kernel:
    build = Builder()
    low, high = (build.op(Op.PARAMETER, u32(index)) for index in range(2))
    first = build.op(Op.MUL, build.emit(Op.WORKGROUP, Type.U32), width)
    sample = build.op(Op.ADD, first, build.emit(Op.LANE, Type.U32))
    places = [(low, high, build.op(Op.ADD, sample, row * _SAMPLES)) for row in range(3)]
    a, b, c = given = [Var(name, kind) for name in "abc"]
    for target, place in zip(given, places, strict=True):
        build.add(Instr(Op.LOAD, target, place, element=kind))
    error = build.op(Op.FMA, c, c, build.op(Op.NEG, build.op(Op.MUL, c, c)))
    for result, place in zip((build.op(Op.DIV, a, b), build.op(Op.SQRT, b), error), places, strict=True):
        build.add(Instr(Op.STORE, None, (*place, result), element=kind))
    return Kernel(build.out, width)

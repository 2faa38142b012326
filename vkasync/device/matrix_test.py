"""Checks a device's matrix units against the host, in every way in which compiled tiles use them.

It runs when a program first needs the units, so other programs never reach that part of the driver.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import BuildFailure, Device, DeviceInfo, Patch, Region
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Instr, Op, Operand, Type, Var
from vkasync.ir.tiles import (
    ALIGNED_WORDS,
    FragmentAccess,
    FragmentLength,
    MatrixProduct,
    MatrixUnits,
    Placement,
    Transient,
)
from vkasync.passes.structure import structure

_findings: dict[tuple[DeviceInfo, int, MatrixUnits], bool] = {}


def matrix_units_work(device: Device) -> bool:
    """Whether those that the device reports can be used. A wrong answer of theirs gives one warning."""
    units = device.traits.matrix_units
    assert units is not None
    if (key := (device.info, device.width, units)) not in _findings:
        fits = has_even_fragments(device, units)
        fault = find_fault(device, units) if fits else None
        _findings[key] = fits and fault is None
        if fault:
            message = (
                f"vkasync does not use the matrix units of {device.info.name}, so tiles are slower: {fault}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return _findings[key]


def has_even_fragments(device: Device, units: MatrixUnits) -> bool:
    """Whether each element of a fragment is held once. Vulkan allows other layouts, but tiles need this one."""
    try:
        return bool((_Probe(device, units).lengths() * device.width == units.rows * units.columns).all())
    except BuildFailure:
        return False


def find_fault(device: Device, units: MatrixUnits) -> str | None:
    """The fragments must be even, or this would reach components that do not exist."""
    try:
        wrong = (each for each in units.elements if not _Probe(device, units).multiplies(each))
        return next((f"a product of {each} matrices is wrong" for each in wrong), None)
    except BuildFailure as error:
        return str(error)


class _Probe(Builder):
    """A kernel that copies some words to shared memory, works on them there, and copies them back."""

    def __init__(self, device: Device, units: MatrixUnits) -> None:
        super().__init__()
        self.device, self.units = device, units
        self.buffer, self.words = (
            Transient("matrices", Type.U32, 0, shared=True, in_quads=True),
            np.zeros(0, np.uint32),
        )

    def lengths(self) -> NDArray[Any]:
        self.words, length = np.zeros(self.device.width, np.uint32), Var("", Type.U32)
        self.add(FragmentLength((length,), (), self.span, self.units, self.buffer))
        self.store(self.buffer, self.emit(Op.LANE, Type.U32), length)
        return self._run()

    def multiplies(self, element: Type) -> bool:
        """The numbers are whole, so the results are exact. Their sums need more bits than an f16 has."""
        rows, columns, depth, _ = self.units
        random = np.random.default_rng(0)
        a, b, c, d = (
            random.integers(-100, 100, shape)
            for shape in ((rows, depth), (depth, columns), (rows, columns), (rows, columns))
        )
        lefts, rights = ([self._place(each, element, turned) for turned in (False, True)] for each in (a, b))
        first, second = (self._load(self._place(each, Type.F32)) for each in (c, d))
        seed = tuple(self.op(Op.MUL, *pair) for pair in zip(first, second, strict=True))
        sums = tuple(Var("", Type.F32) for _ in range(4 * len(seed)))
        grids = ([[each] for each in side] for side in (lefts, rights))
        self.add(MatrixProduct(sums, seed * 4, self.span, self.units, self.buffer, element, *grids))
        results = [self._place(np.zeros_like(c), Type.F32) for _ in range(4)]
        for place, at in zip(results, itertools.count(0, len(seed))):
            self.add(FragmentAccess((), sums[at : at + len(seed)], self.span, self.units, self.buffer, place))
        found = self._run().view(np.float32)
        return all(
            (found[start : start + rows * stride].reshape(rows, stride)[:, :columns] == a @ b + c * d).all()
            for start, stride, _ in results
        )

    def _place(self, matrix: NDArray[Any], element: Type, by_columns: bool = False) -> Placement:
        lines = np.ascontiguousarray(matrix.T if by_columns else matrix).astype(element.dtype).view(np.uint32)
        padded, start = np.pad(lines, ((0, 0), (0, ALIGNED_WORDS))), len(self.words)
        self.words = np.concatenate([self.words, padded.ravel()])
        return Placement(start, padded.shape[1], by_columns)

    def _load(self, place: Placement) -> Sequence[Operand]:
        count = self.units.rows * self.units.columns // self.device.width
        components = tuple(Var("", Type.F32) for _ in range(count))
        self.add(FragmentAccess(components, (), self.span, self.units, self.buffer, place))
        return components

    def _copy(self, *, inward: bool) -> None:
        address = [self.emit(Op.PARAMETER, Type.U32, ir.u32(index)) for index in range(2)]
        for row in self.looping(self.buffer.length // self.device.width):
            index = self.op(Op.ADD, self.op(Op.MUL, row, self.device.width), self.emit(Op.LANE, Type.U32))
            if inward:
                self.add(Instr(Op.LOAD, word := Var("", Type.U32), (*address, index), element=Type.U32))
                self.store(self.buffer, index, word)
            else:
                self.add(
                    Instr(Op.STORE, None, (*address, index, self.load(self.buffer, index)), element=Type.U32)
                )

    def _run(self) -> NDArray[np.uint32]:
        device, work, self.out = self.device, self.out, []
        words = np.pad(self.words, (0, -len(self.words) % device.width))
        self.buffer.length = len(words)
        self._copy(inward=True)
        self.out += [Instr(Op.SYNC_LANES, None, ()), *work, Instr(Op.SYNC_LANES, None, ())]
        self._copy(inward=False)
        with ExitStack() as cleanup:
            cleanup.callback((pipeline := device.build(ir.Kernel(structure(self.out), device.width))).free)
            cleanup.callback((memory := device.allocate(words.nbytes)).free)
            fetched = device.dispatch(
                pipeline,
                1,
                (memory.address & 0xFFFFFFFF, memory.address >> 32),
                patches=[Patch(memory, 0, words.tobytes())],
                fetch=Region(memory, 0, words.nbytes),
            )
        return np.frombuffer(fetched, np.uint32)

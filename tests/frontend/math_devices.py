"""Runs many functions in one task, on a device as it is or made as poor as Vulkan allows.

The profile "native" is the device itself. "loose" has division and square root 2.5 ulp of an f32 off, and
"poorest" also never fuses an FMA. "uneven" is "poorest" where only +, - and * keep subnormals, much as on NVIDIA.
"""

from dataclasses import replace

import numpy as np
import pytest

import vkasync as va
from vkasync.device.interface import MissingFeature
from vkasync.executor import programs
from vkasync.ir import nodes as ir
from vkasync.ir.builder import Builder
from vkasync.ir.nodes import Instr, Op, Type


def _spoiled(build, result):
    """Moves a normal result by up to two units of an f32's last place, depending on its own bits."""
    kind = result.type
    unsigned = Type.U32 if kind is Type.F32 else Type.U64
    bits = build.emit(Op.BITCAST, unsigned, result)
    noise = build.op(Op.MUL, build.convert(build.op(Op.SHR, bits, kind.bits // 4), Type.U32), 2654435761)
    steps = build.op(Op.SUB, build.convert(build.op(Op.MUL_HIGH, noise, 5), unsigned), 2)
    moved = build.op(Op.ADD, bits, build.op(Op.MUL, steps, 1 if kind is Type.F32 else 2**29 - 1))
    size = build.op(Op.ABS, result)
    in_range = build.op(
        Op.AND, build.op(Op.LT, size, 2.0**126), build.op(Op.LT, build.op(Op.NEG, size), -(2.0**-125))
    )
    return build.select(in_range, build.emit(Op.BITCAST, kind, moved), result)


_FLUSHING = {Op.EQ, Op.NE, Op.LT, Op.LE, Op.ABS, Op.MIN, Op.MAX, Op.FMA, Op.DIV, Op.SQRT, Op.FLOOR}


def _flushed(build, x):
    if not x.type.is_float:
        return x
    is_small = build.op(Op.LT, build.op(Op.ABS, x), 2.0 ** (-126 if x.type is Type.F32 else -1022))
    return build.select(is_small, build.op(Op.MUL, x, 0.0), x)


def _flush_unevenly(body):
    for statements in _statement_lists(body):
        build = Builder()
        for each in statements:
            if isinstance(each, Instr) and each.op in _FLUSHING:
                each.args = tuple(_flushed(build, operand) for operand in each.args)
            build.add(each)
        statements[:] = build.out


def _statement_lists(body):
    return [body, *(inner for statement in ir.walk(body) for inner in statement.bodies())]


def _degrade(body, is_poorest):
    for statements in _statement_lists(body):
        build = Builder()
        for each in statements:
            is_float = isinstance(each, Instr) and each.target is not None and each.target.type.is_float
            assert not (is_float and each.op in (Op.EXP2, Op.LOG2, Op.SIN, Op.COS)), "these are not modelled"
            if is_float and each.op in (Op.DIV, Op.SQRT):
                build.assign(each.target, _spoiled(build, build.op(each.op, *each.args)))
            elif is_float and each.op is Op.FMA and is_poorest:
                build.assign(each.target, build.op(Op.ADD, build.op(Op.MUL, *each.args[:2]), each.args[2]))
            else:
                build.add(each)
        statements[:] = build.out


def _widest(body):
    return max(operand.type.bits for each in ir.walk(body) for operand in (*each.reads(), *each.writes()))


def run(call, profile="native", bits=64, **options):
    """Fails if the program has a type wider than `bits`, which some devices would lack."""
    link, is_poorest = programs.link, profile in ("poorest", "uneven")

    def checked_link(task, constants, built):
        built = replace(built, traits=replace(built.traits, target=None))  # so that the program keeps its IR
        if profile != "native":
            fused = frozenset() if is_poorest else built.traits.fused_fma
            built = replace(built, traits=replace(built.traits, fused_fma=fused, exact_division=frozenset()))
        program = link(task, constants, built)
        assert _widest(program.kernel.body) <= bits
        if profile == "uneven":
            _flush_unevenly(program.kernel.body)
        if profile != "native":
            _degrade(program.kernel.body, is_poorest)
        return program

    with pytest.MonkeyPatch.context() as patch, va.Executor(**options) as executor:
        patch.setattr(programs, "link", checked_link)
        try:
            return executor.run(call)
        except MissingFeature as error:
            pytest.skip(error.reason)


def scalar_type(dtype):
    return getattr(va, f"{np.dtype(dtype).kind}{8 * np.dtype(dtype).itemsize}")


def evaluate(functions, x, y, profile="native", **options):
    """`functions[row](x[row], y[row])` for each row. `functions` pairs each with its number of arguments."""
    kind = scalar_type(x.dtype)

    @va.task
    async def column(x: va.Array2[kind], y: va.Array2[kind], at: int) -> None:
        for row in va.static_range(len(functions)):
            if functions[row][1] == 1:
                x[row, at] = functions[row][0](x[row, at])
            else:
                x[row, at] = functions[row][0](x[row, at], y[row, at])

    @va.task
    async def table(x: va.Array2[kind], y: va.Array2[kind]) -> None:
        await va.each(column(x, y, at) for at in range(x.shape[1]))

    results = x.copy()
    run(table(results, y), profile, 8 * x.itemsize, **options)
    return results

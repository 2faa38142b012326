"""The instructions that only compute. Each handler takes the result's shape and the operands, and gives scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from vkasync.frontend.coerce import operand
from vkasync.frontend.context import Context, Table
from vkasync.frontend.glsl.module import Datum, Shape
from vkasync.frontend.glsl.storage import Place
from vkasync.frontend.library import integers, shading
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, leaves, literal
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang.types import SCALAR_CLASSES

Parts = Sequence[Operand]
OPERATIONS = Table()  # by name: (cx, shape, *data) -> parts

_PRIMITIVE = {
    Op.ADD: "IAdd FAdd",
    Op.SUB: "ISub FSub",
    Op.MUL: "IMul FMul VectorTimesScalar MatrixTimesScalar",
    Op.NEG: "SNegate FNegate",
    Op.DIV: "FDiv",
    Op.AND: "BitwiseAnd LogicalAnd",
    Op.OR: "BitwiseOr LogicalOr",
    Op.XOR: "BitwiseXor",
    Op.NOT: "Not LogicalNot",
    Op.EQ: "IEqual FOrdEqual LogicalEqual",
    Op.NE: "INotEqual FUnordNotEqual LogicalNotEqual",
    Op.LT: "ULessThan SLessThan FOrdLessThan",
    Op.LE: "ULessThanEqual SLessThanEqual FOrdLessThanEqual",
    Op.MIN: "UMin SMin",
    Op.MAX: "UMax SMax",
    Op.ABS: "FAbs",
    Op.FLOOR: "Floor",
    Op.TRUNC: "Trunc",
    Op.ROUND_EVEN: "Round RoundEven",
    Op.SQRT: "Sqrt",
    Op.FMA: "Fma",
    Op.EXP2: "Exp2",
    Op.LOG2: "Log2",
    Op.SIN: "Sin",
    Op.COS: "Cos",
}
_MIRRORED = {
    Op.LT: "UGreaterThan SGreaterThan FOrdGreaterThan",
    Op.LE: "UGreaterThanEqual SGreaterThanEqual FOrdGreaterThanEqual",
}
_FUNCTIONS: dict[Callable[..., Any], str] = {
    shading.absolute: "SAbs",
    integers.unsigned_divide: "UDiv",
    integers.unsigned_modulo: "UMod",
    integers.signed_modulo: "SMod",
    shading.truncating_divide: "SDiv",
    shading.modulo: "FMod",
    shading.shift_left: "ShiftLeftLogical",
    shading.shift_right: "ShiftRightLogical ShiftRightArithmetic",
    shading.sign: "FSign SSign",
    shading.ceil: "Ceil",
    shading.fract: "Fract",
    shading.tan: "Tan",
    shading.power: "Pow",
    shading.exp: "Exp",
    shading.log: "Log",
    shading.inverse_sqrt: "InverseSqrt",
    shading.least: "FMin",
    shading.greatest: "FMax",
    shading.clamp: "FClamp",
    shading.clamp_integer: "UClamp SClamp",
    shading.mix: "FMix",
    shading.step: "Step",
    shading.smoothstep: "SmoothStep",
    shading.add_with_carry: "IAddCarry",
    shading.subtract_with_borrow: "ISubBorrow",
    shading.wide_product: "UMulExtended",
    shading.signed_wide_product: "SMulExtended",
    shading.insert_bits: "BitFieldInsert",
    shading.extract_bits: "BitFieldSExtract BitFieldUExtract",
    shading.reverse_bits: "BitReverse",
    shading.count_bits: "BitCount",
    shading.highest_bit: "FindSMsb FindUMsb",
    shading.lowest_bit: "FindILsb",
    math.modf: "ModfStruct",
    math.frexp: "FrexpStruct",
    **{
        getattr(math, name.lower()): name
        for name in "IsNan IsInf Radians Degrees Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh Ldexp".split()
    },
}
_PACKINGS = {
    "Unorm": (shading.to_unorm, shading.from_unorm),
    "Snorm": (shading.to_snorm, shading.from_snorm),
    "Half": (shading.to_half, shading.from_half),
}


def _components(data: Sequence[Datum]) -> list[tuple[Operand, ...]]:
    """The operands of each component. A scalar goes with all of them."""
    count = max(len(each.parts) for each in data)
    return [tuple(each.parts[index % len(each.parts)] for each in data) for index in range(count)]


def _primitive(op: Op, cx: Context, shape: Shape, *data: Datum) -> Parts:
    # SPIR-V lets integer operands differ in sign, as in `uint + 1`.
    kind = data[0].parts[0].type if shape.scalars[0] is Type.BOOL else shape.scalars[0]
    return [cx.op(op, *(cx.convert(each, kind) for each in row)) for row in _components(data)]


def _mirrored(op: Op, cx: Context, shape: Shape, a: Datum, b: Datum) -> Parts:
    return _primitive(op, cx, shape, b, a)


def _function(function: Callable[..., Any], cx: Context, shape: Shape, *data: Datum) -> Parts:
    """One that gives a pair gives a struct of two vectors."""
    rows = [leaves(cx.call(function, *map(Scalar, row))) for row in _components(data)]
    values = [value for column in zip(*rows, strict=True) for value in column]
    return [operand(cx, value, kind) for value, kind in zip(values, shape.scalars, strict=True)]


def _register(handler: Callable[..., Parts], table: dict[Any, str]) -> None:
    for key, names in table.items():
        OPERATIONS.on(*names.split())(functools.partial(handler, key))


_register(_primitive, _PRIMITIVE)
_register(_mirrored, _MIRRORED)
_register(_function, _FUNCTIONS)


@OPERATIONS.on("ConvertSToF", "ConvertUToF", "FConvert")
def _convert(cx: Context, shape: Shape, value: Datum) -> Parts:
    return [cx.convert(part, shape.scalars[0]) for part in value.parts]


def _resize(family: str, cx: Context, shape: Shape, value: Datum) -> Parts:
    source = Type[f"{family}{value.parts[0].type.bits}"]
    return [cx.convert(cx.convert(part, source), shape.scalars[0]) for part in value.parts]


OPERATIONS["UConvert"], OPERATIONS["SConvert"] = (functools.partial(_resize, family) for family in "UI")


@OPERATIONS.on("ConvertFToU", "ConvertFToS")
def _to_integer(cx: Context, shape: Shape, value: Datum) -> Parts:
    to = Static(SCALAR_CLASSES[shape.scalars[0]])
    return [operand(cx, cx.call(shading.saturate, to, Scalar(part))) for part in value.parts]


@OPERATIONS.on("Bitcast", "PackDouble2x32", "UnpackDouble2x32")
def _bitcast(cx: Context, shape: Shape, value: Datum) -> Parts:
    if len(value.parts) == len(shape.scalars):
        return [cx.emit(Op.BITCAST, shape.scalars[0], part) for part in value.parts]
    words = iter(cx.to_words(value.parts))
    return [cx.from_words(kind, words) for kind in shape.scalars]


@OPERATIONS.on("CompositeConstruct", "CopyObject")
def _construct(cx: Context, shape: Shape, *data: Datum) -> Parts:
    return [part for each in data for part in each.parts]


@OPERATIONS.on("VectorExtractDynamic")
def _component(cx: Context, shape: Shape, vector: Datum, index: Datum) -> Parts:
    return Place(*vector).member(cx, index.parts[0]).load(cx).parts


@OPERATIONS.on("Select")
def _select(cx: Context, shape: Shape, *data: Datum) -> Parts:
    return [cx.select(*row) for row in _components(data)]


@OPERATIONS.on("Any")
def _any(cx: Context, shape: Shape, flags: Datum) -> Parts:
    return [functools.reduce(functools.partial(cx.op, Op.OR), flags.parts)]


@OPERATIONS.on("All")
def _all(cx: Context, shape: Shape, flags: Datum) -> Parts:
    return [functools.reduce(functools.partial(cx.op, Op.AND), flags.parts)]


def _pack(encode: Callable[..., Any], cx: Context, shape: Shape, vector: Datum) -> Parts:
    bits = 32 // len(vector.parts)
    word: Operand = ir.u32(0)
    for index, part in enumerate(vector.parts):
        field = operand(cx, cx.call(encode, Scalar(part), literal(bits)))
        word = cx.op(Op.OR, word, cx.op(Op.SHL, field, index * bits))
    return [word]


def _unpack(decode: Callable[..., Any], cx: Context, shape: Shape, word: Datum) -> Parts:
    bits = 32 // len(shape.scalars)
    fields = (cx.op(Op.AND, cx.op(Op.SHR, word.parts[0], low), 2**bits - 1) for low in range(0, 32, bits))
    return [operand(cx, cx.call(decode, Scalar(field), literal(bits))) for field in fields]


for _format, (_encode, _decode) in _PACKINGS.items():
    OPERATIONS.on(f"Pack{_format}4x8", f"Pack{_format}2x16")(functools.partial(_pack, _encode))
    OPERATIONS.on(f"Unpack{_format}4x8", f"Unpack{_format}2x16")(functools.partial(_unpack, _decode))

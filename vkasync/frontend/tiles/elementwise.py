"""Operators, `map`, `astype` and the tiles that are made from numbers. Each element is an ordinary scalar."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from vkasync.frontend.coerce import element_operand, misuse, number, operand
from vkasync.frontend.context import FUNCTIONS, Context, Unreachable
from vkasync.frontend.library import exponentials
from vkasync.frontend.numeric import overloads
from vkasync.frontend.numeric.comparisons import compare
from vkasync.frontend.numeric.operators import binary, cast, unary
from vkasync.frontend.numeric.signed import computed
from vkasync.frontend.tiles.fusion import Fusible
from vkasync.frontend.tiles.layouts import (
    broadcast,
    corner,
    from_elements,
    in_lanes,
    require_uniform,
    shape_given,
    tile_type,
    transposed,
)
from vkasync.frontend.tiles.products import add_to_product
from vkasync.frontend.tiles.reductions import with_factors
from vkasync.frontend.type_system.hints import scalar_type
from vkasync.frontend.type_system.tile_types import Layout, Pair, TileType
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Array, Scalar, Tile, Tuple, Value, literal
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Buffer, Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tasks import LANE, AssumedUniform, Discard
from vkasync.ir.tiles import RequireUniform, TileStmt
from vkasync.lang import tile as declared
from vkasync.lang.tile import tile as tiles

# A function is copied for each of a lane's elements, which keeps them in registers. Beyond these sizes it is a loop.
_MOST_COPIED_STATEMENTS = 4096
_LONGEST_ALWAYS_COPIED = 16
_COMPARISONS = {"lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE, "eq": ast.Eq, "ne": ast.NotEq}


@dataclass(frozen=True)
class _Exponentials(Fusible):
    """As they come from `map(math.exp, exponents)`. If only their f16s are wanted, cheaper ones will do."""

    exponents: Tile


def _common_shape(cx: Context, given: Sequence[Tile]) -> Pair:
    rows, columns = (max(each.type.shape[axis] for each in given) for axis in (0, 1))
    if any(each.type.shape[0] not in (1, rows) or each.type.shape[1] not in (1, columns) for each in given):
        shapes = " and ".join(str(each.type.shape) for each in given)
        cx.refuse(f"tiles of shapes {shapes} do not match", "only a dimension of 1 is broadcast")
    return rows, columns


def _common_layout(given: Sequence[Tile], result: Type, joins_fragments: bool) -> Layout:
    varied = [each.type for each in given if each.type.layout is not Layout.UNIFORM]
    are_fragments = [each.layout is Layout.FRAGMENTS for each in varied]
    if any(are_fragments):
        all_fit = result is Type.F32 and all(each.element.loaded is Type.F32 for each in varied)
        return Layout.FRAGMENTS if all_fit and (joins_fragments or all(are_fragments)) else Layout.ROWS
    return max(varied, key=lambda each: each.shape[0] * each.shape[1]).layout if varied else Layout.UNIFORM


def on_each(
    cx: Context,
    function: Callable[..., Value],
    values: Sequence[Value],
    *,
    element: Type | None = None,
    joins_fragments: bool = False,
) -> Tile:
    """The tile of the function's results, which must be rounded to `element` if that is given.

    With `joins_fragments`, a product stays as the matrix units gave it and the other operands are moved. That suits
    the arithmetic on a running sum.
    """
    for value in values:
        if isinstance(value, Array):
            cx.refuse(misuse(value, "a tile or a number")[0], "take a tile from it with va.tile.load")
    require_uniform(cx, *values)
    given = [each for each in values if isinstance(each, Tile)]
    shape = _common_shape(cx, given)

    def apply(elements: Sequence[Operand]) -> Operand:
        remaining = iter(elements)
        arguments = (Scalar(next(remaining)) if isinstance(each, Tile) else each for each in values)
        return operand(cx, computed(cx, function(*arguments)))

    # The first copy tells the result's type and the function's size, on which the layout and the rest depend.
    inputs, first = [Var("", each.type.element.loaded) for each in given], list[Stmt]()
    try:
        with cx.into(first):
            result = apply(inputs)
            # The lanes are at different elements, so they cannot share an operation on whole arrays.
            if shared := {each.span for each in ir.walk(first) if isinstance(each, AssumedUniform)}:
                cx.unshared |= shared
                first.clear()
                result = apply(inputs)
    except Unreachable:
        cx.out += first
        raise
    _require_same_everywhere(cx, first, inputs, result)
    element = element or result.type
    kind = tile_type(cx, element, shape, _common_layout(given, element, joins_fragments))
    columns = [broadcast(cx, each, kind) for each in given]
    statements, count = list(ir.walk(first)), len(columns[0])
    has_loop = any(isinstance(each, ir.Loop) for each in statements)
    is_long = len(statements) > max(_MOST_COPIED_STATEMENTS // count, _LONGEST_ALWAYS_COPIED)
    if count > 1 and (has_loop or is_long):
        return from_elements(cx, kind, _in_a_loop(cx, inputs, first, result, columns, unbroken=not has_loop))
    rows = list(zip(*columns, strict=True))
    cx.out += [*map(ir.copy, inputs, rows[0]), *first]
    return from_elements(cx, kind, [result, *map(apply, rows[1:])])


def _require_same_everywhere(cx: Context, body: list[Stmt], inputs: Sequence[Var], result: Operand) -> None:
    """Which lanes hold an element, and how many do, differs between devices. A function must not be able to tell."""
    statements = list(ir.walk(body))
    for each in statements:
        if isinstance(each, Instr) and not each.span.in_scheduler:
            is_private = each.buffer is not None and not each.buffer.shared
            if LANE in each.args or each.op in ir.COLLECTIVES or (each.op in ir.EFFECTS and not is_private):
                break
        elif isinstance(each, TileStmt):
            break
    else:
        own = {*inputs, *(variable for each in statements for variable in each.writes())}
        read = dict.fromkeys([*(value for each in statements for value in each.reads()), result])
        cx.add(
            RequireUniform((), tuple(each for each in read if type(each) is Var and each not in own), cx.span)
        )
        return
    cx.refuse(
        "a function on a tile's elements cannot write to an array, or use va.subgroup or a tile",
        "do that before or after, and give it what it needs as further arguments of va.tile.map",
    )


def _in_a_loop(
    cx: Context,
    inputs: Sequence[Var],
    body: list[Stmt],
    result: Operand,
    columns: Sequence[Sequence[Operand]],
    *,
    unbroken: bool,
) -> list[Operand]:
    count = len(columns[0])
    *sources, results = (Buffer("elements", each.type, count) for each in (*inputs, result))
    for buffer, column in zip([*sources, results], [*columns, [ir.zero(result.type)] * count], strict=True):
        cx.add(Discard(buffer))
        for index, each in enumerate(column):
            cx.store(buffer, ir.u32(index), each)
    for position in cx.looping(count, unbroken=unbroken):
        for variable, buffer in zip(inputs, sources, strict=True):
            cx.assign(variable, cx.load(buffer, position))
        cx.out += body
        cx.store(results, position, result)
    return [cx.load(results, ir.u32(index)) for index in range(count)]


def _arithmetic(kind: type[ast.operator], order: int, cx: Context, tile: Tile, other: Value) -> Value:
    if kind is ast.Add and isinstance(other, Tile):
        if total := add_to_product(cx, tile, other) or add_to_product(cx, other, tile):
            return total
    start = len(cx.out)
    result = on_each(cx, partial(binary, cx, kind), [tile, other][::order], joins_fragments=True)
    return with_factors(cx, result, start) if kind is ast.Mult else result


def _comparison(kind: type[ast.cmpop], cx: Context, tile: Tile, other: Value) -> Value:
    return on_each(cx, lambda a, b: Scalar(compare(cx, kind, a, b)), [tile, other])


def _unary(kind: type[ast.unaryop], cx: Context, tile: Tile) -> Value:
    if kind is ast.Invert and tile.type.element is Type.BOOL:  # as in NumPy
        return on_each(cx, lambda flag: Scalar(cx.op(Op.NOT, flag.operand)), [tile])
    return on_each(cx, partial(unary, cx, kind), [tile])


_METHODS = vars(declared.Tile)
for _operator, _name in overloads.ARITHMETIC.items():
    if _operator is not ast.MatMult:
        FUNCTIONS[_METHODS[f"__{_name}__"]] = partial(_arithmetic, _operator, 1)
        FUNCTIONS[_METHODS[f"__r{_name}__"]] = partial(_arithmetic, _operator, -1)
for _name, _test in _COMPARISONS.items():
    FUNCTIONS[_METHODS[f"__{_name}__"]] = partial(_comparison, _test)
for _name, _sign in {"neg": ast.USub, "pos": ast.UAdd, "invert": ast.Invert}.items():
    FUNCTIONS[_METHODS[f"__{_name}__"]] = partial(_unary, _sign)
FUNCTIONS[_METHODS["__abs__"]] = lambda cx, tile: on_each(cx, partial(cx.call, abs), [tile])


@FUNCTIONS.on(tiles.map)
def _map(cx: Context, function: Value, *values: Value) -> Value:
    if not isinstance(function, Static) or function == NONE:
        cx.refuse(
            misuse(function, "a function")[0], "give the function first, as in va.tile.map(math.exp, t)"
        )
    if not any(isinstance(each, Tile) for each in values):
        cx.refuse("va.tile.map needs at least one tile", "for numbers, call the function itself")
    result = on_each(cx, partial(cx.call, function.obj), values)
    if function.obj is math.exp and isinstance(given := values[0], Tile) and given.type.element is Type.F32:
        return _Exponentials(result.type, result.parts, cx.out[-1], given)
    return result


def _element_named(cx: Context, value: Value) -> Type:
    kind = scalar_type(value.obj) if isinstance(value, Static) else None
    if kind is None:
        cx.refuse(misuse(value, "the elements' type")[0], "give a scalar type, such as va.f32")
    return kind


@FUNCTIONS.on(declared.Tile.astype)
def _astype(cx: Context, tile: Tile, element: Value) -> Value:
    return converted(cx, tile, _element_named(cx, element))


def converted(cx: Context, tile: Tile, element: Type) -> Tile:
    if element is tile.type.element:
        return tile
    if (tile.type.element, element) == (Type.F32, Type.F16) and cx.unit.options.rounds_halves:
        if isinstance(tile, _Exponentials) and tile.is_fresh(cx):
            tile = on_each(cx, partial(cx.call, exponentials.exp_for_half), [tile.exponents])
        if tile.type.layout is not Layout.UNIFORM:
            require_uniform(cx)
            tile = in_lanes(cx, tile)
        if (kind := replace(tile.type, element=element)).is_packed:
            pairs = zip(tile.parts[::2], tile.parts[1::2], strict=True)
            return Tile(kind, tuple(cx.emit(Op.ROUND_HALVES, Type.U32, *pair) for pair in pairs))
    return on_each(cx, partial(cast, cx, element), [tile], element=element)


def as_element(cx: Context, value: Value, element: Type) -> Operand:
    """The number that an array of such elements would hold, if the value were stored in it."""
    if element is Type.BOOL or element.is_float:
        return cast(cx, element, number(cx, value)).operand
    return element_operand(cx, value, element)


@FUNCTIONS.on(tiles.full)
def _full(cx: Context, element: Value, shape: Value, value: Value) -> Value:
    require_uniform(cx, value)
    kind = _element_named(cx, element)
    return Tile(tile_type(cx, kind, shape_given(cx, shape), Layout.UNIFORM), (as_element(cx, value, kind),))


@FUNCTIONS.on(tiles.zeros)
def _zeros(cx: Context, element: Value, shape: Value) -> Value:
    return _full(cx, element, shape, literal(0))


@FUNCTIONS.on(tiles.indices)
def _indices(cx: Context, shape: Value) -> Value:
    require_uniform(cx)
    kind: TileType = tile_type(cx, Type.I32, shape_given(cx, shape), Layout.ROWS)

    def along(axis: int, first: Operand) -> Tile:
        first, steps = cx.convert(first, Type.I32), [offset[axis] for offset in kind.offsets]
        numbers = {step: cx.op(Op.ADD, first, step) for step in steps}
        return Tile(kind, tuple(numbers[step] for step in steps))

    return Tuple(tuple(along(*each) for each in enumerate(corner(cx, kind))))


FUNCTIONS[_METHODS["T"].fget] = lambda cx, tile: transposed(cx, tile)
FUNCTIONS[_METHODS["shape"].fget] = lambda cx, tile: Tuple(tuple(map(literal, tile.type.shape)))

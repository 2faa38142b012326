"""`sum`, `max` and `min` of a tile. A lane combines its own elements, and then swaps results with its partners."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from vkasync.frontend.coerce import operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.numeric.operators import binary
from vkasync.frontend.tiles.layouts import elements_of, from_elements, in_lanes, own_lane, require_uniform
from vkasync.frontend.type_system.tile_types import Pair
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Scalar, Tile, Value, known_number
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang import tile as declared

Combine = Callable[[Context, Operand, Operand], Operand]


def add(cx: Context, a: Operand, b: Operand) -> Operand:
    return operand(cx, binary(cx, ast.Add, Scalar(a), Scalar(b)))


def _extreme(greatest: bool, cx: Context, a: Operand, b: Operand) -> Operand:
    if a.type is Type.BOOL:
        return cx.op(Op.OR if greatest else Op.AND, a, b)
    if a.type.is_integer:
        return cx.op(Op.MAX if greatest else Op.MIN, a, b)
    wins = cx.op(Op.LT, b, a) if greatest else cx.op(Op.LT, a, b)
    return cx.select(cx.op(Op.OR, wins, cx.op(Op.NE, a, a)), a, b)


def _from_lane(cx: Context, op: Op, value: Operand, lane: Operand) -> Operand:
    return cx.from_words(
        value.type, iter([cx.emit(op, Type.U32, each, lane) for each in cx.to_words([value])])
    )


def reduced(cx: Context, tile: Tile, axis: int, combine: Combine) -> Tile:
    tile = in_lanes(cx, tile)
    kind, groups = tile.type, defaultdict[Pair, list[Operand]](list)
    for (row, column), element in zip(kind.offsets, elements_of(cx, tile), strict=True):
        is_counted = combine is add and element.type is Type.BOOL
        groups[(row, 0) if axis else (0, column)].append(
            cx.convert(element, Type.I32) if is_counted else element
        )
    # The low bits of a lane's index say which run it holds, and the others which rows.
    distances = [
        1 << bit
        for bit in range(kind.width.bit_length() - 1)
        if kind.shape[axis] > 1 and (1 << bit < kind.lanes_across) == (axis == kind.run_axis)
    ]
    partners, totals = [cx.op(Op.XOR, own_lane(cx), each) for each in distances], []
    for elements in groups.values():
        total = reduce(partial(combine, cx), elements)
        for partner in partners:
            total = combine(cx, total, _from_lane(cx, Op.SHUFFLE, total, partner))
        totals.append(total)
    shape = (kind.shape[0], 1) if axis else (1, kind.shape[1])
    element_type = totals[0].type if combine is add else kind.element
    return from_elements(cx, replace(kind, element=element_type, shape=shape), totals)


def _reduction(combine: Combine, cx: Context, tile: Tile, axis: Value = NONE) -> Value:
    require_uniform(cx)
    if axis == NONE:
        (total,) = reduced(cx, reduced(cx, tile, 1, combine), 0, combine).parts
        return Scalar(_from_lane(cx, Op.BROADCAST, total, ir.u32(0)))
    known = known_number(axis)
    if not isinstance(known, int) or known not in range(-2, 2):
        cx.refuse(
            "a tile's axis must be the constant 0 or 1",
            "write 1 for each row's result, and 0 for each column's",
        )
    return reduced(cx, tile, known % 2, combine)


FUNCTIONS[declared.Tile.sum] = partial(_reduction, add)
FUNCTIONS[declared.Tile.max] = partial(_reduction, partial(_extreme, True))
FUNCTIONS[declared.Tile.min] = partial(_reduction, partial(_extreme, False))

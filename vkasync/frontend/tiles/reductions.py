"""`sum`, `max` and `min` of a tile. A lane combines its own elements, and then swaps results with its partners."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from vkasync.frontend.coerce import operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.numeric.operators import binary
from vkasync.frontend.tiles.fusion import Fusible
from vkasync.frontend.tiles.layouts import elements_of, from_elements, in_lanes, own_lane, require_uniform
from vkasync.frontend.type_system.tile_types import Layout, Pair
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Scalar, Tile, Value, known_number
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Type
from vkasync.lang import tile as declared

Combine = Callable[[Context, Operand, Operand], Operand]
_CHAINS = 4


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


@dataclass(frozen=True)
class Terms(Fusible):
    """Products of floats as they come from `*`, so that a sum of them can still fuse each with its addition."""

    factors: tuple[tuple[Operand, ...], ...]


def with_factors(cx: Context, tile: Tile, start: int) -> Tile:
    """For a tile of products whose code has been built since that place in `cx.out`."""
    code = cx.out[start:]
    products = (each for each in code if isinstance(each, Instr) and each.op is Op.MUL)
    factors: dict[object, tuple[Operand, ...]] = {each.target: each.args for each in products}
    has_offsets = tile.type.layout in (Layout.ROWS, Layout.COLUMNS)
    if has_offsets and tile.type.element.is_float and all(each in factors for each in tile.parts):
        return Terms(tile.type, tile.parts, code[-1], tuple(factors[each] for each in tile.parts))
    return tile


def _own_total(cx: Context, terms: Sequence[tuple[Operand, ...]], combine: Combine) -> Operand:
    """A term is an element, or its two factors. Several chains are quicker than one, in which each step waits."""
    chains = [terms[first::_CHAINS] for first in range(_CHAINS)] if len(terms) > 2 * _CHAINS else [terms]
    totals = []
    for first, *rest in chains:
        total = reduce(partial(cx.op, Op.MUL), first)
        for term in rest:
            total = cx.op(Op.FMA, *term, total) if len(term) == 2 else combine(cx, total, *term)
        totals.append(total)
    return reduce(partial(combine, cx), totals)


def reduced(cx: Context, tile: Tile, axes: Collection[int], combine: Combine) -> Tile:
    terms: Sequence[tuple[Operand, ...]]
    if combine is add and isinstance(tile, Terms) and tile.is_fresh(cx):
        terms = tile.factors
    else:
        tile = in_lanes(cx, tile)
        is_counted = combine is add and tile.type.element is Type.BOOL
        terms = [(cx.convert(each, Type.I32) if is_counted else each,) for each in elements_of(cx, tile)]
    require_uniform(cx)
    kind, groups = tile.type, defaultdict[Pair, list[tuple[Operand, ...]]](list)
    for (row, column), term in zip(kind.offsets, terms, strict=True):
        groups[0 if 0 in axes else row, 0 if 1 in axes else column].append(term)
    # The low bits of a lane's index say which run it holds, and the others which rows.
    distances = [
        1 << bit
        for axis in axes
        for bit in range(kind.width.bit_length() - 1)
        if kind.shape[axis] > 1 and (1 << bit < kind.lanes_across) == (axis == kind.run_axis)
    ]
    partners, totals = [cx.op(Op.XOR, own_lane(cx), each) for each in distances], []
    for own in groups.values():
        total = _own_total(cx, own, combine)
        for partner in partners:
            total = combine(cx, total, _from_lane(cx, Op.SHUFFLE, total, partner))
        totals.append(total)
    rows, columns = (1 if axis in axes else size for axis, size in enumerate(kind.shape))
    element_type = totals[0].type if combine is add else kind.element
    return from_elements(cx, replace(kind, element=element_type, shape=(rows, columns)), totals)


def _reduction(combine: Combine, cx: Context, tile: Tile, axis: Value = NONE) -> Value:
    if axis == NONE:
        (total,) = reduced(cx, tile, (0, 1), combine).parts
        return Scalar(_from_lane(cx, Op.BROADCAST, total, ir.u32(0)))
    known = known_number(axis)
    if not isinstance(known, int) or known not in range(-2, 2):
        cx.refuse(
            "a tile's axis must be the constant 0 or 1",
            "write 1 for each row's result, and 0 for each column's",
        )
    return reduced(cx, tile, [known % 2], combine)


FUNCTIONS[declared.Tile.sum] = partial(_reduction, add)
FUNCTIONS[declared.Tile.max] = partial(_reduction, partial(_extreme, True))
FUNCTIONS[declared.Tile.min] = partial(_reduction, partial(_extreme, False))

"""`@` of two tiles. Both go to shared memory, a stretch of their common dimension at a time.

From there the matrix units read them, or else each lane reads the rows and columns of the sums that it holds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.tiles import reductions
from vkasync.frontend.tiles.fusion import Fusible
from vkasync.frontend.tiles.layouts import (
    Factor,
    as_tile,
    broadcast,
    corner,
    elements_of,
    first_word,
    in_lanes,
    require_uniform,
    stage,
    sync,
    tile_type,
    transient,
    transposed,
)
from vkasync.frontend.type_system.tile_types import BLOCK, Layout, Pair, TileType
from vkasync.frontend.type_system.values import Tile, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Buffer, Instr, Op, Operand, Type, Var
from vkasync.ir.tiles import ALIGNED_WORDS, MatrixProduct, MatrixUnits, Placement
from vkasync.lang import tile as declared

#: Shared memory limits how many workers run at once, so a stretch is longer than a block only within this.
_MOST_STAGED_WORDS = 2304


@dataclass(frozen=True)
class _Product(Fusible):
    """A product as it comes from `@`. Its code starts by giving the sums their `seeds`."""

    seeds: tuple[Instr, ...]


def add_to_product(cx: Context, product: Tile, addend: Tile) -> Tile | None:
    """Makes the product start from the addend, if that can be done. It saves the additions, and half the registers.

    No code has been built since the product's, so nothing else uses it, and the addend was ready before it.
    """
    if not (isinstance(product, _Product) and product.is_fresh(cx) and addend is not product):
        return None
    if addend.type != product.type:
        return None
    for seed, part in zip(product.seeds, addend.parts, strict=True):
        seed.args = (part,)
    return Tile(product.type, product.parts)


@FUNCTIONS.on(declared.Tile.__matmul__)
def _product(cx: Context, left: Tile, other: Value) -> Value:
    require_uniform(cx)
    right = as_tile(cx, other)
    (rows, depth), (other_depth, columns) = left.type.shape, right.type.shape
    if depth != other_depth:
        cx.refuse(
            f"cannot multiply tiles of shapes {left.type.shape} and {right.type.shape}",
            "the first needs as many columns as the second has rows; .T transposes",
        )
    for each in (left, right):
        if each.type.element.loaded is not Type.F32:
            cx.refuse(
                f"`@` takes tiles of f16, bf16 or f32, not of {each.type.element}", "use .astype(va.f32)"
            )
    if 1 in (rows, depth, columns):
        return _with_vector(cx, left, right)
    units, element = cx.unit.options.matrix_units, left.type.element
    if units and not (element is right.type.element and element in units.elements):
        units = None
    kind = tile_type(cx, Type.F32, (rows, columns), Layout.FRAGMENTS if units else Layout.ROWS)
    sums = [Var("", Type.F32) for _ in kind.parts]
    seeds = tuple(ir.copy(each, ir.zero(Type.F32), cx.span) for each in sums)
    cx.out += seeds
    # With the second transposed, both have the common dimension as their columns.
    sides = [in_lanes(cx, left), transposed(cx, in_lanes(cx, right))]
    most = max(_MOST_STAGED_WORDS * (2 if units else 1) // (rows + columns) // BLOCK, 1) * BLOCK
    for number, side in enumerate(sides):
        if units and isinstance(side, Factor):  # a stretch must hold whole periods
            sides[number] = side.coalesce(min(most, depth) if side.type.run_axis else 0)
    for start in range(0, depth, most):
        stretch = range(start, min(start + most, depth))
        if units:
            sums = _on_matrix_units(cx, units, sides, stretch, sums)
        else:
            _on_lanes(cx, kind, sides, stretch, sums)
    return _Product(kind, tuple(sums), cx.out[-1], seeds)


def _with_vector(cx: Context, left: Tile, right: Tile) -> Tile:
    """With a dimension of 1 no element is used by many lanes, so this multiplies element by element, and sums."""
    (rows, depth), (_, columns) = left.type.shape, right.type.shape
    if depth > 1:
        left, right = (right, transposed(cx, left)) if rows == 1 else (left, transposed(cx, right))
    left = in_lanes(cx, left)
    kind = tile_type(cx, Type.F32, left.type.shape if depth > 1 else (rows, columns), left.type.layout)
    pairs = zip(broadcast(cx, left, kind), broadcast(cx, right, kind), strict=True)
    start, products = len(cx.out), Tile(kind, tuple(cx.op(Op.MUL, *pair) for pair in pairs))
    terms = reductions.with_factors(cx, products, start)
    return terms if depth == 1 else reductions.reduced(cx, terms, [0 if rows == 1 else 1], reductions.add)


def _on_lanes(
    cx: Context, kind: TileType, sides: Sequence[Tile], stretch: range, sums: Sequence[Var]
) -> None:
    """In shared memory, a row has both tiles' f32s for one step along the common dimension."""
    starts, stride = (0, kind.shape[0]), sum(kind.shape) + ALIGNED_WORDS
    buffer = transient(cx, len(stretch) * stride, shared=True)
    sync(cx)
    for side, start in zip(sides, starts, strict=True):
        first = first_word(cx, side.type, (1, stride))
        for (outer, step), element in zip(side.type.offsets, elements_of(cx, side), strict=True):
            if step in stretch:
                index = cx.op(Op.ADD, first, start + outer + (step - stretch.start) * stride)
                cx.store(buffer, index, *cx.to_words([element]))
    sync(cx)
    own, offsets = corner(cx, kind), kind.offsets
    for position in cx.looping(len(stretch), unbroken=True):
        factors: list[dict[int, Operand]] = []
        for axis, start in enumerate(starts):
            first = cx.op(Op.ADD, cx.op(Op.MUL, position, stride), own[axis])
            needed = dict.fromkeys(offset[axis] for offset in offsets)
            words = (cx.load(buffer, cx.op(Op.ADD, first, start + each)) for each in needed)
            factors.append({each: cx.from_words(Type.F32, words) for each in needed})
        for (row, column), total in zip(offsets, sums, strict=True):
            cx.add(Instr(Op.FMA, total, (factors[0][row], factors[1][column], total), cx.span))


def _on_matrix_units(
    cx: Context, units: MatrixUnits, sides: Sequence[Tile], stretch: range, sums: Sequence[Var]
) -> list[Var]:
    grids: list[list[list[Placement]]] = []
    start = 0
    sync(cx)
    for side, outer_step in zip(sides, (units.rows, units.columns), strict=True):
        buffer, end, grid = _stage_halves(cx, side, stretch, start, (outer_step, units.depth))
        grids.append(grid)
        start = end
    sync(cx)
    left, right = grids
    right = [[each._replace(by_columns=not each.by_columns) for each in column] for column in right]
    results = [Var("", Type.F32) for _ in sums]
    cx.add(
        MatrixProduct(tuple(results), tuple(sums), cx.span, units, buffer, sides[0].type.element, left, right)
    )
    return results


def _stage_halves(
    cx: Context, side: Tile, stretch: range, start: int, steps: Pair
) -> tuple[Buffer, int, list[list[Placement]]]:
    """Stores the words of those columns as the lanes hold them. Gives where they end, and the matrices in them."""
    kind, shape = side.type, (side.type.shape[0], len(stretch))
    stride = shape[kind.run_axis] // 2 + ALIGNED_WORDS
    end = start + shape[1 - kind.run_axis] * stride
    buffer = transient(cx, end, shared=True)
    strides = (2 * stride, 1) if kind.run_axis else (1, 2 * stride)  # in elements

    def word_at(row: int, column: int) -> int:
        return start + (row * strides[0] + column * strides[1]) // 2

    first = cx.op(Op.SHR, first_word(cx, kind, strides), 1)
    held = zip(kind.offsets[::2], side.parts, strict=True)
    stage(cx, buffer, first, {word_at(r, c - stretch.start): word for (r, c), word in held if c in stretch})
    rows, columns = (range(0, size, step) for size, step in zip(shape, steps, strict=True))
    return buffer, end, [[Placement(word_at(r, c), stride, not kind.run_axis) for c in columns] for r in rows]

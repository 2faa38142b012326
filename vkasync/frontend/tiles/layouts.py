"""Reaches a tile's elements in any layout, and moves them from one layout to another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from vkasync.frontend.coerce import misuse, operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.intrinsics import as_tile_type
from vkasync.frontend.task_bodies import require_subgroup, width_of
from vkasync.frontend.type_system.tile_types import BLOCK, Layout, Pair, TileType
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, Tile, Tuple, Value, known_number, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Instr, Op, Operand, Type, Var
from vkasync.ir.tasks import LANE
from vkasync.ir.tiles import (
    ALIGNED_WORDS,
    FragmentAccess,
    MatrixUnits,
    Placement,
    QuadAccess,
    RequireUniform,
    Transient,
)

_LONGEST_SIDE = 256
_MOST_ELEMENTS = 8192


@dataclass(frozen=True)
class Factor(Tile):
    """A tile that is loaded only to be multiplied. So it can still be loaded in whichever layout suits the product."""

    #: Builds the load anew, with a period that divides this number, and gives the tile that then stands for this one.
    coalesce: Callable[[int], Tile]


def require_uniform(cx: Context, *values: Value) -> None:
    """All lanes must be here, with the same values other than tiles."""
    require_subgroup(cx)
    given = (part for value in values if not isinstance(value, Tile) for part in operands_of(value))
    cx.add(RequireUniform((), tuple(given), cx.span))


def as_tile(cx: Context, value: Value) -> Tile:
    if not isinstance(value, Tile):
        cx.refuse(misuse(value, "a tile")[0], "make one with va.tile.load or va.tile.full")
    return value


def tile_type(cx: Context, element: Type, shape: Pair, layout: Layout) -> TileType:
    if max(shape) > _LONGEST_SIDE or shape[0] * shape[1] > _MOST_ELEMENTS:
        cx.refuse(
            f"a tile of {shape[0]} by {shape[1]} is too large: a side has at most {_LONGEST_SIDE} elements, "
            f"and the whole {_MOST_ELEMENTS}",
            "loop over smaller tiles",
        )
    return TileType(element if element.is_float else element.loaded, shape, layout, width_of(cx))


def shape_given(cx: Context, value: Value) -> Pair:
    match [known_number(item) for item in value.items] if isinstance(value, Tuple) else None:
        case [int(rows), int(columns)]:
            if all(each == 1 or (each > 0 and each % BLOCK == 0) for each in (rows, columns)):
                return rows, columns
            cx.refuse(
                f"a tile cannot be {rows} by {columns}: each dimension is 1 or a multiple of {BLOCK}",
                "round it up; loads and stores stop at an array's edge",
            )
    cx.refuse(
        "a tile's shape must be two constant integers",
        "use literals, globals or parameters annotated va.Const[int], as in (16, 32)",
    )


def transient(cx: Context, words: int, *, shared: bool) -> Transient:
    """The program's one such buffer, which grows to hold that many words."""
    name = "staging" if shared else "edge"
    in_quads = shared and cx.unit.options.matrix_units is not None  # the units are quick enough to notice
    buffer = cx.unit.options.tile_buffers.setdefault(name, Transient(name, Type.U32, 0, shared, in_quads))
    buffer.length = max(buffer.length, words + -words % ALIGNED_WORDS)
    return buffer


def sync(cx: Context) -> None:
    """For the staging buffer."""
    cx.add(Instr(Op.SYNC_BUFFERS, None, (), cx.span))


def _pieces(
    cx: Context, buffer: Transient, first: Operand, offsets: list[int]
) -> Iterator[tuple[Operand, list[int]]]:
    """The index of each quad or single word among them, with its offsets. `first` is aligned as its run is."""
    groups = [offsets[at : at + 4] for at in range(0, len(offsets), 4)]
    if buffer.in_quads and all(
        each[0] % 4 == 0 and each == [*range(each[0], each[0] + 4)] for each in groups
    ):
        quad = cx.op(Op.SHR, first, 2)
        return ((cx.op(Op.ADD, quad, each[0] // 4), each) for each in groups)
    return ((cx.op(Op.ADD, first, each), [each]) for each in offsets)


def stage(cx: Context, buffer: Transient, first: Operand, words: dict[int, Operand]) -> None:
    """Stores each word at its offset from `first`."""
    for index, offsets in _pieces(cx, buffer, first, list(words)):
        if len(offsets) == 1:
            cx.store(buffer, index, words[offsets[0]])
        else:
            cx.add(QuadAccess((), (index, *(words[each] for each in offsets)), cx.span, buffer))


def _unstage(cx: Context, buffer: Transient, first: Operand, offsets: list[int]) -> list[Operand]:
    words: list[Operand] = []
    for index, own in _pieces(cx, buffer, first, offsets):
        if len(own) == 1:
            words.append(cx.load(buffer, index))
        else:
            cx.add(QuadAccess(quad := tuple(Var("", Type.U32) for _ in own), (index,), cx.span, buffer))
            words += quad
    return words


def matrix_units(cx: Context) -> MatrixUnits:
    assert cx.unit.options.matrix_units is not None, "only they make fragments"
    return cx.unit.options.matrix_units


def own_lane(cx: Context) -> Operand:
    return cx.convert(cx.snapshot(LANE), Type.U32)


def _corner_in_block(cx: Context, kind: TileType) -> list[Operand]:
    lane, across = own_lane(cx), kind.lanes_across
    down = cx.op(Op.SHR, lane, across.bit_length() - 1)
    along = cx.op(Op.MUL, cx.op(Op.AND, lane, across - 1), kind.run)
    return [down, along] if kind.run_axis else [along, down]


def corner(cx: Context, kind: TileType) -> list[Operand]:
    """The row and the column of this lane's first element, as u32s."""
    return [
        at if size > 1 else ir.u32(0) for at, size in zip(_corner_in_block(cx, kind), kind.shape, strict=True)
    ]


def is_first_holder(cx: Context, kind: TileType) -> Operand:
    """Of the lanes that hold the same elements, this is true in one."""
    is_first: Operand = ir.TRUE
    for at, size in zip(_corner_in_block(cx, kind), kind.shape, strict=True) if 1 in kind.shape else ():
        is_first = cx.op(Op.AND, is_first, cx.op(Op.EQ, at, 0)) if size == 1 else is_first
    return is_first


def first_word(cx: Context, kind: TileType, strides: Pair) -> Operand:
    """Where this lane's first element is, if rows and columns are that far apart."""
    row, column = (cx.op(Op.MUL, at, stride) for at, stride in zip(corner(cx, kind), strides, strict=True))
    return cx.op(Op.ADD, row, column)


def pack(cx: Context, element: Type, low: Operand, high: Operand) -> Operand:
    """Two f32s that have been rounded to `element`, as one word."""
    if element is Type.F16:
        return cx.emit(Op.PACK_HALVES, Type.U32, low, high)
    low, high = cx.to_words([low, high])
    return cx.op(Op.OR, cx.op(Op.SHR, low, 16), high)


def unpack(cx: Context, element: Type, word: Operand) -> list[Operand]:
    if element is Type.F16:
        return [cx.emit(Op.UNPACK_HALF, Type.F32, each) for each in (word, cx.op(Op.SHR, word, 16))]
    halves = cx.op(Op.SHL, word, 16), cx.op(Op.AND, word, 0xFFFF0000)
    return [cx.emit(Op.BITCAST, Type.F32, each) for each in halves]


def elements_of(cx: Context, tile: Tile) -> list[Operand]:
    """This lane's, in the order of the type's `offsets` if it has those."""
    if not tile.type.is_packed:
        return list(tile.parts)
    return [each for word in tile.parts for each in unpack(cx, tile.type.element, word)]


def from_elements(cx: Context, kind: TileType, elements: Sequence[Operand]) -> Tile:
    if not kind.is_packed:
        return Tile(kind, tuple(elements))
    pairs = list(zip(elements[::2], elements[1::2], strict=True))
    return Tile(kind, tuple(pack(cx, kind.element, *pair) for pair in pairs))


def transposed(cx: Context, tile: Tile) -> Tile:
    tile = in_lanes(cx, tile) if tile.type.layout is Layout.FRAGMENTS else tile
    layout = {Layout.ROWS: Layout.COLUMNS, Layout.COLUMNS: Layout.ROWS}.get(tile.type.layout, Layout.UNIFORM)
    kind = replace(tile.type, shape=tile.type.shape[::-1], layout=layout)
    if isinstance(tile, Factor):
        return Factor(kind, tile.parts, lambda stretch: transposed(cx, tile.coalesce(stretch)))
    return Tile(kind, tile.parts)


def in_layout(cx: Context, tile: Tile, layout: Layout) -> Tile:
    kind = replace(tile.type, layout=layout)
    return tile if kind == tile.type else from_elements(cx, kind, broadcast(cx, tile, kind))


def in_lanes(cx: Context, tile: Tile) -> Tile:
    """The tile in a layout that has `offsets`."""
    return tile if tile.type.layout is Layout.COLUMNS else in_layout(cx, tile, Layout.ROWS)


@FUNCTIONS.on(as_tile_type)
def _as_type(cx: Context, tile: Tile, wanted: Static) -> Tile:
    kind = wanted.obj
    assert isinstance(kind, TileType)
    require_uniform(cx)
    if kind == tile.type:
        return Tile(kind, tile.parts)
    elements = broadcast(cx, tile, kind)
    return from_elements(cx, kind, [operand(cx, Scalar(each), kind.element.loaded) for each in elements])


def broadcast(cx: Context, tile: Tile, like: TileType) -> list[Operand]:
    """This lane's elements of the tile, once it has the shape and the layout of `like`."""
    kind = replace(tile.type, layout=like.layout)
    if tile.type.layout is Layout.UNIFORM:
        return list(tile.parts) * len(replace(like, element=Type.F32).parts)
    if like.layout is Layout.FRAGMENTS:
        return list(tile.parts) if tile.type == kind else _to_fragments(cx, tile, like.shape)
    elements = elements_of(cx, tile) if tile.type == kind else _moved(cx, tile, kind)
    by_offset, (rows, columns) = dict(zip(kind.offsets, elements, strict=True)), kind.shape
    return [by_offset[row % rows, column % columns] for row, column in like.offsets]


class _Band:
    """Room in shared memory for 16 rows of a tile. The rows are padded, so that they start in different banks."""

    def __init__(self, cx: Context, shape: Pair) -> None:
        self.cx, self.columns, self.stride = cx, shape[1], shape[1] + ALIGNED_WORDS
        self.buffer = transient(cx, min(shape[0], BLOCK) * self.stride, shared=True)

    def _places(self, kind: TileType, top: int) -> dict[int, int]:
        """The offset of each element in the band, by its position in `kind.offsets`."""
        places = enumerate(kind.offsets)
        return {
            number: (row - top) * self.stride + column
            for number, (row, column) in places
            if top <= row < top + BLOCK
        }

    def write(self, kind: TileType, top: int, words: Sequence[Operand]) -> None:
        with self.cx.when(is_first_holder(self.cx, kind)):
            placed = {offset: words[number] for number, offset in self._places(kind, top).items()}
            stage(self.cx, self.buffer, first_word(self.cx, kind, (self.stride, 1)), placed)

    def read(self, kind: TileType, top: int) -> dict[int, Operand]:
        """By the elements' positions in `kind.offsets`."""
        places, first = self._places(kind, top), first_word(self.cx, kind, (self.stride, 1))
        return dict(zip(places, _unstage(self.cx, self.buffer, first, list(places.values())), strict=True))

    def fragments(self) -> list[Placement]:
        units = matrix_units(self.cx)
        corners = itertools.product(range(0, BLOCK, units.rows), range(0, self.columns, units.columns))
        return [Placement(row * self.stride + column, self.stride) for row, column in corners]


def _moved(cx: Context, tile: Tile, kind: TileType) -> list[Operand]:
    """The elements in `kind`'s layout. They go through shared memory, a band and a word at a time."""
    band, element, parts = _Band(cx, kind.shape), kind.element.loaded, iter(tile.parts)
    size, found = word_count([element]), [list[Operand]() for _ in kind.offsets]
    words = [] if tile.type.layout is Layout.FRAGMENTS else cx.to_words(elements_of(cx, tile))
    for top, word in itertools.product(range(0, kind.shape[0], BLOCK), range(size)):
        sync(cx)
        if words:
            band.write(tile.type, top, words[word::size])
        for place in () if words else band.fragments():
            units = matrix_units(cx)
            fragment = tuple(itertools.islice(parts, units.rows * units.columns // kind.width))
            cx.add(FragmentAccess((), fragment, cx.span, units, band.buffer, place))
        sync(cx)
        for number, loaded in band.read(kind, top).items():
            found[number].append(loaded)
    return [cx.from_words(element, iter(each)) for each in found]


def _to_fragments(cx: Context, tile: Tile, shape: Pair) -> list[Operand]:
    """Along a dimension that is broadcast, only one block goes through shared memory."""
    units, (rows, columns) = matrix_units(cx), (max(each, BLOCK) for each in tile.type.shape)
    kind = replace(tile.type, shape=(rows, columns))
    band, words = _Band(cx, kind.shape), cx.to_words(broadcast(cx, tile, kind))
    fragments: list[tuple[Var, ...]] = []
    for top in range(0, rows, BLOCK):
        sync(cx)
        band.write(kind, top, words)
        sync(cx)
        for place in band.fragments():
            fragments.append(
                tuple(Var("", Type.F32) for _ in range(units.rows * units.columns // kind.width))
            )
            cx.add(FragmentAccess(fragments[-1], (), cx.span, units, band.buffer, place))
    corners = itertools.product(range(0, shape[0], units.rows), range(0, shape[1], units.columns))
    numbers = (
        row % rows // units.rows * (columns // units.columns) + column % columns // units.columns
        for row, column in corners
    )
    return [part for number in numbers for part in fragments[number]]

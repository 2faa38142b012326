"""`va.tile.load` and `store`.

Where a tile's columns are all inside the array, adjacent and aligned, lanes move their runs in wide accesses. Any other
tile goes element by element, in a loop that keeps the code small.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from vkasync.frontend.coerce import misuse
from vkasync.frontend.context import FUNCTIONS, Context, NeedsAddress
from vkasync.frontend.exceptions.faults import while_healthy
from vkasync.frontend.memory.arrays import index_operand
from vkasync.frontend.memory.elements import Place, view
from vkasync.frontend.tiles.elementwise import as_element, converted
from vkasync.frontend.tiles.layouts import (
    Factor,
    as_tile,
    corner,
    in_layout,
    is_first_holder,
    pack,
    require_uniform,
    shape_given,
    tile_type,
    transient,
    transposed,
    unpack,
)
from vkasync.frontend.type_system.strides import offset_from, strides_of
from vkasync.frontend.type_system.tile_types import BLOCK, Layout, TileType
from vkasync.frontend.type_system.types import NONE
from vkasync.frontend.type_system.values import Array, Scalar, Tile, Tuple, Value, literal, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Const, Instr, Op, Operand, Stmt, Type, Var
from vkasync.ir.tiles import IfWide, WideAccess
from vkasync.lang.scalars import limits
from vkasync.lang.tile import tile as tiles

_WIDEST_WORDS = 4
_LANES_IN_A_LINE = 8
_REACH = 1 << 31  # bytes past an address
_MOST_UNROLLED = 2
_ZERO = literal(0)


class _Piece(NamedTuple):
    """One wide access."""

    place: tuple[Operand, ...]
    parts: slice  # of the tile


def _coordinate(cx: Context, value: Value) -> Operand:
    """As an i32. One that is too far out for that is still outside any array."""
    given = index_operand(cx, value)
    if given.type is not Type.I32:
        least, most = limits(Type.I32)
        given = cx.op(Op.MIN, cx.op(Op.MAX, given, least) if given.type.is_signed else given, most)
    return cx.convert(given, Type.I32)


class _Window:
    """The part of an array that a tile covers. If the array's columns are its adjacent elements, it is transposed."""

    def __init__(self, cx: Context, array: Value, at: Value) -> None:
        if not (isinstance(array, Array) and len(array.shape) <= 2 and isinstance(array.element, Type)):
            remedy = "give an array of numbers with one or two dimensions; of more, take one as a[i]"
            cx.refuse(misuse(array, "a va.Array2 of numbers")[0], remedy)
        if not (isinstance(at, Tuple) and len(at.items) == 2):
            cx.refuse(
                misuse(at, "a row and a column")[0], "write it as (i, j); an array of one dimension is row 0"
            )
        if array.buffer is not None and not array.buffer.shared:
            raise NeedsAddress(array.sites)  # then it is refused, as each lane has another one
        require_uniform(cx, array, at)
        self.cx, self.array, self.element = cx, array, array.element
        self.at = [_coordinate(cx, each) for each in at.items]
        self.shape = [Const(Type.I32, 1), *array.shape][-2:]
        self.strides = [ir.zero(Type.I32), *strides_of(cx, array)][-2:]
        self.is_transposed = self.strides[0] == Const(Type.I32, 1) != self.strides[1]
        if self.is_transposed:
            self.at, self.shape, self.strides = self.at[::-1], self.shape[::-1], self.strides[::-1]

    def _unsigned(self, values: Sequence[Operand]) -> list[Operand]:
        return [self.cx.convert(each, Type.U32) for each in values]

    def _first(self, kind: TileType) -> list[Operand]:
        """This lane's first row and column in the array. Before its start they wrap, and so lie past its end."""
        pairs = zip(self._unsigned(self.at), corner(self.cx, kind), strict=True)
        return [self.cx.op(Op.ADD, *pair) for pair in pairs]

    def _offset(self, row: Operand, column: Operand) -> Operand:
        return offset_from(self.cx, self.array.start, self.strides, (row, column))

    def _wide_words(self, kind: TileType) -> int:
        return min(kind.run * self.element.bits // 32, _WIDEST_WORDS)

    def is_wide(self, kind: TileType) -> Operand:
        cx, column, size = self.cx, self.at[1], self.element.bits // 8
        if kind.shape[1] == 1 or self.array.buffer or kind.element is not self.element or size not in (2, 4):
            return ir.FALSE
        offsets = self._unsigned([self._offset(ir.u32(0), column), self.strides[0]])
        start, pitch = (cx.op(Op.MUL, each, size) for each in offsets)
        addresses = cx.op(Op.OR, cx.op(Op.ADD, self.array.low, start), pitch)
        holds = cx.op(Op.EQ, cx.op(Op.AND, addresses, 4 * self._wide_words(kind) - 1), 0)
        for test in (
            cx.op(Op.EQ, self.strides[1], 1),
            cx.op(Op.LE, ir.zero(Type.I32), column),
            cx.op(Op.LE, column, cx.op(Op.SUB, self.shape[1], kind.shape[1])),
            cx.op(Op.LT, cx.op(Op.MAX, self.at[0], 0), self.shape[0]),
            cx.op(Op.LT, Const(Type.I32, -kind.shape[0]), self.at[0]),
            cx.op(Op.LE, offsets[1], _REACH // (size * kind.shape[0]) - kind.shape[1]),
        ):
            holds = cx.op(Op.AND, holds, test)
        return holds

    def has_all_rows(self, kind: TileType) -> Operand:
        cx, top = self.cx, self.at[0]
        ends_inside = cx.op(Op.LE, top, cx.op(Op.SUB, self.shape[0], kind.shape[0]))
        return cx.op(Op.AND, cx.op(Op.LE, ir.zero(Type.I32), top), ends_inside)

    def rows(self, kind: TileType, *, has_all: bool) -> Iterator[tuple[Operand, list[_Piece]]]:
        """For each of this lane's: whether it is there, and its pieces. If not, they are of the first row that is."""
        cx, (top, left), words = self.cx, self._first(kind), self._wide_words(kind)
        offsets, in_word = kind.offsets[:: 2 if kind.is_packed else 1], 32 // self.element.bits
        first = top if has_all else cx.convert(cx.op(Op.MAX, self.at[0], 0), Type.U32)
        start, rows = view(cx, self.array, self._offset(first, left), (), ()), self._unsigned(self.shape)[0]
        pitch = cx.op(Op.DIV, cx.convert(self.strides[0], Type.U32), in_word)
        for down in range(0, kind.shape[0], kind.lanes_down):
            row = cx.op(Op.ADD, top, down)
            is_there = ir.TRUE if has_all else cx.op(Op.LT, row, rows)
            below = ir.u32(down) if has_all else cx.select(is_there, cx.op(Op.SUB, row, first), ir.u32(0))
            skipped, pieces = cx.op(Op.MUL, pitch, below), []
            for part in range(0, len(offsets), words):
                if offsets[part][0] == down:
                    word = cx.op(Op.ADD, skipped, offsets[part][1] // in_word)
                    pieces.append(_Piece((start.low, start.high, word), slice(part, part + words)))
            yield is_there, pieces

    def positions(self, kind: TileType) -> Iterator[Operand]:
        count = len(kind.parts)
        return self.cx.looping(count, unbroken=True) if count > _MOST_UNROLLED else map(ir.u32, range(count))

    def places(self, kind: TileType, position: Operand) -> Iterator[tuple[int, Place]]:
        """For a `for` whose body builds the access to an element of that part, which runs if it is in the array."""
        cx, (top, left), in_part = self.cx, self._first(kind), 2 if kind.is_packed else 1
        in_row = max(kind.shape[1] // kind.lanes_across, 1) // in_part
        row = cx.op(Op.ADD, top, cx.op(Op.MUL, cx.op(Op.DIV, position, in_row), kind.lanes_down))
        along = cx.op(Op.MUL, cx.op(Op.REM, position, in_row), in_part)
        block, in_run = (
            cx.op(Op.MUL, cx.op(Op.DIV, along, kind.run), kind.period),
            cx.op(Op.REM, along, kind.run),
        )
        rows, columns = self._unsigned(self.shape)
        for half in range(in_part):
            column = cx.op(Op.ADD, cx.op(Op.ADD, left, half), cx.op(Op.ADD, block, in_run))
            with cx.when(cx.op(Op.AND, cx.op(Op.LT, row, rows), cx.op(Op.LT, column, columns))):
                yield half, Place.of(self.array, self._offset(row, column))


class _Parts:
    """A tile's parts, by a position that may vary."""

    def __init__(self, cx: Context, kind: TileType) -> None:
        self.cx, self.kind, self.known = cx, kind.parts[0], dict[Operand, Operand]()
        self.size, count = word_count([self.kind]), len(kind.parts)
        self.buffer = transient(cx, self.size * count, shared=False) if count > _MOST_UNROLLED else None

    def _indices(self, position: Operand) -> list[Operand]:
        first = self.cx.op(Op.MUL, position, self.size)
        return [self.cx.op(Op.ADD, first, word) for word in range(self.size)]

    def __setitem__(self, position: Operand, part: Operand) -> None:
        if self.buffer is None:
            self.known[position] = part
            return
        for index, word in zip(self._indices(position), self.cx.to_words([part]), strict=True):
            self.cx.store(self.buffer, index, word)

    def __getitem__(self, position: Operand) -> Operand:
        if (buffer := self.buffer) is None:
            return self.known[position]
        return self.cx.from_words(self.kind, (self.cx.load(buffer, each) for each in self._indices(position)))


@FUNCTIONS.on(tiles.load)
def _load(cx: Context, array: Value, at: Value, shape: Value, fill: Value = _ZERO) -> Value:
    window, given = _Window(cx, array, at), shape_given(cx, shape)
    require_uniform(cx, fill)
    kind = tile_type(cx, window.element, given[::-1] if window.is_transposed else given, Layout.ROWS)
    outside, block, span = as_element(cx, fill, window.element), ir.Block(), cx.span

    def build(kind: TileType) -> Tile:
        block.body.clear()
        with cx.into(block.body), cx.located(span):
            return _loaded(cx, window, kind, outside)

    def coalesce(stretch: int) -> Tile:
        """Memory is quickest where neighbouring lanes read one line."""
        lanes = math.gcd(math.gcd(kind.shape[1], stretch) // 8, kind.width, _LANES_IN_A_LINE)
        return build(replace(kind, coalesced=lanes)) if lanes * BLOCK > kind.width else tile

    tile = build(kind)
    cx.add(block)
    whole = Factor(kind, tile.parts, coalesce) if span in cx.factors else tile
    return transposed(cx, whole) if window.is_transposed else whole


def _loaded(cx: Context, window: _Window, kind: TileType, outside: Operand) -> Tile:
    parts = [Var("", each) for each in kind.parts]
    is_wide, by_elements = window.is_wide(kind), list[Stmt]()
    with cx.into(by_elements):
        found = _Parts(cx, kind)
        for position in window.positions(kind):
            halves = [Var("", outside.type) for _ in range(2 if kind.is_packed else 1)]
            cx.out += (ir.copy(each, outside, cx.span) for each in halves)
            for half, place in window.places(kind, position):
                cx.assign(halves[half], *operands_of(place.load(cx)))
            found[position] = pack(cx, kind.element, *halves) if kind.is_packed else halves[0]
        for index, part in enumerate(parts):
            cx.assign(part, found[ir.u32(index)])
    ways = by_elements
    for has_all in () if is_wide == ir.FALSE else (False, True)[kind.shape[0] == 1 :]:
        branch = IfWide(cx.op(Op.AND, is_wide, window.has_all_rows(kind)) if has_all else is_wide, [], ways)
        with cx.into(branch.then):
            _load_wide(cx, window.rows(kind, has_all=has_all), kind, outside, parts)
        ways = [branch]
    cx.out += ways
    return Tile(kind, tuple(parts))


def _load_wide(
    cx: Context,
    rows: Iterable[tuple[Operand, list[_Piece]]],
    kind: TileType,
    outside: Operand,
    parts: list[Var],
) -> None:
    """Rows past the edge are loaded too, and then replaced, because a branch for each row would wait for its loads."""
    fill = pack(cx, kind.element, outside, outside) if kind.is_packed else outside
    cx.out += (ir.copy(part, fill, cx.span) for part in parts)
    with while_healthy(cx):
        for is_there, pieces in rows:
            for place, piece in pieces:
                words = tuple(Var("", Type.U32) for _ in parts[piece])
                cx.add(WideAccess(words, place, cx.span))
                for part, word in zip(parts[piece], words, strict=True):
                    cx.assign(part, cx.select(is_there, cx.emit(Op.BITCAST, part.type, word), fill))


@FUNCTIONS.on(tiles.store)
def _store(cx: Context, array: Value, at: Value, value: Value) -> Value:
    window, tile = _Window(cx, array, at), as_tile(cx, value)
    tile = in_layout(cx, transposed(cx, tile) if window.is_transposed else tile, Layout.ROWS)
    if window.element.is_float and tile.type.element.is_float:
        tile = converted(cx, tile, window.element)
    kind = tile.type
    branch = IfWide(window.is_wide(kind), [])
    if branch.condition != ir.FALSE:
        with cx.into(branch.then), cx.when(is_first_holder(cx, kind)):
            for is_there, pieces in window.rows(kind, has_all=False):
                with cx.when(is_there), while_healthy(cx):
                    for place, piece in pieces:
                        cx.add(WideAccess((), (*place, *cx.to_words(tile.parts[piece])), cx.span))
    with cx.into(branch.otherwise):
        parts, is_first = _Parts(cx, kind), is_first_holder(cx, kind)
        for index, part in enumerate(tile.parts):
            parts[ir.u32(index)] = part
        for position in window.positions(kind):
            with cx.when(is_first):
                halves = unpack(cx, kind.element, parts[position]) if kind.is_packed else [parts[position]]
                for half, element in window.places(kind, position):
                    element.store(cx, Scalar(halves[half]))
    # Users cannot know which lane writes what. These order the store after and before all lanes' other accesses.
    cx.add(Instr(Op.SYNC_LANES, None, (), cx.span))
    cx.out += [branch] if branch.then else branch.otherwise
    cx.add(Instr(Op.SYNC_LANES, None, (), cx.span))
    return NONE

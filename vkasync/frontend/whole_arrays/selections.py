"""Arrays of indices and masks in a subscript, which NumPy calls advanced indexing.

A mask stands for the indices of its true elements. The other indices make a view, along some of whose axes the
arrays then pick. Reading gives an element-wise expression, and so a copy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import integer, truth
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import Elementwise, Read, is_array, stored
from vkasync.frontend.memory import arrays
from vkasync.frontend.memory.elements import Place
from vkasync.frontend.type_system.strides import offset_at, offset_from, strides_of, transposed
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.frontend.type_system.values import Array, Tuple, Value
from vkasync.frontend.whole_arrays.loops import between_syncs, constant_size, for_each, lanes_share
from vkasync.frontend.whole_arrays.overlap import any_of, clashes, equal
from vkasync.frontend.whole_arrays.sources import (
    Shape,
    broadcast,
    common_shape,
    derived,
    is_list,
    mapped,
    require_broadcast,
    source_of,
)
from vkasync.frontend.whole_arrays.stores import refuse_overlap_in_one_lane, storable
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang import stand_ins

_MOST_IN_A_LANE = 128  # elements that it can copy without allocating
_INDEX_MISMATCH = "shape mismatch: indexing arrays could not be broadcast together with shapes"
_VALUE_MISMATCH = (
    "shape mismatch: value array of shape {} could not be broadcast to indexing result of shape {}"
)


@dataclass(frozen=True)
class _Pick:
    """The indices along one axis of the view."""

    indices: Elementwise
    axis: int
    named_axis: int  # in the array that was indexed, for messages


@dataclass(frozen=True)
class Selection:
    view: Array
    picks: tuple[_Pick, ...]
    picked: Shape  # that of the indices, broadcast together
    first: int  # the axis of the result at which that shape stands

    @property
    def shape(self) -> Shape:
        axes = {each.axis for each in self.picks}
        rest = tuple(length for axis, length in enumerate(self.view.shape) if axis not in axes)
        return (*rest[: self.first], *self.picked, *rest[self.first :])

    def _indices(self, cx: Context, at: Sequence[Operand]) -> dict[int, Operand]:
        """The checked positions, by axis, for a position among the indices."""
        return {
            pick.axis: arrays.position_in(
                cx,
                broadcast(cx, pick.indices, self.picked)(at),
                self.view.shape[pick.axis],
                arrays.out_of_bounds(pick.named_axis),
            )
            for pick in self.picks
        }

    def _place(self, cx: Context, at: Sequence[Operand]) -> Place:
        end = self.first + len(self.picked)
        picked, rest = self._indices(cx, at[self.first : end]), iter((*at[: self.first], *at[end:]))
        positions = [picked[axis] if axis in picked else next(rest) for axis in range(len(self.view.shape))]
        return Place.of(self.view, offset_at(cx, self.view, positions))

    def _sources(self, cx: Context) -> list[Elementwise]:
        return [source_of(cx, self.view), *(each.indices for each in self.picks)]

    def _check(self, cx: Context, *, is_shared: bool) -> None:
        """So that a bad index raises before anything is stored, even if no element is taken."""
        if cx.checks:
            with between_syncs(cx, is_shared=is_shared):
                for_each(cx, self.picked, lambda at: self._indices(cx, at), is_shared=is_shared)

    def gather(self, cx: Context) -> Value:
        self._check(cx, is_shared=lanes_share(cx, *self._sources(cx)))
        sources = [
            replace(each, reads=tuple(Read(array, False) for array, _ in each.reads))
            for each in self._sources(cx)
        ]
        if self.first:  # NumPy lays the result out with the picked axes first
            cx.unit.ordering.transposes = True
            sources[0] = replace(sources[0], models=(transposed(cx, self.view),))
        return derived(cx, self.view.element, self.shape, lambda at: self._place(cx, at).load(cx), sources)

    def store(self, cx: Context, value: Value) -> None:
        source = storable(cx, self.view, value)
        require_broadcast(cx, source.shape, self.shape, _VALUE_MISMATCH)
        is_shared = lanes_share(cx, source, *self._sources(cx))

        def clash_with(each: Elementwise) -> Operand:
            return any_of(cx, *(clashes(cx, self.view, array, in_step=False) for array, _ in each.reads))

        operands = [source, *(each.indices for each in self.picks)]
        risks = {each: clash for each in operands if (clash := clash_with(each)) != ir.FALSE}

        def kept(each: Elementwise) -> Elementwise:
            if each not in risks:
                return each
            return source_of(cx, stored(cx, mapped(cx, each.element, lambda item: item, each)))

        def from_copies() -> None:
            picks = tuple(replace(each, indices=kept(each.indices)) for each in self.picks)
            replace(self, picks=picks)._scatter(cx, kept(source), is_shared=is_shared)

        clash = any_of(cx, *risks.values())
        are_small = all((constant_size(each.shape) or math.inf) <= _MOST_IN_A_LANE for each in risks)
        if not are_small and refuse_overlap_in_one_lane(cx, clash, is_shared=is_shared):
            clash = ir.FALSE
        choose(cx, clash, from_copies, lambda: self._scatter(cx, source, is_shared=is_shared))

    def _scatter(self, cx: Context, source: Elementwise, *, is_shared: bool) -> None:
        """Of equal indices the last wins, so lanes cannot share the stores."""
        item = broadcast(cx, source, self.shape)
        with between_syncs(cx, is_shared=is_shared):
            self._check(cx, is_shared=False)
            for_each(cx, self.shape, lambda at: self._place(cx, at).store(cx, item(at)), is_shared=False)


def _is_sequence(value: Value) -> bool:
    return is_array(value) or is_list(value)


def selects(key: Value) -> bool:
    return any(map(_is_sequence, arrays.indices_in(key)))


def _by_axis(cx: Context, index: Value) -> list[tuple[Elementwise, Operand | None]]:
    """The indices for each axis that this one takes, and for a mask its length there."""
    if not _is_sequence(index):
        return [(source_of(cx, integer(cx, arrays.single_index(cx, index))), None)]
    source = source_of(cx, index)
    if source.element is Type.BOOL:
        found = cx.call(stand_ins.nonzero, index if is_array(index) else cx.call(np.array, index))
        assert isinstance(found, Tuple)
        return [(source_of(cx, each), length) for each, length in zip(found.items, source.shape, strict=True)]
    if not (isinstance(source.element, Type) and source.element.is_integer):
        cx.refuse(f"an array of {source.element} cannot be an index", "convert it with .astype(int)")
    return [(source, None)]


def _require_length(cx: Context, axis: int, length: Operand, masked: Operand) -> None:
    message = (
        f"boolean index did not match indexed array along axis {axis}; "
        "size of axis is {} but size of corresponding boolean axis is {}"
    )
    is_empty = cx.op(Op.EQ, masked, 0)  # as `[]` is, whatever its items would be
    check(cx, any_of(cx, equal(cx, length, masked), is_empty), IndexError, message, length, masked)


def selection(cx: Context, array: Array, key: Value) -> Selection:
    basic: list[Value] = []
    found: dict[int, tuple[Elementwise, Operand | None]] = {}
    for index in arrays.indices_in(key):
        if arrays.keeps_axes(index):
            basic.append(index)
            continue
        for each in _by_axis(cx, index):
            found[len(basic)] = each
            basic.append(Static(arrays.WHOLE))
    view = arrays.subscript(cx, array, Tuple(tuple(basic)))
    assert isinstance(view, Array)
    picks = []
    for place, (indices, masked) in found.items():
        axis = place + (len(view.shape) - len(basic)) * (Static(...) in basic[:place])
        picks.append(pick := _Pick(indices, axis, axis - basic[:place].count(NONE)))
        if not indices.shape:
            arrays.position_in(cx, indices.item(()), view.shape[axis], arrays.out_of_bounds(pick.named_axis))
        elif masked is not None:
            _require_length(cx, pick.named_axis, view.shape[axis], masked)
    picked = common_shape(cx, [each.indices for each in picks], IndexError, _INDEX_MISMATCH)
    are_adjacent = all(second == first + 1 for first, second in itertools.pairwise(found))
    result = Selection(view, tuple(picks), picked, picks[0].axis if are_adjacent else 0)
    if len(result.shape) > arrays.MAX_RANK:
        cx.refuse(f"an array has one to {arrays.MAX_RANK} dimensions", "give indices of fewer dimensions")
    return result


@dataclass(frozen=True)
class SelectionPlace:
    """A selection as the target of an assignment."""

    array: Array
    key: Value

    def load(self, cx: Context) -> Value:
        """For an augmented assignment, which changes this copy and stores it."""
        return stored(cx, selection(cx, self.array, self.key).gather(cx))

    def store(self, cx: Context, value: Value) -> None:
        array, mask = self.array, self.key
        is_mask = (
            isinstance(mask, Array) and mask.element is Type.BOOL and len(mask.shape) <= len(array.shape)
        )
        # An array of bools could overlap its mask.
        if is_mask and array.element is not Type.BOOL and not _is_sequence(value):
            if not (source := storable(cx, array, value)).shape:
                return _fill_where(cx, array, source_of(cx, mask), source)
        selection(cx, array, self.key).store(cx, value)


def _fill_where(cx: Context, array: Array, mask: Elementwise, source: Elementwise) -> None:
    """One value needs no indices, so this allocates nothing and lanes can share it."""
    for axis, lengths in enumerate(zip(array.shape, mask.shape, strict=False)):
        _require_length(cx, axis, *lengths)
    is_shared, strides = lanes_share(cx, source_of(cx, array), mask, source), strides_of(cx, array)

    def store(at: Sequence[Operand]) -> None:
        with cx.when(truth(cx, mask.item(at[: len(mask.shape)]))):
            Place.of(array, offset_from(cx, array.start, strides, at)).store(cx, source.item(()))

    with between_syncs(cx, is_shared=is_shared):
        for_each(cx, (*mask.shape, *array.shape[len(mask.shape) :]), store, is_shared=is_shared)

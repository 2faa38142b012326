"""`np.zeros`, `np.array` and their kin. Their arrays are kept as the results of expressions are."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from vkasync.frontend.coerce import coerce, integer, operand
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.exceptions.faults import check
from vkasync.frontend.lazy_arrays import ON_ARRAYS, Elementwise, stored
from vkasync.frontend.memory.arrays import MAX_RANK, reshape
from vkasync.frontend.memory.elements import element_named
from vkasync.frontend.numeric.operators import cast
from vkasync.frontend.numeric.signed import computed
from vkasync.frontend.type_system.types import NONE, Element, parts_of
from vkasync.frontend.type_system.values import Array, Tuple, Value, assemble, literal, operands_of
from vkasync.frontend.whole_arrays.overlap import all_of
from vkasync.frontend.whole_arrays.promotion import as_element, numeric, tagged
from vkasync.frontend.whole_arrays.sources import (
    Shape,
    broadcast,
    derived,
    mapped,
    require_broadcast,
    source_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Type


def _element(cx: Context, dtype: Value, default: Element) -> Element:
    if dtype == NONE:
        return default
    return cx.float_type if getattr(dtype, "obj", None) is float else element_named(cx, dtype)


def _shape(cx: Context, value: Value) -> Shape:
    lengths = value.items if isinstance(value, Tuple) else (value,)
    if not 1 <= len(lengths) <= MAX_RANK:
        cx.refuse(f"an array has one to {MAX_RANK} dimensions", "give that many lengths")
    shape = tuple(operand(cx, coerce(cx, integer(cx, each), Type.I32, "a length")) for each in lengths)
    is_valid = all_of(cx, *(cx.op(Op.LE, ir.zero(Type.I32), each) for each in shape))
    check(cx, is_valid, ValueError, "negative dimensions are not allowed", always=True)
    return tuple(cx.op(Op.MAX, each, 0) for each in shape)


def _filled(
    cx: Context, element: Element, shape: Shape, value: Value | None, models: tuple[Array, ...] = ()
) -> Value:
    """With no value it is zeroed."""
    if value is None:
        value = assemble(element.loaded, map(ir.zero, parts_of(element.loaded)))
    elif isinstance(element, Type) and (given := source_of(cx, value)).shape:
        require_broadcast(
            cx, given.shape, shape, "could not broadcast input array from shape {} into shape {}"
        )
        given = source_of(cx, _converted(cx, given, element))
        sources = [replace(given, inputs=(*given.inputs, *shape), models=models)]
        return stored(cx, derived(cx, element, shape, broadcast(cx, given, shape), sources))
    elif isinstance(element, Type):
        value = (
            tagged(cast(cx, element, value), element) if element is Type.BOOL else _fitted(cx, value, element)
        )
    source = Elementwise(
        element, shape, lambda at: value, inputs=(*shape, *operands_of(value)), models=models
    )
    return stored(cx, derived(cx, element, shape, source.item, [source]))


def _fitted(cx: Context, value: Value, kind: Type) -> Value:
    """As NumPy takes a Python number: an integer must fit, and a float is truncated."""
    is_float = numeric(cx, source_of(cx, value)).is_float
    return as_element(cx, cast(cx, kind.loaded, value) if is_float and kind.is_integer else value, kind)


def _new(value: Value | None, cx: Context, shape: Value, dtype: Value = NONE) -> Value:
    return _filled(cx, _element(cx, dtype, cx.float_type), _shape(cx, shape), value)


def _new_like(value: Value | None, cx: Context, a: Value, dtype: Value = NONE) -> Value:
    source = source_of(cx, a)
    return _filled(cx, _element(cx, dtype, source.element), source.shape, value, source.models)


for _name, _value in (("zeros", None), ("empty", None), ("ones", literal(1))):
    FUNCTIONS[getattr(np, _name)] = functools.partial(_new, _value)
    ON_ARRAYS[getattr(np, f"{_name}_like")] = functools.partial(_new_like, _value)


@FUNCTIONS.on(np.full)
def _full(cx: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    default = source_of(cx, fill_value).element if dtype == NONE else Type.I32
    return _filled(cx, _element(cx, dtype, default), _shape(cx, shape), fill_value)


@ON_ARRAYS.on(np.full_like)
def _full_like(cx: Context, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return _new_like(fill_value, cx, a, dtype)


@ON_ARRAYS.on("astype")
def _astype(cx: Context, a: Value, dtype: Value) -> Value:
    return _as_dtype(cx, source_of(cx, a), dtype)


def _as_dtype(cx: Context, source: Elementwise, dtype: Value) -> Value:
    if getattr(dtype, "obj", None) is int and (bits := numeric(cx, source).bits) >= 32:
        # NumPy's `int` has 64 bits, so this must not wrap as `va.i32` does.
        kind = Type.I64 if bits == 64 else Type.I32
        return mapped(cx, kind, lambda each: as_element(cx, computed(cx, cx.call(int, each)), kind), source)
    return _converted(cx, source, _element(cx, dtype, source.element))


def _converted(cx: Context, source: Elementwise, kind: Element) -> Value:
    numeric(cx, source)
    if not isinstance(kind, Type):
        cx.refuse(f"numbers cannot be converted to {kind}", "give a scalar type, such as va.f32")
    if source.is_weak and kind is not Type.BOOL:
        return mapped(cx, kind, lambda value: _fitted(cx, value, kind), source)
    return mapped(cx, kind, lambda value: tagged(cast(cx, kind, value), kind), source)


@FUNCTIONS.on(np.array)
@ON_ARRAYS.on(np.copy)
def _array(cx: Context, a: Value, dtype: Value = NONE) -> Value:
    if not (source := source_of(cx, a)).shape:
        cx.refuse("an array has at least one dimension", "give a tuple, a list or an array")
    if dtype == NONE and not source.is_weak:
        return stored(cx, mapped(cx, source.element, lambda value: value, source))
    return stored(cx, _as_dtype(cx, source, dtype))


@ON_ARRAYS.on("copy")
def _copy(cx: Context, a: Value, /) -> Value:
    """Unlike `np.copy`, it gives C order in NumPy too."""
    return stored(
        cx, mapped(cx, (source := source_of(cx, a)).element, lambda value: value, replace(source, models=()))
    )


@ON_ARRAYS.on("flatten")
def _flatten(cx: Context, a: Value, /) -> Value:
    copy = _copy(cx, a)
    assert isinstance(copy, Array)
    return reshape(cx, copy, literal(-1))

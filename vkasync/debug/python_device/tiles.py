"""Tiles as NumPy arrays. Most of what is done to each element is still the front end's own scalar code."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.debug.python_device.facts import Given
from vkasync.debug.python_device.memory import Array
from vkasync.debug.python_device.natives import NATIVES
from vkasync.debug.python_device.operations import Syntax
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, Tile, Value, type_of
from vkasync.ir.nodes import Type, Var
from vkasync.lang.scalars import fits, normalise
from vkasync.lang.tile import tile
from vkasync.lang.types import SCALAR_CLASSES

#: On f32s, NumPy gives the same bits for these, and is far quicker.
_ROUNDED_ALIKE: dict[type, np.ufunc] = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}


@dataclass(frozen=True, eq=False)
class HostTile:
    """What a task's tile is. A debugger can index it, and finds all its `elements`."""

    elements: NDArray[Any]

    def __getitem__(self, key: Any) -> Any:
        return self.elements[key]

    def __repr__(self) -> str:
        return f"tile({self.elements!r})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape

    @property
    def T(self) -> HostTile:
        return HostTile(self.elements.T)

    def held_as(self, element: Type) -> HostTile:
        return HostTile(self.elements.astype(element.loaded.value, copy=False))


def _scalars(templates: Sequence[Value]) -> list[Value]:
    return [Scalar(Var("", e.type.element.loaded)) if isinstance(e, Tile) else e for e in templates]


def _on_each(function: Callable[..., Any], element: Type, *values: Any) -> HostTile:
    shape = np.broadcast_shapes(*(each.shape for each in values if isinstance(each, HostTile)))
    count = shape[0] * shape[1]
    columns = (
        np.broadcast_to(each.elements, shape).ravel().tolist()
        if isinstance(each, HostTile)
        else [each] * count
        for each in values
    )
    results = [normalise(element.loaded, function(*row)) for row in zip(*columns, strict=True)]
    return HostTile(np.array(results, element.loaded.value).reshape(shape))


def _at_once(function: np.ufunc, *values: Any) -> HostTile:
    with np.errstate(all="ignore"):
        return HostTile(function(*(e.elements if isinstance(e, HostTile) else np.float32(e) for e in values)))


def _product(left: HostTile, right: HostTile) -> HostTile:
    with np.errstate(all="ignore"):
        return HostTile((left.elements.astype(np.float64) @ right.elements).astype(np.float32))


def _reduced(name: str, result: Value, given: HostTile, axis: int | None = None) -> Any:
    element = result.type.element if isinstance(result, Tile) else result.operand.type  # type: ignore[union-attr]
    exact = given.elements.astype(object) if element.is_integer else given.elements
    with np.errstate(all="ignore"):
        totals = getattr(exact, name)(axis, keepdims=True)
    if element.is_signed and not all(fits(element, each) for each in totals.flat):
        raise OverflowError(f"the sum does not fit in {element}; use a wider type")
    found = _on_each(lambda total: total, element, HostTile(totals))
    return found.elements.item() if axis is None else found


def operation_on_tiles(site: Any, syntax: Syntax, templates: Sequence[Value]) -> Callable[..., Any] | None:
    """None if the operation only passes the tiles on."""
    node, result = syntax(*(Given(each, site.node) for each in templates)), site.fact.value

    def on_each(scalar_syntax: Syntax) -> Callable[..., Any]:
        scalar = site.operation(scalar_syntax, _scalars(templates))
        kind = scalar.result.operand.type if isinstance(scalar.result, Scalar) else result.type.element
        return functools.partial(_on_each, scalar, kind)

    match node, templates[0]:
        case ast.Compare(ops=[ast.Is() | ast.IsNot()]), _:
            return None
        case ast.BinOp(op=ast.MatMult()), _:
            return _product if isinstance(templates[0], Tile) else None
        case ast.BinOp(op=op), _ if type(op) in _ROUNDED_ALIKE and all(
            type_of(e) is Type.F32 for e in _scalars(templates)
        ):
            return functools.partial(_at_once, _ROUNDED_ALIKE[type(op)])
        case ast.UnaryOp(op=ast.Invert()), Tile(kind) if kind.element is Type.BOOL:
            return lambda flags: HostTile(~flags.elements)
        case ast.BinOp() | ast.UnaryOp() | ast.Compare(), _:
            return on_each(syntax)
        case ast.Call(func=Given(given=Static(function))), _ if function is abs:
            return on_each(syntax)
        case ast.Attribute(attr=name), Tile():
            return lambda given: getattr(given, name)
        case ast.Call(func=ast.Attribute(attr="astype")), Tile():
            return on_each(lambda each, kind: ast.Call(kind, [each], []))
        case ast.Call(func=ast.Attribute(attr=name)), Tile():
            return functools.partial(_reduced, name, result)
    return None


@NATIVES.on(tile.map)
def _map(site: Any, function: Any, *values: Any) -> HostTile:
    _, *templates = site.templates(site.node.args)
    mapped = site.function_argument("function", function, _scalars(templates))
    return _on_each(mapped, site.fact.value.type.element, *values)


def _require_fit(values: NDArray[Any], element: Type) -> None:
    """As for a store of one number."""
    if element.is_integer and (element.is_signed or values.dtype.kind != "u"):
        for value in (values.min(), values.max()) if values.size else ():
            if not fits(element, int(value)):
                raise OverflowError(f"{value} does not fit in an array of {element}")


def _filled(element: Type, shape: tuple[int, int], value: float) -> NDArray[Any]:
    _require_fit(np.array(value), element)
    return np.full(shape, normalise(element, value), element.loaded.value)


@NATIVES.on(tile.zeros, tile.full)
def _full(site: Any, element: object, shape: tuple[int, int], value: float = 0) -> HostTile:
    return HostTile(_filled(site.fact.value.type.element, shape, value))


@NATIVES.on(tile.indices)
def _indices(site: Any, shape: tuple[int, int]) -> tuple[HostTile, ...]:
    return tuple(map(HostTile, np.indices(shape, np.int32)))


def _overlap(
    array: Array, at: tuple[int, int], shape: Sequence[int]
) -> tuple[NDArray[Any], tuple[slice, ...]]:
    """The elements that a tile covers, and where they are in the tile."""
    whole = np.atleast_2d(array.numpy())
    covered = whole[tuple(slice(max(a, 0), max(a + n, 0)) for a, n in zip(at, shape, strict=True))]
    return covered, tuple(slice(max(-a, 0), max(-a, 0) + n) for a, n in zip(at, covered.shape, strict=True))


@NATIVES.on(tile.load)
def _load(site: Any, array: Array, at: tuple[int, int], shape: tuple[int, int], fill: float = 0) -> HostTile:
    assert isinstance(array.kind.element, Type)
    (covered, inside), elements = _overlap(array, at, shape), _filled(array.kind.element, shape, fill)
    elements[inside] = covered
    return HostTile(elements)


@NATIVES.on(tile.store)
def _store(site: Any, array: Array, at: tuple[int, int], value: HostTile) -> None:
    element, (covered, inside) = array.kind.element, _overlap(array, at, value.shape)
    assert isinstance(element, Type)
    _require_fit(value.elements[inside], element)
    covered[...] = _on_each(SCALAR_CLASSES[element], element, HostTile(value.elements[inside])).elements

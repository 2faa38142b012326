"""`va.tile` and `va.Tile`. The compiler knows their functions by identity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, overload

from vkasync.lang.types import Array, Array2


def _device_only() -> NoReturn:
    raise TypeError('tiles exist only inside a task marked with @va.task(scope="subgroup")')


def _binary() -> Callable[[Tile, Tile | float], Tile]:
    def method(self: Tile, other: Tile | float) -> Tile:
        _device_only()

    return method


def _unary() -> Callable[[Tile], Tile]:
    def method(self: Tile) -> Tile:
        _device_only()

    return method


class Tile:
    """A small matrix of constant shape, which the lanes of a subgroup task hold together."""

    __add__, __sub__, __mul__, __truediv__ = _binary(), _binary(), _binary(), _binary()
    __radd__, __rsub__, __rmul__, __rtruediv__ = _binary(), _binary(), _binary(), _binary()
    __floordiv__, __mod__, __pow__ = _binary(), _binary(), _binary()
    __rfloordiv__, __rmod__, __rpow__ = _binary(), _binary(), _binary()
    __and__, __or__, __xor__, __lshift__, __rshift__ = _binary(), _binary(), _binary(), _binary(), _binary()
    __rand__, __ror__, __rxor__ = _binary(), _binary(), _binary()
    __rlshift__, __rrshift__ = _binary(), _binary()
    __lt__, __le__, __gt__, __ge__ = _binary(), _binary(), _binary(), _binary()
    __eq__, __ne__ = _binary(), _binary()  # type: ignore[assignment]
    __neg__, __pos__, __invert__, __abs__ = _unary(), _unary(), _unary(), _unary()

    def __matmul__(self, other: Tile) -> Tile:
        """The matrix product, in f32. Two tiles of f16, or two of bf16, use the device's matrix units."""
        _device_only()

    @property
    def shape(self) -> tuple[int, int]:
        _device_only()

    @property
    def T(self) -> Tile:
        """The transpose."""
        _device_only()

    def astype(self, element: type) -> Tile:
        """Each element converted, as calling that type converts a number."""
        _device_only()

    @overload
    def sum(self, axis: int) -> Tile: ...
    @overload
    def sum(self, axis: None = None) -> Any: ...
    def sum(self, axis: int | None = None) -> Any:
        """The sums along an axis, whose length becomes 1. With no axis, the sum of all as a number."""
        _device_only()

    @overload
    def max(self, axis: int) -> Tile: ...
    @overload
    def max(self, axis: None = None) -> Any: ...
    def max(self, axis: int | None = None) -> Any:
        """As `sum`, for the greatest element. A NaN beats any number."""
        _device_only()

    @overload
    def min(self, axis: int) -> Tile: ...
    @overload
    def min(self, axis: None = None) -> Any: ...
    def min(self, axis: int | None = None) -> Any:
        """As `sum`, for the least element. A NaN beats any number."""
        _device_only()


class Tiles:
    """The functions that make and store tiles. Each dimension of a shape is a constant: 1 or a multiple of 16."""

    def __repr__(self) -> str:
        return "va.tile"

    @staticmethod
    def zeros(element: type, shape: tuple[int, int]) -> Tile:
        """A tile of zeros."""
        _device_only()

    @staticmethod
    def full(element: type, shape: tuple[int, int], value: float) -> Tile:
        """A tile whose elements are all `value`."""
        _device_only()

    @staticmethod
    def indices(shape: tuple[int, int]) -> tuple[Tile, Tile]:
        """Each element's row, and each element's column."""
        _device_only()

    @staticmethod
    def load(
        array: Array2[Any] | Array[Any], at: tuple[int, int], shape: tuple[int, int], fill: float = 0
    ) -> Tile:
        """The elements from row and column `at` on, with `fill` for those outside the array."""
        _device_only()

    @staticmethod
    def store(array: Array2[Any] | Array[Any], at: tuple[int, int], value: Tile) -> None:
        """Writes the tile from row and column `at` on, except for what falls outside the array."""
        _device_only()

    @staticmethod
    def map(function: Callable[..., float], *tiles: Tile | float) -> Tile:
        """The function's result for each element. Numbers and dimensions of 1 are broadcast."""
        _device_only()


tile = Tiles()

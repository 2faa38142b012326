"""The types that tasks are annotated with.

Type checkers see the scalar types as `int` and `float`. At run time each is a subclass of one of those, so
that a captured constant such as `va.u32(5)` keeps its type.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeAlias, TypeVar, overload

from vkasync.lang.scalars import Type, normalise

_T = TypeVar("_T")
_Element = TypeVar("_Element", covariant=True)


def _scalar_class(kind: Type) -> type:
    base: Any = float if kind.is_float else int

    def convert(cls: type, value: Any = 0) -> Any:
        return base.__new__(cls, normalise(kind, base(value)))

    doc = f"NumPy's {kind.value}. Calling it converts, wrapping or rounding as a cast does."
    return type(str(kind), (base,), {"__new__": convert, "__module__": "vkasync", "__doc__": doc})


SCALAR_CLASSES = {kind: bool if kind is Type.BOOL else _scalar_class(kind) for kind in Type}
SCALAR_TYPES = {cls: kind for kind, cls in SCALAR_CLASSES.items()} | {int: Type.I32, float: Type.F32}

if TYPE_CHECKING:
    i8: TypeAlias = int
    u8: TypeAlias = int
    i16: TypeAlias = int
    u16: TypeAlias = int
    i32: TypeAlias = int
    u32: TypeAlias = int
    i64: TypeAlias = int
    u64: TypeAlias = int
    f16: TypeAlias = float
    bf16: TypeAlias = float
    f32: TypeAlias = float
    f64: TypeAlias = float
else:
    globals().update({cls.__name__: cls for cls in SCALAR_CLASSES.values() if cls is not bool})

CONST_MARK = "vkasync.Const"
#: Marks a parameter for each of whose values the task is compiled once.
Const: TypeAlias = Annotated[_T, CONST_MARK]


class _AnyArray(Protocol[_Element]):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def size(self) -> int: ...
    @property
    def ndim(self) -> int: ...
    def __len__(self) -> int: ...
    def __setitem__(self, index: Any, value: Any, /) -> None: ...
    def reshape(self, *shape: Any, **options: Any) -> Any: ...


class Array(_AnyArray[_Element], Protocol[_Element]):
    """A reference to a one-dimensional array."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int, /) -> _Element: ...
        @overload
        def __getitem__(self, index: slice, /) -> Array[_Element]: ...
        def __getitem__(self, index: Any, /) -> Any: ...
        def __iter__(self) -> Iterator[_Element]: ...


class Array2(_AnyArray[_Element], Protocol[_Element]):
    """A reference to a two-dimensional array."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: tuple[int, int], /) -> _Element: ...
        @overload
        def __getitem__(self, index: int | tuple[int, slice], /) -> Array[_Element]: ...
        @overload
        def __getitem__(self, index: slice, /) -> Array2[_Element]: ...
        def __getitem__(self, index: Any, /) -> Any: ...
        def __iter__(self) -> Iterator[Array[_Element]]: ...


class Array3(_AnyArray[_Element], Protocol[_Element]):
    """A reference to a three-dimensional array."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: tuple[int, int, int], /) -> _Element: ...
        @overload
        def __getitem__(self, index: tuple[int, int] | tuple[int, int, slice], /) -> Array[_Element]: ...
        @overload
        def __getitem__(self, index: int | tuple[int, slice], /) -> Array2[_Element]: ...
        @overload
        def __getitem__(self, index: slice, /) -> Array3[_Element]: ...
        def __getitem__(self, index: Any, /) -> Any: ...
        def __iter__(self) -> Iterator[Array2[_Element]]: ...


class Array4(_AnyArray[_Element], Protocol[_Element]):
    """A reference to a four-dimensional array."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: tuple[int, int, int, int], /) -> _Element: ...
        @overload
        def __getitem__(
            self, index: tuple[int, int, int] | tuple[int, int, int, slice], /
        ) -> Array[_Element]: ...
        @overload
        def __getitem__(self, index: tuple[int, int] | tuple[int, int, slice], /) -> Array2[_Element]: ...
        @overload
        def __getitem__(self, index: int | tuple[int, slice], /) -> Array3[_Element]: ...
        @overload
        def __getitem__(self, index: slice, /) -> Array4[_Element]: ...
        def __getitem__(self, index: Any, /) -> Any: ...
        def __iter__(self) -> Iterator[Array3[_Element]]: ...


ARRAY_RANKS: dict[object, int] = {Array: 1, Array2: 2, Array3: 3, Array4: 4}

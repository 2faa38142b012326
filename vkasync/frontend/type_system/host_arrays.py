"""`va.dtype`, and the functions whose bodies need it on the host. It resolves annotations as tasks do."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from vkasync.frontend.type_system import hints
from vkasync.lang.types import Array

_T = TypeVar("_T")


def dtype(element: object) -> np.dtype[Any]:
    """The dtype of a `va.Array[element]`. A tuple's or a NamedTuple's is structured, and aligned as in C."""
    try:
        return hints.element_type(element, None, ()).dtype
    except hints.BadAnnotation as error:
        raise TypeError(f"{error}; {error.remedy}") from None


def local(element: type[_T], size: int) -> Array[_T]:
    """A zeroed array of constant size that lives as long as its task."""
    return cast(Array[_T], np.zeros(size, dtype(element)))


def alloc(element: type[_T], size: int) -> Array[_T]:
    """A zeroed array that lives until `free`, or until its submission ends."""
    return local(element, size)

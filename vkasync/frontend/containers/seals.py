"""Keeps a race on a list from leading outside it.

Items are read and written a word at a time, so a race can mix two of them. One array's address with another's length
would pass every index check. So an item that holds an address is followed by a *seal*, a hash of its words, which each
load checks. A mixture passes once in 2**32. Zeros have the seal 0, so a place that has been wiped needs none.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vkasync.frontend.context import Context
from vkasync.frontend.type_system.types import ArrayType, OpaqueType, ReferenceType, TupleType, ValueType
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op, Operand

_MULTIPLIER = 0x9E3779B1


def needs_seal(kind: ValueType) -> bool:
    if isinstance(kind, TupleType):
        return any(map(needs_seal, kind.items))
    return kind.is_set if isinstance(kind, ReferenceType) else isinstance(kind, ArrayType | OpaqueType)


def seal_of(cx: Context, words: Sequence[Operand]) -> Operand:
    seal: Operand = ir.u32(0)
    for word in words:
        seal = cx.op(Op.ADD, cx.op(Op.MUL, seal, _MULTIPLIER), word)
    return seal


def seals_of(rows: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The same on the host, as a column."""
    seals = np.zeros(len(rows), np.uint32)
    for column in rows.T:
        seals = seals * np.uint32(_MULTIPLIER) + column
    return seals[:, None]

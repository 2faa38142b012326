"""What channels, locks, events, groups and handles have in common: their methods, and their zero."""

from __future__ import annotations

from vkasync.frontend.branches import choose
from vkasync.frontend.context import Context
from vkasync.frontend.exceptions.faults import abort
from vkasync.frontend.retranslation import NeedsZeroChecks
from vkasync.frontend.type_system.types import ReferenceType, Static, ValueType, parts_of
from vkasync.frontend.type_system.values import Reference, Value, assemble, leaves
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Op
from vkasync.lang import sync


def zero_of(cx: Context, kind: ValueType) -> Value:
    """Arrays and sets are empty. Any other reference is to nothing, so the program must check each use."""
    zero = assemble(kind, map(ir.zero, parts_of(kind)))
    if not cx.unit.zero_references and any(
        isinstance(leaf, Reference) and not leaf.type.is_set for leaf in leaves(zero)
    ):
        raise NeedsZeroChecks
    return zero


def require_object(cx: Context, reference: Reference) -> None:
    if cx.unit.zero_references:
        message = f"this {reference.type} is the zero that va.select gives when a branch with no value wins"
        is_zero = cx.op(Op.EQ, reference.handle, 0)
        choose(cx, is_zero, lambda: abort(cx, ValueError, [Static(message)]), lambda: None)


def attribute_remedy(kind: ReferenceType) -> str:
    if kind.is_set:
        return "pick one of its members with an index"
    methods = f"its methods are {', '.join(name for name in dir(kind.cls) if not name.startswith('_'))}"
    return f"`await handle` gives the result; {methods}" if kind.cls is sync.Handle else methods

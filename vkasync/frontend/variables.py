"""Assigning and reading names, and what is known of them where paths meet. See `scope` for the invariants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from vkasync.frontend.coerce import coerce, mixing_remedy, snapshot
from vkasync.frontend.context import Context, NeedsAddress
from vkasync.frontend.scope import Binding, Flow, Scope
from vkasync.frontend.types import NONE, Static, ValueType, hinted, parts_of, settled, widest
from vkasync.frontend.values import (
    Array,
    Value,
    arrays_in,
    assemble,
    is_constant,
    leaves,
    map_leaves,
    operands_of,
    type_of,
    variables_for,
)
from vkasync.ir.fold import same
from vkasync.ir.nodes import Const, Operand, Stmt, Type
from vkasync.ir.size import Size

_Result = TypeVar("_Result")
#: Stands for a name that is an alias of different things on the paths that lead here.
DIVERGED = Binding(NONE, stored=False)


class Restart(Exception):
    """Something has been learnt about this scope's function that makes the present pass over it useless."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope


def settle(cx: Context, new_scope: Callable[[], Scope], build: Callable[[], _Result]) -> _Result:
    """Compiles a function's body, again and again until its variables' types stand."""
    created = len(cx.locals.created)
    while True:
        scope = new_scope()
        body: list[Stmt] = []
        del cx.locals.created[created:]
        try:
            with cx.inside(scope), cx.into(body):
                result = build()
        except Restart as restart:
            if restart.scope is not scope:
                raise
            continue
        if scope.widened:
            continue
        if not scope.provisional:
            if not cx.span.is_privileged:
                Size().add(body, cx.span)
            cx.out += body
            scope.finished = True
            return result
        scope.inference.final = True


def alias(cx: Context, name: str, value: Value) -> None:
    """Binds a name without storing it. The value's operands must not change while it is bound."""
    _check_nameable(cx, value)
    cx.scope.reached[name] = Binding(value, stored=False)


def bind_steady(cx: Context, name: str, value: Value) -> None:
    """Assigns a value whose operands will not change, as an alias where that will do."""
    (assign if _needs_storage(cx.scope, name) else alias)(cx, name, value)


def _needs_storage(scope: Scope, name: str) -> bool:
    return name in scope.declared or name in scope.inference.stored


def declare(cx: Context, name: str, kind: ValueType) -> None:
    scope = cx.scope
    known = scope.inference.types.get(name)
    kind = hinted(kind, known or kind)
    if name in scope.declared and known != kind:
        cx.refuse(f"`{name}` is already declared as {known}", "use another name")
    scope.declared.add(name)
    _set_type(scope, name, kind)


def assign(cx: Context, name: str, value: Value) -> None:
    scope = cx.scope
    if scope.names.bindings[name] == 1 and not _needs_storage(scope, name) and is_constant(value):
        alias(cx, name, value)
        return
    _check_nameable(cx, value)
    if name not in scope.declared:
        _widen(cx, name, type_of(value))
    elif not cx.span.is_privileged:
        _set_type(scope, name, hinted(scope.inference.types[name], type_of(value)))
    kind = _slot_type(scope, name)
    value = coerce(cx, value, kind, f"`{name}`")
    slot = scope.slots.setdefault(name, variables_for(kind, name))
    if len(slot) > 1 and any(part in slot for part in operands_of(value)):
        value = snapshot(cx, value)
    parts = operands_of(value)
    for variable, part in zip(slot, parts, strict=True):
        cx.assign(variable, part)
    kept = (part if isinstance(part, Const) else variable for variable, part in zip(slot, parts, strict=True))
    scope.reached[name] = Binding(with_storage_of([value], assemble(kind, kept)), stored=True)


def _check_nameable(cx: Context, value: Value) -> None:
    for leaf in leaves(value):
        if isinstance(leaf, Static) and getattr(leaf.obj, "single_use", False):
            cx.refuse(f"{leaf} cannot be kept for later", str(getattr(leaf.obj, "remedy", "")))


def _widen(cx: Context, name: str, given: ValueType) -> None:
    inference = cx.scope.inference
    known = inference.types.get(name, given)
    wider = widest(known, given, ints_to_float=False, floats=cx.float_type)
    if wider is None and inference.anchored and name not in inference.retried:
        # Its first type may have come from a name that then held only literals.
        inference.retried.add(name)
        inference.anchored.discard(name)
        inference.types = {each: inference.types[each] for each in inference.anchored}
        raise Restart(cx.scope)
    if wider is None:
        remedy = f"use another name, or {mixing_remedy(known, given)}"
        if settled(known) is Type.I32 and settled(given) in (Type.F32, Type.F64):
            remedy = "use another name; or start it as a float, with float(...); or keep it whole, with // or int(...)"
        cx.refuse(f"`{name}` is given both {known} and {given}, but a variable has one type", remedy)
    if wider != known and known != settled(known):
        inference.anchored.add(name)
    _set_type(cx.scope, name, wider)


def _set_type(scope: Scope, name: str, kind: ValueType) -> None:
    known = scope.inference.types.get(name, kind)
    if name in scope.slots and (settled(known) != settled(kind) if scope.inference.final else known != kind):
        scope.widened = True
        del scope.slots[name]
    scope.inference.types[name] = kind
    if len(parts_of(known)) != len(parts_of(kind)):  # its earlier values could not be merged with later ones
        raise Restart(scope)


def _slot_type(scope: Scope, name: str) -> ValueType:
    kind = scope.inference.types[name]
    if scope.inference.final:
        return settled(kind)
    scope.provisional |= settled(kind) != kind
    return kind


def _slot_value(scope: Scope, name: str, known: Sequence[Operand | None] = ()) -> Value:
    kind = _slot_type(scope, name)
    slot = scope.slots.setdefault(name, variables_for(kind, name))
    return assemble(kind, (part or variable for part, variable in zip(known or slot, slot, strict=True)))


def with_storage_of(sources: Sequence[Value], value: Value) -> Value:
    """Tells the arrays in `value`, which is one of `sources` at run time, where they may live."""
    groups = iter(zip(*map(arrays_in, sources), strict=True))

    def locate(leaf: Value) -> Value:
        if not isinstance(leaf, Array):
            return leaf
        arrays = next(groups)
        sites = frozenset().union(*(array.sites for array in arrays))
        if any(array.buffer is not arrays[0].buffer for array in arrays):
            raise NeedsAddress(sites)
        return replace(leaf, buffer=arrays[0].buffer, sites=sites)

    return map_leaves(value, locate)


def merge(scope: Scope, flows: Iterable[Flow | None]) -> Flow | None:
    """What holds after any of these paths."""
    reached = [flow for flow in flows if flow is not None]
    if not reached:
        return None
    merged: Flow = {}
    for name, first in reached[0].items():
        bindings = [flow[name] for flow in reached if name in flow]
        if len(bindings) < len(reached):
            continue
        if all(binding is first for binding in bindings):
            merged[name] = first
        elif all(binding.stored for binding in bindings):
            values = [binding.value for binding in bindings]
            agreed = _agreed_parts(values, _slot_type(scope, name))
            merged[name] = Binding(with_storage_of(values, _slot_value(scope, name, agreed)), stored=True)
        elif all(binding is not DIVERGED and _same_alias(binding, first) for binding in bindings):
            merged[name] = first
        else:
            merged[name] = DIVERGED
    return merged


def _same_alias(a: Binding, b: Binding) -> bool:
    return a == b and repr(a.value) == repr(b.value)  # the second tells 1 from 1.0, and 0.0 from -0.0


def _agreed_parts(values: Sequence[Value], kind: ValueType) -> list[Operand | None]:
    columns = zip(parts_of(kind), *map(operands_of, values), strict=True)
    return [
        first if first.type is part and all(same(first, other) for other in others) else None
        for part, first, *others in columns
    ]


def enter_loop(cx: Context, assigned: Iterable[str]) -> Flow:
    """Forgets what the loop may change, and gives the flow at its head."""
    scope = cx.scope
    in_heap = cx.heap_sites()

    def from_any_round(leaf: Value) -> Value:
        if not isinstance(leaf, Array) or leaf.buffer is not None:
            return leaf
        return replace(leaf, sites=leaf.sites | {site for site in in_heap if site.element == leaf.element})

    for name in dict.fromkeys(assigned):
        binding = scope.reached.pop(name, None)
        if binding is not None and binding.stored:
            value = with_storage_of([binding.value], _slot_value(scope, name))
            scope.reached[name] = Binding(map_leaves(value, from_any_round), stored=True)
        elif binding is not None:
            scope.reached[name] = DIVERGED
    return dict(scope.reached)


def close_loop(cx: Context, head: Flow, created_before: int) -> None:
    """Checks what the present flow carries back to the loop's head."""
    fresh = set(cx.locals.created[created_before:])
    for name, before in head.items():
        after = cx.scope.reached.get(name, before)
        if after is before or before is DIVERGED:
            continue
        if not after.stored:
            cx.scope.inference.stored.add(name)
            raise Restart(cx.scope)
        with_storage_of([before.value, after.value], before.value)
        if any(array.sites & fresh for array in arrays_in(after.value)):
            cx.refuse(
                f"`{name}` carries a va.local array into the next round of the loop that creates it",
                "create the arrays before the loop, and swap or refill them inside it",
            )

"""Assigning and reading names, and what is known of them where paths meet. See `scope` for the invariants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from vkasync.frontend import rebinding
from vkasync.frontend.coerce import coerce, may_drop_sign, mixing_remedy, snapshot, wide_enough
from vkasync.frontend.context import Context, NeedsAddress
from vkasync.frontend.optionals import contents_of, is_optional, is_present
from vkasync.frontend.scope import KNOWN, Binding, Flow, Origin, Scope, is_read_once, not_none
from vkasync.frontend.type_system.container_types import containers_in
from vkasync.frontend.type_system.types import (
    NONE,
    Static,
    TupleType,
    ValueType,
    as_number,
    hinted,
    optional_of,
    parts_of,
    settled,
    widest,
)
from vkasync.frontend.type_system.values import (
    Array,
    Literal,
    Scalar,
    Tile,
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
from vkasync.ir.nodes import TRUE, Const, Operand, Stmt, Type
from vkasync.lang.privilege import is_own_function

_Result = TypeVar("_Result")
#: Stands for a name that is an alias of different things on the paths that lead here.
DIVERGED = Binding(NONE, stored=False)


_DEEPEST_TUPLE = 12  # that a variable is widened to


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
            cx.out += body
            scope.finished = True
            return result
        scope.inference.final = True


def alias(cx: Context, name: str, value: Value) -> None:
    """Binds a name without storing it. The value's operands must not change while it is bound."""
    _check_nameable(cx, name, value)
    if isinstance(value, Tile):  # a factor or a product may be rebuilt by its use, so it can have only one
        value = Tile(value.type, value.parts)
    cx.scope.reached[name] = Binding(value, stored=False)
    cx.scope.reached.pop(not_none(name), None)


def read(cx: Context, owner: Scope, name: str) -> Value:
    """The value of a variable of the present scope, or of one around it."""
    binding = (owner.flow or {}).get(name)
    is_news = binding is DIVERGED or bool(
        binding and binding.origin and rebinding.note_read(owner.inference, binding.origin)
    )
    if binding is None or (is_news and owner.finished):
        remedy = "give it a value on every path, before the `if` or loop"
        if name in owner.names.walrus or name in cx.scope.names.walrus:
            remedy += "; a comprehension's `:=` cannot change an outer name, so write that as a loop"
        cx.refuse(f"`{name}` may be unassigned here", remedy)
    if binding is DIVERGED:
        owner.inference.stored.add(name)
    if is_news:
        raise Restart(owner)
    value = snapshot(cx, binding.value) if name in owner.names.walrus else binding.value
    if not is_optional(value):
        return value
    if isinstance(flag := operands_of(value)[0], Const):
        return contents_of(value) if flag.value else NONE
    return contents_of(value) if _is_narrowed(cx.scope, owner, name) else value


def _is_narrowed(scope: Scope, owner: Scope, name: str) -> bool:
    if not_none(name) in (scope.flow or {}):
        return True
    return scope is not owner and scope.parent is not None and _is_narrowed(scope.parent, owner, name)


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
    is_split = name in scope.inference.split and name not in scope.declared
    is_alias = scope.names.bindings[name] == 1 or (is_split and isinstance(value, Static))
    if is_alias and not _needs_storage(scope, name) and is_constant(value):
        alias(cx, name, value)
        return
    _check_nameable(cx, name, value)
    origin = rebinding.new_origin(cx, name) if is_split else None
    key, given = scope.inference.group_of(origin.key) if origin else name, value
    if name not in scope.declared:
        _widen(cx, name, key, optional_of(NONE) if value == NONE else type_of(value))
        is_long = (wide := wide_enough(value)) is not value and not cx.span.is_privileged
        if is_long and _slot_type(scope, key) is Type.I32:
            _widen(cx, name, key, type_of(wide))
    elif not cx.span.is_privileged:
        _set_type(scope, name, hinted(scope.inference.types[name], type_of(value)))
    kind = _slot_type(scope, key)
    value = coerce(cx, value, kind, f"`{name}`", is_inferred=name not in scope.declared)
    # An integer that shares a float's variable stays an integer until its path meets the float's.
    stays = is_split and isinstance(given, Scalar | Literal) and _is_float(value) and not _is_float(given)
    whole = snapshot(cx, given) if stays else None
    slot = scope.slots.get(key) or scope.slots.setdefault(key, variables_for(kind, name))
    if len(slot) > 1 and any(part in slot for part in operands_of(value)):
        value = snapshot(cx, value)
    parts = operands_of(value)
    for variable, part in zip(slot, parts, strict=True):
        cx.assign(variable, part)
    kept = (part if isinstance(part, Const) else variable for variable, part in zip(slot, parts, strict=True))
    scope.reached[name] = Binding(whole or with_storage_of([value], assemble(kind, kept)), True, origin)
    if is_optional(value) and is_present(value) == TRUE:
        scope.reached[not_none(name)] = KNOWN
    else:
        scope.reached.pop(not_none(name), None)


def _is_float(value: Value) -> bool:
    return as_number(settled(type_of(value))) in (Type.F32, Type.F64)


def _check_nameable(cx: Context, name: str, value: Value) -> None:
    for leaf in () if isinstance(value, Scalar) else leaves(value):
        if isinstance(leaf, Static) and getattr(leaf.obj, "single_use", False):
            is_own = is_own_function(cx.scope.function)
            if getattr(leaf.obj, "may_be_named", False) and (is_own or is_read_once(cx.scope.node, name)):
                continue
            # Our own functions call a method, as in `key=d.get`, before its owner can change.
            if is_own and hasattr(leaf.obj, "invoke"):
                continue
            cx.refuse(f"{leaf} cannot be kept for later", str(getattr(leaf.obj, "remedy", "")))


def _widen(cx: Context, name: str, key: str, given: ValueType) -> None:
    inference = cx.scope.inference
    known, is_split = inference.types.get(key, given), name in inference.split
    if known is given and isinstance(known, Type):
        inference.types[key] = known
        return
    if not is_split and _has_other_containers(known, given) and cx.scope.names.bindings[name] > 1:
        # Containers that share a variable share a type for good, so only those that a read can confuse do.
        inference.split.add(name)
        raise Restart(cx.scope)
    unsigned = is_split and may_drop_sign(cx)
    wider = widest(known, given, ints_to_float=is_split, floats=cx.float_type, unsigned=unsigned)
    if wider is None and inference.anchored and key not in inference.retried:
        # Its first type may have come from a name that then held only literals.
        inference.retried.add(key)
        inference.anchored.discard(key)
        inference.types = {each: kind for each, kind in inference.types.items() if each in inference.anchored}
        raise Restart(cx.scope)
    if wider is None and not is_split:
        inference.split.add(name)
        raise Restart(cx.scope)
    if wider is None:
        cx.refuse(
            f"`{name}` is given both {known} and {given}, and code that reads it may find either",
            mixing_remedy(known, given),
        )
    if wider != known and _depth(wider) > _DEEPEST_TUPLE:
        cx.refuse(
            f"`{name}` holds tuples that nest without end",
            "keep the nodes in one list, and link them by index",
        )
    if wider != known and known != settled(known):
        inference.anchored.add(key)
    _set_type(cx.scope, key, wider)


def _depth(kind: ValueType) -> int:
    return 1 + max(map(_depth, kind.items), default=0) if isinstance(kind, TupleType) else 0


def _has_other_containers(known: ValueType, given: ValueType) -> bool:
    pairs = zip(containers_in(known), containers_in(given), strict=False)
    return any(mine.cells[0] is not theirs.cells[0] for mine, theirs in pairs)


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


def _slot_value(scope: Scope, name: str, key: str, known: Sequence[Operand | None] = ()) -> Value:
    kind = _slot_type(scope, key)
    slot = scope.slots.setdefault(key, variables_for(kind, name))
    return assemble(kind, (part or variable for part, variable in zip(known or slot, slot, strict=True)))


def _meeting(scope: Scope, name: str, bindings: Sequence[Binding]) -> tuple[str | None, Origin | None]:
    """Where stored values meet: the key of the one variable that holds them all, if there is one, and their origin."""
    if not any(binding.origin for binding in bindings):
        return name, None
    origin = Origin(earlier=[rebinding.origin_of(name, binding) for binding in bindings])
    key, *others = rebinding.variables_of(scope.inference, origin)
    return None if others else key, origin


def with_storage_of(sources: Sequence[Value], value: Value) -> Value:
    """Tells the arrays in `value`, which is one of `sources` at run time, where they may live."""
    if isinstance(value, Scalar):
        return value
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
    merged = dict(reached[0])
    differing = {
        name for flow in reached[1:] for name, first in merged.items() if flow.get(name) is not first
    }
    for name in filter(differing.__contains__, reached[0]):
        bindings, first = [flow[name] for flow in reached if name in flow], merged[name]
        if len(bindings) < len(reached):
            del merged[name]
        elif all(binding.stored for binding in bindings):
            values, (key, origin) = [binding.value for binding in bindings], _meeting(scope, name, bindings)
            value: Value = NONE  # a read of several variables joins them, and starts again
            if key is not None:
                agreed = _agreed_parts(values, _slot_type(scope, key))
                value = with_storage_of(values, _slot_value(scope, name, key, agreed))
            merged[name] = Binding(value, True, origin)
        elif not all(binding is not DIVERGED and _same_alias(binding, first) for binding in bindings):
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
        scope.reached.pop(not_none(name), None)
        if binding is not None and binding.stored:
            key, origin = _meeting(scope, name, [binding])
            value = NONE if key is None else with_storage_of([binding.value], _slot_value(scope, name, key))
            scope.reached[name] = Binding(map_leaves(value, from_any_round), True, origin)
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
        if before.origin:
            before.origin.earlier.append(rebinding.origin_of(name, after))
            if before.origin.is_read and rebinding.note_read(cx.scope.inference, before.origin):
                raise Restart(cx.scope)
            if len(rebinding.variables_of(cx.scope.inference, before.origin)) > 1:
                continue
        if any(array.sites & fresh for array in arrays_in(after.value)):
            cx.refuse(
                f"`{name}` carries a va.local array into the next round of the loop that creates it",
                "create the arrays before the loop, and swap or refill them inside it",
            )

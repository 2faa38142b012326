"""Names that are bound to values of several types.

A name has one type for its whole function if one will do. Otherwise it is *split*: each assignment to it is a variable
of its own, and those that one read can see are joined. Only the assignments of one such group need share a type.
"""

from __future__ import annotations

from collections.abc import Iterable

from vkasync.frontend.context import Context
from vkasync.frontend.scope import Binding, Inference, Origin


def new_origin(cx: Context, name: str) -> Origin:
    """For the assignment at the present place. Its key is the same in each pass over the function."""
    place = f"{name} at {cx.span.line}:{cx.span.columns[0]} in {cx.unrolled}"
    cx.scope.assignments[place] += 1
    return Origin(f"{place}, {cx.scope.assignments[place]}")


def origin_of(name: str, binding: Binding) -> Origin:
    return binding.origin or Origin(name)


def _all_before(origin: Origin) -> Iterable[Origin]:
    found, pending = {origin: None}, [origin]
    while pending:
        fresh = dict.fromkeys(each for each in pending.pop().earlier if each not in found)
        found |= fresh
        pending += fresh
    return found


def variables_of(inference: Inference, origin: Origin) -> list[str]:
    """The keys of the variables that may hold the value."""
    return sorted({inference.group_of(each.key) for each in _all_before(origin) if each.key})


def note_read(inference: Inference, origin: Origin) -> bool:
    """Joins the variables that the read can see. Says whether that was news, which calls for another pass."""
    for each in _all_before(origin):
        each.is_read = True
    first, *others = keys = variables_of(inference, origin)
    for key in keys if others else ():
        inference.types.pop(key, None)
    inference.joined.update(dict.fromkeys(others, first))
    return bool(others)

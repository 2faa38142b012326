"""Signed arithmetic that has not been computed yet.

Python's integers have no limit, so `(lo + hi) // 2` is right even where the sum does not fit. An operator on signed
integers therefore only builds a `Term`. What takes the term decides how much of its value is needed, and `exact`
computes that much. A term lasts no longer than its expression: `Context.evaluate` makes a number of it, unless
the caller is `deferring`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from vkasync.ir.nodes import Operand, Type
from vkasync.lang.scalars import limits

Bounds = tuple[int, int]
#: The low bits of these results depend only on the low bits of the first argument, and of the second unless it counts.
MODULAR = frozenset({"+", "-", "*", "&", "|", "^", "<<", "**", "int"})
_MOST_BITS = {Type.I32: 128, Type.I64: 192}  # that are worth computing exactly


@dataclass(frozen=True, eq=False)
class Term:
    """`op` is an operator of Python's, or one of `abs`, `min`, `max` and `int`."""

    op: str
    args: tuple[Part, ...]
    kind: Type  # I32 or I64: the least type of the result
    bounds: Bounds | None  # None if it can be too large to compute exactly
    size: int  # in operations
    element: Type | None = None  # see `values.Scalar`
    described = "an integer"

    @cached_property
    def shape(self) -> str:
        """Equal for terms that differ only in their variables."""
        shown = (repr(arg) if isinstance(arg, Term | int) else str(arg.type) for arg in self.args)
        return f"{self.op}{self.kind}({', '.join(shown)})"

    def __repr__(self) -> str:
        return self.shape

    @cached_property
    def operand_count(self) -> int:
        return sum(not isinstance(arg, Term | int) for step in self.walk() for arg in step.args)

    def with_operands(self, change: Callable[[Operand], Operand]) -> Term:
        def changed(arg: Part) -> Part:
            return (
                arg
                if isinstance(arg, int)
                else arg.with_operands(change)
                if isinstance(arg, Term)
                else change(arg)
            )

        return replace(self, args=tuple(map(changed, self.args)))

    def walk(self) -> Iterator[Term]:
        yield self
        for arg in self.args:
            if isinstance(arg, Term):
                yield from arg.walk()


Part = Term | Operand | int


def bounds_of(part: Part) -> Bounds | None:
    if isinstance(part, int):
        return part, part
    return part.bounds if isinstance(part, Term) else limits(part.type)


def kind_of(part: Part) -> Type:
    if isinstance(part, Term):
        return part.kind
    return Type.I32 if isinstance(part, int) or part.type is Type.I32 else Type.I64


def within(bounds: Bounds | None, kind: Type) -> bool:
    least, most = limits(kind)
    return bounds is not None and least <= bounds[0] and bounds[1] <= most


def bit_length(bounds: Bounds) -> int:
    """Of the longest number within them, without its sign."""
    return max(bounds[1], ~bounds[0], 0).bit_length()


def term(op: str, *args: Part, kind: Type | None = None) -> Term:
    """The count of a shift or a power takes no part in the type."""
    values = args[:1] if op in ("<<", ">>", "**") else args
    kind = kind or max(map(kind_of, values), key=lambda each: each.bits)
    bounds = result_bounds(op, *map(bounds_of, args))
    if op == "*" and args[0] is args[1] and bounds is not None:
        bounds = 0, bounds[1]
    if op == "&" and None in map(bounds_of, args) and not within(bounds, kind):
        # The mask keeps more bits than the type has, of something that is known only in as many as that.
        kind, bounds = (Type.I64, bounds) if within(bounds, Type.I64) else (kind, None)
    if bounds is not None and bit_length(bounds) >= _MOST_BITS[kind]:
        bounds = None
    return Term(op, args, kind, bounds, 1 + sum(arg.size for arg in args if isinstance(arg, Term)))


def result_bounds(op: str, a: Bounds | None, b: Bounds | None = (0, 0)) -> Bounds | None:
    if op == "&" and (masks := [each[1] for each in (a, b) if each is not None and each[0] >= 0]):
        return 0, min(masks)
    if a is None or b is None or op == "**" or (op == "<<" and (b[0] != b[1] or b[1] > _MOST_BITS[Type.I64])):
        return None
    if op in ("&", "|", "^"):
        top = 1 << max(bit_length(a), bit_length(b))
        return -top if min(a[0], b[0]) < 0 else 0, top - 1
    if op == "abs":
        return max(a[0], -a[1], 0), max(a[1], -a[0])
    if op == "//" and b[0] <= 0 <= b[1]:
        b = -1 if b[0] < 0 else 1, 1  # these give the largest quotients
        a = min(a[0], 0), max(a[1], 0)
    corners = [_CORNERS[op](x, y) for x in a for y in b]
    return min(corners), max(corners)


_CORNERS: dict[str, Callable[[int, int], int]] = {
    "+": int.__add__,
    "-": int.__sub__,
    "*": int.__mul__,
    "//": int.__floordiv__,
    "<<": int.__lshift__,
    ">>": int.__rshift__,
    "min": min,
    "max": max,
    "int": lambda x, _: x,
}

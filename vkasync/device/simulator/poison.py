"""The value of a variable or of memory that was never written.

Poison may be moved: copied, loaded, stored, bitcast, split and packed, shuffled, left unselected, and turned
between word and bool (NE with a constant zero, SELECT between two constants). MAY_DIFFER takes it too. Every
other use fails through Python's own operators, so generated code pays nothing to check for it.
"""

from __future__ import annotations

from typing import NoReturn

from vkasync.device.simulator.faults import Fault


class Poison:
    """`known` masks the `bits` that were written, so that they survive a copy in wider words."""

    __slots__ = ("bits", "known", "origin")

    def __init__(self, origin: str, bits: int = 0, known: int = 0) -> None:
        self.origin = origin
        self.bits = bits
        self.known = known

    def __repr__(self) -> str:
        return f"Poison({self.bits:#x}, known={self.known:#x})"

    def fail(self, *_: object) -> NoReturn:
        raise Fault(f"use of an undefined value, which comes from {self.origin}")

    def converted(self) -> Poison:
        """What is left after a change of representation: no bit is known."""
        return Poison(self.origin) if self.known else self

    def field(self, shift: int, mask: int) -> int | Poison:
        bits, known = self.bits >> shift & mask, self.known >> shift & mask
        return bits if known == mask else Poison(self.origin, bits, known)

    def __ne__(self, other: object) -> Poison:  # type: ignore[override]
        # Generated code spells only the test against a constant zero with `!=`.
        return self.converted()

    __bool__ = __index__ = __int__ = __float__ = __hash__ = fail
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = __invert__ = fail
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = fail
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = fail
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = fail

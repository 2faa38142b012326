"""Computes what is needed of a `Term`: its low word, whether it fits, or all its words.

Invariants:
- The low word is right modulo 2**bits, whatever has overflowed on the way.
- Where `may_not_fit` is false, the low word is the value.
- Nothing here can fail. Counts and divisors were checked when the term was made.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from vkasync.frontend.context import Context
from vkasync.frontend.library import integers
from vkasync.frontend.numeric.multiword import Multiword, Words
from vkasync.frontend.overflow import is_outside, shortcut
from vkasync.frontend.type_system.terms import (
    MODULAR,
    Bounds,
    Part,
    Term,
    bit_length,
    bounds_of,
    result_bounds,
    within,
)
from vkasync.frontend.type_system.values import Scalar, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Const, Op, Operand, Type, Var
from vkasync.lang.scalars import limits

_PLAIN = {"+": Op.ADD, "-": Op.SUB, "*": Op.MUL, "&": Op.AND, "|": Op.OR, "^": Op.XOR}
_TESTS = {"+": Op.ADD_OVERFLOWS, "-": Op.SUB_OVERFLOWS, "*": Op.MUL_OVERFLOWS}


class Evaluation:
    """In words of the signed type `kind`."""

    def __init__(self, cx: Context, kind: Type) -> None:
        self.cx, self.kind, self.multiword = cx, kind, Multiword(cx, kind)
        self._steps: dict[Term, tuple[Operand, Operand]] = {}  # its low word, and whether it overflowed
        self._words: dict[Term, Words] = {}  # of those that are not modular

    def low(self, part: Part) -> Operand:
        if isinstance(part, int):
            return constant(self.kind, part)
        return self._step(part)[0] if isinstance(part, Term) else self.cx.convert(part, self.kind)

    def fits(self, part: Part) -> bool:
        return within(bounds_of(part), self.kind)

    def may_not_fit(self, *parts: Part) -> Operand:
        """A cheap test, which holds if any step on the way has overflowed."""
        none: Operand = ir.FALSE
        return functools.reduce(functools.partial(self.cx.op, Op.OR), map(self._may_not_fit, parts), none)

    def _may_not_fit(self, part: Part) -> Operand:
        cx = self.cx
        if self.fits(part) or isinstance(part, int):
            return ir.FALSE if self.fits(part) else ir.TRUE
        if not isinstance(part, Term):
            return is_outside(cx, part, limits(self.kind))
        if part.op == "&":  # a side that fits and is not negative masks the other
            flags = [self._may_not_fit(arg) for arg in part.args]
            lets_through = [
                cx.op(Op.OR, flag, cx.op(Op.LT, self.low(arg), 0))
                for flag, arg in zip(flags, part.args, strict=True)
            ]
            return cx.op(
                Op.OR, cx.op(Op.AND, flags[0], lets_through[1]), cx.op(Op.AND, flags[1], lets_through[0])
            )
        inner = self.may_not_fit(*_values(part)) if part.op in MODULAR else ir.FALSE
        return cx.op(Op.OR, inner, self._step(part)[1])

    def overflowed(self, part: Term) -> Operand:
        """As `may_not_fit`, but exact for the sums and differences in which terms may well cancel."""
        count, bounds = 2, part.bounds
        # Beyond this, a value that does not fit could have the two low words of one that does.
        reach = (1 << count * self.kind.bits) + limits(self.kind)[0]
        if self.fits(part) or bounds is None or max(bounds[1], -bounds[0]) >= reach or not _may_cancel(part):
            return self.may_not_fit(part)
        own = self._step(part)[1]
        return self._shortcut(
            part.args, lambda: [self.multiword.exceeds_a_word(self.words(part, count))], lambda: [own]
        )[0]

    def _shortcut(
        self,
        parts: Sequence[Part],
        exact: Callable[[], Sequence[Operand]],
        quick: Callable[[], Sequence[Operand]],
        *,
        is_costly: bool = False,
    ) -> Sequence[Operand]:
        """`quick` may assume that the parts fit."""
        for part in parts:
            self.low(part)  # now, because what one branch computes is lost to the other
        return shortcut(self.cx, self.may_not_fit(*parts), exact, quick, is_costly=is_costly)

    def _step(self, term: Term) -> tuple[Operand, Operand]:
        if term not in self._steps:
            self._steps[term] = self._modular(term) if term.op in MODULAR else self._whole(term)
        return self._steps[term]

    def _call(self, function: object, *args: Operand) -> list[Operand]:
        return operands_of(self.cx.call(function, *map(Scalar, args)))

    def _can_overflow(self, term: Term) -> bool:
        """If its arguments fit."""
        least, most = limits(self.kind)
        known = [bounds_of(arg) or (least, most) for arg in term.args]
        clipped = [(max(low, least), min(high, most)) if low < high else (low, high) for low, high in known]
        return not (self.fits(term) or within(result_bounds(term.op, *clipped), self.kind))

    def _modular(self, term: Term) -> tuple[Operand, Operand]:
        cx, first, last = self.cx, self.low(term.args[0]), term.args[-1]
        if term.op == "int":
            return first, ir.FALSE
        if term.op == "-" and term.args[0] == -1:
            return cx.op(Op.NOT, self.low(last)), ir.FALSE
        if term.op in _PLAIN:
            second = self.low(last)
            can_overflow = term.op in _TESTS and self._can_overflow(term)
            result = cx.op(_PLAIN[term.op], first, second)
            return result, cx.op(_TESTS[term.op], first, second) if can_overflow else ir.FALSE
        assert not isinstance(last, Term)
        if term.op == "<<" and isinstance(last, int) and last < self.kind.bits - 1:
            flag = cx.op(Op.MUL_OVERFLOWS, first, 1 << last) if self._can_overflow(term) else ir.FALSE
            return cx.op(Op.SHL, first, last), flag
        count = ir.u32(last) if isinstance(last, int) else last
        result, flag = self._call(integers.power if term.op == "**" else integers.shifted_left, first, count)
        if term.op == "<<" and isinstance(first, Const) and first.value:  # a test that intervals can decide
            room = self.kind.bits - 1 - bit_length((int(first.value), int(first.value)))
            flag = cx.op(Op.LT, Const(count.type, room), count)
        return result, flag

    def _whole(self, term: Term) -> tuple[Operand, Operand]:
        """A step that needs all of its arguments' words."""
        multiword, count, first = self.multiword, self.length(term), term.args[0]
        if term.op == ">>" and term.args[1] == 1 and not self.fits(first) and (pair := self._summands(first)):
            self._words[term] = multiword.of(mean := self._mean(*pair), count)
            return mean, ir.FALSE

        def exact() -> Words:
            words = self._exactly(term, count)
            return [multiword.exceeds_a_word(words), *words]

        def quick() -> Words:
            result, flag = self._within_a_word(term)
            # What overflows here is always 2**(bits - 1), which is right as an unsigned word.
            above = (
                self.cx.select(flag, ir.zero(multiword.word), multiword.sign([result])) if count > 1 else None
            )
            return [flag, *multiword.of(result, 1), *([above] * (count - 1) if above else [])]

        is_costly = term.op == "//" and self._digits(first) > 1
        flag, *self._words[term] = self._shortcut(_values(term), exact, quick, is_costly=is_costly)
        return self.cx.convert(self._words[term][0], self.kind), flag

    def _summands(self, part: Part) -> list[Operand]:
        is_sum = isinstance(part, Term) and part.op == "+" and all(map(self.fits, part.args))
        return [*map(self.low, part.args)] if is_sum and isinstance(part, Term) else []

    def _mean(self, a: Operand, b: Operand) -> Operand:
        cx = self.cx
        return cx.op(Op.ADD, cx.op(Op.AND, a, b), cx.op(Op.SHR, cx.op(Op.XOR, a, b), 1))

    def _within_a_word(self, term: Term) -> tuple[Operand, Operand]:
        cx, first, last = self.cx, self.low(term.args[0]), term.args[-1]
        if term.op == ">>":
            assert isinstance(last, int)
            return cx.op(Op.SHR, first, min(last, self.kind.bits - 1)), ir.FALSE
        if term.op in ("min", "max"):
            return cx.op(Op.MIN if term.op == "min" else Op.MAX, first, self.low(last)), ir.FALSE
        flag = cx.op(Op.SUB_OVERFLOWS, ir.zero(self.kind), first) if self._can_overflow(term) else ir.FALSE
        if term.op == "abs":
            return cx.op(Op.MAX, first, cx.op(Op.NEG, first)), flag
        divisor = self.low(last)
        (quotient,) = self._call(integers.floor_quotient, first, divisor)
        return quotient, cx.op(Op.AND, flag, cx.op(Op.EQ, divisor, -1))

    def _exactly(self, term: Term, count: int) -> Words:
        multiword, first, last = self.multiword, term.args[0], term.args[-1]
        if term.op == ">>":
            assert isinstance(last, int)
            return multiword.shift_right(self.words(first, self.length(first)), last, count)
        if term.op == "//":
            return self._divided(first, self.low(last), count)[0]
        length = max(count, self.length(*term.args))
        if term.op == "abs":
            return multiword.magnitude(self.words(first, length))[:count]
        a, b = self.words(first, length), self.words(last, length)
        takes_first = multiword.is_below(a, b) if term.op == "min" else multiword.is_below(b, a)
        return [self.cx.select(takes_first, x, y) for x, y in zip(a[:count], b, strict=False)]

    def length(self, *parts: Part) -> int:
        """How many words hold any of them."""
        return max(bit_length(_bounds(part)) for part in parts) // self.kind.bits + 1

    def _digits(self, part: Part) -> int:
        """How many words it has without its sign."""
        return max(-(-bit_length(_bounds(part)) // self.kind.bits), 1)

    def _divided(self, part: Part, divisor: Operand, count: int) -> tuple[Words, Operand]:
        return self.multiword.divide(self.words(part, self.length(part)), self._digits(part), divisor, count)

    def words(self, part: Part, count: int) -> Words:
        """The lowest words of its value. It must have bounds."""
        multiword = self.multiword
        if not isinstance(part, Term):
            return multiword.of(part, count)
        if count == 1 or self.fits(part):
            return multiword.of(self.low(part), count)
        if part.op not in MODULAR:
            return multiword.resized(self._words[part], count)
        if count > self.length(part):
            return multiword.resized(self.words(part, self.length(part)), count)
        if part.op == "*" and all(map(self.fits, part.args)):
            return multiword.whole_product(*map(self.low, part.args))
        a, last = self.words(part.args[0], count), part.args[-1]
        if part.op == "int":
            return a
        if part.op == "<<":
            assert isinstance(last, int)
            zeros = -(-last // self.kind.bits)
            return multiword.shift_right(multiword.of(0, zeros) + a, zeros * self.kind.bits - last, count)
        b = self.words(last, count)
        if part.op in ("+", "-"):
            return multiword.add(a, b, subtract=part.op == "-")
        if part.op == "*":
            return multiword.multiply(a, b)
        return [self.cx.op(_PLAIN[part.op], x, y) for x, y in zip(a, b, strict=True)]

    def remainder(self, part: Part, divisor: Operand) -> Operand:
        return self._shortcut(
            [part],
            lambda: [self._divided(part, divisor, 1)[1]],
            lambda: self._call(integers.floor_remainder, self.low(part), divisor),
            is_costly=self._digits(part) > 1,
        )[0]

    def to_float(self, part: Part, kind: Type) -> Operand:
        return self._shortcut(
            [part],
            lambda: [self.multiword.to_float(self.words(part, self.length(part)), kind)],
            lambda: [self.cx.convert(self.low(part), kind)],
        )[0]

    def compare(self, op: Op, a: Part, b: Part) -> Operand:
        cx, multiword = self.cx, self.multiword
        for one, other in ((a, b), (b, a)):
            if self.fits(other) and (side := self._only_side(one)):
                # As in `i + 1 < n`: overflow decides it, and the passes still see the plain comparison.
                plain, flag = cx.op(op, self.low(a), self.low(b)), self.may_not_fit(one)
                if op is Op.NE or (op is not Op.EQ and (side < 0) == (one is a)):
                    return cx.op(Op.OR, plain, flag)
                return cx.op(Op.AND, plain, cx.op(Op.NOT, flag))
            if (
                self.fits(other)
                and not self.fits(one)
                and op in (Op.LT, Op.LE)
                and (pair := self._summands(one))
            ):
                # As in `i + j < n`: a sum that overflows has the sign of either summand.
                plain, flag = cx.op(op, self.low(a), self.low(b)), self.may_not_fit(one)
                is_negative = cx.op(Op.LT, pair[1], 0)
                holds = is_negative if one is a else cx.op(Op.NOT, is_negative)
                return cx.op(Op.OR, cx.op(Op.AND, plain, cx.op(Op.NOT, flag)), cx.op(Op.AND, flag, holds))

        def exact() -> Words:
            x, y = (self.words(part, self.length(a, b)) for part in (a, b))
            if op in (Op.EQ, Op.NE):
                holds = multiword.is_equal(x, y)
            else:
                holds = multiword.is_below(x, y) if op is Op.LT else multiword.is_below(y, x)
            return [holds if op in (Op.EQ, Op.LT) else cx.op(Op.NOT, holds)]

        return self._shortcut([a, b], exact, lambda: [cx.op(op, self.low(a), self.low(b))])[0]

    def _only_side(self, part: Part) -> int:
        """For a single step: 1 if it can only be too large, -1 if only too small, and else 0."""
        if is_power(part):
            return 1
        if isinstance(part, Term) and not all(map(self.fits, _values(part))):
            return 0
        (low, high), (least, most) = _bounds(part), limits(self.kind)
        return (high > most) - (low < least)


def is_power(part: Part) -> bool:
    """Whether it is like `1 << n`, `10**n` or `x & 1 << n`: never negative, and `may_not_fit` is exact for it."""
    match part:
        case Term("<<" | "**", (int(base), Var() | Const())):
            return 0 < base <= limits(Type.I32)[1]
        case Term("&", (Var() as x, Term("<<", (1, _)) as bit)):
            return x.type.is_signed and is_power(bit)
    return False


def _values(term: Term) -> tuple[Part, ...]:
    """Its arguments, without a count."""
    return term.args[:1] if term.op in ("<<", ">>", "**") else term.args


def _bounds(part: Part) -> Bounds:
    bounds = bounds_of(part)
    assert bounds is not None
    return bounds


def _may_cancel(term: Term) -> bool:
    """`i * n + j` is left out: it is in most inner loops, and its parts have one sign."""
    return term.op == "-" or (
        term.op == "+" and any(isinstance(arg, Term) and arg.op in ("+", "-") for arg in term.args)
    )

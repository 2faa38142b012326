"""Describes 32-bit integers as polynomials of other values, modulo 2**32, to find the distance between two."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vkasync.ir.nodes import Const, Op, Operand, Type

WORD = 1 << 32
_MOST_TERMS = 12
_MOST_FACTORS = 3
_Term = tuple[tuple[int, ...], int]  # the numbers of its factors, in order, and its coefficient


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[_Term, ...]

    @staticmethod
    def of(terms: Iterable[_Term]) -> Polynomial:
        sums: Counter[tuple[int, ...]] = Counter()
        for factors, coefficient in terms:
            sums[factors] += coefficient
        return Polynomial(tuple(sorted((factors, n % WORD) for factors, n in sums.items() if n % WORD)))

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of(self.terms + other.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * number(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of((tuple(sorted(a + b)), m * n) for a, m in self.terms for b, n in other.terms)

    @property
    def constant(self) -> int:
        """The term with no factors, as a signed 32-bit number."""
        return (dict(self.terms).get((), 0) + WORD // 2) % WORD - WORD // 2

    @property
    def variable_part(self) -> Polynomial:
        return Polynomial(tuple(term for term in self.terms if term[0]))


def number(value: int) -> Polynomial:
    return Polynomial.of([((), value)])


class Polynomials:
    """Finds the polynomials of variables that are assigned only once."""

    def __init__(self) -> None:
        self.factors: list[Operand] = []
        self._known: dict[Operand, Polynomial] = {}

    def of(self, value: Operand) -> Polynomial:
        if isinstance(value, Const):
            return number(int(value.value))
        if value not in self._known:
            self._known[value] = Polynomial((((len(self.factors),), 1),))
            self.factors.append(value)
        return self._known[value]

    def define(self, target: Operand, op: Op, args: Sequence[Operand]) -> None:
        if any(each.type not in (Type.I32, Type.U32) for each in (target, *args)):
            return
        match op, args:
            case Op.CONVERT | Op.BITCAST, [a]:
                found = self.of(a)
            case Op.NEG, [a]:
                found = self.of(a) * number(-1)
            case Op.ADD, [a, b]:
                found = self.of(a) + self.of(b)
            case Op.SUB, [a, b]:
                found = self.of(a) - self.of(b)
            case Op.MUL, [a, b]:
                found = self.of(a) * self.of(b)
            case Op.SHL, [a, Const(value=int(count))] if count < 32:
                found = self.of(a) * number(1 << count)
            case _:
                return
        if len(found.terms) <= _MOST_TERMS and all(
            len(factors) <= _MOST_FACTORS for factors, _ in found.terms
        ):
            self._known[target] = found

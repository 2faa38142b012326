"""Integers of several words, in two's complement with the low word first. Nothing here branches or can fail."""

from __future__ import annotations

import functools

from vkasync.frontend.context import Context
from vkasync.frontend.library import integers
from vkasync.frontend.type_system.values import Scalar, operands_of
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Const, Op, Operand, Type

Words = list[Operand]


class Multiword:
    """The words are unsigned, and as wide as `signed`."""

    def __init__(self, cx: Context, signed: Type) -> None:
        self.cx, self.signed, self.bits = cx, signed, signed.bits
        self.word = Type.U64 if signed is Type.I64 else Type.U32

    def sign(self, words: Words) -> Operand:
        """The word that would stand above them."""
        cx = self.cx
        return cx.convert(cx.op(Op.SHR, cx.convert(words[-1], self.signed), self.bits - 1), self.word)

    def resized(self, words: Words, count: int) -> Words:
        return words[:count] if count <= len(words) else words + [self.sign(words)] * (count - len(words))

    def of(self, value: Operand | int, count: int) -> Words:
        if isinstance(value, int):
            return [constant(self.word, value >> self.bits * index) for index in range(count)]
        words = (
            self.cx.to_words([value]) if value.type.bits > self.bits else [self.cx.convert(value, self.word)]
        )
        return self.resized(words if value.type.is_signed else [*words, ir.zero(self.word)], count)

    def exceeds_a_word(self, words: Words) -> Operand:
        sign = self.sign(words[:1])
        none: Operand = ir.FALSE
        tests = (self.cx.op(Op.NE, word, sign) for word in words[1:])
        return functools.reduce(functools.partial(self.cx.op, Op.OR), tests, none)

    def add(self, a: Words, b: Words, *, subtract: bool = False) -> Words:
        cx, op, result = self.cx, Op.SUB if subtract else Op.ADD, list[Operand]()
        carry: Operand = ir.zero(self.word)
        for x, y in zip(a, b, strict=True):
            partial = cx.op(op, x, y)
            result.append(cx.op(op, partial, carry))
            if len(result) < len(a):
                steps = [(x, partial), (partial, result[-1])]
                wraps = [
                    cx.op(Op.LT, *((old, new) if subtract else (new, old))) if new is not old else ir.FALSE
                    for old, new in steps
                ]
                carry = cx.convert(cx.op(Op.OR, *wraps), self.word)
        return result

    def whole_product(self, a: Operand, b: Operand) -> Words:
        """Of two signed words."""
        return [self.cx.convert(self.cx.op(op, a, b), self.word) for op in (Op.MUL, Op.MUL_HIGH)]

    def multiply(self, a: Words, b: Words) -> Words:
        cx, total = self.cx, self.of(0, len(a))
        for shift, factor in enumerate(b):
            for op, start in ((Op.MUL, shift), (Op.MUL_HIGH, shift + 1)):
                row = [cx.op(op, word, factor) for word in a[: len(a) - start]]
                total[start:] = self.add(total[start:], row)
        return total

    def shift_right(self, words: Words, by: int, count: int) -> Words:
        """Gives `count` words of the result."""
        cx, (skipped, bits) = self.cx, divmod(by, self.bits)
        words = self.resized(words, skipped + count + bool(bits))[skipped:]
        if not bits:
            return words
        return [
            cx.op(Op.OR, cx.op(Op.SHR, words[index], bits), cx.op(Op.SHL, words[index + 1], self.bits - bits))
            for index in range(count)
        ]

    def is_below(self, a: Words, b: Words) -> Operand:
        cx = self.cx
        below = cx.op(Op.LT, cx.convert(a[-1], self.signed), cx.convert(b[-1], self.signed))
        same: Operand = ir.TRUE
        for index in reversed(range(len(a) - 1)):
            same = cx.op(Op.AND, same, cx.op(Op.EQ, a[index + 1], b[index + 1]))
            below = cx.op(Op.OR, below, cx.op(Op.AND, same, cx.op(Op.LT, a[index], b[index])))
        return below

    def is_equal(self, a: Words, b: Words) -> Operand:
        tests = (self.cx.op(Op.EQ, x, y) for x, y in zip(a, b, strict=True))
        return functools.reduce(functools.partial(self.cx.op, Op.AND), tests)

    def flipped(self, words: Words, mask: Operand) -> Words:
        return [self.cx.op(Op.XOR, word, mask) for word in words]

    def magnitude(self, words: Words) -> Words:
        sign = self.sign(words)
        return self.add(self.flipped(words, sign), [sign] * len(words), subtract=True)

    def to_float(self, words: Words, kind: Type) -> Operand:
        cx, (*lower, top) = self.cx, self.magnitude(words)
        size = cx.convert(top, kind)
        for word in reversed(lower):
            size = cx.op(Op.ADD, cx.op(Op.MUL, size, 2.0**self.bits), cx.convert(word, kind))
        return cx.select(cx.op(Op.EQ, self.sign(words), 0), size, cx.op(Op.NEG, size))

    def divide(self, words: Words, length: int, divisor: Operand, count: int) -> tuple[Words, Operand]:
        """As `divmod`. The dividend has `length` words without its sign, and the quotient gets `count`."""
        cx, sign = self.cx, self.sign(words)
        size = cx.op(Op.MAX, cx.convert(cx.op(Op.MAX, divisor, cx.op(Op.NEG, divisor)), self.word), 1)
        # For a positive divisor and a negative `a`, `a // b` is `~(~a // b)`.
        *lower, top = self.flipped(words[:length], sign)
        quotient, rest = [cx.op(Op.DIV, top, size)], cx.op(Op.REM, top, size)
        for word in reversed(lower):
            digit, rest = operands_of(cx.call(integers.divide_two_words, *map(Scalar, (rest, word, size))))
            quotient.insert(0, digit)
        quotient = (self.flipped(quotient, sign) + [sign] * count)[:count]
        rest = cx.op(Op.ADD, cx.op(Op.XOR, rest, sign), cx.op(Op.AND, size, sign))
        if not (isinstance(divisor, Const) and divisor.value > 0):
            negative = self.sign([divisor])
            is_exact = cx.op(Op.EQ, rest, 0)
            minus_one = cx.select(is_exact, negative, ir.zero(self.word))
            quotient = self.add(self.flipped(quotient, negative), [minus_one] * count, subtract=True)
            rest = cx.select(is_exact, rest, cx.op(Op.SUB, rest, cx.op(Op.AND, size, negative)))
        return quotient, cx.convert(rest, self.signed)

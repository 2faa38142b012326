"""Comparisons. Those of numbers are exact, whatever their types."""

from __future__ import annotations

import ast
import math
from types import MethodType
from typing import Any, cast

import numpy as np

from vkasync.frontend import opaque, reads
from vkasync.frontend.branches import choose
from vkasync.frontend.coerce import (
    largest_integer,
    machine_type,
    note_classified,
    number,
    operand,
    require_members_kept,
    truth,
)
from vkasync.frontend.context import Context
from vkasync.frontend.mixing import EXACT_BELOW, Sighting
from vkasync.frontend.numeric import overloads, signed
from vkasync.frontend.numeric.exact import Evaluation
from vkasync.frontend.numeric.operators import PYTHON, fold_literals, node_of, plain_operands, promote
from vkasync.frontend.optionals import contents_of, holds_if, is_optional, is_present, present
from vkasync.frontend.overflow import fail_if, is_outside, note_sighting, shortcut
from vkasync.frontend.traced_floats import apply, varies
from vkasync.frontend.type_system.container_types import is_container
from vkasync.frontend.type_system.hints import scalar_type
from vkasync.frontend.type_system.terms import Part, Term, bit_length, bounds_of
from vkasync.frontend.type_system.types import NONE, EnumType, IntEnumType, Static
from vkasync.frontend.type_system.values import (
    Literal,
    Member,
    Opaque,
    Reference,
    Scalar,
    Tuple,
    Value,
    known_number,
    literal,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.lang import structs
from vkasync.lang.scalars import normalise

_IDENTITY_TESTS = (ast.Is, ast.IsNot, ast.Eq, ast.NotEq)
_ORDERINGS = {ast.Eq: Op.EQ, ast.NotEq: Op.NE, ast.Lt: Op.LT, ast.LtE: Op.LE}
_WIDTHS: dict[object, set[Any]] = {int: {Type.I32, Type.I64}, float: {Type.F32, Type.F64}}
_PRECISION = {Type.F32: 24, Type.F64: 53}  # in bits


def compare(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    """The operands may be terms."""
    if kind in _ORDERINGS and (operands := plain_operands(cx, left, right)):
        return cx.op(_ORDERINGS[kind], *operands)
    if is_optional(left) or is_optional(right):
        if kind not in _IDENTITY_TESTS:
            return compare(cx, kind, present(cx, left), present(cx, right))
        same = _is_same_optional(cx, ast.Is if kind in (ast.Is, ast.IsNot) else ast.Eq, left, right)
        return same if kind in (ast.Is, ast.Eq) else cx.op(Op.NOT, same)
    for container in filter(is_container, (left, right)):
        return cast(Operand, opaque.apply(cx, "compare", container, kind, left, right))
    if kind not in (ast.Is, ast.IsNot) and NONE not in (left, right):
        for side in filter(opaque.opaque_type, (left, right)):
            if isinstance(side, Opaque) or kind not in _IDENTITY_TESTS:
                return cast(Operand, opaque.apply(cx, "compare", side, kind, left, right))
    if kind in (ast.Is, ast.IsNot) or any(
        isinstance(v, Tuple) or getattr(v, "cls", None) for v in (left, right)
    ):
        left, right = signed.computed(cx, left), signed.computed(cx, right)
    if answer := overloads.binary(cx, kind, left, right):
        if type_of(answer) is not Type.BOOL:
            cx.refuse(f"this comparison's method gives {type_of(answer)}", "make it return a bool")
        return truth(cx, answer)
    if kind is ast.NotEq and any(
        (isinstance(v, Member) or structs.is_dataclass(getattr(v, "cls", None)))
        and overloads.method_for(cx, ast.Eq, v)
        for v in (left, right)
    ):
        return cx.op(Op.NOT, compare(cx, ast.Eq, left, right))  # as `object.__ne__` does
    if isinstance(left, Tuple) and isinstance(right, Tuple) and kind not in (ast.Is, ast.IsNot):
        return _compare_tuples(cx, kind, left, right)
    if kind in (ast.Gt, ast.GtE):
        kind, left, right = ast.Lt if kind is ast.Gt else ast.LtE, right, left
    if isinstance(left, Reference) and isinstance(right, Reference) and kind in _IDENTITY_TESTS:
        # A set shares its handle with its first member.
        same = cx.op(Op.EQ, left.handle, right.handle) if left.type == right.type else ir.FALSE
        return same if kind in (ast.Is, ast.Eq) else cx.op(Op.NOT, same)
    if kind in (ast.Is, ast.IsNot):
        _require_identity(cx, left, right)
        if type_of(left) != type_of(right) and not (_is_class(left) and _is_class(right)):
            return ir.FALSE if kind is ast.Is else ir.TRUE
        kind = ast.Eq if kind is ast.Is else ast.NotEq
    elif kind in (ast.Eq, ast.NotEq) and isinstance(left, Static) and isinstance(right, Static):
        for obj in filter(reads.defines_equality, (left.obj, right.obj)):
            cx.refuse(
                f"a task cannot call the `__eq__` of a {type(obj).__name__}",
                "compare their attributes, or use `is`",
            )
        if isinstance(left.obj, MethodType):  # each look-up makes a new one
            return constant(Type.BOOL, PYTHON[kind](left.obj, right.obj))
    if kind in (ast.Eq, ast.NotEq):
        if isinstance(left, Member) and isinstance(right, Member) and left.cls is right.cls:
            return cx.op(_ORDERINGS[kind], left.position, right.position)
        if _is_class(left) and _is_class(right):
            return ir.TRUE if _is_same_class(left, right) == (kind is ast.Eq) else ir.FALSE
        if NONE in (left, right) or all(_is_plain_object(side) for side in (left, right)):
            return ir.TRUE if (left == right) == (kind is ast.Eq) else ir.FALSE
    if folded := fold_literals(cx, PYTHON[kind], left, right):
        return truth(cx, folded)
    return _compare_numbers(cx, kind, *(v if signed.term_in(v) else number(cx, v) for v in (left, right)))


def is_better(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    """For `min` and `max`, which give the same float whichever of two equal ones wins; see `mixing`."""
    count = len(sightings := cx.unit.mixing.sightings)
    answer = compare(cx, kind, left, right)
    if not isinstance(left, Tuple):
        del sightings[count:]
    return answer


def _is_same_optional(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    has_left, has_right, sides = is_present(left), is_present(right), (contents_of(left), contents_of(right))
    if NONE in sides:
        return cx.op(Op.NOT, has_right if sides[0] == NONE else has_left)
    same = holds_if(cx, cx.op(Op.AND, has_left, has_right), sides, lambda: compare(cx, kind, *sides))
    return cx.select(has_left, same, cx.op(Op.NOT, has_right))


def _compare_numbers(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    op, sides = _ORDERINGS[kind], (left, right)
    whole = [side for side in sides if signed.is_integer(side)]
    meets_unsigned = any(type_of(side) in (Type.U32, Type.U64) for side in sides) and any(
        signed.term_in(side) or type_of(side) in (Type.I32, Type.I64) for side in sides
    )
    if len(whole) == 2 and (meets_unsigned or signed.is_signed(cx, *sides)):
        return signed.compare(cx, op, left, right)
    if len(whole) < 2 and not cx.span.is_privileged:
        _note_sightings(cx, left, right, 0)
        _note_sightings(cx, right, left, 1)
    if len(whole) == 1 and not cx.span.is_privileged:
        return _compare_mixed(cx, kind, left, right)
    a, b = promote(cx, left, right)
    return cx.op(op, a.operand, b.operand)


def _note_sightings(cx: Context, value: Value, other: Value, side: int) -> None:
    if signed.is_integer(value) or (isinstance(value, Literal) and largest_integer(value) is None):
        return
    x, mixing = operand(cx, value), cx.unit.mixing
    if partner := node_of(cx, other, x.type):
        if isinstance(other, Literal) and mixing.bounds[partner] < EXACT_BELOW[Type.F32] / 2:
            mixing.sightings.append(Sighting(mixing.node(x), partner, None))
        else:
            note_sighting(cx, x, partner, side, against=lambda: promote(cx, other, Scalar(x))[0].operand)


def _compare_mixed(cx: Context, kind: type[ast.cmpop], left: Value, right: Value) -> Operand:
    """An integer with a float."""
    op, whole_first = _ORDERINGS[kind], signed.is_integer(left)
    whole, real = (left, right) if whole_first else (right, left)
    order = 1 if whole_first else -1
    known: Any = known_number(real)
    if varies(known) and op in (Op.LT, Op.LE) and abs(known) < 2 ** _PRECISION[Type.F32] - 1:
        # As below, but with a float that is exact in either width, so that the code serves any value.
        near = -(-known // 1) if (op is Op.LT) == whole_first else known // 1
        real, known = Scalar(operand(cx, literal(near), Type.F32)), None
    if known is not None:
        if not apply(math.isfinite, known):
            return constant(Type.BOOL, PYTHON[kind](*(0, known)[::order]))
        if op in (Op.EQ, Op.NE) and known != int(known):
            return constant(Type.BOOL, op is Op.NE)
        nearest = math.ceil(known) if (op is Op.LT) == whole_first else math.floor(known)
        return signed.compare(cx, op, *(whole, literal(nearest))[::order])
    part, x = signed.with_bounds(cx, signed.part_of(cx, whole)), operand(cx, real)
    if isinstance(part, int):
        if (rounded := normalise(x.type, part)) != part:
            if op in (Op.EQ, Op.NE):
                # A constant would hide code that matters if `float` comes to have 64 bits.
                return cx.op(op, x, math.nan)
            op = Op.LE if (rounded > part) == whole_first else Op.LT
        return cx.op(op, *(constant(x.type, part), x)[::order])
    return _compare_with_float(cx, op, part, x, order)


def _compare_with_float(cx: Context, op: Op, part: Part, x: Operand, order: int) -> Operand:
    """Rounding keeps the order, so only where the rounded integer equals the float does it need a second look."""
    assert not isinstance(part, int)
    own = part.kind if isinstance(part, Term) else part.type
    x = cx.convert(x, Type.F64) if own.bits == 64 else x
    precision = _PRECISION[x.type]
    unfit: Operand = ir.FALSE
    if isinstance(part, Term):
        evaluation = Evaluation(cx, own)
        rounded, whole, unfit = (
            evaluation.to_float(part, x.type),
            evaluation.low(part),
            evaluation.may_not_fit(part),
        )
    else:
        rounded, whole = cx.convert(part, x.type), part
    plain = cx.op(op, *(rounded, x)[::order])
    if bit_length(bounds_of(part) or (0, 0)) <= precision:
        return plain
    if unfit != ir.FALSE:
        size, gap = cx.op(Op.ABS, rounded), cx.op(Op.ABS, cx.op(Op.SUB, rounded, x))
        is_close = cx.op(Op.LE, gap, cx.op(Op.MUL, size, 2.0 ** (3 - precision)))
        unsure = cx.op(
            Op.AND, unfit, cx.op(Op.AND, is_close, cx.op(Op.LE, constant(x.type, 2**precision), size))
        )
        fail_if(
            cx,
            unsure,
            f"this integer exceeds {own} and is too near the float to compare; round the float",
        )
    if own.bits <= precision:
        return plain

    def exact() -> list[Operand]:
        rest = cx.op(Op.AND, whole, (1 << own.bits - precision) - 1)
        gap = cx.op(Op.SUB, x, cx.convert(cx.op(Op.SUB, whole, rest), x.type))
        is_tie = cx.op(Op.AND, cx.op(Op.EQ, rounded, x), cx.op(Op.NOT, unfit))
        return [cx.select(is_tie, cx.op(op, *(cx.convert(rest, x.type), gap)[::order]), plain)]

    return shortcut(cx, is_outside(cx, whole, (-(2**precision), 2**precision)), exact, lambda: [plain])[0]


def _is_plain_object(value: Value) -> bool:
    return isinstance(value, Static) and (isinstance(value.obj, str | bytes) or callable(value.obj))


def _is_class(value: Value) -> bool:
    return isinstance(value, Static) and isinstance(value.obj, type | np.dtype)


def _is_same_class(*sides: Any) -> bool:
    """`type(x)` and `a.dtype` give `va.i32`, which is also `np.int32` and one of the widths of an `int`."""
    a, b = (side.obj.type if isinstance(side.obj, np.dtype) else side.obj for side in sides)
    mine, theirs = (_WIDTHS.get(each) or {scalar_type(each) or each} for each in (a, b))
    return not mine.isdisjoint(theirs)


def _require_identity(cx: Context, left: Value, right: Value) -> None:
    for side, other in (left, right), (right, left):
        if isinstance(kind := type_of(side), IntEnumType):
            require_members_kept(cx, other, kind.cls, "is")
        elif kind is Type.BOOL and type_of(other) is not Type.BOOL:
            note_classified(cx, other)
    if not any(
        side == NONE
        or isinstance(type_of(side), EnumType | IntEnumType)
        or type_of(side) is Type.BOOL
        or _is_plain_object(side)
        for side in (left, right)
    ):
        cx.refuse("`is` works only on None, bools, functions and members of an Enum", "compare with ==")


def _compare_tuples(cx: Context, kind: type[ast.cmpop], left: Tuple, right: Tuple) -> Operand:
    if cls := next(filter(structs.is_dataclass, (left.cls, right.cls)), None):
        options, is_equality = cls.__dataclass_params__, kind in (ast.Eq, ast.NotEq)  # type: ignore[attr-defined]
        if left.cls is not right.cls and is_equality:
            return ir.TRUE if kind is ast.NotEq else ir.FALSE
        if left.cls is not right.cls or not (options.eq if is_equality else options.order):
            remedy = f"compare their fields, or give the class {'eq' if is_equality else 'order'}=True"
            cx.refuse(f"this does not compare {left.type} with {right.type}", remedy)
    result: Operand = ir.TRUE if PYTHON[kind](len(left.items), len(right.items)) else ir.FALSE
    pairs = list(zip(left.items, right.items, strict=False))
    if kind not in (ast.Eq, ast.NotEq) and not all(map(_is_plain, (*left.items, *right.items))):
        return _order_in_turn(cx, kind, pairs, result)
    for a, b in reversed(pairs):
        equal = compare(cx, ast.Eq, a, b)
        if kind in (ast.Eq, ast.NotEq):
            result = cx.select(equal, result, ir.FALSE if kind is ast.Eq else ir.TRUE)
        else:
            result = cx.select(equal, result, compare(cx, kind, a, b))
    return result


def _is_plain(value: Value) -> bool:
    if isinstance(value, Tuple):
        return not is_optional(value) and all(map(_is_plain, value.items))
    return isinstance(value, Scalar | Literal)


def _order_in_turn(
    cx: Context, kind: type[ast.cmpop], pairs: list[tuple[Value, Value]], if_equal: Operand
) -> Operand:
    """Only the first items that differ are ordered, since ordering the others might raise."""
    if not pairs:
        return if_equal
    result = choose(
        cx,
        compare(cx, ast.Eq, *pairs[0]),
        lambda: Scalar(_order_in_turn(cx, kind, pairs[1:], if_equal)),
        lambda: Scalar(compare(cx, kind, *pairs[0])),
    )
    return truth(cx, result)


def is_negative(cx: Context, value: Value) -> Operand:
    unsigned = not machine_type(number(cx, value)).is_signed
    return ir.FALSE if unsigned else compare(cx, ast.Lt, value, literal(0))

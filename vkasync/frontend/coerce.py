"""Gives values the types that their surroundings ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from vkasync.frontend import advice, opaque
from vkasync.frontend.context import Context
from vkasync.frontend.intrinsics import as_tile_type
from vkasync.frontend.library import floats
from vkasync.frontend.mixing import EXACT_BELOW, Sighting
from vkasync.frontend.optionals import (
    absent,
    all_optional,
    contents_of,
    holds_if,
    is_optional,
    is_present,
    optional,
    present,
)
from vkasync.frontend.overflow import fail_if, require_exact, require_fit, would_round
from vkasync.frontend.traced_floats import Slot, Varying, apply, varies
from vkasync.frontend.type_system.container_types import ContainerType, is_container
from vkasync.frontend.type_system.maybe import Maybe
from vkasync.frontend.type_system.strides import ask_for_strides, with_gaps
from vkasync.frontend.type_system.tile_types import TileType
from vkasync.frontend.type_system.types import (
    NONE,
    ArrayType,
    ColumnType,
    IntEnumType,
    LiteralType,
    ReferenceType,
    Static,
    TableType,
    TextType,
    TupleType,
    ValueType,
    WholeType,
    as_number,
    as_parameter,
    converts,
    is_whole,
    laid_out_as,
    parts_of,
    settled,
    widest,
    without_none,
)
from vkasync.frontend.type_system.values import (
    NUMBERS,
    Array,
    Literal,
    Member,
    Opaque,
    Reference,
    Scalar,
    Tile,
    Tuple,
    Value,
    assemble,
    map_operands,
    type_of,
)
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.fold import constant
from vkasync.ir.nodes import Op, Operand, Type
from vkasync.ir.overflow import position_of
from vkasync.lang.scalars import HALVES, fits, normalise, to_bytes
from vkasync.lang.subgroup import Mask
from vkasync.lang.vectors import CLASSES

_LONGEST_SELECT_CHAIN = 8
_NARROWINGS = ((Type.I64, Type.I32), (Type.I64, Type.U32), (Type.I64, Type.U64), (Type.F64, Type.F32))


def snapshot(cx: Context, value: Value) -> Value:
    return map_operands(value, cx.snapshot)


def misuse(value: Value, wanted: str) -> tuple[str, str]:
    """The message and remedy for a value that stands where `wanted` is needed."""
    remedy = f"give {wanted} here"
    if (own := opaque.opaque_type(value)) and not is_container(value):
        remedies: dict[type, str] = {TextType: advice.TEXT, TableType: advice.COPY_TABLE}
        is_parsed = isinstance(own, TextType) and wanted == "a number"
        remedy = advice.PARSING if is_parsed else remedies.get(type(own), advice.BY_ELEMENT)
    elif isinstance(value, Static):
        remedy = getattr(value.obj, "remedy", remedy)
    elif isinstance(value, Reference):
        remedy = value.type.usage
    elif isinstance(value, Tile):
        remedy = "apply this to each element with va.tile.map, or reduce it to a number with .sum() or .max()"
    elif isinstance(value, Array):
        remedy = advice.BY_ELEMENT
    elif isinstance(value, Tuple) and wanted == "a number":
        remedy = "take one of its items, or apply this to each"
    elif isinstance(value, Scalar | Literal) and wanted.startswith("a range"):
        remedy = "to count up to a number, write range(n)"
    return f"expected {wanted}, but this is {type_of(value)}", remedy


def number(cx: Context, value: Value) -> Scalar | Literal:
    if not isinstance(value, NUMBERS) and not isinstance(value := present(cx, value), NUMBERS):
        cx.refuse(*misuse(value, "a number"))
    if isinstance(value, Scalar) and value.is_whole:
        return replace(value, is_whole=False)
    return replace(value, cls=None) if value.cls else value


def machine_type(value: Scalar | Literal) -> Type:
    return value.operand.type if isinstance(value, Scalar) else value.type.default


def integer(cx: Context, value: Value) -> Scalar | Literal:
    """An integer; a bool counts as one."""
    checked = number(cx, _unless_infinite(cx, present(cx, value)))
    if machine_type(checked).is_float:
        cx.refuse(
            f"expected an integer, but this is {checked.type}", "convert it with int(), or divide with //"
        )
    return Scalar(operand(cx, checked, Type.I32)) if checked.type is Type.BOOL else checked


def _unless_infinite(cx: Context, value: Value) -> Value:
    """A number that is an integer or infinite becomes the integer, and raises as `int(math.inf)` does."""
    if not (isinstance(value, Scalar) and value.is_whole):
        return value
    return cx.call(int, Scalar(value.operand))


def operand(cx: Context, value: Value, kind: Type | None = None) -> Operand:
    """The number as `kind`, by default its own type. A literal must fit; the caller vouches for the rest."""
    value = number(cx, value)
    kind = kind or machine_type(value)
    if isinstance(value, Scalar):
        return cx.convert(value.operand, kind)
    for option in value.options:
        if kind.is_integer and not fits(kind, option):
            wider = next((t for t in (Type.U32, Type.I64, Type.U64) if fits(t, option)), Type.F64)
            cx.refuse(
                f"{option} does not fit in {kind}",
                f"write va.{wider}({option}) for a type that holds it, or va.{kind}({option}) to wrap it",
            )
    return pick(cx, value, kind)


def wide_enough(value: Value) -> Value:
    """For its type alone: an i64 in the place of a literal that needs one, such as `sys.maxsize`."""
    options = value.options if isinstance(value, Literal) else ()
    is_long = all(isinstance(each, int) and fits(Type.I64, each) for each in options)
    is_word = all(fits(Type.I32, each) or fits(Type.U32, each) for each in options if is_long)
    return value if is_word else Scalar(ir.zero(Type.I64))


def largest_integer(value: Scalar | Literal) -> float | None:
    """None if the number is a float."""
    if isinstance(value, Literal):
        return max((abs(each) for each in value.options if isinstance(each, int)), default=None)
    if (given := value.operand).type.is_float:
        return None
    return (
        abs(given.value)
        if isinstance(given, ir.Const)
        else 1
        if given.type is Type.BOOL
        else 2**given.type.bits
    )


def _standing_for(cx: Context, given: Scalar | Literal, held: Operand, most: float = math.inf) -> Operand:
    """Notes that `held` stands for what is `given`; see `mixing`."""
    is_subclass = given.cls is not None or (given.type is Type.BOOL and held.type is not Type.BOOL)
    changes_class = held.type.is_float or is_subclass
    if changes_class and cx.in_task and (bound := largest_integer(given)) is not None:
        cx.unit.mixing.note(held, min(bound, most, cx.unit.mixing.repeated.get(position_of(cx.span), most)))
    return held


def note_classified(cx: Context, value: Value) -> None:
    """Code is about to be built on the value's class, so it must not stand for a number of another."""
    if isinstance(value := contents_of(value), Scalar | Literal) and not cx.span.is_privileged:
        if isinstance(value, Scalar) or machine_type(value).is_float:
            cx.unit.mixing.classified[cx.unit.mixing.node(operand(cx, value))] = cx.span


def require_members_kept(cx: Context, value: Value, cls: type, test: str) -> None:
    """Beside a plain number, a member of an `IntEnum` becomes one."""
    may_have_met = isinstance(value, Scalar) or (isinstance(value, Literal) and value.selector is not None)
    if may_have_met and getattr(value, "cls", None) is None:
        message = (
            f"this is a plain number, so `{test}` cannot tell whether it once was a member of {cls.__name__}"
        )
        cx.refuse(message, "compare with ==")


def pick(cx: Context, value: Literal, kind: Type) -> Operand:
    """The literal as `kind`, wrapped or rounded."""
    held = _picked(cx, value, kind)
    return _standing_for(cx, value, held) if value.type.default.is_float else held


def _picked(cx: Context, value: Literal, kind: Type) -> Operand:
    if kind.is_float and any(map(varies, value.options)):
        loaded = [_from_slot(cx, option, kind) for option in value.options]
        return loaded[0] if value.selector is None else select_by(cx, value.selector, loaded)
    options = [constant(kind, option) for option in value.options]
    if value.selector is None:
        return options[0]
    if len(options) <= _LONGEST_SELECT_CHAIN:
        return select_by(cx, value.selector, options)
    start = cx.unit.add_constant(b"".join(to_bytes(kind, option.value) for option in options), 4)
    return from_pool(cx, kind, cx.op(Op.ADD, cx.op(Op.MUL, value.selector, word_count([kind])), start // 4))


def _from_slot(cx: Context, number: object, kind: Type) -> Operand:
    """A float that varies has a slot in the table of constants, which the linker fills."""
    if type(number) is not Varying:
        return constant(kind, cast(float, number))
    slots = cx.unit.float_slots
    slot = next((each for each in slots if each.step == number.step and each.kind is kind), None)
    if slot is None:
        slots.append(slot := Slot(number.step, kind, cx.unit.reserve_constant(8)))
    if slot not in (loads := cx.locals.floats).values:
        with cx.into(loads.code):
            loads.values[slot] = from_pool(cx, kind, ir.u32(slot.offset // 4))
    return loads.values[slot]


def from_pool(cx: Context, kind: Type, first: Operand) -> Operand:
    places = (Scalar(cx.op(Op.ADD, first, index)) for index in range(word_count([kind])))
    words = [cx.call(cx.unit.runtime.read_constant, place) for place in places]
    return cx.from_words(kind, (operand(cx, word) for word in words))


def select_by(cx: Context, selector: Operand, options: Sequence[Operand]) -> Operand:
    chosen = options[-1]
    for position in reversed(range(len(options) - 1)):
        chosen = cx.select(cx.op(Op.EQ, selector, position), options[position], chosen)
    return chosen


def common_type(cx: Context, values: Sequence[Value], floats: Type = Type.F32) -> ValueType:
    """See `widest` for `floats`."""
    kind = type_of(values[0])
    for value in values[1:]:
        wider = widest(kind, type_of(value), floats=floats, unsigned=may_drop_sign(cx))
        if {kind, type_of(value)} == {Type.I64, Type.U64} and cx.unit.widths.has_widened:
            wider = Type.U64
        if wider is None:
            cx.refuse(f"cannot mix {kind} and {type_of(value)}", mixing_remedy(kind, type_of(value)))
        kind = wider
    return kind


def columns_of(cx: Context, values: Sequence[Value], kind: TupleType) -> list[tuple[Value, ...]]:
    """For values that are about to share a place of that type: what each of them has for each of its items."""
    tuples = [
        each for each in (all_optional(values) if kind.cls is Maybe else values) if isinstance(each, Tuple)
    ]
    for each in tuples:
        cx.unit.records.note_held(each.cls, kind.cls, len(kind.items))
    return list(zip(*(each.items for each in tuples), strict=True))


def may_drop_sign(cx: Context) -> bool:
    """Whether an `int` may be the item of a range with unsigned bounds, which can meet unsigned numbers."""
    return cx.unit.has_unsigned_range and not cx.span.is_privileged


def mixing_remedy(a: ValueType, b: ValueType) -> str:
    a, b = (as_number(without_none(settled(each))) for each in (a, b))
    if isinstance(a, Type) and isinstance(b, Type):
        return f"convert one of them, with va.{a}(...) or va.{b}(...)".replace("va.bool", "bool")
    for kind in (a, b):
        if isinstance(kind, Static) and hasattr(kind.obj, "remedy"):
            return str(kind.obj.remedy)
    if all(isinstance(each, Static) and not isinstance(each.obj, str | bytes | None) for each in (a, b)):
        return "these are fixed while compiling, so choose between their uses, as in f(x) if c else g(x)"
    if _are_other_dicts(a, b):
        return "make both of one class and with one factory, or convert to a plain dict with dict(...)"
    if isinstance(a, TileType) or isinstance(b, TileType):
        return "make both tiles of one shape and type, with va.tile.full or .astype"
    for vector, other in ((a, b), (b, a)):
        if isinstance(vector, TupleType) and vector.cls in CLASSES.values() and isinstance(other, Type):
            return f"make the number a vector, as in va.{vector}(0)"
    if TupleType(()) in (a, b) and any(getattr(each, "cls", None) is list for each in (a, b)):
        return "write [] in the place of ()"
    if isinstance(a, TupleType) and isinstance(b, TupleType) and len(a.items) != len(b.items):
        return "a tuple's length is a constant: give both the same, or use lists"
    if any(isinstance(each, Type) for each in (a, b)) and any(isinstance(each, ArrayType) for each in (a, b)):
        return "give both the same type; a sum of arrays starts from one, as in sum(rows, np.zeros(n))"
    if NONE in (a, b):
        return f"give a value on every path, or annotate it as `{b if a == NONE else a} | None`"
    return "give both the same type"


def _are_other_dicts(a: ValueType, b: ValueType) -> bool:
    return (
        isinstance(a, ContainerType)
        and isinstance(b, ContainerType)
        and a.cls is b.cls
        and a.subclass != b.subclass
    )


def unify(cx: Context, value: Value, kind: ValueType, what: str) -> Value:
    """As `coerce`, for a type that was inferred from all the values of a place, where Python would convert nothing."""
    return coerce(cx, value, kind, what, is_inferred=True)


def coerce(cx: Context, value: Value, kind: ValueType, what: str, is_inferred: bool = False) -> Value:
    """The value as `kind`, which must hold it. `what` names the place that declares `kind`.

    An i64 or an f64 may narrow, since `int` and `float` can come to be those: the one is checked, the other rounded.
    """
    if isinstance(value, Scalar) and type_of(value) is kind:
        return Scalar(value.operand)
    if (contents := without_none(kind)) is not kind:
        if contents_of(value) == NONE:
            return absent(contents)
        return optional(is_present(value), coerce(cx, contents_of(value), contents, what, is_inferred))
    if is_optional(value):
        value = NONE if kind == NONE == contents_of(value) else value if kind == NONE else present(cx, value)
    given = type_of(value)
    if isinstance(kind, TupleType) and isinstance(value, Tuple):
        if len(kind.items) == len(value.items) and (not kind.cls or value.cls in (None, kind.cls)):
            pairs = zip(value.items, kind.items, strict=True)
            if is_inferred or not (kind.cls or cx.span.is_privileged):
                cx.unit.records.note_held(value.cls, kind.cls, len(value.items))
            return Tuple(
                tuple(coerce(cx, item, item_kind, what, is_inferred) for item, item_kind in pairs), kind.cls
            )
    elif isinstance(kind, LiteralType) and isinstance(value, Scalar | Literal):
        converted = pick(cx, value, kind.default) if isinstance(value, Literal) else value.operand
        return Scalar(cx.convert(converted, kind.default), provisional=True, is_whole=kind.is_whole)
    elif isinstance(kind, WholeType) and isinstance(value, Scalar | Literal):
        if isinstance(value, Scalar):
            require_exact(cx, value.operand, kind.held)
        else:
            rounded = tuple(
                isinstance(each, int) and normalise(kind.held, each) != each for each in value.options
            )
            fail_if(cx, pick(cx, replace(value, options=rounded), Type.BOOL), would_round(kind.held))
        held = operand(cx, coerce(cx, value, kind.held, what))
        return Scalar(_standing_for(cx, value, held, EXACT_BELOW[kind.held]), is_whole=True)
    elif isinstance(kind, IntEnumType) and isinstance(value, Scalar | Literal):
        return Scalar(operand(cx, coerce(cx, replace(value, cls=None), Type.I32, what)), cls=kind.cls)
    elif isinstance(kind, Type) and isinstance(value, Scalar | Literal):
        value = cast("Scalar | Literal", _unless_infinite(cx, value)) if kind.is_integer else value
        given = as_number(type_of(value))
        narrows = (given, kind) in _NARROWINGS and not cx.span.is_privileged
        if widest(given, kind, unsigned=may_drop_sign(cx)) is kind or narrows:
            if isinstance(value, Scalar):
                require_fit(cx, value.operand, kind, f"{what}, which is {kind}")
            if is_inferred and kind.is_float and is_whole(given) and _may_stand_for_integers(cx):
                cx.unit.has_integers_as_floats = True
                if isinstance(value, Scalar):
                    require_exact(cx, value.operand, kind)
            held = operand(cx, value, kind)
            # An annotation makes a float of an integer, but to Python a bool is an `int` already.
            is_unconverted = is_inferred or not (kind.is_float or cx.span.is_privileged)
            return Scalar(_standing_for(cx, value, held) if is_unconverted else held)
        call = "bool" if kind is Type.BOOL else f"va.{kind}"
        cx.refuse(
            f"{what} is {kind}, but this is {given}", f"convert it with {call}(...), or declare {given}"
        )
    elif isinstance(value, Tile) and widest(given, kind) == kind:
        return cx.call(as_tile_type, value, Static(kind))
    elif given == kind:
        return value
    elif (
        isinstance(value, Reference) and isinstance(kind, ReferenceType) and kind.merged(given, cx.float_type)
    ):
        return Reference(kind, value.parts)
    elif isinstance(kind, TableType) and is_container(value) and widest(given, kind) == kind:
        return assemble(kind, map(ir.zero, parts_of(kind)))
    elif isinstance(kind, TextType | ColumnType) and (converted_value := opaque.converted(cx, value, kind)):
        return converted_value
    elif isinstance(kind, ArrayType) and isinstance(value, Array) and laid_out_as(kind, given) == given:
        if kind.gaps < len(value.strides):
            ask_for_strides(kind)
            cx.refuse(f"{what} cannot be a view with gaps", "give it a copy, from .copy()")
        return with_gaps(cx, value, kind.gaps)
    cx.refuse(f"{what} is {kind}, but this is {given}", _mismatch_remedy(kind, given))


def _may_stand_for_integers(cx: Context) -> bool:
    """A `WholeType` is lost in a place that is annotated `float`, as `dist: list[float]` is for a type checker."""
    return cx.unit.names_infinity and not cx.span.is_privileged


def _mismatch_remedy(wanted: ValueType, given: ValueType) -> str:
    if (
        isinstance(given, Static)
        or (isinstance(wanted, Static) and wanted != NONE)
        or _are_other_dicts(wanted, given)
    ):
        return mixing_remedy(wanted, given)
    if isinstance(given, TableType):
        return "pass a copy, as from list(table); or leave out the annotation, or name the table where it is needed"
    if isinstance(given, TileType):
        return "a tile stays in its task: write it to an array with va.tile.store, and pass that"
    if isinstance(given, ColumnType) and as_parameter(wanted) == given:
        return "an argument's nulls lie apart from its values: copy its elements to an array from va.alloc"
    change = f"or change the annotation to {settled(given)}"
    if isinstance(given, ArrayType) and isinstance(wanted, ArrayType):
        if given.element != wanted.element:
            return f"arrays never convert: copy the elements to an array of {wanted.element}, {change}"
        return f"pass {'a row, a[i], or ' * (given.rank > wanted.rank)}a.reshape(...), {change}"
    if isinstance(wanted, ArrayType):
        return f"pass an array argument or one from va.local or va.alloc, {change}"
    if isinstance(given, ArrayType) and getattr(wanted, "cls", None) is list:
        return f"give list(a), {change}"
    return f"give {'one element, a[i]' if isinstance(given, ArrayType) else wanted}, {change}"


def element_operand(cx: Context, value: Value, element: Type, *, wraps: bool = False) -> Operand:
    """The value to store in an array. As in NumPy an integer must fit, unless both types are unsigned."""
    value = number(cx, _unless_infinite(cx, value) if element.is_integer else value)
    source = machine_type(value)
    if not element.is_float and not converts(source, element) and (source.is_float or element is Type.BOOL):
        cast = "bool" if element is Type.BOOL else f"va.{element}"
        cx.refuse(f"cannot store {source} in an array of {element}", f"convert it with {cast}(...)")
    if isinstance(value, Literal) and element.is_integer:
        for option in value.options:
            operand(cx, replace(value, options=(option,), selector=None), element)
    elif isinstance(value, Scalar):
        own = value.element if value.element and value.element.bits >= element.bits else source
        if element.is_signed or (own.is_signed and not wraps):
            require_fit(cx, value.operand, element, f"an array of {element}")
    return before_half(cx, value, element) if element in HALVES else operand(cx, value, element.loaded)


def before_half(cx: Context, value: Scalar | Literal, half: Type) -> Operand:
    """The f32 to round to an f16 or a bf16, such that the two roundings give what one would."""
    if isinstance(value, Scalar) and value.operand.type is Type.F64:
        return operand(cx, cx.call(floats.round_to_odd, Scalar(value.operand)))
    if isinstance(value, Literal):
        value = replace(value, options=tuple(apply(normalise, half, each) for each in value.options))
    return operand(cx, value, Type.F32)


def truth(cx: Context, value: Value) -> Operand:
    match value:
        case Scalar():
            if value.operand.type.is_float and not cx.span.is_privileged:
                cx.unit.mixing.sightings.append(
                    Sighting(node := cx.unit.mixing.node(value.operand), node, None)
                )
            return cx.convert(value.operand, Type.BOOL)
        case Literal():
            return pick(cx, value, Type.BOOL)
        case Tuple() if value.cls is Mask:
            return truth(cx, cx.call(Mask.__bool__, value))
        case Tuple() if is_optional(value):
            if isinstance(contents := value.items[1], Reference) and not contents.type.is_set:
                return is_present(value)
            return holds_if(cx, is_present(value), [contents], lambda: truth(cx, contents))
        case Tuple():
            return ir.TRUE if value.items else ir.FALSE
        case Opaque() | Reference() if opaque.opaque_type(value):
            return cast(Operand, opaque.apply(cx, "truth", value))
        case Member():
            return select_by(cx, value.position, [constant(Type.BOOL, bool(member)) for member in value.cls])
        case Static() if not hasattr(value.obj, "remedy"):
            return ir.TRUE if value.obj else ir.FALSE
        case Array():
            cx.refuse("an array has no truth value", "write a.any() or a.all(), or test len(a)")
    cx.refuse(*misuse(value, "a condition"))

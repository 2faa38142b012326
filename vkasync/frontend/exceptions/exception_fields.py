"""The numbers that handlers read from exceptions, as in `error.args[0]` or `error.code`.

A field has one type in the whole program: the widest that the exceptions of its handler's classes are given there.
Each field that any handler reads has a fixed place among an exception's words: a `Presence`, and then the number.
"""

from __future__ import annotations

import dis
import enum
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from vkasync.frontend import reads
from vkasync.frontend.coerce import machine_type, operand
from vkasync.frontend.context import Context
from vkasync.frontend.exception_facts import Construction, ExceptionFacts, Field
from vkasync.frontend.optionals import is_optional
from vkasync.frontend.type_system.types import (
    IntEnumType,
    LiteralType,
    ValueType,
    as_number,
    parts_of,
    settled,
    widest,
)
from vkasync.frontend.type_system.values import Literal, Scalar, Value, boolean, literal, type_of
from vkasync.ir import nodes as ir
from vkasync.ir.builder import word_count
from vkasync.ir.nodes import Operand, Type
from vkasync.lang.privilege import is_own_function
from vkasync.lang.scalars import fits

_MOST_PATHS = 64  # through a constructor
_PROBES = (0, 1000)
LENGTH = "len(args)"  # the key of a field that no attribute can have


class Presence(enum.IntEnum):
    OTHER = 0  # it is there, but is no number of the field's type
    NUMBER = 1
    MISSING = 2


class Slot(NamedTuple):
    field: Field
    type: Type
    offset: int

    @property
    def end(self) -> int:
        return self.offset + 1 + word_count([self.type])

    def words_for(self, error: BaseException) -> list[int]:
        """For an exception of the host's."""
        held, number = field_of(error, self.field.key), np.zeros((), self.type.dtype)
        is_whole = isinstance(held, int | np.integer) and not isinstance(held, Presence)
        fits_in = (
            is_whole and fits(self.type, held) if self.type.is_integer else isinstance(held, bool | np.bool_)
        )
        if fits_in or (self.type.is_float and (is_whole or isinstance(held, float | np.floating))):
            number[()], held = held, Presence.NUMBER
        elif held is not Presence.MISSING:
            held = Presence.OTHER
        return [int(held), *np.frombuffer(number.tobytes().ljust(4, b"\0"), "<u4").tolist()]


class _Argument:
    """Stands for an argument. A constructor can store it or put it in a message, and no more."""

    def __init__(self, position: int, *, is_number: bool) -> None:
        self.position, self._is_number = position, is_number

    def __format__(self, spec: str) -> str:
        return ""

    def __add__(self, other: object) -> _Argument:
        return NotImplemented if self._is_number else self

    def __bool__(self, *_: object) -> NoReturn:
        raise TypeError("its value is not known")

    __radd__ = __add__
    __eq__ = __ne__ = __bool__


class _Unknown:
    """Stands for an argument too. It allows what cannot raise, and each test of it takes the next of the `answers`."""

    def __init__(self, answers: Iterator[bool], cls: type | None = None) -> None:
        self._answers, self._cls = answers, cls

    def _same(self, *others: object) -> Any:
        is_whole = all(getattr(each, "_cls", type(each)) is int for each in (self, *others))
        return _Unknown(self._answers, int if is_whole else self._cls and float)

    def _formatted(self, *classes: type) -> int:
        """Only `%` may convert it, since other code would go on with one number in the place of any."""
        frame = sys._getframe(2)
        running = (each for each in dis.get_instructions(frame.f_code) if each.offset == frame.f_lasti)
        if self._cls not in classes or not any(each.argrepr == "%" for each in running):
            raise TypeError
        return -1  # `%c` does not take every integer

    def __index__(self) -> int:
        return self._formatted(int)

    def __float__(self) -> float:
        return float(self._formatted(int, float))

    def __round__(self, digits: int) -> Any:
        return self

    def _divided(self, by: object) -> Any:
        return self._same(1.0) if isinstance(by, int | float) and by else NotImplemented

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else _Unknown(self._answers)

    def __bool__(self) -> bool:
        return next(self._answers)

    def __format__(self, spec: str) -> str:
        return ""

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = __call__ = _same
    __and__ = __or__ = __xor__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _same
    __truediv__ = __floordiv__ = __mod__ = __rshift__ = _divided


def _is_always_made(cls: type[BaseException], name: Any, default: object) -> bool:
    """An accessor for `reads`. It takes every path through the constructor, and tries numbers of the right classes."""
    classes, keywords = name
    paths, numbers = [list[bool]()], [each and each(1) for each in classes]

    def answers(path: list[bool]) -> Iterator[bool]:
        yield from list(path)
        while len(paths) < _MOST_PATHS:
            paths.append([*path, True])
            path.append(False)
            yield False

    for taken in map(answers, paths):
        if type(_made(cls, [_Unknown(taken, each) for each in classes], keywords)) is not cls:
            return False
    given = [each or _Unknown(itertools.repeat(False)) for each in numbers]
    return type(_made(cls, given, keywords)) is cls


def _sample(construction: Construction) -> BaseException | None:
    """An instance that shows where the constructor puts each argument. None if it computes with them."""
    numbers = tuple(kind is not None for kind in construction.arguments)
    return _made(construction.cls, _stand_ins(numbers), construction.keywords)


def _stand_ins(are_numbers: Sequence[bool]) -> list[object]:
    return [_Argument(at, is_number=is_number) for at, is_number in enumerate(are_numbers)]


def _made(cls: type[BaseException], given: Sequence[object], keywords: Sequence[str]) -> BaseException | None:
    split = len(given) - len(keywords)
    try:
        return cls(*given[:split], **dict(zip(keywords, given[split:], strict=True)))
    except Exception:
        return None


def _constant_field(cls: type[BaseException], name: Any, default: object) -> object:
    """An accessor for `reads`, since the constructor may take the constant from anywhere."""
    key, are_numbers, keywords = name
    sample = _made(cls, _stand_ins(are_numbers), keywords)
    held = default if sample is None else field_of(sample, key)
    return held if type(held) in (bool, int, float) else default


def _is_predicted(
    construction: Construction, arguments: Sequence[Value], key: int | str, held: object
) -> bool:
    """Whether real arguments give the field that the stand-ins did. Those cannot notice `isinstance` or `is`."""
    for number in _PROBES:
        given: list[object] = []
        for at, (kind, value) in enumerate(zip(construction.arguments, arguments, strict=True)):
            if kind is None:
                given.append(None if is_optional(value) and not number else _Argument(at, is_number=False))
            else:
                own = parts_of(kind)[0]
                given.append(
                    bool(number) if own is Type.BOOL else (float if own.is_float else int)(number + at)
                )
        if (error := _made(construction.cls, given, construction.keywords)) is not None:
            found, expected = (
                field_of(error, key),
                given[held.position] if isinstance(held, _Argument) else held,
            )
            if any(type(each) in (bool, int, float) for each in (found, expected)) and repr(found) != repr(
                expected
            ):
                return False
    return True


def _require_own_class(
    cx: Context, cls: type[BaseException], arguments: Sequence[Value], keywords: Sequence[str]
) -> None:
    """A handler is chosen by the class that is called, so the call must give an instance of just that."""
    if not cx.unwinding.catchable:
        return
    if cls is OSError and len(arguments) > 1 and isinstance(arguments[0], Scalar | Literal):
        cx.refuse(
            "OSError chooses a subclass by its number", "raise that subclass, such as FileNotFoundError"
        )
    parts = (reads.attribute(cls, name) for name in ("__new__", "__init__"))
    if not (
        written := [each for each in parts if isinstance(each, FunctionType) and not is_own_function(each)]
    ):
        return
    for part in written:
        reads.note_function(part)
        try:
            inspect.signature(part).bind(
                *range(1 + len(arguments) - len(keywords)), **dict.fromkeys(keywords)
            )
        except TypeError as error:
            cx.refuse(f"{cls.__name__}(): {error}", "check the arguments")
    kinds = (
        machine_type(each) if isinstance(each, Scalar | Literal) and not each.cls else None
        for each in arguments
    )
    classes = tuple(each and (float if each.is_float else int) for each in kinds)
    has_raise = any(each.opname == "RAISE_VARARGS" for part in written for each in dis.get_instructions(part))
    if has_raise or not reads.read(_is_always_made, cls, (classes, tuple(keywords))):
        cx.refuse(
            f"the constructor of {cls.__name__} can raise, which a handler in a task would not see",
            "check and look up its arguments before the `raise`, and let it only store them or put them in a message",
        )


def field_of(error: BaseException, key: int | str) -> Any:
    """The field's value, or `Presence.MISSING`."""
    if isinstance(key, int):
        return error.args[key] if -len(error.args) <= key < len(error.args) else Presence.MISSING
    return len(error.args) if key == LENGTH else getattr(error, key, Presence.MISSING)


def _type_in(construction: Construction, held: object) -> ValueType | None:
    if isinstance(held, _Argument):
        return construction.arguments[held.position]
    literals: dict[type, ValueType] = {
        bool: Type.BOOL,
        int: LiteralType(Type.I32),
        float: LiteralType(construction.float_type),
    }
    return literals.get(type(held))


def _samples(facts: ExceptionFacts, classes: int) -> list[tuple[Construction, BaseException]]:
    matching = (each for each in facts.constructions if facts.mask_of(each.cls) & classes)
    return [(each, sample) for each in matching if (sample := _sample(each)) is not None]


def types_given(facts: ExceptionFacts, field: Field) -> tuple[ValueType, ...]:
    found = (_type_in(each, field_of(sample, field.key)) for each, sample in _samples(facts, field.classes))
    return tuple(dict.fromkeys(filter(None, found)))


def lengths_given(facts: ExceptionFacts, classes: int) -> tuple[int, ...]:
    """Of the `args` that hold a number."""
    samples = _samples(facts, classes)
    return tuple(
        sorted({len(error.args) for each, error in samples if any(_type_in(each, a) for a in error.args)})
    )


def type_of_field(facts: ExceptionFacts, field: Field) -> Type | None:
    """None if no one type holds all that it is given."""
    kinds = types_given(facts, field)
    whole: ValueType | None = kinds[0] if kinds else field.guess
    for other in kinds:
        whole = whole and widest(whole, other, ints_to_float=False)
    kind = whole and settled(whole)
    return kind if isinstance(kind, Type) else None


def slots_of(facts: ExceptionFacts) -> tuple[Slot, ...]:
    slots: list[Slot] = []
    for field in facts.fields:
        slots.append(Slot(field, type_of_field(facts, field) or Type.I32, slots[-1].end if slots else 0))
    return tuple(slots)


def slots_for(facts: ExceptionFacts, cls: type[BaseException]) -> tuple[Slot, ...]:
    return tuple(slot for slot in slots_of(facts) if slot.field.classes & facts.mask_of(cls))


def field_words(
    cx: Context, cls: type[BaseException], arguments: tuple[Value, ...], keywords: tuple[str, ...]
) -> list[Operand]:
    """What an exception that is made from these arguments starts with; nothing unless a handler may read it."""
    facts = cx.unit.exceptions
    _require_own_class(cx, cls, arguments, keywords)
    kinds = (
        Type.I32 if isinstance(kind, IntEnumType) else as_number(kind) for kind in map(type_of, arguments)
    )
    numbers = tuple(kind if isinstance(kind, Type | LiteralType) else None for kind in kinds)
    facts.constructions[construction := Construction(cls, numbers, keywords, cx.float_type)] = None
    if not (slots := facts.ask(slots_for, cls)):
        return []
    sample = _sample(construction)
    if sample is None or not all(
        _is_predicted(construction, arguments, slot.field.key, field_of(sample, slot.field.key))
        for slot in slots
    ):
        cx.refuse(
            f"a handler reads from `{cls.__name__}`, whose constructor fails or computes with its arguments",
            "check the arguments, and let the constructor only store them or put them in a message",
        )
    words: list[Operand] = [ir.u32(0)] * slots[-1].end
    for slot in slots:
        held = field_of(sample, slot.field.key)
        if not isinstance(held, _Argument) and slot.field.key != LENGTH:
            reads.read(
                _constant_field, cls, (slot.field.key, tuple(each is not None for each in numbers), keywords)
            )
        if _type_in(construction, held) and type_of_field(facts, slot.field):
            value = arguments[held.position] if isinstance(held, _Argument) else _constant(held)
            number = cx.to_words([operand(cx, value, slot.type)])
            words[slot.offset : slot.end] = [ir.u32(Presence.NUMBER.value), *number]
        elif held is Presence.MISSING:
            words[slot.offset] = ir.u32(Presence.MISSING.value)
    return words


def _constant(number: float) -> Value:
    return boolean(number) if isinstance(number, bool) else literal(number)

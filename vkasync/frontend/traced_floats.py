"""Captured floats that have changed since an earlier translation, and so travel as data.

The front end folds such a float as it does any constant, so the results are the same. But it holds a `Varying`,
which records each computation on a `Tape`. Where the number reaches the device it is loaded from the program's
table of constants, and for another value the host runs the tape again and refills the table.

Invariant: a `Varying` is no real float, so nothing can learn about its value without the tape's knowledge. Each
thing that was learnt is an *outcome*, such as the result of a comparison, and a program serves only those values
that give the same outcomes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vkasync.lang.scalars import Type, normalise, to_bytes


class Result(NamedTuple):
    """An argument that an earlier step gave."""

    step: int


class Step(NamedTuple):
    function: Callable[..., Any] | None  # None takes the next input
    arguments: tuple[object, ...] = ()


class Slot(NamedTuple):
    """A place in the table of constants that holds the value of a step."""

    step: int
    kind: Type
    offset: int  # in bytes


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)  # of the steps; an exception where one failed
    _known: dict[tuple[object, str], int] = field(default_factory=dict)

    @classmethod
    def replay(cls, steps: list[Step], inputs: Iterable[float]) -> Tape:
        tape, given = cls(), iter(inputs)
        for step in steps:
            tape.take(next(given)) if step.function is None else tape._run(step)
        return tape

    def take(self, value: float) -> Varying:
        self.steps.append(Step(None))
        self.values.append(float(value))
        return Varying(self, len(self.steps) - 1, type(value))

    def apply(self, function: Callable[..., Any], *numbers: object) -> Any:
        step = Step(function, tuple(Result(each.step) if type(each) is Varying else each for each in numbers))
        if (number := self._known.get(key := (function, repr(step.arguments)))) is None:
            number = self._known[key] = self._run(step)
        if isinstance(value := self.values[number], Exception):
            raise value
        return Varying(self, number) if type(value) is float else value

    def _run(self, step: Step) -> int:
        assert step.function is not None
        given = [self.values[each.step] if type(each) is Result else each for each in step.arguments]
        try:
            value = step.function(*given)
        except (ArithmeticError, ValueError, TypeError) as error:
            value = error
        self.steps.append(step)
        self.values.append(value)
        return len(self.steps) - 1

    def fill(self, constants: bytes, slots: Iterable[Slot]) -> bytes:
        filled = bytearray(constants)
        for step, kind, offset in slots:
            data = to_bytes(kind, normalise(kind, self.values[step]))
            filled[offset : offset + len(data)] = data
        return bytes(filled)

    def outcomes(self) -> list[str]:
        return ["a float" if type(value) is float else repr(value) for value in self.values]


def varies(number: object) -> bool:
    return type(number) is Varying


def apply(function: Callable[..., Any], *numbers: object) -> Any:
    """`function(*numbers)`, which varies if one of them does. Calling it directly would fix their values."""
    tape = next((each.tape for each in numbers if type(each) is Varying), None)
    return function(*numbers) if tape is None else tape.apply(function, *numbers)


class Varying:
    """Passes for a float, also with `isinstance`."""

    def __init__(self, tape: Tape, step: int, cls: type = float) -> None:
        self.tape, self.step, self.cls = tape, step, cls

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        """From now on the program serves only this value."""
        return float.fromhex(self.tape.apply(float.hex, self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(float, name):
            raise AttributeError(name)
        return getattr(float(self), name)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return repr(float(self))

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return float, (float(self),)


def _method(function: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Varying, *others: object) -> Any:
        if not all(isinstance(each, int | float) for each in others):
            return NotImplemented
        return self.tape.apply(function, *((*others, self) if is_reflected else (self, *others)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
    setattr(Varying, f"__r{_name}__", _method(getattr(operator, _name), is_reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs"):
    setattr(Varying, f"__{_name}__", _method(getattr(operator, _name)))
for _function in (bool, int, round, math.floor, math.ceil, math.trunc):
    setattr(Varying, f"__{_function.__name__}__", _method(_function))

"""Members of an `IntEnum` keep their class, and what a subclass overrides is obeyed or refused."""

import enum
from typing import NamedTuple

import pytest

import vkasync as va

DEVICES = pytest.mark.parametrize("device", ["simulator", "python"])


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 5

    def other(self):
        return Colour.BLUE if self is Colour.RED else Colour.RED


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
    RUN = 4


class Cell(NamedTuple):
    colour: Colour
    access: Access


def members(c, given, n):
    allowed = Access.READ | given
    allowed ^= Access.RUN
    best = max(Colour(n), Colour.RED)
    return c.other(), Cell(best, ~allowed), Access.WRITE in allowed, c.value + c * 2, va.u32(n) & Access.RUN


@va.task
async def of_members(c: Colour, given: Access, n: int) -> tuple[Colour, Cell, bool, int, va.u32]:
    return members(c, given, n)


@DEVICES
def test_enums_keep_their_class(device):
    with va.Executor(device, 4) as executor:
        for arguments in ((Colour.RED, Access.WRITE, 5), (Colour.BLUE, Access.RUN, 1)):
            found, expected = executor.run(of_members(*arguments)), members(*arguments)
            assert repr(found[:4]) == repr(expected[:4]) and found[4] == expected[4]
        with pytest.raises(ValueError, match="2 is not a valid Colour"):
            executor.run(of_members(Colour.RED, Access.READ, 2))


class Point(NamedTuple):
    x: int

    def __add__(self, other):
        return 1

    def __lt__(self, other):
        return False


class Shifted(Point):
    @property
    def x(self):
        return 99

    def __radd__(self, other):
        return 2

    def __gt__(self, other):
        return True


def overridden(n):
    return Shifted(n).x, Shifted(n)[0], Point(n) + Shifted(n), Shifted(n) + Point(n), Point(n) < Shifted(n)


@va.task
async def of_a_subclass(point: Point) -> tuple[int, int, int, int, bool]:
    return overridden(point.x)


class Backwards(int):
    def __add__(self, other):
        return int(self) - other


@DEVICES
def test_a_subclass_has_its_way(device):
    with va.Executor(device, 4) as executor:
        assert executor.run(of_a_subclass(Point(3))) == overridden(3) == (99, 3, 2, 1, True)
        for argument in (Shifted(3), Point(Backwards(3))):
            with pytest.raises(TypeError, match="would ignore"):
                executor.run(of_a_subclass(argument))


def test_a_number_with_its_own_operator_is_refused():
    step = Backwards(3)

    @va.task
    async def moved(x: int) -> int:
        return step + x

    with pytest.raises(va.CompileError, match="__add__"):
        va.compile(moved)


class Reversed(enum.IntEnum):
    FIRST = 1
    SECOND = 2

    def __lt__(self, other):
        return int(self) > int(other)


class Suit(enum.Enum):
    CLUBS = 7
    HEARTS = -1


@va.task
async def by_value(n: int, m: int) -> tuple[Reversed, Suit]:
    return min(Reversed(n), Reversed.SECOND), Suit(m)


@DEVICES
def test_members_are_found_by_value_and_ordered_by_their_own_method(device):
    with va.Executor(device, 4) as executor:
        assert executor.run(by_value(1, -1)) == (Reversed.SECOND, Suit.HEARTS)
        with pytest.raises(ValueError, match="0 is not a valid Suit"):
            executor.run(by_value(1, 0))


class Switch(enum.IntEnum):
    OFF = 1

    def __bool__(self):
        return False


class Lenient(enum.IntEnum):
    OTHER = 0

    @classmethod
    def _missing_(cls, value):
        return cls.OTHER


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        (lambda n: bool(Switch(n)), "defines `__bool__`"),
        (lambda n: bool(Switch.OFF), "defines `__bool__`"),
        (lambda n: Lenient(n) == 0, "defines `_missing_`"),
        (lambda n: (Colour(n) if n else n) is Colour.RED, "`is` cannot tell"),
    ],
)
def test_what_a_plain_number_would_get_wrong_is_refused(test, reason):
    @va.task
    async def main(n: int) -> bool:
        return test(n)

    with pytest.raises(va.CompileError, match=reason):
        va.compile(main)

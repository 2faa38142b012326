"""Numbers, tuples, structs, enums and arrays."""

import collections
import enum
from typing import NamedTuple

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@cases.add
async def integers_wrap_and_widen(one: int, a: va.Array[int]) -> None:
    assert (va.i32(2147483647 + one), va.u32(0) - va.u32(one), -va.u32(one)) == (
        -(2**31),
        2**32 - 1,
        2**32 - 1,
    )
    assert va.i64(one) * 2**40 + one == 2**40 + 1
    assert (va.i64(-one) < va.u32(one), -one < va.u64(one), va.i32(one << 32), -one >> 99) == (
        True,
        True,
        0,
        -1,
    )
    assert (va.u8(-one), va.i8(200 * one), va.i16(40000 * one), va.u32(3.9 * one)) == (255, -56, -25536, 3)
    assert (va.bitcast(va.u32, 1.0 * one), va.bitcast(float, 0x40000000 * one)) == (0x3F800000, 2.0)
    assert len(range(va.i64(6), va.i64(5 * one % 7))) == 0  # Mesa 22 gets this comparison wrong
    total = 0
    for x in a:
        total += va.i64(x) << 32
    assert total == 276 << 32


@cases.add
async def division_gives_the_float_of_its_width(one: int, a: va.Array[int]) -> None:
    assert (one * 16777217) / 1 == 16777217  # this program has an f64
    assert va.f32(one * 16777217) / 1 == 16777216
    assert va.i64(one * 16777217) / 1 - 16777216 == 1
    assert 1.0 / (one - 1) == float("inf")


class Point(NamedTuple):
    x: float
    y: float = 2

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Point(self.x * factor, self.y * factor)

    def __neg__(self):
        return -1 * self

    def __lt__(self, other):
        return self.area < other.area

    @property
    def area(self):
        return self.x * self.y

    @classmethod
    def square(cls, side):
        return cls(side, side)

    @staticmethod
    def half(x):
        return x / 2


class Segment(NamedTuple):
    start: Point
    cells: va.Array[int]


@cases.like_python
async def structs_have_methods_and_operators(one: int, a: va.Array[int]) -> None:
    p = Point(one)
    p += 2 * Point(y=one, x=3)
    assert (p, -p, p.area, p._replace(x=0).x) == ((7, 4), (-7, -4), 28, 0)
    assert (Point.square(one).y, p.square(3).area, p.half(one), Point(9, 0) < p) == (1, 9, 0.5, True)
    assert (max(p, Point(one, 99)), min(p, Point(one, 99))) == (p, p)
    segment = Segment(p, a[2:])
    segment.cells[0] += 5
    assert (segment.start.y, a[2]) == (4, 7)


class Settings(NamedTuple):
    name: str
    size: int


SETTINGS, UNTYPED = Settings("small", 3), collections.namedtuple("Untyped", "low high")(1, 2)
PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29)
MOVES = ((0, 1), (1, 0), (0, -1))


@cases.like_python
async def tuples_index_compare_and_repeat(one: int, a: va.Array[int]) -> None:
    assert (SETTINGS.size, UNTYPED.high, SETTINGS.name == "small") == (3, 2, True)
    assert (PRIMES[-one], PRIMES[1:3][one], MOVES[2 * one][one]) == (29, 5, -1)
    assert (one,) * 2 + (3,) == (1, 1, 3) != (1, 1)
    assert (one, 2) < (one, 2, 0) <= (2, 0)


class Colour(enum.Enum):
    RED = 10
    GREEN = 20

    def other(self):
        return Colour.GREEN if self is Colour.RED else Colour.RED


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@cases.like_python
async def enums(one: int, a: va.Array[int]) -> None:
    colour = Colour.RED if one else Colour.GREEN
    assert (colour.other(), colour.value, colour != Colour.GREEN) == (Colour.GREEN, 10, True)
    assert colour.name != Colour.GREEN.name and len(colour.other().name) == len("GREEN")
    assert (Access.READ | Access.WRITE) & one == Access.READ
    total = 0
    for each in Colour:
        total += each.value
    match colour:
        case Colour.GREEN:
            raise KeyError
    assert total == 30


@cases.like_python
async def views_of_every_rank(one: int, a: va.Array[int]) -> None:
    cube = a.reshape(2, -1, 2 * one, 2)
    assert (cube.shape, cube.ndim, cube.size, len(cube[1])) == ((2, 3, 2, 2), 4, 24, 3)
    assert (cube[1, 2, 0, 1], cube[-1][-one][1, 0], cube[1, 1:][0, 0, 0]) == (21, 22, 16)
    assert (len(a[5:2]), len(a[-99:99]), a[-3 * one :][0], cube[0].reshape((12,))[11]) == (0, 24, 21, 11)
    cube[1, 0][1][one] = -1
    assert a[15] == -1


@cases.add
async def small_elements_narrow_and_leave_their_neighbours(one: int, a: va.Array[int]) -> None:
    octets, shorts, halves, flags = (
        va.local(va.u8, 5),
        va.local(va.i16, 3),
        va.local(va.f16, 3),
        va.local(bool, 3),
    )
    octets[one], shorts[one], halves[one], flags[one] = (
        va.u32(257 * one),
        va.i16(65535 * one),
        2049 * one,
        one > 0,
    )
    octets[1:][1] -= 1
    assert (octets[0], octets[1], octets[2], octets[3]) == (0, 1, 255, 0)
    assert (shorts[0], shorts[1], halves[1], halves[2], flags[1], flags[2]) == (0, -1, 2048, 0, True, False)


@cases.like_python
async def atomics_give_the_old_value(one: int, a: va.Array[int]) -> None:
    assert (va.atomic_add(a, 6, 4), va.atomic_min(a, 6, -3), va.atomic_max(a, 6, 12)) == (6, 10, -3)
    assert (va.atomic_and(a, 6, 10), va.atomic_or(a, 6, 3), va.atomic_xor(a, 6, 1)) == (12, 8, 11)
    assert (va.atomic_exchange(a, 6, 2), va.atomic_cas(a, 6, 9, 0), va.atomic_cas(a, 6, 2, 5)) == (10, 2, 2)
    va.atomic_store(a.reshape(4, 6), (-one, 0), va.atomic_load(a, 6))
    assert a[18] == 5
    reals = va.local(float, 2)
    assert (va.atomic_add(reals, 1, 1.5), va.atomic_min(reals, 1, -2), va.atomic_max(reals, 1, 0.5)) == (
        0,
        1.5,
        -2,
    )
    assert (va.atomic_exchange(reals, 1, 4), va.atomic_cas(reals, 1, 4, 8), reals[1]) == (0.5, 4, 8)


def histogram(x):
    counts = va.local(int, 4)
    counts[x] += 1
    return counts


@cases.like_python
async def local_arrays_are_fresh_and_distinct(one: int, a: va.Array[int]) -> None:
    first, second = histogram(one), histogram(2)
    for _ in range(3 * one):
        first, second = second, first
        first[0] += 1
        assert histogram(3)[3] == 1
    alias = second
    alias[3] = 9
    assert (first[0], first[2], second[0], second[1], second[3]) == (2, 1, 1, 1, 9)


@cases.raises(IndexError, "index -5 is out of bounds for axis 0 with size 4")
async def an_index_is_checked_against_its_own_axis(one: int, a: va.Array[int]) -> None:
    a.reshape(4, 6)[-5 * one, 0] = 0


@cases.raises(IndexError, "4294967296")
async def a_wide_index_does_not_wrap(one: int, a: va.Array[int]) -> None:
    a[va.i64(one) << 32] = 0


@cases.raises(ValueError, r"cannot reshape array of size 24 into shape \(5, -1\)")
async def a_reshape_must_keep_the_size(one: int, a: va.Array[int]) -> None:
    a.reshape(5 * one, -1)


@cases.raises(ValueError, "negative shift count")
async def a_shift_count_is_not_negative(one: int, a: va.Array[int]) -> None:
    a[0] <<= -one


@cases.each()
def test_case(which):
    cases.check(which)

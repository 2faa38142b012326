"""Plain functions, run by a task and by CPython on the same inputs."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program

PRIMES = (2, 3, 5, 7, 11, 13)


class Parity(Enum):
    EVEN = "even"
    ODD = "odd"


class Point(NamedTuple):
    x: int
    y: int = 7


class Segment(NamedTuple):
    start: Point
    end: Point


def loops(a: int, b: int) -> int:
    total = 0
    for i in range(a % 7, b % 5 - 3, -1):
        if i == 2:
            continue
        for j in reversed(range(i % 4)):
            if j == b % 3:
                break
            total += i * j + 1
        else:
            total += 100
        if total > 250:
            return -total
    while (b := b // 3) not in (0, -1):
        total += b % 2
        if total % 11 == 10:
            break
    else:
        total *= 2
    return total


def short_circuits(a: int, b: int) -> int:
    flags = (b != 0 and a // b > 1) + 2 * (b == 0 or a % b == 0) + 4 * (-5 < a <= b < 20 != a)
    return 100 * (a % 3 and b % 3 or -1) + flags + (8 if not a & 1 else 16 if b & 1 else 32)  # noqa: RUF021


def matches(a: int, b: int) -> int:
    parity = Parity.ODD if b & 1 else Parity.EVEN
    match a % 6:
        case 0 | 3:
            result = 1
        case 1 if b > 0:
            result = 2
        case 4:
            return 3
        case _:
            result = 4
    match parity:
        case Parity.EVEN:
            return result
        case _:
            return -result


def _moved(point: Point, by: int = 1, *, flip: bool = False) -> Point:
    return Point(point.y + by, point.x) if flip else Point(x=point.x + by, y=point.y)


def tuples(a: int, b: int) -> int:
    segment = Segment(_moved(Point(a), flip=b > 0), _moved(Point(a, b), by=b))
    (x, y), end = segment
    for _ in range(a % 3):
        x, y = y, x + y
    return x - 3 * y + 5 * end[0] + PRIMES[b % 6 - 6] * ((x, y) < (a, b)) + (segment.start == Point(7, a))


def builtins(a: int, b: int) -> int:
    quotient, remainder = divmod(a, b or 1)
    total = quotient + 3 * remainder + min(a, b, 3) + max((a, -b)) + abs(a) + pow(a, b % 9, 101)
    return total + round(7 * a, -1) + int(a / 4) * (a % 4 != 0) + round(b * 0.5) + a.bit_length()


def local_arrays(a: int, b: int) -> int:
    cells = va.local(int, 6)
    for i in va.static_range(6):
        cells[(i + a) % 6] += i * b
    cells[-1], cells[b % 6] = cells[b % 6], cells[-1]
    total = 0
    for position, (value, prime) in enumerate(zip(cells, PRIMES, strict=False), 1):
        total += position * value % prime
    return total


FUNCTIONS = (loops, short_circuits, matches, tuples, builtins, local_arrays)


@va.task
async def apply(which: int, row: va.Array[int]) -> None:
    for index in va.static_range(len(FUNCTIONS)):
        if index == which:
            row[2] = FUNCTIONS[index](row[0], row[1])


@program
@va.task
async def apply_all(
    which: int, rows: va.Array2[int], segment: Segment, flag: bool = True
) -> tuple[Segment, bool, float]:
    await va.each(apply(which, rows[i]) for i in range(len(rows)))
    return Segment(segment.end, segment.start), not flag, segment.start.x * 0.5


def _check(bench: Bench, function: Any) -> None:
    rows = bench.random.integers(-30, 31, (bench.size(150, 3_000, 3_000), 3), np.int32)
    bench.run(apply_all(FUNCTIONS.index(function), rows, Segment(Point(0), Point(0))))
    expected = [function(a, b) for a, b, _ in rows.tolist()]
    expect_array(rows[:, 2], expected, f"{function.__name__}(a, b)", rows[:, 0], rows[:, 1])


@case()
def loops_with_break_continue_and_else(bench: Bench) -> None:
    _check(bench, loops)


@case()
def boolean_operators_and_chains(bench: Bench) -> None:
    _check(bench, short_circuits)


@case()
def match_and_enums(bench: Bench) -> None:
    _check(bench, matches)


@case()
def tuples_structs_and_keywords(bench: Bench) -> None:
    _check(bench, tuples)


@case()
def built_in_functions(bench: Bench) -> None:
    _check(bench, builtins)


@case()
def local_arrays_and_iterators(bench: Bench) -> None:
    _check(bench, local_arrays)


@case()
def structs_as_arguments_and_results(bench: Bench) -> None:
    start, end = Point(-3, 1 << 30), Point(-(1 << 31))
    found = bench.run(apply_all(0, np.zeros((0, 3), np.int32), segment=Segment(start, end)))
    expect(repr(found), repr((Segment(end, start), False, -1.5)), "the result")

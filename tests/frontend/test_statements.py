"""Statements, and the plain functions that tasks call."""

from __future__ import annotations

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@cases.like_python
async def assignments_evaluate_the_right_side_first(one: int, a: va.Array[int]) -> None:
    x, y = one, one + 1
    x, y = y, x + y
    i = a[i] = 5 * one
    (p, q), *rest = (x, y), i, 7
    first, second = a[3:5]
    pair = (p, q)
    pair = (pair[1], pair[0])
    assert (pair, a[5], rest[0], rest[1], first, second) == ((3, 2), 5, 5, 7, 3, 4)
    total = x + (x := 10) + x
    assert total == 22


@cases.like_python
async def a_walrus_in_a_short_circuit_is_assigned_where_it_ran(one: int, a: va.Array[int]) -> None:
    total = i = 0
    while i < len(a) and (item := a[i]) < 4:
        total += item
        i += 1
    if not (one > 0 and (third := a[3])) or (fourth := a[4]) == 0:
        raise KeyError
    assert (total, third, fourth) == (6, 3, 4)
    assert (twice if one and (twice := one * 2) else 0) == 2


@cases.like_python
async def conditions_mix_types(one: int, a: va.Array[int]) -> None:
    assert one and 0.5 * one and (one, 2) and not (one - 1 or 0.0 * one)
    assert (one - 1 or one - 1 or one - 1 or one - 1 or 7 * one or 9) == 7
    assert 0 < one < 2 <= a[2] < a[3] != 4 > one


@cases.like_python
async def loops_keep_their_variable_and_run_else(one: int, a: va.Array[int]) -> None:
    for i in range(3):
        last = i * one
    for j in va.static_range(5):
        doubled = 2 * j
        if a[j] == 3:
            break
    else:
        raise KeyError
    for k in (1, 2):
        k += one
    n = 4 * one
    for _ in range(n):
        n += 1
    assert (i, last, j, doubled, k, n) == (2, 2, 3, 6, 3, 8)


@cases.like_python
async def a_name_serves_unrolled_and_ordinary_loops(one: int, a: va.Array[int]) -> None:
    total = 0
    for i in va.static_range(3):
        total += i
    for i in range(one - 1):
        total += i
    for step in (min, max):
        total += step(one, 10)
    assert (i, total) == (2, 14)


@cases.like_python
async def iterators_nest(one: int, a: va.Array[int]) -> None:
    total = 0
    for index, (x, y) in enumerate(zip(reversed(a[:3]), range(9, 0, -2 * one), strict=False), start=one):
        total = total * 100 + index * x + y
    for row in a.reshape(12, 2)[:2]:
        total += row[1]
    assert total == 110909


@cases.like_python
async def a_variable_takes_the_type_that_it_gets_later(one: int, a: va.Array[int]) -> None:
    x = 0
    shifted = 0
    for i in range(3 * one):
        shifted = x + i
        x += 0.5
    assert shifted == 3.0


@cases.like_python
async def match_compares_and_captures(one: int, a: va.Array[int]) -> None:
    total = 0
    for i in range(5 * one):
        match i % 3, i:
            case 0, 0 | 1:
                total += 1
            case 1, found if (half := found // 2) > 1:
                total += 10 * half
            case (2, _) as both:
                total += 100 * both[1]
            case _, _, _:
                raise KeyError
    assert total == 221


@cases.like_python
async def finally_runs_on_every_way_out(one: int, a: va.Array[int]) -> None:
    def leaves(x):
        try:
            return x
        finally:
            x += 1
            a[0] += x

    trail = 0
    for i in range(5):
        try:
            try:
                if i == one:
                    continue
                if i == 2:
                    break
            finally:
                trail = trail * 10 + 1
        finally:
            trail = trail * 10 + 2
    assert (trail, leaves(one), a[0]) == (121212, 1, 2)


def scaled(x, /, by=2, *more, plus: float = 0.5):
    return x * by + plus + len(more)


def adder(n):
    return lambda x: x + n


def twice(function, x):
    return function(function(x))


@cases.like_python
async def functions_take_every_kind_of_argument(one: int, a: va.Array[int]) -> None:
    assert (scaled(one), scaled(one, by=3, plus=1), scaled(*(one, 4, 0, 0))) == (2.5, 4, 6.5)
    assert twice(lambda x: twice(lambda y: y * 2, x), one) == 16
    assert twice(lambda x: twice(adder(3), x), one) == 13


@cases.like_python
async def closures_see_the_variable_that_python_shows_them(one: int, a: va.Array[int]) -> None:
    n = one
    early, late = adder(n), lambda x: x + n
    n = 10 * one

    def shifted(x, by=n):
        return x + by

    n += 1
    assert (early(1), late(1), shifted(1)) == (2, 12, 11)


@cases.like_python
async def built_ins(one: int, a: va.Array[int]) -> None:
    assert (abs(-one), min(3, one, 2), max((one, 2.5)), min(a[2:]), max(a)) == (1, 1, 2.5, 2, 23)
    assert (int(-2.75 * one), float(one), bool(one - 1), int(one > 0)) == (-2, 1.0, False, 1)
    assert (round(2.5 * one), round(-3.5 * one), round(250 * one, -2)) == (2, -4, 200)
    assert (divmod(-7 * one, 2), pow(3 * one, 4), pow(-3 * one, 5, 7)) == ((-4, 1), 81, 2)
    assert ((-7 * one).bit_count(), int.bit_length(256 * one), len(range(one, 9, 3))) == (3, 9, 3)
    assert (4 in range(7, one, -3), one in range(7, one, -3), 7 in range(7, 7 * one)) == (1, 0, 0)
    assert (one in range(1, 9, 3), 3 * one in range(1, 9, 3), one not in a[2:], one in [0, 1]) == (1, 0, 1, 1)


@cases.raises(KeyError, r"'2 is \(1, 0.5\)'")
async def an_exception_carries_values(one: int, a: va.Array[int]) -> None:
    raise KeyError(f"{a[2]} is {(one, one / 2)}")


@cases.raises(AssertionError, "^7$")
async def a_failed_assertion_is_seen(one: int, a: va.Array[int]) -> None:
    assert one == 2, a[7]


@cases.raises(ZeroDivisionError)
async def a_fault_ends_an_endless_loop(one: int, a: va.Array[int]) -> None:
    while True:
        a[1] += 1 // a[0]


@cases.raises(ValueError, "empty")
async def an_empty_array_has_no_minimum(one: int, a: va.Array[int]) -> None:
    a[0] = min(a[:0])


@cases.each()
def test_case(which):
    cases.check(which)

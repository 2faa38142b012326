"""Arguments and results that are not arrays, and the values that a task captures."""

from __future__ import annotations

import asyncio
import dataclasses
import enum
import gc
import math
import pickle
import weakref
from collections import OrderedDict, namedtuple
from fractions import Fraction
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: float


class Size(NamedTuple):
    width: int
    height: float


class Everything(NamedTuple):
    flag: bool = False
    i32: int = 0
    i64: va.i64 = 0
    u32: va.u32 = 0
    u64: va.u64 = 0
    f32: va.f32 = 0.0
    f64: va.f64 = 0.0
    nothing: None = None
    colour: Colour = Colour.RED
    access: Access = Access.READ
    point: Point = Point(0, 0.0)
    nested: tuple[int, tuple[bool, va.f64]] = (0, (False, 0.0))


@va.task
async def echo(value: Everything) -> Everything:
    return value


@va.task
async def digits(a: int, /, self: int, c: int = 3, *, d: int = 4) -> int:
    return 1000 * a + 100 * self + 10 * c + d


@va.task
async def padded_sum(x: int, length: va.Const[int] = 2) -> int:
    cells = va.local(int, length)
    return x + len(cells)


SCALE = 2


@va.task
async def scaled(x: int) -> int:
    return SCALE * x


@pytest.fixture(scope="module")
def ex():
    with va.Executor("simulator", 4) as executor:
        yield executor


LEAST = Everything(False, -(2**31), -(2**63), 0, 0, -math.inf, -5e-324)
GREATEST = Everything(True, 2**31 - 1, 2**63 - 1, 2**32 - 1, 2**64 - 1, (2 - 2**-23) * 2**127, 1.7e308)
COMPOUND = Everything(
    colour=Colour.GREEN, access=Access.WRITE, point=Point(-1, -0.0), nested=(7, (True, 0.1))
)


@pytest.mark.parametrize("device", ["simulator", 0])
def test_every_type_comes_back_as_it_went(device, request):
    if device == 0:
        request.getfixturevalue("needs_vulkan")
    with va.Executor(device, 4 if device else None) as executor:
        for value in (LEAST, GREATEST, COMPOUND, Everything(f32=math.nan, f64=math.nan)):
            assert repr(executor.run(echo(value))) == repr(value)


@pytest.mark.parametrize(
    ("field", "given", "seen"),
    [
        ("flag", np.True_, True),
        ("i32", True, 1),
        ("i32", np.uint64(7), 7),
        ("i32", np.array(7), 7),
        ("u64", va.u64(-1), 2**64 - 1),
        ("f32", 3, 3.0),
        ("f32", 0.1, float(np.float32(0.1))),
        ("f32", 2**60 + 2**36 + 1, float(2**60 + 2**37)),
        ("f32", np.float16(0.5), 0.5),
        ("f32", np.array(0.5), 0.5),
        ("f32", Fraction(1, 4), 0.25),
        ("f64", np.longdouble(0.25), 0.25),
        ("point", (1, 2), Point(1, 2.0)),
    ],
)
def test_a_value_is_converted(ex, field, given, seen):
    assert repr(getattr(ex.run(echo(Everything(**{field: given}))), field)) == repr(seen)


@pytest.mark.parametrize(
    ("field", "given"),
    [
        *(("i32", each) for each in (2**31, -(2**31) - 1, np.int64(2**40))),
        pytest.param("i32", 10**5000, id="too long to print"),
        *(("u32", each) for each in (-1, 2**32)),
        *(("i64", each) for each in (2**63, -(2**63) - 1)),
        *(("u64", each) for each in (-1, 2**64)),
        *(("f32", each) for each in (1e39, -1e39, 2**128)),
        pytest.param("f64", 2**1024, id="past f64"),
        ("point", (2**31, 0)),
    ],
)
def test_a_value_that_does_not_fit(ex, field, given):
    with pytest.raises(OverflowError, match=rf"item {field} of the argument `value` of echo\(\)"):
        ex.run(echo(Everything(**{field: given})))


@pytest.mark.parametrize(
    ("field", "given"),
    [
        *(("flag", each) for each in (1, None)),
        *(("i32", each) for each in (1.0, "1", None, np.float32(1), np.array(1.5), np.array([1]))),
        *(
            ("f32", each)
            for each in ("1", 1j, np.complex64(1), np.ones(1), np.timedelta64(1, "s"), np.ma.masked)
        ),
        ("nothing", 0),
        *(("colour", each) for each in ("red", 0, Access.READ)),
        ("access", Access.READ | Access.WRITE),
        *(("point", each) for each in ((1,), [1, 2.0], Size(1, 2.0), (1.5, 2.0))),
        ("nested", (0, (0, 0.0))),
    ],
)
def test_a_value_of_the_wrong_type(ex, field, given):
    with pytest.raises(TypeError, match=rf"item {field} of the argument `value` of echo\(\) must be"):
        ex.run(echo(Everything(**{field: given})))


def test_keyword_and_default_arguments(ex):
    calls = [digits(1, 2), digits(1, 2, 5), digits(1, d=9, self=7), digits(1, c=0, d=0, self=2)]
    assert [ex.run(call) for call in calls] == [1234, 1254, 1739, 1200]


@pytest.mark.parametrize(
    ("args", "kwargs"), [((1,), {}), ((1, 2, 3, 4), {}), ((1, 2), {"e": 1}), ((1, 2, 3), {"c": 1})]
)
def test_a_wrong_call_fails_at_once(args, kwargs):
    with pytest.raises(TypeError, match=r"digits\(\)"):
        digits(*args, **kwargs)


def test_const_arguments(ex):
    calls = [padded_sum(10), padded_sum(10, 5), padded_sum(20, length=np.int8(2))]
    assert [ex.run(call) for call in calls] == [12, 15, 22]
    with pytest.raises(TypeError, match="`length`"):
        ex.run(padded_sum(1, 2.0))
    with pytest.raises(OverflowError, match="`length`"):
        ex.run(padded_sum(1, 2**31))


def test_the_next_run_sees_a_changed_global(ex, monkeypatch):
    call = scaled(10)
    assert ex.run(call) == 20
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert ex.run(call) == 30
    monkeypatch.setitem(globals(), "SCALE", [3])
    with pytest.raises(va.CompileError, match="list"):
        ex.run(call)


def test_the_next_run_sees_a_changed_closure_value(ex):
    offset, settings = 1, SimpleNamespace(factor=10)

    def shift(x):
        return x + offset

    @va.task
    async def compute(x: int) -> int:
        return shift(x) * settings.factor

    assert ex.run(compute(1)) == 20
    offset = 2
    assert ex.run(compute(1)) == 30
    settings.factor = 100
    assert ex.run(compute(1)) == 300


def test_a_task_keeps_local_types_but_not_local_arrays(ex):
    def define():
        x, wide, kinds = np.zeros(4), va.i64, [va.u32]

        class Pair(NamedTuple):
            low: wide
            high: wide

        @va.task
        async def split(x: kinds[0]) -> Pair:
            return Pair(x, va.i64(x) << 8)

        return split, weakref.ref(x)

    split, array = define()
    gc.collect()
    assert array() is None
    assert ex.run(split(2**31)) == (2**31, 2**39)


def test_a_call_can_be_pickled(ex):
    assert ex.run(pickle.loads(pickle.dumps(digits(4, 3, d=1)))) == 4331


def test_what_is_not_a_call_is_explained(ex):
    async def plain():
        await digits(1, 2)

    for wrong, message in ((digits, "not the task itself"), (plain(), "put @va.task"), (3, "not int")):
        with pytest.raises(TypeError, match=message):
            ex.run(wrong)
    with pytest.raises(TypeError, match=r"use va\.run"):
        asyncio.run(plain())
    with pytest.raises(TypeError, match="needs no decorator"):
        va.task(lambda: 1)


class Doubling(list):
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)


class Counting(list):
    def count(self, item):
        return 7


class Adding(NamedTuple):
    index: int

    def __add__(self, other):
        return 0


@va.task
async def first_items(rows: list[list[int]], single: tuple[int], table: dict[int, int]) -> int:
    return rows[0][0] + single[0] + table[0]


def test_a_subclass_with_methods_of_its_own_is_refused(ex):
    class Tagged(list):
        def tag(self):
            return 1

    assert ex.run(first_items([Tagged([1])], namedtuple("Place", "index")(2), OrderedDict({0: 4}))) == 7
    for rows, single in (Doubling([[1]]), (2,)), ([Counting([1])], (2,)), ([[1]], Adding(2)):
        with pytest.raises(TypeError, match="a task would ignore"):
            ex.run(first_items(rows, single, {0: 4}))
    captured = Counting([1])

    @va.task
    async def main() -> int:
        return captured[0]

    with pytest.raises(va.CompileError, match="`count` of its own"):
        ex.run(main())


class Agreeable:
    def __init__(self, size):
        self.size = size

    def __call__(self):
        return self.size

    def __eq__(self, other):
        return True


def test_the_equality_of_a_captured_object_is_not_trusted(ex):
    one, other = Agreeable(1), Agreeable(2)

    @va.task
    async def size() -> tuple[int, bool, bool]:
        return one.size, one is other, one.__call__ == one.__call__

    @va.task
    async def equal() -> bool:
        return one == other

    assert ex.run(size()) == (1, False, True)
    one = Agreeable(3)
    assert ex.run(size()) == (3, False, True)
    with pytest.raises(va.CompileError, match="`__eq__` of a Agreeable"):
        ex.run(equal())


def test_a_records_defaults_are_those_of_its_constructor(ex):
    class Pair(NamedTuple):
        a: int = 1

    @dataclasses.dataclass(frozen=True)
    class Options:
        b: int = 2
        c: int = dataclasses.field(default=3, kw_only=True)

    @va.task
    async def main() -> tuple[int, int, int]:
        return Pair().a, Options().b, Options().c

    def check(*expected):
        assert ex.run(main()) == (Pair().a, Options().b, Options().c) == expected

    check(1, 2, 3)
    Pair._field_defaults["a"] = Options.__dataclass_fields__["b"].default = 9
    check(1, 2, 3)
    Pair.__new__.__defaults__ = (4,)
    check(4, 2, 3)
    Options.__init__.__defaults__ = (5,)
    check(4, 5, 3)
    Options.__init__.__kwdefaults__["c"] = 6
    check(4, 5, 6)

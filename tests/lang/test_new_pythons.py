"""What newer Pythons add: `type` aliases from 3.12, and annotations that are evaluated late from 3.14."""

import math
import pickle
import runpy
import sys
import textwrap

import numpy as np
import pytest

import vkasync as va

needs_aliases = pytest.mark.skipif(sys.version_info < (3, 12), reason="`type` is new in Python 3.12")
needs_late_annotations = pytest.mark.skipif(sys.version_info < (3, 14), reason="it is new in Python 3.14")
on_each_device = pytest.mark.parametrize("device", ["simulator", "python"])


@pytest.fixture
def define(tmp_path):
    def define(text):
        path = tmp_path / "program.py"
        path.write_text("from typing import *\nimport vkasync as va\n" + textwrap.dedent(text))
        return runpy.run_path(str(path), run_name="__main__")

    return define


def run(call, device="simulator"):
    return va.run(call, device=device, subgroup_size=4)


@needs_aliases
@on_each_device
def test_aliases_mean_what_they_stand_for(define, device):
    names = define("""
        type Count = va.Const[int]
        type Again = Count
        type Fixed[T] = va.Const[T]
        type Pair[T] = tuple[T, T]
        type Rows[T] = va.Array[Pair[T]]
        type Swapped[A, B] = tuple[B, A]
        type Same[T] = T
        type Later = Point

        class Point(NamedTuple):
            at: Pair[va.u32]

        @va.task
        async def total(n: Again, m: Fixed[int], rows: Rows[int], p: Later, x: Same[Same[int]]) -> Swapped[float, int]:
            sums: Pair[va.i64] = (0, 2**40)
            for i in va.static_range(n + m):
                sums = (sums[0] + rows[i][1], sums[1])
            return int(sums[0] + (sums[1] >> 40)) + x, p.at[1] / 2
    """)
    rows = np.arange(8, dtype=np.int32).view(va.dtype(tuple[int, int]))
    assert run(names["total"](2, 1, rows, names["Point"]((1, 5)), 10), device) == (1 + 3 + 5 + 1 + 10, 2.5)


@needs_aliases
@pytest.mark.parametrize(
    ("alias", "use", "message"),
    [
        ("type A = Nowhere", "A", "Nowhere"),
        ("type A = tuple[int, A]", "A", "refers to itself"),
        ("type A[T] = tuple[T, A[T]]", "A[int]", "refers to itself"),
        ("type A[T] = tuple[T, T]", "A", "needs 1 type"),
        ("type A[T] = tuple[T, T]", "A[int, int]", "needs 1 type"),
    ],
)
def test_an_alias_that_names_no_type_is_refused(define, alias, use, message):
    task = define(f"{alias}\n@va.task\nasync def task(x: {use}) -> None: pass")["task"]
    with pytest.raises(va.CompileError, match=message):
        run(task((1, 1)))


LATE = """
    if TYPE_CHECKING:
        from nowhere import Unknown

    @va.host
    def shifted(p: Point) -> Point:
        return Point(p.x + 1, p.inner)

    def size(p: Point, other: Unknown = 0) -> Unknown:
        return p.x + p.inner.y

    @va.task
    async def early(p: Point, *, extra: int = 100) -> int:
        return size(await shifted(p)) + extra

    class Point(NamedTuple):
        x: int
        inner: Inner

    class Inner(NamedTuple):
        y: int

    def in_a_function():
        @va.task
        async def local(p: Local) -> int:
            return p.x

        class Local(NamedTuple):
            x: int

        return local(Local(7))

    @va.task
    async def undefined(p: Unknown, n: int = 0) -> int:
        return 0
"""


@needs_late_annotations
@on_each_device
def test_annotations_may_name_what_is_defined_later_or_only_for_type_checkers(define, device):
    names = define(LATE)
    call = names["early"](p=names["Point"](1, names["Inner"](20)))
    assert run(call, device) == 122
    assert run(names["in_a_function"](), device) == 7
    with pytest.raises(va.CompileError, match="Unknown"):
        run(names["undefined"](p=1), device)


@needs_late_annotations
def test_such_a_task_can_be_pickled(define):
    import cloudpickle

    names = define(LATE)
    assert run(pickle.loads(cloudpickle.dumps(names["early"](names["Point"](1, names["Inner"](20)))))) == 122


@pytest.mark.skipif(not hasattr(math, "signbit"), reason="needs Python 3.15")
def test_the_newest_functions_of_math():
    def facts(x):
        return math.signbit(x), math.isnormal(x), math.issubnormal(x), math.fmin(x, 1), math.fmax(1, x)

    @va.task
    async def on_device(x: va.f64) -> tuple[bool, bool, bool, va.f64, va.f64]:
        return facts(x)

    values = [-0.0, 5e-324, -2.5, 2.2250738585072014e-308, math.inf, math.nan]
    with va.Executor("simulator", 4) as executor:
        assert executor.map(on_device, values) == [*map(facts, values)]

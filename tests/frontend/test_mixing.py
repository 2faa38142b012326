"""An integer that shares a place with a float is never seen to have been rounded."""

import asyncio
import enum
import inspect
import math
from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va
from tests.random_programs.comparison import load

ROUNDED = r"rounded where it met a float; write float\(...\)"
LARGE = 2**24 + 1
WEIGHTS = {0: ("a", 0.5), 1: ("b", 7), 2: ("c", LARGE)}
MEETINGS = {
    "variable": "x = 0.5\n    if n > 0:\n        x = n",
    "conditional": "x = n if n > 0 else 0.5",
    "max": "x = max(n, 0.5)",
    "min": "x = -min(-n, 0.5)",
    "or": "x = n or 0.5",
    "default": "x = max((n for _ in range(n % 4)), default=0.5)",
    "tuple": "x = (0.5, n)[n > 0]",
    "literals": f"x = {LARGE} if n > 7 else 7 if n > 0 else 0.5",
    "table": "x = WEIGHTS[1 + (n > 7)][1]",
    "sum": "x = 0 if n > 0 else 0.5\n    for part in (n - 2, 1, 1):\n        x += part",
    "product": "x = (1 if n > 0 else 0.5) * n",
    "list": "x = [0.5, 2][n > 0] + (n - 2)",
    "repeated": "a = [2] * 2\n    a[0] = 0.5\n    x = a[1] + (n - 2)",
    "generator": "x = sum(n - 1 if i else 1 if n > 0 else 0.5 for i in range(2))",
    "parallel": "x = await va.sum(n - 1 if i else 1 if n > 0 else 0.5 for i in range(2))",
    "reduce": "x = await va.reduce(max, (n for _ in range(2)), 0.5)",
}
SIGHTS = [
    *("not x - (n - 1)", "np.floor(x)", "max((0, 1), key=lambda i: x - 1 + i)"),
    "sorted((0, 1), key=lambda i: max(n - i, 0.5))[0]",
    *(
        "int(x)",
        "round(x)",
        "math.floor(x)",
        "math.ceil(x)",
        "va.i32(x)",
        "int(round(x, 1))",
        "{n - 1: 0, n: 1}[x]",
    ),
    *("x == n", "n - 1 < x", "x in (n - 1, 3)", "x == max(n - 1, 0.5)", "x - (n - 1) > 0", "int(x - 4)"),
    *(
        "x % 2 == 1",
        "x // 2 * 2 < 7",
        "x in {n - 1}",
        "len({x, n - 1})",
        "await va.sum(int(x) for _ in (0,))",
    ),
]


def task_for(meeting, sight, tmp_path):
    source = (
        f"import math\nimport numpy as np\nimport vkasync as va\nWEIGHTS = {WEIGHTS}\n@va.task\n"
        f"async def main(n: int) -> int:\n    {MEETINGS[meeting]}\n    return int({sight})\n"
    )
    return load(source, tmp_path / "mixed.py")


@pytest.mark.parametrize("device", ["simulator", "python"])
@pytest.mark.parametrize(
    ("meeting", "sight"), [*((each, "x") for each in MEETINGS), *(("max", each) for each in SIGHTS)]
)
def test_it_is_exact_or_raises(meeting, sight, device, tmp_path):
    main = task_for(meeting, sight, tmp_path)
    small = 7 if sight == "x" or "va." in sight else asyncio.run(inspect.unwrap(main)(7))
    with va.Executor(device, subgroup_size=4) as ex:
        assert ex.run(main(7)) == small
        with pytest.raises(OverflowError, match=ROUNDED):
            ex.run(main(LARGE))


@pytest.mark.parametrize("meeting", MEETINGS)
@pytest.mark.parametrize("sight", ["isinstance(x, int)", "type(x) is float"])
def test_its_class_is_not_told(meeting, sight, tmp_path):
    with pytest.raises(va.CompileError, match="an integer or a float"):
        va.run(task_for(meeting, sight, tmp_path)(7), device="simulator")


@va.task
async def unseen(n: int, a: va.Array[float]) -> tuple[int, int, int, int, int, int, int, int]:
    x, total, plain = max(n, 1.0), 0, 0.0
    for item in a:
        total += item
        plain += item
    return (
        int(2.0**25 / x),
        int(math.sqrt(x)),
        int(x * 0.5),
        int(min(x, 255.0)),
        int(max(x, n + 2) / 2**20),
        int(max(float(n), 1.0)),
        int(total * 4),
        int(x > 0) + (x < 2 * n) + (x * 2 > 5) + isinstance(x, int | float) + isinstance(plain, float),
    )


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_what_cannot_be_seen_does_not_raise(device):
    answer = va.run(unseen(LARGE, np.array([2**24, 2**24], np.float32)), device=device)
    assert answer == (2, 4096, 2**23, 255, 16, 2**24, 2**27, 5)


def test_a_table_that_gains_a_large_integer_is_checked():
    table = [0.5, 3]

    @va.task
    async def look_up(index: int) -> int:
        return int(table[index])

    assert va.run(look_up(1), device="simulator") == 3
    table[1] = LARGE
    with pytest.raises(OverflowError, match=ROUNDED):
        va.run(look_up(1), device="simulator")


@va.task
async def with_doubles(n: va.i64) -> va.i64:
    return int(max(n, va.f64(0.5)))


def test_a_double_has_its_own_limit():
    assert va.run(with_doubles(2**53 - 1)) == 2**53 - 1
    with pytest.raises(OverflowError, match=r"2\*\*53"):
        va.run(with_doubles(2**53 + 1))


@va.task
async def matched(n: int) -> int:
    match max(n, 0.5):
        case 16777216:
            return 1
    return 0


@pytest.mark.parametrize("device", ["simulator", "python", None])
def test_a_pattern_does_not_match_a_rounded_integer(device):
    assert va.run(matched(5), device=device) == 0
    with pytest.raises(OverflowError, match=ROUNDED):
        va.run(matched(LARGE), device=device)


def test_a_bool_that_shares_a_place_with_an_integer_is_not_told_from_one():
    @va.task
    async def main(n: int, cls: va.Const[int]) -> bool:
        return isinstance(n > 0 or n, (int, bool)[cls])

    assert va.run(main(1, 0), device="simulator")
    with pytest.raises(va.CompileError, match="may be a bool"):
        va.run(main(1, 1), device="simulator")


class Status(enum.IntEnum):
    BAD = 1


class Job(NamedTuple):
    priority: int
    number: int

    def __lt__(self, other):
        return self.priority > other[0]


def index_or_false(n) -> int:
    return n if n > 0 else False


def matches_false(n):
    match index_or_false(n):
        case False:
            return True
    return False


def reassigned(n):
    status = 0
    for _ in range(n):
        status = Status.BAD
    return type(status) is int


def least_job(n):
    jobs: list[tuple[int, int]] = [Job(n, 0), Job(2, 1)]
    return min(jobs)[1] == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n: index_or_false(n) is False, "may be a bool"),
        (matches_false, "may be a bool"),
        (lambda n: max(True, n - 1) is True, "may be a bool"),
        (lambda n: isinstance(min(n > 0, 5), bool), "may be a bool"),
        (lambda n: isinstance((n > 0 if n else 3) & True, bool), "may be a bool"),
        (lambda n: {1: 5}.get(n, False) is not False, "may be a bool"),
        (lambda n: isinstance([n, True][n], bool), "may be a bool"),
        (lambda n: (Status.BAD if n else -1) is Status.BAD, "once was a member of Status"),
        (lambda n: isinstance(Status.BAD if n else -1, Status), "once was a member of Status"),
        (lambda n: type(Status.BAD if n else -1) is Status, "member of IntEnum"),
        (lambda n: type(Status.BAD if n else n) is int, "member of an IntEnum"),
        (lambda n: type((0, Status.BAD)[n]) is int, "member of IntEnum"),
        (lambda n: type([0, Status.BAD][n]) is int, "member of an IntEnum"),
        (lambda n: type(n - 1 or Status.BAD) is int, "member of an IntEnum"),
        (lambda n: type(max(Status.BAD, n - 1)) is int, "member of an IntEnum"),
        (reassigned, "member of an IntEnum"),
        (least_job, "may be a Job or a plain tuple"),
        (lambda n: isinstance((Job(1, 2), (n, 1))[n], Job), "may be a Job or a plain tuple"),
        (lambda n: isinstance([Job(1, 2), (n, 1)][n], Job), "may be a Job or a plain tuple"),
    ],
)
def test_a_class_that_a_shared_place_has_lost_is_not_asked_for(function, message):
    @va.task
    async def main(n: int) -> bool:
        return function(n)

    with pytest.raises(va.CompileError, match=message):
        va.run(main(1), device="simulator")


def test_classes_may_share_a_place_where_nothing_tells_them_apart():
    @va.task
    async def main(n: int) -> tuple[bool, bool, int]:
        job = Job(1, 2) if n else (n, 1)
        assert Job(n, 1) in {(1, 1), (n, 2)} and job < Job(0, 0) and type(Status.BAD) is Status
        assert isinstance(n, (Status, int)) and not isinstance(n / 2, Status)
        return [n, 2][0] is True, job == (1, 2), index_or_false(n - 1) + job[1]

    assert va.run(main(1), device="simulator") == (False, True, 2)


@va.task
async def from_zero(items: list[float], n: int) -> tuple[int, int, int, int]:
    total, bins = 0, [0] * 2
    for item in items:
        total += item
        bins[1] += item
    return int(total), int(bins[1]), len({total: 1}), int(max(items[0], 0) * n)


@pytest.mark.parametrize("device", ["simulator", "python"])
def test_floats_that_can_stand_only_for_zero_do_not_raise(device):
    assert va.run(from_zero([2.0**24, 2.0**24], 3), device=device) == (2**25, 2**25, 1, 3 * 2**24)

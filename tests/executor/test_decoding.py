"""The results of a map that hold containers and strings, which are decoded together."""

from collections import deque
from typing import NamedTuple

import vkasync as va


class Report(NamedTuple):
    first: str | None
    rows: list[list[va.i64]]
    lengths: dict[str, int]
    recent: deque[int]


def report(names, n):
    row = [va.i64(i) << 40 for i in range(n)]
    lengths = {name: len(name) for name in names[:n]}
    if n == 3:
        del lengths[names[0]]
    recent = deque([n], 2)
    for i in range(n % 4):
        recent.append(i)
    return Report(names[n] if n < len(names) else None, [row, row], lengths, recent)


@va.task
async def reported(n: int, names: va.Array[str]) -> Report:
    return report(names, n)


def test_each_result_is_pythons():
    names, sizes = ["", "né", "b", "né", "a longer name"], [0, 1, 2, 3, 4, 5, 20]
    with va.Executor("simulator", 4) as ex:
        found = ex.map(reported, sizes, names=names)
    expected = [report(names, n) for n in sizes]
    assert found == expected
    assert [list(each.lengths) for each in found] == [list(each.lengths) for each in expected]
    assert all(each.rows[0] is each.rows[1] and each.recent.maxlen == 2 for each in found)

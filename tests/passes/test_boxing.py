"""A root with many arguments keeps them in a box. Tasks must see the same values, and hold smaller frames."""

from typing import NamedTuple

import numpy as np
import pytest

import vkasync as va


class Many(NamedTuple):
    a: va.Array2[int]
    b: va.Array2[int]
    c: va.Array2[int]
    out: va.Array[va.i64]
    wide: va.i64
    flag: bool
    count: int


@va.task(scope="subgroup")
async def row_total(many: Many, row: int) -> int:
    total = 0
    for column in va.subgroup.range(many.a.shape[1]):
        total += many.a[row, column] * many.b[row, column]
    return va.subgroup.sum(total)


@va.task
async def store(many: Many, place: int) -> None:
    await va.yield_now()
    many.out[place] = many.wide + many.c[0, place] if many.flag else -1


@va.task
async def descend(many: Many, depth: int, limit: int) -> va.i64:
    """It calls itself, with one argument that changes and one that does not."""
    if depth == limit:
        raise ValueError("too deep")
    if depth == 2:
        async with va.TaskGroup() as group:
            group.spawn(store(many, 0))
        return many.wide
    try:
        below = await descend(many, depth + 1, limit)
    finally:
        many.out[1 + depth] = many.c[1, depth]
    return below + await va.sum(row_total(many, row) for row in range(many.count))


def example():
    a, b, c = np.random.default_rng(0).integers(100, size=(3, 5, 9), dtype=np.int32)
    return Many(a, b, c, np.zeros(3, np.int64), 5 << 40, True, 4)


@pytest.mark.parametrize(
    "options", [{"device": "simulator", "subgroup_size": 4, "seed": 3, "slice_ms": 1}, {}]
)
def test_tasks_see_the_arguments_and_the_box_is_freed(options):
    many = example()
    with va.Executor(**options) as ex:
        assert ex.run(descend(many, 0, 9)) == many.wide + 2 * int((many.a * many.b)[:4].sum())
        assert many.out.tolist() == [many.wide + int(many.c[0, 0]), *many.c[1, :2].tolist()]
        assert ex.stats.live_frames == 0
        with pytest.raises(ValueError, match="too deep"):
            ex.run(descend(many, 0, 1))


@va.task
async def phases(many: Many) -> None:
    for _ in range(many.count):
        await va.each(store(many, place) for place in range(len(many.out)))


def test_no_frame_of_a_phase_holds_the_arguments():
    sizes = sorted(each.frame_bytes for each in va.compile(phases).states)
    assert sizes[-2] <= 32 < sizes[-1]  # the last holds them until there is a box

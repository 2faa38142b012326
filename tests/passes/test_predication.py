"""Guarded loads become straight code, and still give Python's values and its first error."""

import random

import numpy as np
import pytest

import vkasync as va
from vkasync.ir import nodes as ir
from vkasync.passes import failing


def around(a, b, i, j):
    """It uses each shape of branch: one arm, two, nested, and one that assigns what another reads."""
    left = a[i - 1] if i > 0 else -1
    right = 7
    if i + 1 < 6:
        right = a[i + 1]
    if j < 3:
        left, right = right, b[j] + left
    else:
        right = a[j] if j < 9 else b[i]
    far = b[left] if left < j else right
    return left, right, far


@va.task
async def in_a_lane(a: va.Array[int], b: va.Array[int], i: int, j: int) -> tuple[int, int, int]:
    return around(a, b, i, j)


@va.task(scope="subgroup")
async def in_all_lanes(a: va.Array[int], b: va.Array[int], i: int, j: int) -> tuple[int, int, int]:
    left, right, far = around(a, b, i if va.subgroup.lane == 1 else 0, j if va.subgroup.lane == 1 else 0)
    return va.subgroup.broadcast(left, 1), va.subgroup.broadcast(right, 1), va.subgroup.broadcast(far, 1)


class Checked(list):
    def __getitem__(self, index):
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} .* {len(self)}")
        return super().__getitem__(index)


@pytest.mark.parametrize("task", [in_a_lane, in_all_lanes])
@pytest.mark.parametrize("device", ["simulator", None])
def test_values_and_errors_are_pythons(task, device):
    chooser, errors = random.Random(0), 0
    with va.Executor(device, 4 if device else None) as ex:
        for _ in range(120):
            a, b = (Checked(chooser.choices(range(-6, 9), k=length)) for length in (5, 4))
            a[1] = 1  # so that the other lanes have no error
            i, j = chooser.randrange(-6, 8), chooser.randrange(-6, 11)
            call = task(np.array(a, np.int32), np.array(b, np.int32), i, j)
            try:
                expected = around(a, b, i, j)
            except IndexError as error:
                errors += 1
                with pytest.raises(IndexError, match=str(error)):
                    ex.run(call)
            else:
                assert ex.run(call) == expected
    assert 20 < errors < 100


def test_each_load_is_alone_in_its_branch(monkeypatch):
    @va.task
    async def blurred(a: va.Array[int], i: int) -> int:
        return sum(a[i + step] if 0 <= i + step < len(a) else 0 for step in (-2, 0, 2, 4))

    monkeypatch.setenv("VKASYNC_CACHE_MB", "0")
    bodies, lowered = [], failing.Failure.lowered
    monkeypatch.setattr(failing.Failure, "lowered", lambda *args: bodies.append(lowered(*args)) or bodies[-1])
    assert va.run(blurred([1, 2, 4, 8, 16], 0), device="simulator") == 21
    with_loads = [
        each
        for body in bodies
        for each in ir.walk(body)
        if isinstance(each, ir.If) and any(getattr(inner, "element", None) for inner in ir.walk([each]))
    ]
    assert [len(each.then) for each in with_loads] == [1] * 4

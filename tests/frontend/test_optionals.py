"""`T | None`, and names that are bound again to other types."""

from __future__ import annotations

from typing import NamedTuple, Optional

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


class Node(NamedTuple):
    key: int
    left: int | None = None


def find(a, wanted):
    for i, x in enumerate(a):
        if x == wanted:
            return i


def scaled(x, by: float | None = None):
    return x if by is None else x * by


@cases.like_python
async def tests_and_choices(one: int, a: va.Array[int]) -> None:
    hit, zero, miss = find(a, 5 * one), find(a, 0), find(a, -one)
    assert hit is not None
    assert (hit + 1, a[hit], abs(hit), zero < hit, miss is None, zero is None) == (6, 5, 5, True, True, False)
    assert (hit == 5, miss == 0, miss == find(a, 99), zero != miss, not zero) == (
        True,
        False,
        True,
        True,
        True,
    )
    assert (miss or 7, zero or 8, hit or 9, miss and 1, zero and 1) == (7, 8, 5, None, 0)
    assert (scaled(2), scaled(2, hit), scaled(2, miss)) == (2, 10, 2)
    assert (None, 4)[one] == 4
    assert miss in (None, 1)
    match (hit, 2) if one else None:
        case None:
            raise AssertionError
        case (x, y):
            assert x + y == 7


@cases.like_python
async def variables_that_start_as_none(one: int, a: va.Array[int]) -> None:
    best, previous, steps, row = None, None, 0, None
    for i, x in enumerate(a):
        if best is None or x % 7 > best[0]:
            best = x % 7, i
        if i:
            steps += x - previous
        previous = x
        if x == 20 * one:
            row = a[i:]
    assert (best, steps, len(row), row[1]) == ((6, 6), 23, 4, 21)
    held = None
    try:
        held = a[3 * one]
    finally:
        assert (held is None, held + 1 if held else 0) == (False, 4)


@va.task
async def root(x: float | None) -> Optional[float]:  # noqa: UP045
    if x is not None and x >= 0:
        return x**0.5


@cases.add
async def fields_elements_and_results(one: int, a: va.Array[int]) -> None:
    assert await va.join(root(4 * one), root(-one), root(None)) == (2, None, None)
    nodes, slots = va.alloc(Node, 3), va.local(int | None, 2)
    nodes[0], nodes[1], slots[1] = Node(1, one), Node(2), find(a, 3)
    nodes[2].left = slots[one]
    assert (nodes[nodes[0].left], nodes[2].left, slots[0]) == ((2, None), 3, None)
    slots[one] = None
    assert slots[1] is None
    assert await va.sum(left for _, left in nodes if left is not None) == 4


@cases.raises(TypeError, "is None")
async def none_in_arithmetic(one: int, a: va.Array[int]) -> None:
    a[0] = find(a, -one) + 1


@cases.raises(TypeError, "is None")
async def none_as_an_index(one: int, a: va.Array[int]) -> None:
    x = find(a, one)
    if x is not None and (x := find(a, -one)) != 3:
        a[x] = 1


@cases.raises(AttributeError, "is None")
async def an_attribute_of_none(one: int, a: va.Array[int]) -> None:
    node = None if one else Node(1)
    a[0] = node.key


@cases.like_python
async def other_types(one: int, a: va.Array[int]) -> None:
    _, x, _ = a, 7 * one, 0.5
    assert a[x] == 7
    x = x / 2
    assert x == 3.5
    x = (x, one)
    assert x == (3.5, 1)
    for _ in range(2):
        t = a[one]
        t = (t, t / 4)
        if one:
            x = t[1]
    assert t == (1, 0.25)

    def step(n):
        return n + 1

    first = step(one)

    def step(n):
        return n + 2

    assert (first, step(one)) == (2, 3)


@cases.like_python
async def an_integer_meets_a_float(one: int, a: va.Array[int]) -> None:
    x = 20 * one
    assert a[x] == 20
    while x > 2:
        x = x / 2
    y = one + 2
    if one:
        y /= 2
    assert (x, y) == (1.25, 1.5)


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


@va.task
async def tail(
    a: va.Array[int] | None, node: Node | None, by: va.Const[int | None] = None
) -> tuple[va.Array[int] | None, Node | None]:
    print(node, f"{by}")
    if a is not None:
        a[0] = 5
    return None if a is None else a[by or 1 :], node and node._replace(key=1)


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_arguments_and_results(device, capsys):
    a = np.arange(3, dtype=np.int32)
    with va.Executor(device, 4) as ex:
        assert ex.run(tail(None, None)) == (None, None)
        rest, node = ex.run(tail(a, Node(4)))
        assert (rest.tolist(), node, a[0]) == ([1, 2], Node(1, None), 5)
        assert capsys.readouterr().out == "None None\nNode(key=4, left=None) None\n"
        assert (ex.run(root(9.0)), ex.run(root(None)), ex.map(root, [4, None, -1])) == (
            3,
            None,
            [2, None, None],
        )
        with pytest.raises(TypeError, match="must be f32"):
            ex.run(root("9"))

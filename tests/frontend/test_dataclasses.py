"""Frozen dataclasses as values."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest

import vkasync as va
from tests.frontend.language_cases import Cases

cases = Cases()


@dataclass(frozen=True, order=True, slots=True)
class Point:
    x: int
    y: int = 2

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __post_init__(self):
        assert self.x != 99, "not there"

    @property
    def size(self):
        return abs(self.x) + abs(self.y)


@dataclass(frozen=True)
class Shape:
    corner: Point


@dataclass(frozen=True)
class Box(Shape):
    weight: float | None = dataclasses.field(default=None, kw_only=True)


@dataclass(frozen=True)
class Settings:
    mask: int
    scale: float


ORIGIN, SETTINGS = Point(0, 0), Settings(0xFFFF0000, 0.1)


def masked(settings, x):
    return x & settings.mask


@cases.like_python
async def values(one: int, a: va.Array[int]) -> None:
    p, best = Point(one), ORIGIN
    for x in a[:3]:
        best = max(best, Point(y=-x, x=x) + p)
    assert (best, best.size, p < best, p == (1, 2), p != best) == (Point(3, 0), 3, True, False, True)
    box = dataclasses.replace(Box(p, weight=0.5), corner=best)
    assert (box.corner.x, box.weight, Box(p).weight, isinstance(box, Shape)) == (3, 0.5, None, True)
    assert hash(p) == hash((1, 2))
    assert masked(SETTINGS, va.u32(one << 20)) == 1 << 20
    assert {p: 5}[Point(1, 2 * one)] == 5
    assert sorted([best, p])[0] == p


@cases.raises(AssertionError, "not there")
async def its_own_check(one: int, a: va.Array[int]) -> None:
    Point(99 * one)


@pytest.mark.parametrize("device", ["python", "simulator"])
@cases.each()
def test_case(which, device, monkeypatch):
    monkeypatch.setattr(cases, "options", {"device": device, "subgroup_size": 4})
    cases.check(which)


@dataclass(frozen=True)
class Cloud:
    points: va.Array[Point]
    shift: Point


@va.task
async def move(cloud: Cloud) -> Point:
    for i, point in enumerate(cloud.points):
        cloud.points[i] = point + cloud.shift
    print(cloud.points[0])
    return cloud.points[-1]


@pytest.mark.parametrize("device", ["python", "simulator"])
def test_arguments_results_and_elements(device, capsys):
    with va.Executor(device, 4) as ex:
        points = np.zeros(2, va.dtype(Point))
        assert ex.submit(move(Cloud(points, Point(1)))).result() == Point(1, 2)
        assert (points["y"].tolist(), capsys.readouterr().out) == ([2, 2], "Point(x=1, y=2)\n")
        assert ex.run(move(Cloud(ex.array([Point(5, 6)], Point), ORIGIN))) == Point(5, 6)
        with pytest.raises(TypeError, match="must be a Cloud"):
            ex.run(move((points, ORIGIN)))

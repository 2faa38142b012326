"""Statements on views that overlap give what NumPy gives, on a lane and on a subgroup, also when preempted."""

from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import DEFAULT, ONE_SLICED, SLICED


def rework(a: Any) -> Any:
    a[1:-1, ::-1] += a[:-2] - a[2:, :1]
    a[:, :2] = a[:, 2:5].T[:2].T @ a[:2, 3:5] % 7
    return (a * a[0]).sum(), a.T[::-2].argmax(), a.min()


@va.task
async def on_a_lane(a: va.Array2[int]) -> tuple[int, int, int]:
    total, place, least = rework(a)
    return total, place, least


@va.task(scope="subgroup")
async def on_a_subgroup(a: va.Array2[int]) -> tuple[int, int, int]:
    total, place, least = rework(a)
    return total, place, least


@program
@va.task
async def reworked(a: va.Array3[int]) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    return await va.join(on_a_lane(a[0]), on_a_subgroup(a[1]))


@case(DEFAULT, SLICED, ONE_SLICED)
def overlapping_views(bench: Bench) -> None:
    for shape in ((2, 5), (bench.size(bench.width + 5, 301, 301), bench.size(7, 67, 67))):
        a = bench.random.integers(-9, 10, (2, *shape), np.int32)
        expected = a.copy()
        results = tuple(rework(each) for each in expected)
        expect(bench.run(reworked(a)), results, "the reductions")
        expect_array(a, expected, "the matrices")


def turn(m: Any, v: Any) -> Any:
    return va.inverse(m @ m.T + va.mat3.identity()) @ v * va.det(m)


@program
@va.task
async def turned(matrices: va.Array[va.mat3], vectors: va.Array[va.vec3]) -> None:
    async def one(i: int) -> None:
        vectors[i] = turn(matrices[i], vectors[i])

    await va.each(one(i) for i in range(len(vectors)))


@case()
def matrices_round_as_on_the_host(bench: Bench) -> None:
    matrices = bench.random.standard_normal((20, 3, 3), np.float32)
    vectors = bench.random.standard_normal((20, 3), np.float32)
    expected = [turn(va.mat3(m), va.vec3(v)) for m, v in zip(matrices, vectors, strict=True)]
    bench.run(turned(matrices, vectors))
    expect_array(vectors, expected, "the vectors")

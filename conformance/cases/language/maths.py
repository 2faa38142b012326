"""The `math` module and the float operators that Vulkan lacks, against CPython in double precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, optional_program, program

ULPS = 8
NAMES = "sin cos tan atan2 asin exp log tanh sqrt hypot erf ** % //".split()


def evaluate(x: Any, y: Any, out: Any) -> None:
    """x is positive, of any size; y lies within 4 of zero."""
    out[0], out[1], out[2] = math.sin(x), math.cos(x), math.tan(y)
    out[3], out[4] = math.atan2(y, x), math.asin(y * 0.25)
    out[5], out[6], out[7] = math.exp(y * 16), math.log(x), math.tanh(y * 32)
    out[8], out[9], out[10] = math.sqrt(x), math.hypot(x, y), math.erf(y)
    out[11], out[12], out[13] = x**y, x % y, y * 64 // 0.375


@va.task
async def row_32(row: va.Array[va.f32]) -> None:
    evaluate(row[-2], row[-1], row)


@program
@va.task
async def maths_32(table: va.Array2[va.f32]) -> None:
    await va.each(row_32(table[i]) for i in range(len(table)))


@va.task
async def row_64(row: va.Array[va.f64]) -> None:
    evaluate(row[-2], row[-1], row)


@optional_program
@va.task
async def maths_64(table: va.Array2[va.f64]) -> None:
    await va.each(row_64(table[i]) for i in range(len(table)))


def _check(bench: Bench, task: Callable[[Any], va.Call[None]], dtype: str) -> None:
    count = bench.size(60, 5_000, 5_000)
    table = np.zeros((count, len(NAMES) + 2), dtype)
    table[:, -2], table[:, -1] = 10 ** bench.random.uniform(-6, 8, count), bench.random.uniform(-4, 4, count)
    rows = table.tolist()
    bench.run(task(table))
    for row in rows:
        evaluate(row[-2], row[-1], row)
    for name, found, expected in zip(NAMES, table.T, np.array(rows).T, strict=False):
        expect_array(found, expected, f"{dtype} {name}", table[:, -2], table[:, -1], ulps=ULPS)


@case(quick=False)
def math_functions_32(bench: Bench) -> None:
    _check(bench, maths_32, "float32")


@case(quick=False)
def math_functions_64(bench: Bench) -> None:
    _check(bench, maths_64, "float64")

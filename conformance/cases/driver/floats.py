"""Floats keep IEEE's meaning, which drivers would rather optimise away. Subnormals are left out: they may flush."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, optional_program, program

EDGES = (0.0, -0.0, 0.1, 0.5, -0.5, 1.0, 1.5, -2.5, 3.0, 8388607.5, -1e9, 1e18, math.inf, -math.inf, math.nan)
# Each with the answer from NumPy, and the error in units of the last place that Vulkan allows.
OPERATIONS: dict[str, tuple[Callable[[Any, Any], Any], float]] = {
    "a + b": (lambda a, b: a + b, 0),
    "a - b": (lambda a, b: a - b, 0),
    "a * b": (lambda a, b: a * b, 0),
    "a / b": (lambda a, b: a / b, 3),
    "(a + b) - b": (lambda a, b: (a + b) - b, 0),
    "a * b - a * b": (lambda a, b: a * b - a * b, 0),
    "a * 0.0": (lambda a, b: a * 0, 0),
    "a + 0.0": (lambda a, b: a + 0, 0),
    "-a": (lambda a, b: -a, 0),
    "abs": (lambda a, b: abs(a), 0),
    "min": (lambda a, b: np.where(b < a, b, a), 0),
    "max": (lambda a, b: np.where(b > a, b, a), 0),
    "comparisons": (lambda a, b: (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * ~(a > b), 0),
    "bool": (lambda a, b: a != 0, 0),
    "int": (lambda a, b: _whole(np.trunc, a), 0),
    "round": (lambda a, b: _whole(np.rint, a), 0),
    "floor": (lambda a, b: _whole(np.floor, a), 0),
    "ceil": (lambda a, b: _whole(np.ceil, a), 0),
}


def _whole(function: Callable[[Any], Any], a: Any) -> Any:
    return np.where(abs(a) < 2e9, function(a), 0) + 0.0


def operate(a: Any, b: Any, out: Any) -> None:
    out[0], out[1], out[2], out[3] = a + b, a - b, a * b, a / b
    out[4], out[5], out[6], out[7] = (a + b) - b, a * b - a * b, a * 0.0, a + 0.0
    out[8], out[9], out[10], out[11] = -a, abs(a), min(a, b), max(a, b)
    out[12] = (a < b) + 2 * (a <= b) + 4 * (a == b) + 8 * (a != b) + 16 * (not a > b)
    out[13] = bool(a)
    if abs(a) < 2e9:
        out[14], out[15], out[16], out[17] = int(a), round(a), math.floor(a), math.ceil(a)


@va.task
async def pair_32(row: va.Array[va.f32]) -> None:
    operate(row[-2], row[-1], row)


@program
@va.task
async def floats_32(table: va.Array2[va.f32]) -> None:
    await va.each(pair_32(table[i]) for i in range(len(table)))


@va.task
async def pair_64(row: va.Array[va.f64]) -> None:
    operate(row[-2], row[-1], row)


@optional_program
@va.task
async def floats_64(table: va.Array2[va.f64]) -> None:
    await va.each(pair_64(table[i]) for i in range(len(table)))


def _check(bench: Bench, task: Callable[[Any], va.Call[None]], dtype: str) -> None:
    values = [*EDGES, *bench.random.normal(0, 100, bench.size(1, 40, 40))]
    table = np.zeros((len(values) ** 2, len(OPERATIONS) + 2), dtype)
    table[:, -2:] = list(product(values, repeat=2))
    bench.run(task(table))
    a, b = table[:, -2], table[:, -1]
    for column, (name, (answer, ulps)) in enumerate(OPERATIONS.items()):
        with np.errstate(all="ignore"):
            expected = answer(a, b)
        expect_array(table[:, column], expected, f"{dtype} {name}", a, b, ulps=ulps)


@case()
def float_edges_32(bench: Bench) -> None:
    _check(bench, floats_32, "float32")


@case(quick=False)
def float_edges_64(bench: Bench) -> None:
    _check(bench, floats_64, "float64")

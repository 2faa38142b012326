"""Integer arithmetic at the edges, where SPIR-V leaves much undefined and drivers differ."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, optional_program, program

OPERATIONS = "+ - * // % << >> & | ^ ~ neg abs min max < <= bit_count bit_length pow".split()
OPERATIONS += ["mean", "product modulo", "product compared", "product divided"]  # exact beyond one word
OPERATIONS += ["* 2**31", "* -2**31"]


def operate(a: Any, b: Any, out: Any, is_signed: bool) -> None:
    """On a device `type(a)` wraps, so that signed results do not raise. On the host it changes nothing."""
    count, wrap = b & 127, type(a)
    out[0], out[1], out[2] = wrap(a + b), wrap(a - b), wrap(a * b)
    out[3], out[4] = (wrap(a // b), a % b) if b else (0, 0)
    out[5], out[6] = wrap(a << count), a >> count
    out[7], out[8], out[9], out[10] = a & b, a | b, a ^ b, ~a
    out[11], out[12], out[13], out[14] = wrap(-a), wrap(abs(a)), min(a, b), max(a, b)
    out[15], out[16] = a < b, a <= b
    out[17], out[18], out[19] = wrap(a.bit_count()), wrap(a.bit_length()), wrap(a**count)
    if is_signed:
        out[20], out[21], out[22] = (a + b) // 2, a * b % (b >> 1 ^ a | 1), a * b > a + b
        out[23] = wrap(a * a // (b | 1))
        out[24], out[25] = wrap(wrap(va.i32(a)) * 2**31), wrap(wrap(va.i32(a)) * -(2**31))


@va.task
async def pair_32(signed: va.Array[int], unsigned: va.Array[va.u32]) -> None:
    operate(signed[-2], signed[-1], signed, True)
    operate(unsigned[-2], unsigned[-1], unsigned, False)


@program
@va.task
async def integers_32(signed: va.Array2[int], unsigned: va.Array2[va.u32]) -> None:
    await va.each(pair_32(signed[i], unsigned[i]) for i in range(len(signed)))


@va.task
async def pair_64(signed: va.Array[va.i64], unsigned: va.Array[va.u64]) -> None:
    operate(signed[-2], signed[-1], signed, True)
    operate(unsigned[-2], unsigned[-1], unsigned, False)


@optional_program
@va.task
async def integers_64(signed: va.Array2[va.i64], unsigned: va.Array2[va.u64]) -> None:
    await va.each(pair_64(signed[i], unsigned[i]) for i in range(len(signed)))


def _check(bench: Bench, task: Callable[[Any, Any], va.Call[None]], bits: int) -> None:
    half = 1 << bits - 1
    edges = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 1 << bits // 2, half - 1, half, half + 1, -7, -2, -1]
    edges += bench.random.integers(1 << bits, size=bench.size(1, 40, 40), dtype=np.uint64).tolist()
    unsigned = np.zeros((len(edges) ** 2, len(OPERATIONS) + 2), f"uint{bits}")
    unsigned[:, -2:] = np.array(
        list(product([edge % (2 * half) for edge in edges], repeat=2)), unsigned.dtype
    )
    signed = unsigned.astype(f"int{bits}")
    bench.run(task(signed, unsigned))
    for table in (signed, unsigned):
        rows = table.tolist()
        for row in rows:
            operate(row[-2], row[-1], row, table is signed)
        wrapped = np.array([[value % (2 * half) for value in row] for row in rows], unsigned.dtype)
        for column, name in enumerate(OPERATIONS):
            expected = wrapped[:, column].astype(table.dtype)
            expect_array(table[:, column], expected, f"{table.dtype} {name}", table[:, -2], table[:, -1])


@case()
def integer_edges_32(bench: Bench) -> None:
    _check(bench, integers_32, 32)


@case(quick=False)
def integer_edges_64(bench: Bench) -> None:
    _check(bench, integers_64, 64)

"""The layer of `experts.py` in f16, on tiles: top-2 routing, the experts' MLPs and the weighted combine.

Routing sorts the tokens by expert. Each expert then gets as many blocks of rows as its own load needs.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from examples import experts
from examples.matmul import block, side


class Layer(NamedTuple):
    router: va.Array2[va.f16]  # width, experts
    bias: va.Array[va.f16]  # experts
    up: va.Array3[va.f16]  # experts, width, hidden
    down: va.Array3[va.f16]  # experts, hidden, width


class Choice(NamedTuple):
    expert: int
    place: int  # among that expert's tokens
    gate: va.f32


class Work(NamedTuple):
    """The last three have a row for each choice, sorted by expert."""

    scores: va.Array2[va.f32]  # tokens, experts
    choices: va.Array2[Choice]  # tokens, 2
    loads: va.Array[int]
    starts: va.Array[int]  # each expert's first row
    batches: va.Array[tuple[int, int, int]]  # an expert, and a range of its rows
    inputs: va.Array2[va.f16]
    hidden: va.Array2[va.f16]
    outputs: va.Array2[va.f16]


def batch_rows() -> int:
    return min(side(), 32)


@va.task(scope="subgroup")
async def score(layer: Layer, x: va.Array2[va.f16], scores: va.Array2[va.f32], i: int, j: int) -> None:
    biases = va.tile.load(layer.bias, (0, j), (1, side()))
    va.tile.store(scores, (i, j), block(x, layer.router, (i, j), 16) + biases)


@va.task
async def choose(work: Work, token: int) -> None:
    best, second = (-math.inf, 0), (-math.inf, 0)
    for expert, value in enumerate(work.scores[token]):
        mine = value, expert
        best, second = (mine, best) if mine > best else (best, max(mine, second))
    gate = 1 / (1 + math.exp(second[0] - best[0]))
    for rank, (chosen, share) in enumerate(((best[1], gate), (second[1], 1 - gate))):
        work.choices[token, rank] = Choice(chosen, va.atomic_add(work.loads, chosen, 1), share)


@va.task(scope="subgroup")
async def plan(work: Work) -> int:
    """Gives the number of batches, and leaves the loads at 0 for the next run."""
    rows, batches = 0, 0
    for first in range(0, len(work.loads), va.subgroup.size):
        expert = first + va.subgroup.lane
        load = work.loads[expert] if expert < len(work.loads) else 0
        count = -(-load // batch_rows())
        start, number = rows + va.subgroup.exclusive_sum(load), batches + va.subgroup.exclusive_sum(count)
        if expert < len(work.loads):
            work.starts[expert], work.loads[expert] = start, 0
        for n in range(count):
            work.batches[number + n] = (
                expert,
                start + n * batch_rows(),
                start + min((n + 1) * batch_rows(), load),
            )
        rows, batches = rows + va.subgroup.sum(load), batches + va.subgroup.sum(count)
    return batches


def row_of(work: Work, token: int, rank: int) -> int:
    return work.starts[work.choices[token, rank].expert] + work.choices[token, rank].place


@va.task(scope="subgroup")
async def gather(work: Work, x: va.Array[va.f16], token: int) -> None:
    first, second = work.inputs[row_of(work, token, 0)], work.inputs[row_of(work, token, 1)]
    for i in va.subgroup.range(len(x)):
        first[i] = second[i] = x[i]


@va.task(scope="subgroup")
async def apply(
    x: va.Array2[va.f16],
    weights: va.Array3[va.f16],
    y: va.Array2[va.f16],
    batch: tuple[int, int, int],
    j: int,
    least: float,
) -> None:
    expert, start, end = batch
    sums = block(x[start:end], weights[expert], (0, j), batch_rows())
    va.tile.store(y[start:end], (0, j), va.tile.map(max, sums, least))


@va.task
async def apply_all(
    work: Work,
    count: int,
    x: va.Array2[va.f16],
    weights: va.Array3[va.f16],
    y: va.Array2[va.f16],
    least: float,
) -> None:
    across = -(-y.shape[1] // side())
    await va.each(
        apply(x, weights, y, work.batches[n // across], n % across * side(), least)
        for n in range(count * across)
    )


@va.task(scope="subgroup")
async def combine(work: Work, y: va.Array[va.f16], token: int) -> None:
    first, second = work.outputs[row_of(work, token, 0)], work.outputs[row_of(work, token, 1)]
    gates = work.choices[token, 0].gate, work.choices[token, 1].gate
    for i in va.subgroup.range(len(y)):
        y[i] = gates[0] * first[i] + gates[1] * second[i]


@va.task
async def mixture(layer: Layer, work: Work, x: va.Array2[va.f16], y: va.Array2[va.f16]) -> None:
    down, across = -(-len(x) // 16), -(-len(layer.bias) // side())
    await va.each(
        score(layer, x, work.scores, n // across * 16, n % across * side()) for n in range(down * across)
    )
    await va.each(choose(work, token) for token in range(len(x)))
    count = await plan(work)
    await va.each(gather(work, x[token], token) for token in range(len(x)))
    await apply_all(work, count, work.inputs, layer.up, work.hidden, 0.0)
    await apply_all(work, count, work.hidden, layer.down, work.outputs, -math.inf)
    await va.each(combine(work, y[token], token) for token in range(len(x)))


def new_work(zeros: Callable[..., Any], layer: Layer, tokens: int) -> Work:
    count, width, hidden = layer.up.shape
    return Work(
        zeros((tokens, count), np.float32),
        zeros((tokens, 2), va.dtype(Choice)),
        zeros(count, np.int32),
        zeros(count, np.int32),
        zeros(2 * tokens // 16 + count, va.dtype(tuple[int, int, int])),
        *(zeros((2 * tokens, columns), np.float16) for columns in (width, hidden, width)),
    )


def random_problem(count: int, width: int, hidden: int, tokens: int) -> tuple[Layer, NDArray[np.float16]]:
    layer, x = experts.random_problem(count, width, hidden, tokens)
    return Layer(*(np.asarray(each, np.float16) for each in layer)), x.astype(np.float16)


def with_numpy(layer: Layer, x: NDArray[Any]) -> NDArray[Any]:
    return experts.with_numpy(
        experts.Layer(*(np.asarray(each, np.float32) for each in layer)), x.astype(np.float32)
    )


def agreeing(y: NDArray[Any], expected: NDArray[Any]) -> float:
    """The fraction of the tokens that agree."""
    return float(np.isclose(y, expected, rtol=0, atol=1e-2).all(1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"experts": 64, "width": 256, "hidden": 128, "tokens": 256}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.experts < 2 or min(options.width, options.hidden, options.tokens) < 1:
        parser.error("there must be two experts, and the other sizes must be positive")
    layer, x = random_problem(options.experts, options.width, options.hidden, options.tokens)
    y = np.zeros_like(x)
    va.run(mixture(layer, new_work(np.zeros, layer, len(x)), x, y))
    if agreeing(y, with_numpy(layer, x)) < 1:
        raise SystemExit("the output differs from NumPy's")
    print(f"{len(x)} tokens agree with NumPy")


if __name__ == "__main__":
    main()

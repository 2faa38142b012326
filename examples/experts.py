"""A mixture-of-experts layer in one dispatch: top-2 routing, the experts' MLPs and the weighted combine.

The loads are skewed and known only after routing. Tasks are made for the batches that routing fills, so no
expert is padded to the load of the busiest, and the host is never asked.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import vkasync as va

BATCH = 4  # tokens that share one pass over an expert's weights
Floats = NDArray[np.float32]


class Layer(NamedTuple):
    router: va.Array2[va.f32]  # width, experts
    bias: va.Array[va.f32]  # experts
    up: va.Array3[va.f32]  # experts, width, hidden
    down: va.Array3[va.f32]  # experts, hidden, width


class Queues(NamedTuple):
    """What routing leaves for the experts."""

    loads: va.Array[int]  # each expert's tokens, and last the number of batches
    tokens: va.Array2[int]  # experts, place
    gates: va.Array2[va.f32]  # likewise
    batches: va.Array2[int]  # the expert and the first place of each


def add_products(
    sums: va.Array[va.f32], inputs: va.Array[va.f32], weights: va.Array2[va.f32], column: int, rows: int
) -> None:
    """Lane k holds `inputs` for row k of `weights`. Each lane adds up its own column."""
    held = va.local(va.f32, va.subgroup.size)
    for k in va.static_range(va.subgroup.size):  # first all the loads, so that they overlap
        held[k] = weights[k, column] if k < len(weights) and column < weights.shape[1] else 0.0
    for k in va.static_range(va.subgroup.size):
        for row in va.static_range(rows):
            sums[row] += va.subgroup.broadcast(inputs[row], k) * held[k]


def enqueue(queues: Queues, expert: int, token: int, gate: float) -> None:
    place = va.atomic_add(queues.loads, expert, 1)
    queues.tokens[expert, place], queues.gates[expert, place] = token, gate
    if place % BATCH == 0:
        batch = va.atomic_add(queues.loads, -1, 1)
        queues.batches[batch, 0], queues.batches[batch, 1] = expert, place


def highest(score: float, expert: int) -> tuple[float, int]:
    top = va.subgroup.max(score)
    return top, va.subgroup.max(expert if score == top else -1)


@va.task(scope="subgroup")
async def route(layer: Layer, queues: Queues, x: va.Array[va.f32], y: va.Array[va.f32], token: int) -> None:
    best, runner_up = (-math.inf, -1), (-math.inf, -1)  # among this lane's experts
    for first in range(0, len(layer.bias), va.subgroup.size):
        expert, score, inputs = first + va.subgroup.lane, va.local(va.f32, 1), va.local(va.f32, 1)
        for k in range(0, len(x), va.subgroup.size):
            inputs[0] = x[k + va.subgroup.lane] if k + va.subgroup.lane < len(x) else 0.0
            add_products(score, inputs, layer.router[k:], expert, 1)
        if expert < len(layer.bias):
            mine = score[0] + layer.bias[expert], expert
            best, runner_up = (mine, best) if mine > best else (best, mine if mine > runner_up else runner_up)
    top, winner = highest(*best)
    next_best, second = highest(*(runner_up if best[1] == winner else best))
    gate = 1 / (1 + math.exp(next_best - top))
    if va.subgroup.lane < 2:
        expert, share = (winner, gate) if va.subgroup.lane == 0 else (second, 1 - gate)
        enqueue(queues, expert, token, share)
    for column in va.subgroup.range(len(y)):
        y[column] = 0


@va.task(scope="subgroup")
async def apply_expert(
    layer: Layer, queues: Queues, x: va.Array2[va.f32], y: va.Array2[va.f32], batch: int, first_unit: int
) -> None:
    """One batch through as many hidden units as there are lanes. They never leave the registers."""
    expert, start = queues.batches[batch, 0], queues.batches[batch, 1]
    count, width = min(queues.loads[expert] - start, BATCH), x.shape[1]
    tokens, inputs, hidden = va.local(int, BATCH), va.local(va.f32, BATCH), va.local(va.f32, BATCH)
    for row in va.static_range(BATCH):
        tokens[row] = queues.tokens[expert, start + min(row, count - 1)]
    for k in range(0, width, va.subgroup.size):
        for row in va.static_range(BATCH):
            inputs[row] = x[tokens[row], k + va.subgroup.lane] if k + va.subgroup.lane < width else 0.0
        add_products(hidden, inputs, layer.up[expert, k:], first_unit + va.subgroup.lane, BATCH)
    for row in va.static_range(BATCH):
        hidden[row] = max(hidden[row], 0.0) * queues.gates[expert, start + min(row, count - 1)]
    for first in range(0, width, va.subgroup.size):
        column, sums = first + va.subgroup.lane, va.local(va.f32, BATCH)
        add_products(sums, hidden, layer.down[expert, first_unit:], column, BATCH)
        for row in va.static_range(BATCH):
            if row < count and column < width:
                va.atomic_add(y, (tokens[row], column), sums[row])


@va.task(scope="subgroup")
async def mixture(layer: Layer, queues: Queues, x: va.Array2[va.f32], y: va.Array2[va.f32]) -> None:
    for expert in va.subgroup.range(len(queues.loads)):
        queues.loads[expert] = 0
    await va.each(route(layer, queues, x[token], y[token], token) for token in range(len(x)))
    parts = -(-layer.up.shape[2] // va.subgroup.size)
    await va.each(
        apply_expert(layer, queues, x, y, i // parts, i % parts * va.subgroup.size)
        for i in range(queues.loads[-1] * parts)
    )


def new_queues(zeros: Callable[..., Any], experts: int, tokens: int) -> Queues:
    return Queues(
        zeros(experts + 1, np.int32),
        zeros((experts, tokens), np.int32),
        zeros((experts, tokens), np.float32),
        zeros((2 * tokens // BATCH + experts, 2), np.int32),
    )


def random_problem(experts: int, width: int, hidden: int, tokens: int) -> tuple[Layer, Floats]:
    """The bias makes the first experts far more popular than the last."""
    random = np.random.default_rng(0)

    def weights(*shape: int) -> Floats:
        return random.standard_normal(shape, np.float32) / math.sqrt(shape[-2])

    bias = -np.log(np.arange(1, experts + 1, dtype=np.float32)) / 2
    layer = Layer(
        weights(width, experts), bias, weights(experts, width, hidden), weights(experts, hidden, width)
    )
    return layer, random.standard_normal((tokens, width), np.float32)


def with_numpy(layer: Layer, x: Floats) -> Floats:
    scores, y = x @ np.asarray(layer.router) + np.asarray(layer.bias), np.zeros_like(x)
    for token, chosen in enumerate(np.argsort(scores)[:, -2:]):
        odds = np.exp(scores[token, chosen])
        for expert, gate in zip(chosen, odds / odds.sum(), strict=True):
            y[token] += gate * np.maximum(x[token] @ layer.up[expert], 0) @ layer.down[expert]
    return y


def agrees(y: Floats, expected: Floats) -> bool:
    return np.allclose(y, expected, rtol=0, atol=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"experts": 64, "width": 256, "hidden": 256, "tokens": 256}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.experts < 2 or min(options.width, options.hidden, options.tokens) < 1:
        parser.error("there must be two experts, and the other sizes must be positive")
    layer, x = random_problem(options.experts, options.width, options.hidden, options.tokens)
    queues, y = new_queues(np.zeros, options.experts, options.tokens), np.ones_like(x)
    va.run(mixture(layer, queues, x, y))
    if not agrees(y, with_numpy(layer, x)):
        raise SystemExit("the output differs from NumPy's")
    loads = np.asarray(queues.loads)[:-1]
    print(f"{len(x)} tokens agree with NumPy; an expert got from {loads.min()} to {loads.max()} of them")


if __name__ == "__main__":
    main()

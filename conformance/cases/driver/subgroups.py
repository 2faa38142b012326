"""A workgroup is one full subgroup of the chosen width, whose lanes come together again after diverging."""

from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.device.probes import SHARED, WIDTH, words
from vkasync.frontend import intrinsics as gpu

COLLECTIVES = ("input", "lanes", "count", "rank", "any", "first", "shuffle", "sum")
ROUNDS = 6


def own_index() -> Any:
    return gpu.worker_index() * WIDTH + gpu.lane_index()


@program
def collectives() -> None:
    row = own_index() * len(COLLECTIVES)
    value = words()[row]
    flag = value & 1 == 1
    words()[row + 1] = gpu.count_lanes(value == value)
    words()[row + 2] = gpu.count_lanes(flag)
    words()[row + 3] = gpu.rank_among(flag)
    words()[row + 4] = va.u32(gpu.any_lane(flag))
    words()[row + 5] = gpu.first_lane(flag or gpu.lane_index() == WIDTH - 1)
    words()[row + 6] = gpu.shuffle(value, (value >> 8) % WIDTH)
    words()[row + 7] = gpu.lane_sum(value)


def diverge(value: va.u32) -> va.u32:
    """A loop and branches that depend on the value, with early exits from both."""
    for step in range(value & 7):
        if value >> 4 & 3 == step:
            break
        if value & 8:
            value = va.u32(value * 3 + 1)
            continue
        if value >> 6 & 7 == 0:
            return va.u32(value + 12_345)
        value = va.u32(value ^ value >> 3)
    return va.u32(value * 0x9E3779B1) >> 3


@program
def reconverge() -> None:
    """The shape of the scheduler's loop: diverge, then trade through a collective and through shared memory."""
    lane, value = gpu.lane_index(), words()[own_index()]
    for _ in range(ROUNDS):
        value = diverge(value)
        value += gpu.lane_sum(value) + gpu.count_lanes(value & 4 != 0)
        SHARED[lane] = value
        gpu.sync_lanes()
        if value & 16:
            value ^= SHARED[(lane + 1) % WIDTH] >> 1
        gpu.sync_lanes()
    words()[own_index()] = value


def _run_collectives(bench: Bench) -> tuple[Any, dict[str, Any]]:
    """No lane flagged, all, each one alone, and random sets."""
    width = bench.width
    flags = np.vstack(
        [np.zeros(width), np.ones(width), np.eye(width), bench.random.integers(2, size=(30, width))]
    )
    table = np.zeros((*flags.shape, len(COLLECTIVES)), np.uint32)
    table[..., 0] = 2 * bench.random.integers(1 << 31, size=flags.shape) + flags.astype(int)
    after = bench.probe(collectives, len(table), table)
    return table[..., 0], {name: after[..., column] for column, name in enumerate(COLLECTIVES)}


@case()
def real_width(bench: Bench) -> None:
    """A lane whose index is out of range or repeated leaves some row unwritten."""
    values, found = _run_collectives(bench)
    expect_array(found["lanes"], np.full(values.shape, bench.width), "the number of lanes")


@case()
def collectives_are_right(bench: Bench) -> None:
    values, found = _run_collectives(bench)
    flags = values & 1
    expected = {
        "count": flags.sum(1, keepdims=True),
        "rank": flags.cumsum(1) - flags,
        "any": flags.any(1, keepdims=True),
        "first": (flags | (np.arange(bench.width) == bench.width - 1)).argmax(1, keepdims=True),
        "shuffle": np.take_along_axis(values, (values >> 8) % bench.width, 1),
        "sum": values.sum(1, np.uint32, keepdims=True),
    }
    for name, answer in expected.items():
        expect_array(found[name], np.broadcast_to(answer, values.shape), name)


@case()
def lanes_reconverge(bench: Bench) -> None:
    values = bench.random.integers(1 << 32, size=(bench.size(8, 200, 200), bench.width), dtype=np.uint32)
    found = bench.probe(reconverge, len(values), values)
    for _ in range(ROUNDS):
        values = np.array([[diverge(value) for value in row] for row in values.tolist()], np.uint32)
        values += values.sum(1, np.uint32, keepdims=True) + (values >> 2 & 1).sum(1, np.uint32, keepdims=True)
        values = np.where(values & 16, values ^ np.roll(values, -1, 1) >> 1, values)
    expect_array(found, values, "the lanes' values")

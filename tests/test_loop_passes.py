"""Loops that are unrolled or run ahead must end where Python's do, whichever round that is."""

import numpy as np
import pytest

import vkasync as va


def collatz_steps(n, limit):
    steps = 0
    while steps < limit and n != 1:
        n = 3 * n + 1 if n & 1 else n >> 1
        steps += 1
    return steps * 10_000 + n


def swapped_until(a, b, limit):
    last = -1
    for i in range(limit):
        if a > 300:
            break
        last = a
        a, b = b, a + b + i
    else:
        return -a
    return last


def sum_of_odd(values, count):
    total = 0
    for i in range(count):
        if values[i] & 1 == 0:
            continue
        total = 3 * total % 1009 + values[i]
    return total


def answers(values, limit):
    return collatz_steps(27 + limit, limit), swapped_until(0, limit & 1, limit), sum_of_odd(values, limit)


@va.task
async def on_device(values: va.Array[int], limit: int) -> tuple[int, int, int]:
    return answers(values, limit)


@pytest.mark.parametrize("device", [None, "simulator"])
def test_a_loop_can_end_in_any_round(device):
    values = np.random.default_rng(0).integers(0, 100, 40, np.int32)
    with va.Executor(device) as executor:
        for limit in range(len(values)):
            assert executor.run(on_device(values, limit)) == answers(values.tolist(), limit)

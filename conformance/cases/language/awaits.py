"""`await` anywhere in an expression keeps Python's order of evaluation. asyncio runs the same source."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, expect_array
from vkasync.conformance.catalogue import case, program
from vkasync.conformance.setups import DEFAULT, ONE_SLICED

LOG_LENGTH = 48


def _define(mark: Callable[[Any], Any], pause: Callable[[], Awaitable[None]]) -> Any:
    async def note(log: va.Array[int], value: int) -> int:
        """Records that it ran, and changes what its caller may have read already."""
        if value % 3 == 0:
            await pause()
        log[0] += 1
        log[log[0]] = value
        return value

    noted = mark(note)

    async def expressions(log: va.Array[int], a: int, b: int) -> None:
        x = log[0] + await noted(log, a) * await noted(log, b) - log[0]
        x += await noted(log, await noted(log, x % 7) + 1)
        x = x + (x := await noted(log, x % 5)) + x
        if await noted(log, a % 2) and not await noted(log, b % 2) or await noted(log, x % 2):  # noqa: RUF021
            x += await noted(log, 50) if a > b else 60
        x += a < await noted(log, b) < await noted(log, 9)
        log[-1 - await noted(log, a % 2)] = await noted(log, x)
        log[-1 - await noted(log, b % 2)] += await noted(log, 3)
        for i in range(await noted(log, a % 4), await noted(log, b % 6)):
            if await noted(log, i) == 3:
                break
            a, b = b + await noted(log, i + 1), a
        else:
            x -= 1000
        while await noted(log, b := b // 4) > 0:
            x += max(await noted(log, a), b)
        log[-3] = x

    return mark(expressions)


on_device = _define(va.task, va.yield_now)
on_host = _define(lambda function: function, lambda: asyncio.sleep(0))


@program
@va.task
async def evaluate_all(logs: va.Array2[int], inputs: va.Array2[int]) -> None:
    await va.each(on_device(logs[i], inputs[i, 0], inputs[i, 1]) for i in range(len(logs)))


async def _on_host(inputs: list[list[int]]) -> list[list[int]]:
    logs = [[0] * LOG_LENGTH for _ in inputs]
    for log, (a, b) in zip(logs, inputs, strict=True):
        await on_host(log, a, b)
    return logs


@case(DEFAULT, ONE_SLICED)
def awaits_inside_expressions(bench: Bench) -> None:
    inputs = bench.random.integers(-20, 21, (bench.size(40, 500, 500), 2), np.int32)
    logs = np.zeros((len(inputs), LOG_LENGTH), np.int32)
    bench.run(evaluate_all(logs, inputs))
    expect_array(logs, asyncio.run(_on_host(inputs.tolist())), "the log", inputs[:, :1], inputs[:, 1:])

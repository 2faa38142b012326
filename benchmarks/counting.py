"""Counts keys in a shared dict that starts empty, beside PyTorch's `unique`, which sorts them."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Workload, filling


@va.task
async def count(keys: va.Array[int], found: va.Array2[int]) -> int:
    """Like its peer, it leaves the keys and their counts in arrays on the device."""
    counts: dict[int, int] = {}
    await va.each(va.atomic_add(counts, key, 1) for key in keys)

    def write(row: int, key: int, times: int) -> None:
        found[row, 0], found[row, 1] = key, times

    await va.each(write(row, key, times) for row, (key, times) in enumerate(counts.items()))  # type: ignore[func-returns-value]
    return len(counts)


def _counting(name: str, size: int, distinct: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        random = np.random.default_rng(0)
        pool = np.sort(random.choice(2**31, distinct, replace=False)).astype(np.int32)
        picks = random.integers(distinct, size=size, dtype=np.int32)
        keys, times = pool[picks], np.bincount(picks, minlength=distinct)
        expected, found = np.column_stack([pool, times])[times > 0], executor.zeros((distinct, 2), np.int32)

        def is_right(length: int) -> bool:
            rows = found.numpy()[:length]
            return np.array_equal(rows[np.argsort(rows[:, 0])], expected)

        def torch_unique(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            on_device, wanted = torch.from_numpy(keys).cuda(), torch.from_numpy(expected).cuda()

            def run() -> Any:
                result = torch.unique(on_device, return_counts=True)
                torch.cuda.synchronize()
                return result

            return Prepared(run, lambda result: torch.equal(torch.column_stack(result), wanted))

        peers = [Peer("torch.unique", torch_unique)]
        return Prepared(count(executor.array(keys), found), is_right, reset=filling(found, 0), peers=peers)

    return Workload(name, prepare)


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_counting("counting 100 keys in a dict, 20 distinct", 100, 20)]
    return [_counting("counting 10^8 keys in a dict, 10^6 distinct", 10**8, 10**6)]

"""Cilksort beside PyTorch's radix sort."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Published, Workload, filling
from examples.cilksort import random_keys, sort


def _cilksort(name: str, count: int, *published: Published) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        keys = random_keys(count)
        expected = np.sort(keys)
        target, spare = executor.zeros(count, np.int32), executor.zeros(count, np.int32)

        def torch_sort(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            on_device = torch.from_numpy(keys).cuda()

            def run() -> Any:
                ordered = torch.sort(on_device).values
                torch.cuda.synchronize()
                return ordered

            return Prepared(run, lambda ordered: np.array_equal(ordered.cpu().numpy(), expected))

        return Prepared(
            sort(executor.array(keys), target, spare),
            lambda _: np.array_equal(target.numpy(), expected),
            reset=filling(target, 0),
            peers=[*published, Peer("torch.sort", torch_sort)],
        )

    return Workload(name, prepare)


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_cilksort("Cilksort 700", 700)]
    return [_cilksort("Cilksort 10^8", 10**8, Published("GTaP on a GH200", 82.2))]

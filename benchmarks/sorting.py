"""Cilksort beside PyTorch's radix sort."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Published, Workload, filling, pieces
from examples.cilksort import random_keys, sort


def _cilksort(name: str, count: int, *published: Published) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        keys = random_keys(count)
        expected = np.sort(keys)
        target, spare = executor.zeros(count, np.int32), executor.zeros(count, np.int32)

        def is_sorted(_: None) -> bool:
            views = list(pieces(target))
            wanted = np.split(expected, range(len(views[0]), count, len(views[0])))
            return all(np.array_equal(view.numpy(), part) for view, part in zip(views, wanted, strict=True))

        def torch_sort(cleanup: ExitStack) -> Prepared:
            torch = cuda.torch(executor)
            on_device, wanted = torch.from_numpy(keys).cuda(), torch.from_numpy(expected).cuda()

            def run() -> Any:
                ordered = torch.sort(on_device).values
                torch.cuda.synchronize()
                return ordered

            return Prepared(run, lambda ordered: torch.equal(ordered, wanted))

        return Prepared(
            sort(executor.array(keys), target, spare),
            is_sorted,
            reset=filling(target, 0),
            peers=[*published, Peer("torch.sort", torch_sort)],
        )

    return Workload(name, prepare)


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_cilksort("Cilksort 700", 700)]
    return [_cilksort("Cilksort 10^8", 10**8, Published("GTaP on a GH200", 82.2))]

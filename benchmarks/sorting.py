"""`va.sort`, `va.cumsum` and Cilksort, beside PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

import vkasync as va
from benchmarks import cuda
from benchmarks.workloads import Peer, Prepared, Published, Workload, filling, pieces
from examples.cilksort import random_keys, sort


@va.task
async def sorted_copy(keys: va.Array[int], target: va.Array[int]) -> None:
    """Like `torch.sort` it leaves the keys alone, so that every run has the same work."""

    async def copy(i: int) -> None:
        target[i] = keys[i]

    await va.each(copy(i) for i in range(len(keys)))
    await va.sort(target)


@va.task
async def running_sums(numbers: va.Array[int], target: va.Array[int]) -> None:
    await va.cumsum(numbers, target)


def _prepared(
    executor: va.Executor,
    call: Callable[[va.DeviceArray, va.DeviceArray], va.Call[Any]],
    given: NDArray[np.int32],
    expected: NDArray[np.int32],
    peer: tuple[str, Callable[[Any], Any]],
    *published: Published,
) -> Prepared:
    """`call` takes the input and the output. The peer's function takes the input as a tensor, and gives the output."""
    target = executor.zeros(len(given), np.int32)

    def is_right(_: None) -> bool:
        views = list(pieces(target))
        wanted = np.split(expected, range(len(views[0]), len(given), len(views[0])))
        return all(np.array_equal(view.numpy(), part) for view, part in zip(views, wanted, strict=True))

    def in_torch(cleanup: ExitStack) -> Prepared:
        torch = cuda.torch(executor)
        on_device, wanted = torch.from_numpy(given).cuda(), torch.from_numpy(expected).cuda()

        def run() -> Any:
            result = peer[1](on_device)
            torch.cuda.synchronize()
            return result

        return Prepared(run, lambda result: torch.equal(result, wanted))

    peers: list[Peer | Published] = [*published, Peer(peer[0], in_torch)]
    return Prepared(call(executor.array(given), target), is_right, reset=filling(target, -1), peers=peers)


_TORCH_SORT = ("torch.sort", lambda keys: keys.sort().values)


def _cilksort(name: str, count: int, *published: Published) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        keys, spare = random_keys(count), executor.zeros(count, np.int32)
        return _prepared(
            executor, lambda a, b: sort(a, b, spare), keys, np.sort(keys), _TORCH_SORT, *published
        )

    return Workload(name, prepare)


def _sort(size: str, count: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        keys = np.random.default_rng(0).integers(-(2**31), 2**31, count, np.int32)
        return _prepared(executor, sorted_copy, keys, np.sort(keys), _TORCH_SORT)

    return Workload(f"va.sort {size}", prepare, family="va.sort")


def _cumsum(size: str, count: int) -> Workload:
    def prepare(executor: va.Executor) -> Prepared:
        numbers = np.random.default_rng(0).integers(10, size=count, dtype=np.int32)
        peer = ("torch.cumsum", lambda tensor: tensor.cumsum(0, dtype=tensor.dtype))
        return _prepared(executor, running_sums, numbers, numbers.cumsum(dtype=np.int32), peer)

    return Workload(f"va.cumsum {size}", prepare, family="va.cumsum")


def workloads(*, quick: bool) -> list[Workload]:
    if quick:
        return [_cilksort("Cilksort 700", 700), _sort("300", 300), _cumsum("700", 700)]
    sizes = {"1,000": 1000, "10^6": 10**6, "10^8": 10**8}
    return [
        _cilksort("Cilksort 10^8", 10**8, Published("GTaP on a GH200", 82.2)),
        *(make(*size) for make in (_sort, _cumsum) for size in sizes.items()),
    ]

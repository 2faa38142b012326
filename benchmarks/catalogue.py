"""All the workloads."""

from __future__ import annotations

import itertools
import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import vkasync as va
from benchmarks import (
    bfs,
    concurrency,
    counting,
    divergence,
    flat,
    gravity,
    heat,
    inference,
    layers,
    service,
    softmax,
    sorting,
    stages,
    tables,
    traffic,
    trees,
)
from benchmarks.measuring import compile_ahead
from benchmarks.workloads import Workload

Opener = Callable[..., va.Executor]


def catalogue(*, quick: bool) -> list[Workload]:
    modules = (
        trees,
        flat,
        softmax,
        divergence,
        sorting,
        counting,
        stages,
        bfs,
        gravity,
        heat,
        layers,
        inference,
        service,
        tables,
        traffic,
        concurrency,
    )
    return [workload for module in modules for workload in module.workloads(quick=quick)]


def _compile(name: str, open_executor: Opener, quick: bool) -> None:
    warnings.simplefilter("ignore")  # the first process gives the same ones
    compile_ahead(next(each for each in catalogue(quick=quick) if each.name == name), open_executor)


def compile_in_parallel(chosen: list[Workload], openers: list[Opener], jobs: int, *, quick: bool) -> None:
    """Returns when the processes have ended, so they disturb no timing. The last programs are the largest."""
    distinct = {each.family or each.name: each for each in reversed(chosen)}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for workload, open_executor in itertools.product(distinct.values(), openers):
            pool.submit(_compile, workload.name, open_executor, quick)

"""Decides what runs at which widths, and runs it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, groupby
from queue import SimpleQueue
from typing import Literal

from vkasync.conformance import catalogue
from vkasync.conformance.report import Progress
from vkasync.conformance.results import Result, Target
from vkasync.conformance.supervisor import ChildLost, Supervisor
from vkasync.device.interface import DeviceInfo
from vkasync.device.selection import SIMULATOR, offered_width, resolve_width
from vkasync.lang.errors import DeviceError

_LAVAPIPE_WIDTHS = (4, 8, 16)
_ADVERSARIES = 8  # the simulator picks one by `seed % 8`
_LEAST_SECONDS_TO_START = 60


@dataclass(frozen=True)
class Plan:
    device: str | None = None
    subgroup_size: int | Literal["all"] | None = None
    quick: bool = False
    patterns: Sequence[str] = ()
    seeds: range | None = None
    compile_only: bool = False
    timeout: float = 120  # seconds for one case, compiling included
    jobs: int = 1  # processes that run cases at once
    package: str = catalogue.BUILT_IN

    @property
    def choice(self) -> str | None:
        return SIMULATOR if self.device is None and self.seeds else self.device


def run(plan: Plan, progress: Progress) -> list[Target]:
    jobs = list(_jobs(plan))
    if not jobs:
        raise ValueError(f"nothing in the suite matches {' or '.join(map(repr, plan.patterns))}")
    targets = []
    for width, environment in _widths(plan):
        with closing(Supervisor(plan.package, plan.choice, width, environment)) as supervisor:
            info, _ = _describe(supervisor, plan)
            target = Target(info, offered_width(info, width), _evidence(plan, info))
            progress.begin(target, len(jobs))
            for result in _results(supervisor, plan, jobs):
                target.results.append(result)
                progress.advance(result)
        targets.append(target)
    return targets


def _results(first: Supervisor, plan: Plan, jobs: list[tuple[str, int | None]]) -> Iterator[Result]:
    """In order. The setups of a case share a program, so one process runs them all."""
    if plan.jobs == 1:
        yield from (_attempt(first, plan, *job) for job in jobs)
        return
    idle, supervisors = SimpleQueue[Supervisor](), [first, *(first.twin() for _ in range(1, plan.jobs))]
    is_wanted = True

    def attempt_all(group: list[tuple[str, int | None]]) -> list[Result]:
        supervisor = idle.get()
        try:
            return [_attempt(supervisor, plan, *job) for job in group if is_wanted]
        finally:
            idle.put(supervisor)

    groups = [list(group) for _, group in groupby(jobs, lambda job: job[0].partition("[")[0])]
    for supervisor in supervisors:
        idle.put(supervisor)
    with ThreadPoolExecutor(plan.jobs) as threads:
        try:
            yield from chain.from_iterable(threads.map(attempt_all, groups))
        finally:
            is_wanted = False
            for supervisor in supervisors:
                supervisor.close()


def _evidence(plan: Plan, info: DeviceInfo) -> Literal["executed", "simulated", "compiled"]:
    return "compiled" if plan.compile_only else "simulated" if info.kind == "simulator" else "executed"


def _jobs(plan: Plan) -> Iterator[tuple[str, int | None]]:
    if plan.compile_only:
        names = [program.name for program in catalogue.programs_in(plan.package)]
        yield from ((name, None) for name in names if catalogue.matches(name, plan.patterns))
        return
    cases = [
        case
        for case in catalogue.cases_in(plan.package)
        if catalogue.matches(case.name, plan.patterns) and (case.quick or not plan.quick)
    ]
    if plan.seeds is None:
        yield from ((case.name, None) for case in cases)
        return
    # A seed runs each case under one of its setups, which meet every adversary in rotation.
    variants = [list(group) for _, group in groupby(cases, lambda case: case.check)]
    for seed in plan.seeds:
        turn = sum(divmod(seed, _ADVERSARIES))
        yield from ((each[turn % len(each)].name, seed) for each in variants)


def _describe(supervisor: Supervisor, plan: Plan) -> tuple[DeviceInfo, list[str]]:
    try:
        reply = supervisor.ask(max(plan.timeout, _LEAST_SECONDS_TO_START), action="describe")
    except ChildLost as lost:
        raise DeviceError(f"looking for devices {lost.status}: {lost}") from None
    if "error" in reply:
        raise DeviceError(reply["error"])
    fields = reply["device"]
    return DeviceInfo(**fields | {"subgroup_sizes": tuple(fields["subgroup_sizes"])}), reply["notes"]


def _widths(plan: Plan) -> list[tuple[int, dict[str, str]]]:
    """Each width, with the environment that a process needs to get it."""
    with closing(Supervisor(plan.package, plan.choice, 0, {})) as supervisor:
        info, notes = _describe(supervisor, plan)
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=1)
    if plan.seeds and (info.kind != "simulator" or plan.compile_only):
        raise ValueError("--seeds is for running on the simulator")
    if plan.compile_only and info.kind == "simulator":
        raise ValueError("--compile-only needs a Vulkan driver, not the simulator")

    # lavapipe fixes its one width when it loads.
    adjustable = _LAVAPIPE_WIDTHS if info.driver == "llvmpipe" else ()
    if plan.subgroup_size == "all":
        widths = adjustable or info.subgroup_sizes
    else:
        wanted = resolve_width(plan.subgroup_size)
        widths = (wanted if wanted is not None and wanted in adjustable else offered_width(info, wanted),)
    return [(w, {"LP_NATIVE_VECTOR_WIDTH": str(32 * w)} if w in adjustable else {}) for w in widths]


def _attempt(supervisor: Supervisor, plan: Plan, name: str, seed: int | None) -> Result:
    def ask(action: str) -> Result:
        try:
            return Result(**supervisor.ask(plan.timeout, action=action, name=name, seed=seed))
        except ChildLost as lost:
            return Result(name, lost.status, str(lost), seed)

    started = time.perf_counter()
    result = ask("measure" if plan.compile_only else "run")
    if plan.compile_only and result.status == "crashed":
        # RADV's estimate of cycles overruns a table when every register is in use. An executor never asks for it.
        result = ask("build")
        result.detail = result.detail or "it builds, but the driver crashes when asked for its statistics"
    result.seconds = round(time.perf_counter() - started, 4)
    return result

"""What a case is given: a device to run programs on, sizes that suit it, and ways to check answers."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

import vkasync as va
from vkasync.conformance import catalogue
from vkasync.conformance.setups import ONE_SLICED, ByKind, Setup
from vkasync.device import probes
from vkasync.device.interface import Device, MissingFeature
from vkasync.device.selection import PYTHON, open_device

_R = TypeVar("_R")
_Error = TypeVar("_Error", bound=BaseException)


class Skip(Exception):
    """The case does not apply here; the argument says why."""


class WrongAnswer(AssertionError):
    pass


class Rig:
    """Keeps executors open from case to case, as each one has to build its programs again."""

    def __init__(self, choice: str | None, info: va.DeviceInfo, width: int, seed: int | None) -> None:
        self.choice, self.info, self.width, self.seed = choice, info, width, seed
        self._executors: dict[tuple[Setup, int | None], va.Executor] = {}
        self._cleanup = ExitStack()

    def executor(self, setup: Setup, memory: int | None) -> va.Executor:
        if (setup, memory) not in self._executors:
            workgroups = setup.workgroups.on(self.info.kind)
            slice_ms: Any = setup.slice_ms.on(self.info.kind) if setup.slice_ms else "auto"
            if setup.slice_ms and self.info.kind == "simulator":
                slice_ms *= self.width * (workgroups or 1)
            opened = va.Executor(self.choice, self.width, workgroups, memory, slice_ms, seed=self.seed)
            self._executors[setup, memory] = self._cleanup.enter_context(opened)
        return self._executors[setup, memory]

    @cached_property
    def device(self) -> Device:
        device = open_device(self.choice, self.width, self.seed)
        self._cleanup.callback(device.close)
        return device

    def close(self) -> None:
        self._cleanup.close()


class Bench:
    def __init__(self, rig: Rig, case: catalogue.Case) -> None:
        self._rig, self.setup = rig, case.setup
        self.kind, self.width, self.seed = rig.info.kind, rig.width, rig.seed
        self.is_python = rig.info.name == PYTHON
        #: Depends only on the case and the seed, so a failure repeats when its case runs alone.
        self.random = np.random.default_rng([zlib.crc32(case.name.encode()), rig.seed or 0])
        #: Set it to run the following calls with that `memory`.
        self.memory: int | None = None

    @property
    def executor(self) -> va.Executor:
        return self._rig.executor(self.setup, self.memory)

    @property
    def device(self) -> Device:
        if self.is_python:
            raise Skip("this device runs no shaders")
        return self._rig.device

    @property
    def loop_cap(self) -> int | None:
        return self._rig.device.traits.loop_cap

    def size(self, simulator: _R, cpu: _R, gpu: _R) -> _R:
        """One workgroup of a GPU is no faster than a CPU, and a round a dispatch no faster than the simulator."""
        if self.setup is ONE_SLICED:
            return simulator
        alone = self.setup.workgroups.on(self.kind) == 1
        return ByKind(simulator, cpu, cpu if alone else gpu).on(self.kind)

    def run(self, call: va.Call[_R], *, tasks: int | None = None, timeout: float | None = None) -> _R:
        """Also checks that no frame is left and, if `tasks` is given, that exactly so many were started."""
        executor = self.executor
        before = executor.stats
        with _skipping_if_optional(call._task, self.is_python):
            result = executor.run(call, timeout)
        expect(executor.stats.live_frames, 0, "stats.live_frames")
        if tasks is not None:
            expect(executor.stats.tasks - before.tasks, tasks, "stats.tasks")
        return result

    def raises(self, error: type[_Error], call: va.Call[Any], *, timeout: float | None = None) -> _Error:
        try:
            result = self.run(call, timeout=timeout)
        except error as raised:
            return raised
        raise WrongAnswer(f"{call} gave {result!r}, and should have raised {error.__name__}")

    def probe(self, probe: probes.Probe, workgroups: int, words: ArrayLike) -> NDArray[np.uint32]:
        """Runs a kernel without the scheduler, and gives what it made of `words`."""
        with _skipping_if_optional(probe):
            return probes.run(self.device, probe, workgroups, np.asarray(words, np.uint32))


@contextmanager
def _skipping_if_optional(code: Callable[..., Any], all_are: bool = False) -> Iterator[None]:
    if code not in catalogue.programs:
        raise TypeError(f"mark {code} with @program, or --compile-only would leave it out")
    try:
        yield
    except MissingFeature as missing:
        if all_are or catalogue.programs[code].optional:
            raise Skip(missing.reason) from None
        raise


def require(condition: object, complaint: str) -> None:
    """Unlike `assert`, it survives `python -O`."""
    if not condition:
        raise WrongAnswer(complaint)


def expect(found: object, expected: object, what: str) -> None:
    require(found == expected, f"{what} is {found!r}, and should be {expected!r}")


def expect_array(
    found: ArrayLike, expected: ArrayLike, what: str, *inputs: ArrayLike, ulps: float = 0
) -> None:
    """Floats must agree on NaN, and with no tolerance on the sign of zero. `inputs` explain a mismatch."""
    got, wanted = np.asarray(found), np.asarray(expected)
    expect(got.shape, wanted.shape, f"the shape of {what}")
    right = got == wanted
    if got.dtype.kind == "f":
        with np.errstate(all="ignore"):
            rounded = wanted.astype(got.dtype)
            if ulps:
                right = (got == rounded) | (abs(got - wanted) <= ulps * np.spacing(abs(rounded)))
            else:
                right = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
        right |= np.isnan(got) & np.isnan(wanted)
    wrong = np.argwhere(~right)
    lines = [f"{what} is wrong in {len(wrong):,} of {got.size:,} places:"]
    for place in map(tuple, wrong[:5].tolist()):
        given = ", ".join(str(np.broadcast_to(each, got.shape)[place]) for each in inputs)
        lines.append(f"  at {list(place)}{given and f' for {given}'}: {got[place]}, not {wanted[place]}")
    require(not len(wrong), "\n".join(lines))

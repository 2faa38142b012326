"""The executor settings that cases run under."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

_T = TypeVar("_T")


@dataclass(frozen=True)
class ByKind(Generic[_T]):
    simulator: _T
    cpu: _T
    gpu: _T

    def on(self, kind: str) -> _T:
        return {"simulator": self.simulator, "cpu": self.cpu}.get(kind, self.gpu)


class Setup(NamedTuple):
    name: str
    workgroups: ByKind[int | None]  # None leaves it to the executor
    slice_ms: ByKind[float] | None = None
    quick: bool = True


_SINGLE: ByKind[int | None] = ByKind(1, 1, 1)
_SEVERAL: ByKind[int | None] = ByKind(3, 5, None)

DEFAULT = Setup("default", ByKind(None, None, None))
ONE = Setup("one", _SINGLE, quick=False)
MANY = Setup("many", _SEVERAL)
# The simulator's slices are given for each lane, because its time passes by the work of all of them.
SLICED = Setup("sliced", _SEVERAL, ByKind(0.08, 0.2, 0.1))
#: Every round of the scheduler ends a dispatch.
ONE_SLICED = Setup("one-sliced", _SINGLE, ByKind(0.001, 0.001, 0.001))
#: More workgroups than the device runs at once, so one that waited for another would hang.
CROWDED = Setup("crowded", ByKind(7, 67, 10_000), quick=False)

EVERY_SCHEDULE = (ONE, MANY, SLICED, ONE_SLICED)

"""What a run finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from vkasync.device.interface import DeviceInfo

Status = Literal["passed", "skipped", "failed", "crashed", "hung"]


@dataclass
class Result:
    name: str
    status: Status
    detail: str = ""
    seed: int | None = None
    seconds: float = 0.0
    statistics: dict[str, float] = field(default_factory=dict)  # the driver's, for a program that was built

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_failure(self) -> bool:
        return self.status not in ("passed", "skipped")

    @property
    def label(self) -> str:
        return self.name if self.seed is None else f"{self.name} seed {self.seed}"


@dataclass
class Target:
    """One device at one width."""

    device: DeviceInfo
    subgroup_size: int
    evidence: Literal["executed", "simulated", "compiled"]
    results: list[Result] = field(default_factory=list)

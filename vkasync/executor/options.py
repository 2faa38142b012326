"""Checks of the executor's options."""

from __future__ import annotations

import math
import numbers
import os
import threading
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

MOST_WORKGROUPS = 65535
LEAST_MEMORY = 1024


def whole(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= int(value) <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {value}")
    return int(value)


def duration(name: str, value: Any, *, may_be_zero: bool) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number or None, not {value!r}")
    if not (float(value) > 0 or (may_be_zero and value == 0)):
        raise ValueError(f"{name} must be {'zero or more' if may_be_zero else 'positive'}, not {value}")
    return min(float(value), threading.TIMEOUT_MAX)


def slice_seconds(slice_ms: Any) -> float | Literal["auto"] | None:
    if isinstance(slice_ms, str) and slice_ms == "auto":
        return "auto"
    checked = duration("slice_ms", slice_ms, may_be_zero=False)
    return checked and checked / 1000


def require_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


@dataclass(frozen=True)
class Options:
    """Those of `va.Executor`, once they have been checked."""

    device: int | str | None
    subgroup_size: int | None
    workgroups: int | None
    memory: int | None
    slice_seconds: float | Literal["auto"] | None
    resident: bool
    checks: bool
    seed: int | None
    trace: str | os.PathLike[str] | None

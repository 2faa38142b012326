"""Marks cases and programs, and finds them."""

from __future__ import annotations

import fnmatch
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from vkasync.conformance.setups import DEFAULT, Setup

BUILT_IN = "vkasync.conformance.cases"
Check = Callable[[Any], None]  # it takes a `bench.Bench`
_Code = TypeVar("_Code", bound=Callable[..., Any])


@dataclass(frozen=True)
class Case:
    name: str  # group.function, and [setup] unless that is the default
    check: Check
    setup: Setup
    quick: bool


@dataclass(frozen=True)
class Program:
    name: str
    code: Callable[..., Any]  # a root task, or a probe
    optional: bool


_cases: list[Case] = []
programs: dict[object, Program] = {}


def _qualified(function: Callable[..., Any]) -> str:
    group = function.__module__.split(".")[-2]
    return f"{group}.{function.__name__}"


def case(*setups: Setup, quick: bool = True) -> Callable[[Check], Check]:
    """Makes the function a case under each setup. `--quick` leaves it out unless `quick`."""

    def mark(check: Check) -> Check:
        for setup in setups or (DEFAULT,):
            name = _qualified(check) + ("" if setup is DEFAULT else f"[{setup.name}]")
            _cases.append(Case(name, check, setup, quick and setup.quick))
        return check

    return mark


def program(code: _Code) -> _Code:
    """Marks a task that cases run as their root, so that `--compile-only` builds it."""
    programs[code] = Program(_qualified(code), code, optional=False)
    return code


def optional_program(code: _Code) -> _Code:
    """As `program`, for one with a type that devices may lack. Only these can be skipped for that."""
    programs[code] = Program(_qualified(code), code, optional=True)
    return code


def _load(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


def cases_in(package: str = BUILT_IN) -> list[Case]:
    _load(package)
    found = [each for each in _cases if each.check.__module__.startswith(f"{package}.")]
    if len({each.name for each in found}) < len(found):
        raise ValueError(f"two cases in one group of {package} have the same name")
    return sorted(found, key=lambda each: each.check.__module__)


def programs_in(package: str = BUILT_IN) -> list[Program]:
    _load(package)
    found = [each for each in programs.values() if each.code.__module__.startswith(f"{package}.")]
    if len({each.name for each in found}) < len(found):
        raise ValueError(f"two programs in one group of {package} have the same name")
    return sorted(found, key=lambda each: each.code.__module__)


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether any pattern is part of the name. `*` and `?` are wildcards; brackets stand for themselves."""
    return not patterns or any(fnmatch.fnmatchcase(name, f"*{p.replace('[', '[[]')}*") for p in patterns)

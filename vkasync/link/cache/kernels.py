"""A kernel whose scheduler is lowered only if its SPIR-V is not in the cache. That is most of a link's time."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from vkasync import frontend
from vkasync.ir.nodes import Kernel, Stmt
from vkasync.link.cache import store
from vkasync.link.cache.fingerprint import fingerprint, is_package_unchanged, package_fingerprint
from vkasync.link.pipeline import lower_kernel
from vkasync.spirv_gen import Feature, Module, Target, generate

_COLLECTED_FROM_TASKS = (dict, list, set, bytearray)


class DeferredKernel(Kernel):
    """Its body is `main`, compiled with a unit's options and settings. It sees nothing else of that unit."""

    def __init__(self, unit: frontend.Unit, main: Callable[[], None], width: int) -> None:
        self.width = width
        self._main, self._runtime = cast(FunctionType, main), unit.runtime
        values = {field.name: getattr(unit, field.name) for field in dataclasses.fields(unit)}
        del values["runtime"]
        self._settings: dict[str, Any] = {
            name: value for name, value in values.items() if not isinstance(value, _COLLECTED_FROM_TASKS)
        }
        self._body: list[Stmt] | None = None

    @property
    def body(self) -> list[Stmt]:  # type: ignore[override]
        if self._body is None:
            unit = frontend.Unit(self._runtime, **self._settings)
            body = lower_kernel(frontend.compile_procedure(unit, self._main))
            assert not unit.constants, "the scheduler cannot use tables of constants"
            self._body = body
        return self._body

    def key(self, target: Target) -> bytes | None:
        """None once the body exists, since whoever holds it could have changed it."""
        if self._body is not None or store.folder() is None or (package := package_fingerprint()) is None:
            return None
        return fingerprint(("SPIR-V", package, self._main, self.width, self._settings, target))


def module_for(kernel: Kernel, target: Target) -> Module:
    """`generate`, through the cache."""
    key = kernel.key(target) if isinstance(kernel, DeferredKernel) else None
    if key and (entry := store.load(key)):
        needs, _, spirv = entry.partition(b"\n")
        features, shared_bytes = json.loads(needs)
        return Module(spirv, frozenset(map(Feature, features)), shared_bytes)
    module = generate(kernel, target)
    if key and is_package_unchanged():  # the scheduler's source was read only just now
        needs = json.dumps([sorted(each.value for each in module.features), module.shared_bytes]).encode()
        store.save(key, needs + b"\n" + module.spirv)
    return module

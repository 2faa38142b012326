"""The two forms of a program's shader: SPIR-V for a driver, and IR for the simulator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from vkasync.ir.nodes import Kernel, Stmt
from vkasync.spirv_gen import Module, Target, generate


@dataclass(frozen=True)
class CompiledKernel:
    width: int
    module: Module


class DeferredKernel(Kernel):
    """Its body is built when it is first needed. The Python device never needs it."""

    def __init__(self, build: Callable[[], list[Stmt]], width: int) -> None:
        self._build, self.width = build, width
        self._body: list[Stmt] | None = None

    @property
    def body(self) -> list[Stmt]:  # type: ignore[override]
        if self._body is None:
            self._body = self._build()
        return self._body


AnyKernel = Kernel | CompiledKernel


def module_for(kernel: AnyKernel, target: Target) -> Module:
    """A compiled kernel must have been linked for that target."""
    return kernel.module if isinstance(kernel, CompiledKernel) else generate(kernel, target)

"""From Python syntax to typed IR, in one walk that infers types, folds constants and inlines functions."""

from dataclasses import replace
from types import FunctionType
from typing import Any, cast

from vkasync.frontend import containers, ranges, starred_joins  # noqa: F401
from vkasync.frontend.captured_tables import operations  # noqa: F401
from vkasync.frontend.context import CALLABLES, Context, Runtime, Unit
from vkasync.frontend.glsl import calls  # noqa: F401
from vkasync.frontend.host import printing  # noqa: F401
from vkasync.frontend.scope import Inference, Scope, names_in
from vkasync.frontend.signatures import Signature
from vkasync.frontend.standard import builtins, inspection, numpy_functions  # noqa: F401

# Importing these fills the tables in `context`.
from vkasync.frontend.syntax import (  # noqa: F401
    async_functions,
    async_statements,
    generator_expressions,
    patterns,
    try_statements,
)
from vkasync.frontend.syntax.functions import definition_of
from vkasync.frontend.tasks import compile_tasks, signature_of
from vkasync.frontend.templates import WatchedOptions
from vkasync.frontend.type_system.types import NONE, Static
from vkasync.ir.nodes import Stmt
from vkasync.lang.privilege import Privilege, mark_privileged

mark_privileged(__name__, Privilege.LIBRARY)

__all__ = [
    "Runtime",
    "Signature",
    "Splice",
    "Unit",
    "compile_procedure",
    "compile_tasks",
    "signature_of",
]


class Splice:
    """Ready-made statements, which device code runs by calling this object once."""

    def __init__(self, body: list[Stmt]) -> None:
        self.body = body


@CALLABLES.on(Splice)
def _splice(cx: Context, splice: Splice, values: object, keywords: object) -> Static:
    cx.out += splice.body
    return NONE


def compile_procedure(unit: Unit, function: FunctionType) -> list[Stmt]:
    """Compiles a function of no arguments that runs outside any task: without checks or preemption."""
    cx = Context(replace(unit, options=cast(Any, WatchedOptions(unit.options))), in_task=False)
    node = definition_of(cx, function)
    cx.scope = Scope(function, node, function.__name__, None, Inference(), names_in(node))
    cx.span = cx.span_of(node)
    cx.call(function)
    return cx.out

"""Refuses calls that a task cannot make, with the remedy from `advice`."""

from __future__ import annotations

import ast
from types import FunctionType, GenericAlias

from vkasync.frontend import advice
from vkasync.frontend.context import FUNCTIONS, Context
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.types import Static
from vkasync.lang import functions, sync
from vkasync.lang.privilege import privilege_of


def refuse_habits(cx: Context, function: object, node: ast.Call) -> None:
    """Comes before the arguments are evaluated, since their errors would lead away from the fix."""
    if isinstance(function, FunctionType) and privilege_of(function):
        return
    if (function is str or function is bytes) and not (node.args or node.keywords):
        return
    first = node.args[0] if node.args else None
    is_many = isinstance(first, ast.List | ast.ListComp | ast.GeneratorExp)
    if is_many and function in (functions.join, sync.select):
        remedy = "write them as its arguments, or put `*` before a generator expression"
        cx.refuse(f"{Static(function)} takes calls, not a list of them", remedy, first)
    is_ours = type(function).__module__.startswith("vkasync") or isinstance(function, GenericAlias)
    if not (is_ours or FUNCTIONS.has(function) or hints.scalar_type(function) or hints.is_struct(function)):
        if advised := advice.for_call(function):
            package = advice.package_of(function)
            owner = "" if package == "builtins" else f"{package}'s ".replace("s's", "s'")
            cx.refuse(f"a task cannot call {owner}{Static(function)}", advised)

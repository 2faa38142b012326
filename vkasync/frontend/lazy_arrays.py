"""Element-wise expressions that have yet to be computed, and the table through which the front end builds them.

Invariants:
- An `Elementwise` is taken once, by the expression or statement around it. It never gets a name: wherever nothing
  asks for it, `Context.evaluate` computes it into a temporary array.
- Whatever takes one calls `up_to_date` first. So it is read later than NumPy would read it only if no store or await
  has come in between.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vkasync.frontend.context import CALLABLES, EXPRESSIONS, Context, Setting, Table
from vkasync.frontend.type_system.types import Element, Static
from vkasync.frontend.type_system.values import Array, Value
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Instr, Op, Operand, Span, Stmt
from vkasync.ir.tasks import Discard, Fail

#: By operator class, by function, or by the name of a method: (cx, *values) -> Value, where some value is an array.
ON_ARRAYS = Table()


class Read(NamedTuple):
    array: Array
    in_step: bool  # each element is read only for the results to which it is broadcast


@dataclass(frozen=True, eq=False)
class Elementwise:
    element: Element
    shape: tuple[Operand, ...]
    item: Callable[[Sequence[Operand]], Value]  # builds the element at these u32 positions
    reads: tuple[Read, ...] = ()
    inputs: tuple[Operand, ...] = ()  # all that it depends on, other than elements
    is_weak: bool = False  # it holds Python's numbers, which are converted one by one when they are stored
    is_costly: bool = False  # `item` has a loop
    models: tuple[Array, ...] = ()  # NumPy would lay it out as these are; see `whole_arrays.ordering`
    span: Span = ir.NOWHERE
    place: ir.Block | None = None  # where NumPy would have computed it
    described = "an array"
    remedy = "take one of its elements, or use .sum() or .max()"
    single_use = True
    can_fuse = True

    @property
    def is_number(self) -> bool:
        """Only then does it take the type of the array that it meets. NumPy makes an array of a tuple or a list."""
        return self.is_weak and not self.shape


@dataclass(frozen=True)
class OnArrays:
    """A handler from `ON_ARRAYS`, as something to call."""

    name: str
    handler: Callable[..., Value]


@CALLABLES.on(OnArrays)
def _call(cx: Context, function: OnArrays, values: list[Value], keywords: dict[str, Value]) -> Value:
    try:
        inspect.signature(function.handler).bind(cx, *values, **keywords)
    except TypeError as error:
        remedy = "assign the result, as in out[...] = ..." if "out" in keywords else "check the arguments"
        cx.refuse(f"`{function.name}` of an array: {error}", remedy)
    return function.handler(cx, *values, **keywords)


def lazy_in(value: Value) -> Elementwise | None:
    return value.obj if isinstance(value, Static) and isinstance(value.obj, Elementwise) else None


def is_array(value: Value) -> bool:
    return isinstance(value, Array) or lazy_in(value) is not None


def on_arrays(cx: Context, operation: object, *values: Value) -> Value:
    result: Value = ON_ARRAYS[operation](cx, *values)
    return result


def handler_for(function: object) -> Callable[..., Value] | None:
    if ON_ARRAYS.has(function):
        return ON_ARRAYS[function]
    return ON_ARRAYS[np.ufunc](function) if isinstance(function, np.ufunc) else None


def fusing(cx: Context, nodes: Sequence[ast.expr]) -> Setting:
    """Evaluating one of these nodes inside may give an `Elementwise`."""
    return Setting(cx, "fused", nodes)


def stored(cx: Context, value: Value) -> Value:
    """An array in place of an `Elementwise`."""
    if lazy_in(value) is None:
        return value
    array: Value = EXPRESSIONS[Elementwise](cx, value)
    return array


def up_to_date(cx: Context, value: Value) -> Value:
    """Stores an `Elementwise` if what it reads may have changed since it was evaluated."""
    if (lazy := lazy_in(value)) is None:
        return value
    buffers = {read.array.buffer for read in lazy.reads}

    def is_harmless(statement: Stmt) -> bool:
        if isinstance(statement, Instr):
            return statement.op not in ir.EFFECTS or (
                statement.op is Op.STORE and statement.buffer not in buffers
            )
        return isinstance(statement, ir.If | ir.Loop | ir.Block | ir.Exit | Fail | Discard)

    for statement in reversed(cx.out):
        if statement is lazy.place:
            return value
        if not all(map(is_harmless, ir.walk([statement]))):
            break
    return stored(cx, value)

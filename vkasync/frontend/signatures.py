"""The types of a task's parameters and result. Only an error needs the task's source."""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass
from typing import Any, NoReturn

from vkasync.frontend import reads
from vkasync.frontend.scope import parameters_of
from vkasync.frontend.type_system import hints
from vkasync.frontend.type_system.annotations import namespace_of
from vkasync.frontend.type_system.types import Static, ValueType, as_parameter, without_gaps
from vkasync.lang import source
from vkasync.lang.errors import CompileError
from vkasync.lang.privilege import privilege_of
from vkasync.lang.scalars import Type
from vkasync.lang.task import Task

#: The type of a parameter that one of vkasync's own tasks annotates as `Any`. It takes that of each call's argument.
ANY = Static(Any)


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, ValueType]
    constants: frozenset[str]  # the `va.Const` parameters
    result: ValueType


def signature(task: Task[..., Any]) -> Signature:
    """`read_signature`, repeated only when something that it read has changed."""
    known: tuple[Signature, reads.Reads] | None = task._declared
    if known is None or not known[1].are_current():
        with reads.recording() as recorded:
            task._declared = known = read_signature(task), recorded
    return known[0]


def read_signature(task: Task[..., Any], *, double: bool = False) -> Signature:
    """With `double`, `float` has 64 bits. Only a linked program knows whether it does."""
    function = task._function
    floats = Type.F64 if double and not privilege_of(function) else Type.F32
    reads.note_function(function)
    code, written = function.__code__, function.__annotations__
    namespace = namespace_of(function, names=task._namespace)
    if not code.co_flags & inspect.CO_COROUTINE:
        _refuse(task, "return", f"`{code.co_name}` is no longer an `async def`", "define the task again")
    count = code.co_argcount + code.co_kwonlyargcount
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        message = "a task takes a fixed number of arguments"
        _refuse(task, code.co_varnames[count], message, "name each, or pass a tuple", is_annotation=False)

    def declared(name: str) -> ValueType:
        if name == "return" and name not in written:
            message = f"the result of `{code.co_name}` has no type"
            _refuse(task, name, message, "annotate it, as in `-> int` or `-> None`")
        if name not in written:
            _refuse(task, name, f"the parameter `{name}` has no type", f"annotate it, as in `{name}: int`")
        if privilege_of(function) and hints.evaluate(written[name], function, namespace) is Any:
            return ANY
        try:
            return hints.resolve(written[name], function, namespace, floats)
        except hints.BadAnnotation as error:
            _refuse(task, name, str(error), error.remedy)

    parameters = {name: as_parameter(without_gaps(declared(name))) for name in code.co_varnames[:count]}
    constants = (
        name for name in parameters if hints.is_const(hints.evaluate(written[name], function, namespace))
    )
    return Signature(parameters, frozenset(constants), declared("return"))


def _refuse(
    task: Task[..., Any], name: str, message: str, remedy: str, *, is_annotation: bool = True
) -> NoReturn:
    """Points at the parameter of that name, or at its annotation if it has one."""
    code = task._function.__code__
    if (node := source.definition(task._function)) is None:
        raise CompileError(message, remedy, code.co_filename, code.co_firstlineno) from None
    parameter = next((each for each in parameters_of(node) if each.arg == name), None)
    annotation = parameter.annotation if parameter else getattr(node, "returns", None)
    where: ast.expr | ast.arg | ast.stmt = (annotation if is_annotation else None) or parameter or node
    end = (where.end_col_offset or 0) if where.end_lineno == where.lineno else 1 << 20
    raise CompileError(message, remedy, code.co_filename, where.lineno, (where.col_offset, end)) from None

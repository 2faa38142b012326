"""After one task has been refused, finds the first error of each of the others, so that one run shows them all."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from vkasync.frontend import reads
from vkasync.lang.errors import CompileError
from vkasync.lang.privilege import is_own_function, is_own_module
from vkasync.lang.task import Task


def tasks_named_from(root: Task[..., Any]) -> Iterator[Task[..., Any]]:
    """The tasks that the root's code names, directly or through other tasks and functions.

    Translation cannot find them all, because it stops at a task's first error.
    """
    seen, pending = {id(root._function)}, [root._function]
    for function in pending:
        for named in _named_in(function):
            inner = named._function if isinstance(named, Task) else named
            if isinstance(inner, FunctionType) and not is_own_function(inner) and id(inner) not in seen:
                seen.add(id(inner))
                if isinstance(named, Task):
                    yield named
                pending.append(inner)


def _named_in(function: FunctionType) -> Iterator[object]:
    names = list(dict.fromkeys([*_global_names(function.__code__), *function.__code__.co_freevars]))
    for name in names:
        yield (value := reads.variable(function, name))
        if isinstance(value, ModuleType) and not is_own_module(value.__name__):
            yield from (each for each in map(vars(value).get, names) if isinstance(each, Task))


def _global_names(code: CodeType) -> Iterator[str]:
    """These include the names of attributes."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


@contextlib.contextmanager
def adding_errors_to(first: CompileError) -> Iterator[None]:
    """An error at a place that has one already is left out, as when several tasks call one bad function."""
    try:
        yield
    except CompileError as error:
        if all(
            (each.filename, each.lineno) != (error.filename, error.lineno) for each in (first, *first.others)
        ):
            first.others.append(error.with_traceback(None))
    except Exception:  # it would have started the translation again, or is a consequence of an earlier error
        pass

"""`@va.task`, and the calls that it makes."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine, Generator
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

from vkasync.compiler import source

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")


class Task(Generic[_P, _R]):
    """An `async def` that runs on a device. Calling it runs nothing and gives a `Call`."""

    def __init__(self, function: FunctionType, namespace: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = inspect.signature(function)
        self._namespace = namespace  # for annotations that are strings
        source.remember(function)

    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Call[_R]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._function.__name__}(): {error}") from None
        bound.apply_defaults()
        return Call(self, bound.arguments)

    def __repr__(self) -> str:
        return f"<task {self._function.__qualname__}>"


class Call(Generic[_R]):
    """A task with its arguments. It can be run any number of times."""

    def __init__(self, task: Task[..., _R], arguments: dict[str, Any]) -> None:
        self._task = task
        self._arguments = arguments

    def __await__(self) -> Generator[Any, None, _R]:
        name = self._task._function.__name__
        raise TypeError(f"only a task can await {name}(...); on the host, use va.run({name}(...))")

    def __repr__(self) -> str:
        return f"<call of {self._task._function.__qualname__}>"


def task(function: Callable[_P, Coroutine[Any, Any, _T]]) -> Task[_P, _T]:
    """Marks an `async def`, whose parameters and result are annotated, as a task."""
    if not (inspect.isfunction(function) and inspect.iscoroutinefunction(function)):
        raise TypeError(
            f"@va.task goes on an `async def` without `yield`, not on {function!r}. "
            "A plain `def` that a task calls needs no decorator."
        )
    caller = sys._getframe(1)
    namespace = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    return Task(function, namespace)

"""`@va.host`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, ParamSpec, TypeVar, overload

from vkasync.lang.task import Marked, _for_annotations

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")


class HostFunction(Marked, Generic[_P, _R]):
    """A Python function that tasks can await. On the host it is called as it always was."""

    _follows_wrapped = True

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Awaitable[_R]:
        result: Awaitable[_R] = self._function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<host function {self._function.__qualname__}>"


@overload
def host(function: Callable[_P, Coroutine[Any, Any, _T]]) -> HostFunction[_P, _T]: ...
@overload
def host(function: Callable[_P, _T]) -> HostFunction[_P, _T]: ...
def host(function: Callable[..., Any]) -> HostFunction[..., Any]:
    """Marks a function, plain or `async` and with annotated parameters and result, that tasks can await."""
    if (
        not inspect.isfunction(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise TypeError(f"@va.host goes on a `def` or `async def` without `yield`, not on {function!r}")
    caller = sys._getframe(1)
    names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    return HostFunction(function, _for_annotations(function, names))

"""`@va.task`, and the calls that it makes."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Coroutine, Generator
from types import FunctionType, ModuleType
from typing import Any, Generic, Literal, ParamSpec, TypeVar, get_args, overload

from vkasync.lang import source

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
Scope = Literal["lane", "subgroup"]


class Task(Generic[_P, _R]):
    """An `async def` that runs on a device. Calling it runs nothing and gives a `Call`."""

    def __init__(self, function: FunctionType, namespace: dict[str, Any], scope: Scope = "lane") -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._scope = scope
        self._signature = inspect.signature(function, follow_wrapped=False)
        code = function.__code__
        takes_all_by_position = code.co_argcount == len(self._signature.parameters)
        self._positions = tuple(self._signature.parameters) if takes_all_by_position else None
        self._namespace = namespace  # for annotations that are strings
        source.remember(function)

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Call[_R]:
        if not kwargs and self._positions is not None and len(args) == len(self._positions):
            return Call(self, dict(zip(self._positions, args, strict=True)))  # `bind` is slow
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


@overload
def task(function: Callable[_P, Coroutine[Any, Any, _T]], *, scope: Scope = "lane") -> Task[_P, _T]: ...
@overload
def task(*, scope: Scope = "lane") -> Callable[[Callable[_P, Coroutine[Any, Any, _T]]], Task[_P, _T]]: ...
def task(function: Any = None, *, scope: Scope = "lane") -> Any:
    """Marks an `async def`, whose parameters and result are annotated, as a task.

    One lane runs it or, with `scope="subgroup"`, all the lanes of a subgroup together.
    """
    if scope not in get_args(Scope):
        raise ValueError(f'scope must be "lane" or "subgroup", not {scope!r}')
    if function is None:
        return functools.partial(task, scope=scope)
    if not (inspect.isfunction(function) and inspect.iscoroutinefunction(function)):
        raise TypeError(
            f"@va.task goes on an `async def` without `yield`, not on {function!r}. "
            "A plain `def` that a task calls needs no decorator."
        )
    caller = sys._getframe(1)
    names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    return Task(function, _for_annotations(function, names), scope)


def _for_annotations(function: FunctionType, names: dict[str, Any]) -> dict[str, Any]:
    """Those that an annotation may need. Keeping the rest would keep the caller's arrays alive."""
    if not names:
        return {}
    code = function.__code__
    last = max((line for _, line, _, _ in code.co_positions() if line), default=0)
    text = "".join(source.remember(function)[code.co_firstlineno - 1 : last])
    mentioned = set(re.findall(r"\w+", text)).difference(code.co_varnames, code.co_cellvars)
    return {
        name: value
        for name, value in names.items()
        if name in mentioned
        or isinstance(value, type | ModuleType | str)
        or type(value).__module__ in ("typing", "types")
    }

"""`@va.task`, and the calls that it makes."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Coroutine, Generator
from types import FunctionType, ModuleType
from typing import Any, Generic, Literal, ParamSpec, TypeVar, get_args, overload

from vkasync.lang import source
from vkasync.lang.annotations import annotations_of

_P = ParamSpec("_P")
_R = TypeVar("_R", covariant=True)
_T = TypeVar("_T")
Scope = Literal["lane", "subgroup"]
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Marked:
    """A function that `@va.task` or `@va.host` has wrapped."""

    _follows_wrapped = False

    def __init__(self, function: FunctionType, namespace: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self._function = function
        self._namespace = namespace  # for annotations that are strings
        self._known_signature: tuple[list[object], inspect.Signature] | None = None

    @property
    def _signature(self) -> inspect.Signature:
        """It follows the function when that is patched in place."""
        function = inspect.unwrap(self._function) if self._follows_wrapped else self._function
        parts = [function.__code__, function.__defaults__, *annotations_of(function).values()]
        parts += (function.__kwdefaults__ or {}).values()
        known = self._known_signature
        if known is None or len(known[0]) != len(parts) or not all(map(operator.is_, known[0], parts)):
            signature = inspect.signature(self._function, follow_wrapped=self._follows_wrapped)
            known = self._known_signature = parts, signature
        return known[1]


class Task(Marked, Generic[_P, _R]):
    """An `async def` that runs on a device. Calling it runs nothing and gives a `Call`."""

    def __init__(self, function: FunctionType, namespace: dict[str, Any], scope: Scope = "lane") -> None:
        super().__init__(function, namespace)
        self._scope = scope
        self._declared: Any = None  # kept by `frontend.signatures`

    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Call[_R]:
        code = self._function.__code__
        if (
            not (kwargs or code.co_kwonlyargcount or code.co_flags & _STARRED)
            and len(args) == code.co_argcount
        ):
            return Call(self, dict(zip(code.co_varnames, args)))  # noqa: B905, `bind` and keywords are slow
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
    source.keep_imported_files()
    caller = sys._getframe(1)
    is_imported = caller.f_code.co_name == "<module>" and caller.f_globals is function.__globals__
    source.remember(function, is_imported=is_imported)
    names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    return Task(function, _for_annotations(function, names), scope)


def _for_annotations(function: FunctionType, names: dict[str, Any]) -> dict[str, Any]:
    """Those that an annotation may need. Keeping the rest would keep the caller's arrays alive."""
    if not names:
        return {}
    code = function.__code__
    text = "".join(source.own_lines(function))
    mentioned = set(re.findall(r"\w+", text)).difference(code.co_varnames, code.co_cellvars)
    return {
        name: value
        for name, value in names.items()
        if name in mentioned
        or isinstance(value, type | ModuleType | str)
        or type(value).__module__ in ("typing", "types")
    }

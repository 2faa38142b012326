"""The task that stands above the first one in a program that cleans up.

It gives the first task a cancel scope that the host can cancel, and catches every exception, so that all `finally`
blocks have run by the time that the exception ends the submission.
"""

from __future__ import annotations

from collections.abc import Callable

from vkasync.frontend.awaits import Awaitable, awaitable, call_runtime, runtime_word
from vkasync.frontend.context import Context
from vkasync.frontend.exception_facts import EVERYTHING, Feature
from vkasync.frontend.exceptions import unwinding
from vkasync.frontend.exceptions.throwing import give_up
from vkasync.frontend.type_system.types import Static
from vkasync.frontend.type_system.values import Scalar, Tuple, Value, boolean
from vkasync.ir.tasks import HIDDEN
from vkasync.lang import functions


def run_first_task(cx: Context, run: Callable[[], Value]) -> Value:
    """`run` awaits the first task."""
    facts, scopes, results = cx.unit.exceptions, cx.unit.runtime.sync.scopes, list[Value]()
    if not facts.has(Feature.CLEANS_UP):
        return run()
    watched = facts.has(Feature.WATCHES_SCOPES)

    def in_scope() -> None:
        with cx.unwinding.within(cx.unwinding.in_scope(scope)):
            results.append(run())

    def catching() -> Value:
        unwinding.protect(
            cx, in_scope, on_exception=lambda thrown, _: give_up(cx, thrown), catches=EVERYTHING
        )
        if watched:
            call_runtime(cx, scopes.stop_watching_host, scope)
        return results[-1]

    with cx.located(HIDDEN):
        cx.unit.note_block(scopes.WORDS)
        scope = runtime_word(cx, scopes.open_first, boolean(watched))
        if watched:
            watcher = cx.call(scopes.watch_host, Scalar(scope))
            both = awaitable(cx, cx.call(functions.join, watcher, Static(Awaitable(catching)))).run()
            assert isinstance(both, Tuple)
            result = both.items[1]
        else:
            result = catching()
        call_runtime(cx, scopes.free, scope, boolean(watched))
        return result

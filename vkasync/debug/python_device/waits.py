"""Wait lists, and the cancel scopes that end waits."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from vkasync.ir.urgency import Urgency

Waiters = OrderedDict[tuple["Wait", int], Any]  # with the index of the case, and its item


class Wait:
    def __init__(self, lists: Sequence[tuple[Waiters, Any]], wake: Callable[[], None]) -> None:
        self._lists, self._wake = [waiters for waiters, _ in lists], wake
        self.outcome: tuple[int, Any] | None = None
        for index, (waiters, item) in enumerate(lists):
            waiters[self, index] = item

    def withdraw(self) -> None:
        for index, waiters in enumerate(self._lists):
            waiters.pop((self, index), None)

    def decide(self, index: int, value: Any) -> None:
        self.outcome = index, value
        self.withdraw()
        self._wake()


def serve(waiters: Waiters, value: Any = None) -> Any:
    """Ends the oldest wait, and gives its item."""
    (wait, index), item = next(iter(waiters.items()))
    wait.decide(index, value)
    return item


def serve_all(waiters: Waiters, value: Any = None) -> None:
    while waiters:
        serve(waiters, value)


class Scope:
    """It is set when it is cancelled, and so are those within it."""

    def __init__(self, outer: Scope | None) -> None:
        self.timeouts: tuple[Any, ...] = outer.timeouts if outer else ()  # those around it
        #: Those of them that also stand around clean-up code.
        self.cleans_up_in: tuple[Any, ...] = outer.cleans_up_in if outer else ()
        self._is_set, self.waiters = False, Waiters()
        self._outer, self._inner = outer, dict[Scope, None]()
        self.urgency: Urgency = outer.urgency if outer else Urgency.REQUEST
        if outer is not None:
            outer._inner[self], self._is_set = None, outer._is_set

    def is_set(self) -> bool:
        return self._is_set

    def cancel(self, urgency: Urgency = Urgency.REQUEST) -> None:
        pending = [self]
        while pending:
            if not (scope := pending.pop())._is_set or scope.urgency < urgency:
                scope._is_set, scope.urgency = True, urgency
                serve_all(scope.waiters)
                pending += scope._inner

    def leave(self) -> None:
        if self._outer is not None:
            del self._outer._inner[self]

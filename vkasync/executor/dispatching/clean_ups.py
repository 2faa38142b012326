"""Tenants whose outcome has been decided, and whose tasks have a second in which to run their `finally` blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.cancellation import request_cancellation
from vkasync.executor.dispatching.tenants import Note, Tenant
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.submission import CLEAN_UP_SECONDS
from vkasync.shaders.tenancy.layout import CAPPED, NUMBER_SHIFT, Action


class _Tenancy(Protocol):
    def drop(self, tenant: Tenant) -> None: ...

    def deliver_notes(self, tenant: Tenant) -> None: ...


@dataclass
class _CleanUp:
    unaware: set[int] | None = None  # the numbers whose first task has yet to be cancelled
    #: It counts from the first request, as a driver may still be compiling before that.
    deadline: float = math.inf


class CleanUps(dict[Tenant, _CleanUp]):
    def __init__(self, device: Device, heap: FrameHeap, tenancy: _Tenancy) -> None:
        self._device, self._heap, self._tenancy = device, heap, tenancy

    def begin(self, tenant: Tenant) -> None:
        """Ends the tenant, at once unless its program cleans up."""
        if tenant.queue.loaded.program.cleans_up and tenant.started and not tenant.is_dropped:
            self.setdefault(tenant, _CleanUp())
        else:
            self._tenancy.drop(tenant)

    def is_pending(self, tenant: Tenant) -> bool:
        """Whether the cancellation may yet wake one of its tasks."""
        return tenant in self and self[tenant].unaware != set()

    def advance(self) -> None:
        now, asking = perf_counter(), list[Tenant]()
        for tenant, clean_up in list(self.items()):
            if tenant.is_closed or tenant.is_dropped or now > clean_up.deadline or not tenant.started:
                del self[tenant]
                self._tenancy.drop(tenant)
            elif self.is_pending(tenant) and tenant.queue.dispatch is not None:
                tenant.queue.dispatch.stop()
            elif self.is_pending(tenant):
                if clean_up.unaware is None:
                    clean_up.unaware, clean_up.deadline = _start_no_more(tenant), now + CLEAN_UP_SECONDS
                asking.append(tenant)
        if asking:
            self._ask(asking)

    def _ask(self, tenants: list[Tenant]) -> None:
        """All at once, since finding their first tasks takes a look at the whole heap."""
        owners = {number: tenant for tenant in tenants for number in self[tenant].unaware or ()}
        woken = request_cancellation(self._device, self._heap, owners)
        for tenant in tenants:
            unaware = self[tenant].unaware or ()
            self[tenant].unaware = {each for each in unaware if each not in woken and tenant.is_live(each)}
            if tenant.map and not tenant.map.left:
                self._tenancy.drop(tenant)
        for number, task in woken.items():
            if task and (tenant := owners[number]).is_live(number):
                word = number << NUMBER_SHIFT | (CAPPED if tenant.cap else 0)
                tenant.add_note(Note(word, Action.RUN, task.to_bytes(4, "little")))
                self._tenancy.deliver_notes(tenant)


def _start_no_more(tenant: Tenant) -> set[int]:
    """Gives the numbers that are running."""
    if tenant.map is None:
        return {tenant.number}
    tenant.map.done[tenant.started :] = True
    tenant.map.left, tenant.started = int((~tenant.map.done).sum()), tenant.count
    return set((tenant.number + np.flatnonzero(~tenant.map.done)).tolist())

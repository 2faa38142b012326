"""Collects what live tenants no longer refer to: it finds the collector's roots, and settles the accounts after."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vkasync.device.interface import Device, Region
from vkasync.executor.collector import Blocks, Words, is_collected, trace
from vkasync.executor.dispatching.program_queue import ProgramQueue
from vkasync.executor.dispatching.tenants import Tenant, Tenants
from vkasync.executor.failures import read_region
from vkasync.executor.frame_heap import Census, FrameHeap
from vkasync.ir.machine import FIRST_STATE, IDLE
from vkasync.shaders.layout import GRANULE_BYTES, SAVED_STACK, Saved
from vkasync.shaders.tenancy.layout import ACCOUNTS, FIRST_ACCOUNT, Entry

_MOST_SKIPPED = 8  # contexts between two that one read fetches


def collecting(tenants: Tenants) -> list[Tenant]:
    """Those whose programs leave something to the collector."""
    return [each for each in tenants.open.values() if each.queue.loaded.program.keeps_storage]


def garbage_among(device: Device, heap: FrameHeap, tenants: Tenants, blocks: Blocks) -> NDArray[np.bool_]:
    """No dispatch may be running, and all messages must have been read."""
    garbage, chosen = ~tenants.are_live(blocks.owners), collecting(tenants)
    if not (heap.has_had_exceptions() or any(map(_leaves_garbage_without_raising, chosen))):
        return garbage
    traced = ~garbage & Tenants.among(chosen, blocks.owners)
    if is_collected(blocks.uses[traced]).any():
        roots = np.concatenate([np.zeros(0, "<u4"), *_roots(device, chosen)])
        garbage[traced], seen = trace(device, heap.segments, blocks.where(traced), roots)
        for requests in (each.requests for each in chosen if each.requests is not None):
            requests.forget_errors_but(seen)
    return garbage


def _leaves_garbage_without_raising(tenant: Tenant) -> bool:
    """The exceptions that the host keeps for it count too."""
    return tenant.queue.loaded.program.lets_escape or bool(tenant.requests and tenant.requests.errors)


def _roots(device: Device, tenants: list[Tenant]) -> Iterator[Words]:
    for tenant in tenants:
        arguments = tenant.requests.arguments() if tenant.requests else []
        yield np.frombuffer(b"".join([*(note.words for note in tenant.notes), *arguments]), "<u4")
    for queue in {tenant.queue for tenant in tenants}:
        rows = [rows for each in tenants if each.queue is queue for rows in (each.contexts, each.stalled)]
        if len(indices := np.concatenate(rows)[:, Entry.PLACE]):
            yield from _saved_stacks(device, queue, np.sort(indices).astype(np.int64))


def _saved_stacks(device: Device, queue: ProgramQueue, indices: NDArray[np.int64]) -> Iterator[Words]:
    program = queue.loaded.program
    counts = [each.inputs for each in program.states]
    inputs = np.array([max(program.result_words, *counts)] * FIRST_STATE + counts)  # by state
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > _MOST_SKIPPED) + 1):
        first, count = queue.context(int(run[0])), int(run[-1] - run[0]) + 1
        data = read_region(device, Region(first.memory, first.offset, first.nbytes * count))
        yield _stacks(np.frombuffer(data, "<u4").reshape(count, -1, queue.loaded.width)[run - run[0]], inputs)


def _stacks(contexts: Words, inputs: NDArray[np.int64]) -> Words:
    """The frames and the inputs of each lane. What lies above them is stale, and would keep garbage alive."""
    state, bottom, top = (contexts[:, [word]] for word in (Saved.STATE, Saved.BOTTOM, Saved.TOP))
    stacks = contexts[:, SAVED_STACK:]
    depths = np.arange(stacks.shape[1])[:, None]
    used: Words = stacks[(state != IDLE) & (depths >= bottom) & (depths < top + inputs[state])]
    return used


def credit_accounts(device: Device, heap: FrameHeap, tenants: Tenants, census: Census) -> set[Tenant]:
    """Sets the room of capped tenants to what a collection has left them. Gives those that have gained some."""
    capped = [each for each in collecting(tenants) if each.cap and each.started]
    if not capped:
        return set()
    accounts = np.frombuffer(read_region(device, Region(heap.ledger, 4 * FIRST_ACCOUNT, 8 * ACCOUNTS)), "<i4")
    held, gainers = census.bytes_with(dict.fromkeys((each.number for each in capped), 0)), set()
    for tenant in capped:
        account, room = tenant.number % ACCOUNTS * 2, tenant.cap - held[tenant.number] // GRANULE_BYTES
        if room > max(accounts[account], -1):
            gainers.add(tenant)
        accounts[account] = room
    device.write(heap.ledger, 4 * FIRST_ACCOUNT, accounts.data.cast("B"))
    return gainers

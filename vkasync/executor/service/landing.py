"""What the host makes of a dispatch that has ended."""

from __future__ import annotations

import time
from bisect import bisect_left
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from vkasync.executor.deadlocks import deadlock_of
from vkasync.executor.failures import exception_of
from vkasync.executor.frame_heap import out_of_frames
from vkasync.executor.run import count_dispatch, loops_cut
from vkasync.executor.service.flights import Flight, nonce_of
from vkasync.executor.service.jobs import NO_ROWS, Job, Rows
from vkasync.executor.service.stations import Station
from vkasync.shaders.layout import Report
from vkasync.shaders.tenancy.layout import (
    COUNT_SHIFT,
    HUNGRY,
    LATE_TAKEN,
    MESSAGE,
    NUMBER_SHIFT,
    OVERDRAWN,
    Action,
    Entry,
    Message,
)

if TYPE_CHECKING:
    from vkasync.executor.service.service import Service

_MOST_CHARGED = 0.01  # seconds; a dispatch lasts longer only while nobody else wants the device
_SAVED, _SHORT, _SPENT, _LOOPS_CUT = Report.SAVED, Report.SHORT, Report.SPENT, Report.LOOPS_CUT


def land(service: Service, flight: Flight) -> None:
    mailbox, station, batch, loaded = service.mailbox, flight.station, flight.batch, flight.station.loaded
    _, tickets, report = mailbox.report()
    if report[_LOOPS_CUT]:
        raise loops_cut(service.engine.device)
    seconds, loaded.has_run = time.perf_counter() - flight.started, True
    loaded.pace.observe(report[_SPENT], seconds)
    if station.weights:
        station.progress += min(seconds, _MOST_CHARGED) / max(station.weights)

    saved, short = report[_SAVED], report[_SHORT]
    station.fill(saved)
    if batch.jobs:
        drawn = min(tickets, flight.first_late)
        drawn_late = mailbox.word(LATE_TAKEN) if batch.count > flight.first_late else 0
        for rows in batch.settle(flight.first_late, drawn, drawn_late):
            station.vacate(rows)
        station.shares.charge(batch, drawn)
    if service.roster.maps:
        _take_results(service, station)
    service.read_letters()
    service.heap.advance(int.from_bytes(mailbox.end[-4:], "little"))
    count_dispatch(service.stats, report, service.heap.used_bytes)
    mailbox.empty()

    if saved:
        _take_contexts(service, station, mailbox.saved(saved))
    for job in batch.jobs:
        if job.has_ended and job.contexts is NO_ROWS:
            continue
        service.discard(job)
        if job.has_ended:
            continue
        if job.entries:
            service.enqueue(job)
        elif not (len(job.benched) or (job.requests and job.requests.is_awaited)):
            _fail_deadlocked(service, job)
    if short and (victim := service.shortages.relieve(short)) is not None:
        service.heap.was_exhausted = True
        service.fail(victim, lambda: out_of_frames(service.heap.limit))


def _take_results(service: Service, station: Station) -> None:
    rows = service.mailbox.results(station.loaded.program.result_words)
    numbers = rows[:, Message.TENANT] >> NUMBER_SHIFT
    rest = np.ones(len(rows), np.bool_)
    for job in list(service.roster.maps):
        if (own := (numbers >= job.first) & (numbers < job.first + job.count)).any():
            rest &= ~own
            job.note_results(numbers[own], rows[own, MESSAGE:], service.heap.segments)
            service.finish_if_complete(job)
    for number, row in zip(numbers[rest].tolist(), rows[rest, MESSAGE:], strict=True):
        service.finish(number, row.tobytes())


def _take_contexts(service: Service, station: Station, rows: Rows) -> None:
    """Gives each to its job, and fails those in trouble."""
    rows = rows[np.argsort(rows[:, Entry.TENANT] >> NUMBER_SHIFT, kind="stable")]
    numbers, news = (rows[:, Entry.TENANT] >> NUMBER_SHIFT).tolist(), rows[:, Entry.ACTION].copy()
    rows[:, Entry.ACTION] = Action.RESUME
    for index in np.flatnonzero(news >= OVERDRAWN).tolist():
        context, failed_lane = int(rows[index, Entry.PLACE]), int(news[index]) >> COUNT_SHIFT
        service.fail(
            numbers[index], partial(_trouble, service, station, numbers[index], context, failed_lane)
        )
    hungry, start = np.cumsum(np.append(0, news & HUNGRY)).tolist(), 0
    while start < len(rows):
        job = service.roster.find(numbers[start])
        end = bisect_left(numbers, numbers[start] + 1 if job is None else job.first + job.count, start)
        if job is None:
            station.vacate(rows[start:end])
            service.heap.has_garbage = True
        else:
            own = rows[start:end]
            job.contexts = np.concatenate([job.contexts, own]) if len(job.contexts) else own
            job.is_hungry = hungry[end] > hungry[start]
        start = end


def _trouble(
    service: Service, station: Station, number: int, context: int, failed_lane: int
) -> BaseException:
    if failed_lane:
        device, program = service.engine.device, station.loaded.program
        return exception_of(device, program, service.heap, station.context(context), failed_lane - 1)
    job = service.roster.find(number)
    assert job is not None and job.memory is not None
    return out_of_frames(job.memory, "ex.submit(call, memory=...)")


def _fail_deadlocked(service: Service, job: Job) -> None:
    """All that is left of a map is stuck, so it ends with its first error."""
    device, sites, number = service.engine.device, job.loaded.program.wait_sites, job.first_unfinished()
    service.fail(number, lambda: deadlock_of(device, service.heap, sites, nonce_of(number)), ends_job=True)

"""What the host makes of a dispatch's messages, and of the work that it leaves when it ends."""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np

from vkasync.executor.deadlocks import deadlock_of
from vkasync.executor.dispatching.dispatch import Dispatch, nonce_of
from vkasync.executor.dispatching.program_queue import ProgramQueue
from vkasync.executor.dispatching.tenancy import Tenancy
from vkasync.executor.dispatching.tenants import Note, Rows, Tenant
from vkasync.executor.failures import exception_of
from vkasync.lang.errors import DeviceError
from vkasync.shaders.layout import Report
from vkasync.shaders.tenancy.layout import (
    COUNT_SHIFT,
    HUNGRY,
    MESSAGE,
    NUMBER_SHIFT,
    OVERDRAWN,
    Action,
    Entry,
    Message,
    Topic,
)

_MOST_CHARGED = 0.01  # seconds; a dispatch lasts longer only while nobody else wants the device
_unpack_report = struct.Struct(f"<{len(Report)}I").unpack
# Plain integers are quicker than members of an enum.
_RESULT, _STRAY, _END = map(int, (Topic.RESULT, Topic.STRAY, Topic.END))
_SAVED, _SHORT, _SPENT, _LOOPS_CUT = map(int, (Report.SAVED, Report.SHORT, Report.SPENT, Report.LOOPS_CUT))
_TASKS_LOW, _TASKS_HIGH, _STEALS = map(int, (Report.TASKS_LOW, Report.TASKS_HIGH, Report.STEALS))
_BLOCKS, _CURSOR = int(Report.BLOCKS), int(Report.CURSOR)


class Completion:
    def __init__(self, tenancy: Tenancy, is_live: bool) -> None:
        self._tenancy, self._is_live = tenancy, is_live
        # Where the driver caps loops, only the report at a dispatch's end says whether its results can be trusted.
        self.holds_results = tenancy.device.traits.loop_cap is not None

    def read_messages(self, dispatch: Dispatch) -> None:
        tenancy, mailbox, held = self._tenancy, dispatch.mailbox, []
        while mailbox.posted[mailbox.unread] and (message := mailbox.next_message()) is not None:
            topic, word, record, words = message
            if topic == _RESULT and self.holds_results:
                held.append((word >> NUMBER_SHIFT, words))
            elif topic == _RESULT:
                tenancy.succeed(word >> NUMBER_SHIFT, words)
            elif topic == _END:
                dispatch.report = _unpack_report(words)
            elif (tenant := tenancy.tenants.find(word >> NUMBER_SHIFT)) is None:
                tenancy.note_garbage()
            elif topic != _STRAY:
                tenant.requests.take(message)
            elif tenant.is_live(word >> NUMBER_SHIFT):
                tenant.add_note(Note(word, Action.RUN, record.to_bytes(4, "little")))
        if held and dispatch.report is not None and not dispatch.report[_LOOPS_CUT]:
            for number, words in held:
                tenancy.succeed(number, words)

    def complete(self, dispatch: Dispatch) -> None:
        """All its workers have left."""
        tenancy, queue, batch = self._tenancy, dispatch.queue, dispatch.batch
        if dispatch.report is None:
            if batch.has_map:
                self._take_results(dispatch)
            self.read_messages(dispatch)
        if (report := dispatch.report) is None or report[_LOOPS_CUT]:
            device = tenancy.device
            raise DeviceError(
                f"{device.info.name} cut a loop short, as Mesa before 25 does after "
                f"{device.traits.loop_cap} iterations. Use a newer Mesa, or a GPU."
                if device.traits.loop_cap
                else f"{device.info.name} ended a dispatch before all its workers had left"
            )
        loaded, stats, seconds = queue.loaded, tenancy.stats, perf_counter() - dispatch.started
        if loaded.is_warm:
            self._learn_pace(dispatch, report[_SPENT], seconds)
        loaded.is_warm = loaded.shared.is_warm = True
        tenancy.heap.advance(report[_CURSOR])
        stats.dispatches += 1
        stats.tasks += report[_TASKS_LOW] | report[_TASKS_HIGH] << 32
        stats.steals += report[_STEALS]
        stats.peak_memory = max(stats.peak_memory, tenancy.heap.used_bytes)
        stats.live_frames = (stats.live_frames + report[_BLOCKS]) & 0xFFFFFFFF
        queue.dispatch, queue.has_spread = None, report[_STEALS] > 0
        if batch.tenants or batch.pieces or report[_SAVED]:
            self._settle(dispatch, report, seconds)
        else:
            queue.shares.charge(batch, dispatch.first_late)
        dispatch.mailbox.empty()
        if report[_SHORT] or not tenancy.heap.allows_sharing:
            tenancy.shortages.note_lack(report[_SHORT])

    def _learn_pace(self, dispatch: Dispatch, spent: int, seconds: float) -> None:
        """Where the host can stop a dispatch, one that simply ran out of work is not worth the cost of timing."""
        pace, ran_out = dispatch.queue.loaded.pace, spent >= dispatch.budget
        met_a_limit = ran_out or dispatch.is_stopped or dispatch.idle_budget != 0
        is_telling = (met_a_limit or not self._is_live) and pace.could_learn_from(seconds, ran_out=ran_out)
        was_timed = pace.wants_timestamps
        pace.note_dispatch(is_telling=is_telling)
        # The host may look at a dispatch long after its end, so it waits for one that the device has timed.
        if not (is_telling and was_timed):
            return
        exact = dispatch.mailbox.seconds()
        pace.observe(spent, exact or seconds, ran_out=ran_out, is_exact=bool(exact), can_stop=self._is_live)
        if exact and dispatch.idle_budget and not (ran_out or dispatch.is_stopped):
            pace.observe_lingering(spent, exact, dispatch.idle_budget)

    def take_back(self, dispatch: Dispatch) -> None:
        """The device has refused it, so it is as one that drew no entry."""
        dispatch.queue.dispatch = None
        self._settle(dispatch, (0,) * len(Report), 0.0)

    def _settle(self, dispatch: Dispatch, report: tuple[int, ...], seconds: float) -> None:
        tenancy, queue, batch = self._tenancy, dispatch.queue, dispatch.batch
        if batch.tenants and any(each is not queue for each in tenancy.ready):
            queue.progress += min(seconds, _MOST_CHARGED) / max(
                each.submission.weight for each in batch.tenants
            )
        queue.fill(report[_SAVED])
        drawn = min(report[Report.TICKETS], dispatch.first_late)
        for rows in batch.settle(dispatch.first_late, drawn, report[Report.LATE_TAKEN]):
            queue.vacate(rows)
        queue.shares.charge(batch, drawn)
        if report[_SAVED]:
            self._take_contexts(queue, dispatch.mailbox.saved(report[_SAVED]))
        for tenant in batch.tenants:
            if tenant.is_closed:
                tenancy.discard(tenant)
            elif tenant.is_dropped or not tenant.count:
                tenancy.close(tenant, is_tidy=not tenant.started)
            else:
                tenancy.discard(tenant)
                self._go_on(tenant)

    def _go_on(self, tenant: Tenant) -> None:
        tenancy = self._tenancy
        if tenant.requests is not None and (tenant.requests.needs_a_look or not tenant.entries):
            tenant.requests.look_at_ports()
        if not tenant.started and tenant.map is None:
            tenant.queue.newcomers.append(tenant)
            tenancy.ready[tenant.queue] = None
        elif len(tenant.contexts) or tenant.entries > len(tenant.notes):
            tenancy.enqueue(tenant)
        elif tenant.notes:
            tenancy.deliver_notes(tenant)
        elif not (len(tenant.stalled) or tenant.waits_for_host):
            # All that is left of a map is stuck, so it ends with its first error.
            number = tenant.number + (int(tenant.map.done.argmin()) if tenant.map else 0)
            sites = tenant.queue.loaded.program.wait_sites
            report = partial(deadlock_of, tenancy.device, tenancy.heap, sites, nonce_of(number))
            tenancy.fail_stuck(tenant, number, report)

    def _take_results(self, dispatch: Dispatch) -> None:
        tenancy = self._tenancy
        rows = dispatch.mailbox.results(dispatch.queue.loaded.program.result_words)
        numbers = rows[:, Message.TENANT] >> NUMBER_SHIFT
        rest = np.ones(len(rows), np.bool_)
        for tenant in [each for each in dispatch.batch.tenants if not each.is_dropped]:
            if (
                tenant.map
                and (own := (numbers >= tenant.number) & (numbers < tenant.number + tenant.count)).any()
            ):
                rest &= ~own
                tenant.map.note_results(
                    numbers[own] - tenant.number, rows[own, MESSAGE:], tenancy.heap.segments
                )
                tenancy.review_map(tenant)
        for number, row in zip(numbers[rest].tolist(), rows[rest, MESSAGE:], strict=True):
            tenancy.succeed(number, row.tobytes())

    def _take_contexts(self, queue: ProgramQueue, rows: Rows) -> None:
        """Gives each to its tenant, and fails those in trouble."""
        tenancy = self._tenancy
        rows = rows[np.argsort(rows[:, Entry.TENANT] >> NUMBER_SHIFT, kind="stable")]
        numbers, news = (rows[:, Entry.TENANT] >> NUMBER_SHIFT).tolist(), rows[:, Entry.ACTION].copy()
        troubles = [
            (numbers[n], int(rows[n, Entry.PLACE]), int(news[n])) for n in np.flatnonzero(news >= OVERDRAWN)
        ]
        rows[:, Entry.ACTION] = Action.RESUME
        hungry, start = np.cumsum(np.concatenate(([0], news & HUNGRY))), 0
        while start < len(rows):
            tenant = tenancy.tenants.find(numbers[start])
            end = bisect_left(
                numbers, numbers[start] + 1 if tenant is None else tenant.number + tenant.count, start
            )
            if tenant is None:
                queue.vacate(rows[start:end])
                tenancy.note_garbage()
            else:
                own = rows[start:end]
                tenant.contexts = np.concatenate([tenant.contexts, own]) if len(tenant.contexts) else own
                tenant.is_hungry = bool(hungry[end] > hungry[start])
            start = end
        for number, context, what in troubles:
            if failed_lane := what >> COUNT_SHIFT:
                self._fail(number, partial(self._error_of, queue, number, context, failed_lane - 1))
            elif queue.loaded.program.keeps_storage:
                tenancy.shortages.ask_for_collection(tenancy.tenants.find(number))
            else:
                tenancy.fail_overdrawn(number)

    def _fail(self, number: int, make: Callable[[], BaseException]) -> None:
        tenant = self._tenancy.tenants.find(number)
        if tenant is not None and tenant.requests is not None and tenant.is_live(number):
            if (settled := tenant.requests.after_pumps(number, make)) is None:
                return
            make = settled
        self._tenancy.fail(number, make)

    def _error_of(self, queue: ProgramQueue, number: int, context: int, lane: int) -> BaseException:
        tenancy = self._tenancy
        tenant = tenancy.tenants.find(number)
        assert tenant is not None
        program, errors = queue.loaded.program, tenant.requests.errors if tenant.requests else {}
        saved, region_at = queue.context(context), tenant.submission.region_at
        return exception_of(tenancy.device, program, tenancy.heap, saved, lane, errors, region_at)

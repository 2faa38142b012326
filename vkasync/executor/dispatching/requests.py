"""What a tenant has asked of the host and not yet been answered. Only the driving thread touches it."""

from __future__ import annotations

import itertools
import struct
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from vkasync.device.interface import MappingDevice
from vkasync.executor import marshal
from vkasync.executor.channels import Endpoint
from vkasync.executor.collector import Words
from vkasync.executor.dispatching.mailbox import Received
from vkasync.executor.dispatching.tenancy import Tenancy
from vkasync.executor.dispatching.tenants import Note, Tenant
from vkasync.executor.failures import forget_variables, read_strings, stored_exception
from vkasync.executor.host_calls import HostCall, Loans
from vkasync.frontend.host import host_calls
from vkasync.frontend.host.host_channels import ChannelSite
from vkasync.frontend.host.printing import PrintSite
from vkasync.shaders.sync.layout import EMPTY, Port
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Action, Topic

_FIRST_KEY, _KEYS = 0x9C00_0000, 1 << 26  # words that seldom turn up by chance
_FEW_ERRORS = 1024
_ERRORS_WITH_VARIABLES = 8
_REPLY = struct.Struct("<2I")
_ROUNDS_FOR_PUMPS = 8
_PORT = struct.Struct(f"<{len(Port)}I")


class Requests:
    def __init__(
        self, tenant: Tenant, tenancy: Tenancy, command: Callable[[Callable[[], object]], None]
    ) -> None:
        self._tenant, self._submission, self._tenancy, self._add_command = (
            tenant,
            tenant.submission,
            tenancy,
            command,
        )
        self._calls: dict[int, dict[int, HostCall]] = {}  # by number, and then by record
        self._endpoints: dict[int, dict[str, Endpoint]] = {}  # by number, and then by parameter
        self._failing: dict[int, tuple[BaseException, int]] = {}  # see `after_pumps`
        self._answers: set[object] = set()  # that channels have given, and that are on their way here
        self.errors: dict[int, BaseException] = {}  # that host functions have raised, by the key in the reply
        self._recent_errors = deque[BaseException]()
        self._serials, self._most_errors = itertools.count(), _FEW_ERRORS

    def _command(self, action: Callable[[], object]) -> None:
        """In any thread."""
        self._add_command(action)
        self._submission.expect(None)

    def _all_endpoints(self) -> list[Endpoint]:
        return [each for by_name in self._endpoints.values() for each in by_name.values()]

    @property
    def is_awaited(self) -> bool:
        """Whether an answer may yet let a task go on. The ports have been looked at."""
        # In this order, because an endpoint stops waiting only once its answer is on its way.
        return (
            bool(self._calls) or any(each.is_awaited for each in self._all_endpoints()) or bool(self._answers)
        )

    @property
    def needs_a_look(self) -> bool:
        """Whether a channel must know if tasks are waiting for it."""
        return any(each.needs_a_look for each in self._all_endpoints())

    def look_at_ports(self) -> None:
        """Between its dispatches. A pump asks ahead, so its question does not show that any task is waiting."""
        for endpoint in self._all_endpoints():
            if port := endpoint.port_in_question:
                region, data = self._tenancy.heap.region(port, _PORT.size), bytearray(_PORT.size)
                self._tenancy.device.read(region.memory, region.offset, memoryview(data))
                words = _PORT.unpack(data)
                endpoint.note_waiters(words[Port.WAITING] != 0 or words[Port.GUARD] > EMPTY)

    def arguments(self) -> list[bytes]:
        """Those of the calls in progress, which may be all that refers to an array."""
        return [call.words for calls in self._calls.values() for call in calls.values()]

    def forget_errors_but(self, words: Words) -> None:
        """Keeps those whose keys are among all the words that tasks hold."""
        kept = np.intersect1d(list(self.errors), words).tolist() if self.errors else ()
        self.errors = {key: self.errors[key] for key in kept}
        self._most_errors = 2 * len(kept) + _FEW_ERRORS

    def after_pumps(
        self, number: int, make: Callable[[], BaseException]
    ) -> Callable[[], BaseException] | None:
        """For a task that has failed. It gives None until the pumps have had time to report what tasks did before.

        The lane stays failed, so each further dispatch plays a round and then reports it again.
        """
        if number not in self._endpoints:
            return make
        error, rounds = self._failing.get(number) or (make(), 0)
        self._failing[number] = error, rounds + 1
        return (lambda: error) if rounds >= _ROUNDS_FOR_PUMPS else None

    def take(self, message: Received) -> None:
        topic, word, record, words = message
        number = word >> NUMBER_SHIFT
        if topic == Topic.CANCEL:
            if (call := self._pop_call(number, record)) is not None:
                call.cancel()
                self._reply(message, bytes(4) + call.no_result)
            return
        site = self._submission.loaded.program.host_sites[topic - Topic.FIRST_SITE]
        if isinstance(site, PrintSite):
            self._tenancy.outcomes.append(partial(self._print, site, self._to_print(site, words)))
        elif isinstance(site, ChannelSite):
            self._use_channel(site, message)
        elif self._tenant.is_live(number):
            self._call(site, message)

    def _reply(self, message: Received, words: bytes) -> None:
        _, word, record, _ = message
        if self._tenant.is_live(word >> NUMBER_SHIFT):
            self._tenant.add_note(Note(word, Action.WAKE, _REPLY.pack(record, len(words) // 4) + words))
            self._tenancy.deliver_notes(self._tenant)

    def _to_print(self, site: PrintSite, words: bytes) -> list[Any]:
        """Exceptions are read now, since a collection may come before the line is written."""
        values: list[Any] = list(marshal.numbers_in(words, site.details))
        device, heap, program = self._tenancy.device, self._tenancy.heap, self._submission.loaded.program
        region_at = self._submission.region_at
        for index in site.statuses:
            values[index] = stored_exception(device, program, heap, self.errors, region_at, values[index])
        read_strings(device, region_at, values, site.strings)
        return values

    def _print(self, site: PrintSite, values: list[Any]) -> None:
        try:
            site.show(values)
        except Exception as error:
            self._submission.overrule(error)  # its result may be next in line
            self._command(partial(self._tenancy.drop, self._tenant))

    def _call(self, site: host_calls.CallSite, message: Received) -> None:
        tenancy, submission, (_, word, record, words) = self._tenancy, self._submission, message
        assert submission.call_runner is not None
        loans = Loans(tenancy.device, partial(submission.region_at, heap=tenancy.heap.segments))
        try:
            call = self._calls.setdefault(word >> NUMBER_SHIFT, {})[record] = HostCall(site, words, loans)
            call.start(
                submission.call_runner,
                lambda outcome: self._command(partial(self._finish, message, call, outcome)),
            )
        except Exception as error:
            tenancy.fail(word >> NUMBER_SHIFT, partial(error.with_traceback, None))

    def _pop_call(self, number: int, record: int) -> HostCall | None:
        call = self._calls.get(number, {}).pop(record, None)
        if not self._calls.get(number):
            self._calls.pop(number, None)
        return call

    def _finish(self, message: Received, call: HostCall, outcome: bytes | BaseException) -> None:
        number, record, device = message[1] >> NUMBER_SHIFT, message[2], self._tenancy.device
        if self._calls.get(number, {}).get(record) is not call or not self._tenant.is_live(number):
            return
        self._pop_call(number, record)
        call.loans.give_back(lambda: device.finish() if isinstance(device, MappingDevice) else None)
        if isinstance(outcome, bytes):
            self._reply(message, bytes(4) + outcome)
            return
        if len(self._recent_errors) == _ERRORS_WITH_VARIABLES:  # a task has probably caught the oldest
            forget_variables(self._recent_errors.popleft())
        self._recent_errors.append(outcome)
        self.errors[key := _FIRST_KEY + next(self._serials) % _KEYS] = outcome
        if len(self.errors) > self._most_errors:  # tasks have caught them
            self._tenancy.shortages.ask_for_collection()
        words = call.site.failure_reply(key, outcome)
        self._reply(message, struct.pack(f"<{len(words)}I", *words))

    def _use_channel(self, site: ChannelSite, message: Received) -> None:
        number, name = message[1] >> NUMBER_SHIFT, site.parameter
        if name not in self._endpoints.get(number, ()):
            if self._tenant.map and self._tenant.map.done[number - self._tenant.number]:
                return
            channel = self._submission.call(number - self._tenant.number)._arguments[name]
            self._endpoints.setdefault(number, {})[name] = Endpoint(channel)
        endpoint = self._endpoints[number][name]
        if site.awaits_reply:
            endpoint.ask(site.verb, message[3], partial(self._pass_answer_on, message))
            return
        getattr(endpoint, site.verb)(message[3])
        if site.verb == "detach":
            del self._endpoints[number][name]
            if not self._endpoints[number]:
                del self._endpoints[number]

    def _pass_answer_on(self, message: Received, words: bytes) -> None:
        """In any thread."""
        self._answers.add(token := object())

        def arrive() -> None:
            self._answers.discard(token)
            self._reply(message, words)

        self._command(arrive)

    def forget(self, number: int) -> None:
        """Drops what that submission or item has asked."""
        self._failing.pop(number, None)
        for call in self._calls.pop(number, {}).values():
            call.cancel()
        for endpoint in self._endpoints.pop(number, {}).values():
            endpoint.detach(b"")

    def close(self) -> None:
        numbers: Any = {*self._calls, *self._endpoints}
        for number in numbers:
            self.forget(number)
        self.errors.clear()
        self._recent_errors.clear()

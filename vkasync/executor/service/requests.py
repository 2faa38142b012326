"""What a job has asked of the host and not yet been answered. Only the driving thread touches it."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from vkasync.executor import marshal
from vkasync.executor.service.channels import HostChannel, Tap
from vkasync.executor.service.futures import Cancelled
from vkasync.executor.service.host_calls import HostCall, Loans, Venue
from vkasync.executor.service.jobs import Job, Note
from vkasync.executor.service.mailbox import Letter
from vkasync.frontend import host_calls
from vkasync.frontend.host_channels import ChannelSite
from vkasync.frontend.printing import PrintSite
from vkasync.shaders.tenancy.layout import NUMBER_SHIFT, Action, Topic

if TYPE_CHECKING:
    from vkasync.executor.service.driver import Driver

_REPLY = struct.Struct("<2I")
_tokens = itertools.count()


class _Letter(NamedTuple):
    topic: int
    tenant: int
    record: int
    words: bytes


@dataclass
class _Question:
    """A pump's."""

    is_awaited: bool


class ChannelFinder(Protocol):
    def __call__(self, item: int, parameter: str, /) -> HostChannel[Any]: ...


class Requests:
    def __init__(
        self,
        driver: Driver,
        job: Job,
        venue: Venue,
        channels: set[HostChannel[Any]],
        find_channel: ChannelFinder,
    ) -> None:
        self._command, self._service, self._job, self._venue = driver.command, driver.service, job, venue
        self._channels, self._find_channel = channels, find_channel
        self._calls: dict[tuple[int, int], HostCall] = {}  # by number and record
        self._questions: dict[tuple[int, int], _Question] = {}
        self._taps: dict[tuple[int, str], Tap] = {}
        self._failures: list[int] = []
        for channel in channels:
            channel._attach()

    @property
    def is_awaited(self) -> bool:
        """Whether an answer may yet let a task go on. A pump that only watches for a close cannot."""
        return bool(self._calls) or any(each.is_awaited for each in self._questions.values())

    def take(self, raw: Letter) -> None:
        letter = _Letter(*raw)
        if letter.topic == Topic.CANCEL:
            if (call := self._calls.pop((letter.tenant >> NUMBER_SHIFT, letter.record), None)) is not None:
                call.cancel()
                self._reply(letter, bytes(4) + call.no_result)
            return
        site = self._job.loaded.program.host_sites[letter.topic - Topic.FIRST_SITE]
        if isinstance(site, PrintSite):
            self._service.outcomes.append(partial(self._print, site, letter.words, self._job.future))
        elif isinstance(site, ChannelSite):
            self._use_channel(site, letter)
        else:
            self._call(site, letter)

    def _reply(self, letter: _Letter, words: bytes) -> None:
        self._job.add_note(
            Note(letter.tenant, Action.WAKE, _REPLY.pack(letter.record, len(words) // 4) + words)
        )
        self._service.enqueue(self._job)

    def _print(self, site: PrintSite, words: bytes, future: Any) -> None:
        try:
            site.show(list(marshal.numbers_in(words, site.details)))
        except Exception as error:
            # Its result may be next in line.
            self._command(partial(self._service.end, self._job, error))
            if not future.done():
                self._service.resolve(future.set_exception, error)

    def _call(self, site: host_calls.CallSite, letter: _Letter) -> None:
        service, transfers, number = self._service, self._job.transfers, letter.tenant >> NUMBER_SHIFT
        assert transfers is not None
        transfers.heap = service.heap.segments
        try:
            call = HostCall(site, letter.words, Loans(service.engine.device, transfers.memories))
        except Exception as error:
            service.fail(number, partial(error.with_traceback, None))
            return
        self._calls[number, letter.record] = call
        call.start(self._venue, lambda outcome: self._command(partial(self._finish, letter, call, outcome)))

    def _finish(self, letter: _Letter, call: HostCall, outcome: bytes | BaseException) -> None:
        key = letter.tenant >> NUMBER_SHIFT, letter.record
        if self._calls.get(key) is not call:
            return
        del self._calls[key]
        if isinstance(outcome, bytes):
            call.loans.give_back()
            self._reply(letter, bytes(4) + outcome)
            return
        # The task fails with it, which adds the traceback of the tasks.
        self._failures.append(token := 1 + next(_tokens) % 0xFFFFFFFF)
        host_calls.failures[token] = outcome
        self._reply(letter, token.to_bytes(4, "little") + call.no_result)

    def _use_channel(self, site: ChannelSite, letter: _Letter) -> None:
        number = letter.tenant >> NUMBER_SHIFT
        key = number, site.parameter
        if key not in self._taps:
            self._taps[key] = Tap(self._find_channel(number - self._job.first, site.parameter))
        tap = self._taps.pop(key) if site.verb == "detach" else self._taps[key]
        act: Callable[[Any], None] = getattr(tap, site.verb)
        if site.awaits_reply:
            question = self._questions[number, letter.record] = _Question(site.verb != "watch")
            act(partial(self._pass_answer_on, letter, question))
        else:
            act(letter.words)

    def _pass_answer_on(self, letter: _Letter, question: _Question, words: bytes) -> None:
        """In any thread."""
        question.is_awaited = True
        self._command(partial(self._answer, letter, words))

    def _answer(self, letter: _Letter, words: bytes) -> None:
        if self._questions.pop((letter.tenant >> NUMBER_SHIFT, letter.record), None) is not None:
            self._reply(letter, words)

    def drop(self, number: int | None) -> None:
        """Forgets what that submission asked, or with None what all did."""

        def take_from(asked: dict[Any, Any]) -> list[Any]:
            return [asked.pop(key) for key in list(asked) if number in (None, key[0])]

        take_from(self._questions)
        for call in take_from(self._calls):
            call.cancel()
        for tap in take_from(self._taps):
            tap.detach(b"")

    def close(self, error: BaseException | None) -> None:
        self.drop(None)
        for token in self._failures:
            host_calls.failures.pop(token, None)
        for channel in self._channels:
            channel._detach(Cancelled() if self._job.future.cancelled() else error)
        self._channels = set()

"""Turns a failed lane's saved state into a Python exception, with a traceback through the awaiting tasks."""

from __future__ import annotations

import ast
import dis
import struct
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from traceback import extract_tb
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from vkasync.device.interface import Device, Region
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.marshal import numbers_in
from vkasync.frontend.host.host_calls import raised_on_host
from vkasync.ir.builder import word_count
from vkasync.ir.machine import FIRST_STATE, SIZE_SHIFT, STATE_MASK
from vkasync.ir.nodes import Span, Type
from vkasync.ir.tasks import CANCELLED, Fault
from vkasync.link.program import Program
from vkasync.shaders.layout import DETACHED, GATHERS, HEAD, LOW_HALF, SAVED_STACK, WHOLE, Head, Saved
from vkasync.shaders.sync.exceptions import FAILURE, MOST_FRAMES, WORDS, Stored

_LONGEST_CHAIN = 100  # of causes and contexts
Locator = Callable[[int, int], Region | None]  # finds so many bytes at an address


def read_region(device: Device, region: Region) -> bytearray:
    data = bytearray(region.nbytes)
    device.read(region.memory, region.offset, memoryview(data))
    return data


def read_strings(device: Device, region_at: Locator, details: list[Any], positions: Sequence[int]) -> None:
    """Puts each string's bytes in the place of the first of its details, which are its address and its size."""
    for index in positions:
        low, high, size = details[index : index + 3]
        region = region_at(low | high << 32, size) if size > 0 else None
        details[index] = bytes(read_region(device, region)) if region else b""


def exception_of(
    device: Device,
    program: Program,
    heap: FrameHeap,
    context: Region,
    lane: int,
    host_errors: Mapping[int, BaseException],
    region_at: Locator,
) -> BaseException:
    """`host_errors` has what the submission's host functions have raised, by the keys in their replies."""
    words: list[int] = np.frombuffer(read_region(device, context), "<u4")[
        lane :: program.kernel.width
    ].tolist()
    stack, top = words[SAVED_STACK:], words[Saved.TOP]
    waiting = [*_on_stack(stack, words[Saved.BOTTOM], top, words[Saved.CALLER])]
    waiting += islice(_in_heap(device, heap, words[Saved.PARENT]), MOST_FRAMES)
    states = [program.states[number - FIRST_STATE] for number in waiting]
    decoder = _Decoder(device, program, heap, host_errors, region_at)
    return decoder.exception(stack[top], stack[top + 1 :], [state.span for state in states if state.traced])


def stored_exception(
    device: Device,
    program: Program,
    heap: FrameHeap,
    host_errors: Mapping[int, BaseException],
    region_at: Locator,
    status: int,
) -> BaseException | None:
    return _Decoder(device, program, heap, host_errors, region_at).stored(status)


@dataclass
class _Decoder:
    """Follows the records of `shaders.sync.exceptions`."""

    device: Device
    program: Program
    heap: FrameHeap
    host_errors: Mapping[int, BaseException]
    region_at: Locator
    made: dict[int, BaseException] = field(default_factory=dict)  # by status
    depth: int = 0

    def exception(self, number: int, words: list[int], callers: Sequence[Span] = ()) -> BaseException:
        spans, fault = list(reversed(callers)), self.program.faults[number]
        while fault.make is None and words[0] != CANCELLED:
            spans.append(fault.span)
            number, words = self._record(words[0])
            fault = self.program.faults[number]
        try:
            error = self._make(fault, words)
        except Exception as failure:  # as in Python, when an exception's own arguments are wrong
            error = failure.with_traceback(None)
        return error.with_traceback(_traceback([fault.span, *reversed(spans)], error.__traceback__))

    def _make(self, fault: Fault, words: list[int]) -> BaseException:
        if fault.make is None:
            return CancelledError()
        numbers: list[Any] = list(numbers_in(struct.pack(f"<{len(words)}I", *words), _stored_details(fault)))
        if fault.make is raised_on_host:
            return self.host_errors[numbers[-1]]
        for index in fault.statuses:
            numbers[index] = self.stored(numbers[index])
        read_strings(self.device, self.region_at, numbers, fault.strings)
        return fault.make(numbers)

    def stored(self, status: int) -> BaseException | None:
        """Such as a cause or a context. It is None at the end of a very long chain of those."""
        if status == CANCELLED:
            return CancelledError()
        if status not in self.made and self.depth < _LONGEST_CHAIN:
            self.depth += 1
            self.made[status] = self.exception(*self._record(status))
            self.depth -= 1
        return self.made.get(status)

    def _record(self, status: int) -> tuple[int, list[int]]:
        """Its fault's number and its words."""
        number = self._words(status, WORDS)[Stored.NUMBER]
        return number, self._words(status, WORDS + word_count(_stored_details(self.program.faults[number])))[
            WORDS:
        ]

    def _words(self, status: int, count: int) -> list[int]:
        data = read_region(self.device, self.heap.region(status & ~FAILURE, 4 * count))
        return list(struct.unpack(f"<{count}I", data))


def _stored_details(fault: Fault) -> tuple[Type, ...]:
    """Those that follow the scope and the mask."""
    return fault.details[2:] if fault.unwinds else fault.details


def _on_stack(stack: list[int], start: int, top: int, caller: int) -> list[int]:
    """The frames' states, innermost first."""
    states = []
    while start < top:
        start += stack[start] >> SIZE_SHIFT
        states.append(caller if start == top else stack[start] & STATE_MASK)
    return states[::-1]


def _in_heap(device: Device, heap: FrameHeap, handle: int) -> Iterator[int]:
    while handle not in (0, DETACHED):
        head = struct.unpack(f"<{HEAD}I", read_region(device, heap.region(handle, 4 * HEAD)))
        if not head[Head.SHAPE] & WHOLE:
            yield head[Head.STATE] & LOW_HALF
        elif depth := head[Head.SHAPE] % GATHERS:
            words = struct.unpack(
                f"<{HEAD + depth}I", read_region(device, heap.region(handle, 4 * (HEAD + depth)))
            )
            yield from _on_stack(list(words), HEAD, HEAD + depth, words[HEAD] & STATE_MASK)
        handle = head[Head.PARENT]


def _traceback(spans: Sequence[Span], traceback: TracebackType | None) -> TracebackType | None:
    places: dict[Span, tuple[FrameType, int]] = {}
    for outermost in spans:
        span: Span | None = outermost
        while span is not None:
            if not span.is_privileged:
                frame, instruction = places.get(span) or places.setdefault(span, _frame_at(span))
                traceback = TracebackType(traceback, frame, instruction, span.line)
            span = span.caller
    return traceback


def forget_variables(error: BaseException) -> None:
    """Gives it, and the exceptions that led to it, tracebacks without variables.

    Clearing the frames instead would close any coroutine among them that has caught it and lives on.
    """
    chain = [error]
    for each in chain:
        places = reversed(extract_tb(each.__traceback__))
        spans = [
            Span(at.filename, at.name, at.lineno or 1, (at.colno or 0, at.end_colno or 0)) for at in places
        ]
        each.__traceback__ = _traceback(spans, None)
        leading = (led for led in (each.__cause__, each.__context__) if led is not None)
        chain += (led for led in leading if all(led is not known for known in chain))


def _frame_at(span: Span) -> tuple[FrameType, int]:
    """A frame that claims that place, and the offset of an instruction with its columns.

    It is that of a generator that never starts. A frame that had run would refer to its callers, and so
    to the exception: a cycle that would keep the run's arrays alive.
    """
    tree = ast.parse("lambda: (yield _)", mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            node.lineno = node.end_lineno = span.line
            node.col_offset, node.end_col_offset = span.columns[0], max(span.columns)
    function = eval(compile(tree, span.file, "eval"), {})
    function.__code__ = function.__code__.replace(co_name=span.function, co_qualname=span.function)
    offset = next(each.offset for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL")
    return function().gi_frame, offset

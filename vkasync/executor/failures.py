"""Turns a failed lane's saved state into a Python exception, with a traceback through the awaiting tasks."""

from __future__ import annotations

import ast
import dis
import struct
from collections.abc import Iterator, Sequence
from itertools import islice
from types import FrameType, TracebackType

import numpy as np

from vkasync.device.interface import Device, Region
from vkasync.executor.frame_heap import FrameHeap
from vkasync.executor.marshal import numbers_in
from vkasync.ir.nodes import Span
from vkasync.link.program import Program
from vkasync.passes.machine import FIRST_STATE, SIZE_SHIFT, STATE_MASK
from vkasync.shaders.layout import DETACHED, HEAD, LOW_HALF, SAVED_STACK, Head, Saved

_MOST_FRAMES = 1000  # the innermost are kept


def read_region(device: Device, region: Region) -> bytearray:
    data = bytearray(region.nbytes)
    device.read(region.memory, region.offset, memoryview(data))
    return data


def exception_of(
    device: Device, program: Program, heap: FrameHeap, context: Region, lane: int
) -> BaseException:
    column = np.frombuffer(read_region(device, context), "<u4")[lane :: device.width]
    words: list[int] = column.tolist()
    stack, top = words[SAVED_STACK:], words[Saved.TOP]
    fault = program.faults[stack[top]]
    try:
        error = fault.make(list(numbers_in(column[SAVED_STACK + top + 1 :].tobytes(), fault.details)))
    except Exception as failure:  # as in Python, when an exception's own arguments are wrong
        error = failure.with_traceback(None)

    waiting = [*_on_stack(stack, words[Saved.BOTTOM], top, words[Saved.CALLER])]
    waiting += islice(_in_heap(device, heap, words[Saved.PARENT]), _MOST_FRAMES)
    states = [program.states[number - FIRST_STATE] for number in waiting]
    spans = [fault.span, *(state.span for state in states if state.traced)]
    if (
        error.__traceback__ is not None
    ):  # from a host function, whose call is a task of its own at the same line
        del spans[0]
    return error.with_traceback(_traceback(spans, error.__traceback__))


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
        yield head[Head.STATE] & LOW_HALF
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

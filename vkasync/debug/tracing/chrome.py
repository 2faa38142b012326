"""Writes recordings in the Chrome trace format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vkasync.debug.tracing.recording import Dispatch, Recording

_Event = dict[str, Any]
_HOST = 0  # the thread for dispatches; worker n is thread n + 1
_encode = json.JSONEncoder(separators=(",", ":")).encode


class TraceFile:
    """It is whole JSON after every update: new events overwrite the closing brackets."""

    def __init__(self, path: str | os.PathLike[str], recordings: Sequence[Recording]) -> None:
        self._path, self._recordings = Path(path).absolute(), recordings
        self._warned = False
        self._begin()
        self.update()

    def _begin(self) -> None:
        self._dispatches, self._workers = [0] * len(self._recordings), [0] * len(self._recordings)
        events = [
            event
            for process, recording in enumerate(self._recordings, 1)
            for event in (
                _name("process", process, _HOST, f"{recording.device}, {recording.width} lanes"),
                _name("thread", process, _HOST, "host"),
            )
        ]
        self._end = self._path.write_bytes(('{"traceEvents":[\n' + ",\n".join(map(_encode, events))).encode())
        self._size = self._end

    def update(self) -> None:
        if not self._path.exists() or self._path.stat().st_size != self._size:
            self._begin()  # somebody has removed or replaced it
        dropped = sum(recording.dropped for recording in self._recordings)
        estimated = not all(recording.has_clock for recording in self._recordings)
        with self._path.open("r+b") as file:
            file.seek(self._end)
            file.writelines(f",\n{_encode(event)}".encode() for event in self._new_events())
            self._end = file.tell()
            notes = _encode({"dropped_events": dropped, "times_are_estimates": estimated})
            file.write(f'\n],"displayTimeUnit":"ns","otherData":{notes}}}\n'.encode())
            self._size = file.truncate()
        if dropped and not self._warned:
            self._warned = True
            message = f"{self._path.name} lacks {dropped:,} events, for which there was no room; trace a shorter run"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _new_events(self) -> Iterator[_Event]:
        for index, recording in enumerate(self._recordings):
            for worker in range(self._workers[index], recording.workers):
                yield _name("thread", index + 1, worker + 1, f"worker {worker}")
            for dispatch in recording.timeline[self._dispatches[index] :]:
                yield from _events_of(dispatch, index + 1)
            self._dispatches[index], self._workers[index] = len(recording.timeline), recording.workers


def _name(what: str, process: int, thread: int, name: str) -> _Event:
    return {"ph": "M", "name": f"{what}_name", "pid": process, "tid": thread, "args": {"name": name}}


def _events_of(dispatch: Dispatch, process: int) -> Iterator[_Event]:
    def event(category: str, name: str, thread: int, start: float, end: float | None, **args: Any) -> _Event:
        first = round(start * 1e9)
        shape = {"ph": "i"} if end is None else {"ph": "X", "dur": (round(end * 1e9) - first) / 1e3}
        return {
            "cat": category,
            "name": name,
            "pid": process,
            "tid": thread,
            "ts": first / 1e3,
            **shape,
            "args": args,
        }

    yield event("dispatch", "dispatch", _HOST, dispatch.start, dispatch.end, workers=dispatch.workers)
    spans = zip(*(column.tolist() for column in dispatch.spans.values()), strict=True)
    for worker, start, end, task, in_tasks, in_lanes, rounds in spans:
        yield event(
            "task",
            dispatch.names[task] if task >= 0 else "<mostly idle>",
            worker + 1,
            start,
            end,
            in_tasks=round(in_tasks / (end - start), 2) if end > start else 0,
            lanes_in_use=round(in_lanes / in_tasks, 2) if in_tasks else 0,
            rounds=rounds,
        )
    for worker, time, victim, tasks in zip(*(each.tolist() for each in dispatch.marks.values()), strict=True):
        if victim < 0:
            yield event("park", "park", worker + 1, time, None, tasks=tasks)
        else:
            yield event("steal", "steal", worker + 1, time, None, tasks=tasks, from_worker=victim)

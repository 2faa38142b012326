"""Gives each dispatch memory to record in, and collects what it wrote."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from vkasync.debug.tracing.chrome import TraceFile
from vkasync.debug.tracing.recording import Recording, Records
from vkasync.device.interface import Device, Memory, Patch, Pipeline, Region
from vkasync.shaders.layout import TRACE
from vkasync.shaders.trace_layout import (
    COARSE_SPANS,
    FIRST_MARK,
    FIRST_TOTALS,
    MARK,
    MOST_MARKS,
    SHARE,
    SPAN,
    TOTALS,
    Totals,
)

_SPANS = 1 << 15  # in a dispatch, unless that leaves a worker with too few
_LEAST_ROWS = COARSE_SPANS + 32
_profiles: list[list[Recording]] = []


@contextmanager
def tracing_all() -> Iterator[list[Recording]]:
    """Every executor that is opened inside is traced, and adds its recording to the list."""
    _profiles.append([])
    try:
        yield _profiles[-1]
    finally:
        _profiles.pop()


def tracer_for(device: Device, path: str | os.PathLike[str] | None) -> Tracer | None:
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(
            f"trace must be the path of a file to write, such as 'run.json', or None, not {path!r}"
        )
    return Tracer(device, path) if path is not None or _profiles else None


class Tracer:
    """Its memory goes with the device."""

    def __init__(self, device: Device, path: str | os.PathLike[str] | None) -> None:
        self._device, self._memory = device, device.allocate(0)
        self._opened = time.perf_counter()
        self._recording = Recording(device.info.name, device.width, device.traits.clock_rate is not None)
        self._file = None if path is None else TraceFile(path, [self._recording])
        for profile in _profiles:
            profile.append(self._recording)

    def dispatch(
        self,
        names: tuple[str, ...],
        control: Memory,
        pipeline: Pipeline,
        workers: int,
        parameters: Sequence[int],
        *,
        clear: Sequence[Region] = (),
        patches: Sequence[Patch] = (),
        fetch: Region,
    ) -> bytes:
        """`Device.dispatch`, for a program with these `traced_names`. The control area starts at `control`."""
        device, rows = self._device, max(_SPANS // workers, _LEAST_ROWS)
        words = TOTALS + SHARE * len(names)
        first_span = FIRST_TOTALS + workers * words
        if self._memory.nbytes < (needed := 4 * (first_span + rows * workers * SPAN)):
            self._memory.free()
            self._memory = device.allocate(needed)
        memory = self._memory
        clear = [
            *clear,
            Region(memory, 0, 4 * FIRST_MARK),
            Region(memory, 4 * FIRST_TOTALS, 4 * workers * words),
        ]
        patches = [*patches, Patch(control, 4 * TRACE, struct.pack("<QI", memory.address, rows))]
        start = time.perf_counter() - self._opened
        fetched = device.dispatch(pipeline, workers, parameters, clear=clear, patches=patches, fetch=fetch)
        end = time.perf_counter() - self._opened

        totals = self._read(FIRST_TOTALS, workers, words)
        if device.traits.target and device.traits.target.clock_is_local and device.traits.clock_rate:
            totals[:, Totals.STARTED] = 0  # the workers' clocks cannot be compared
        spans = self._read(first_span, min(int(totals[:, Totals.SPANS].max()), rows), workers, SPAN)
        made = int(self._read(0, 1)[0])
        marks = self._read(FIRST_MARK, min(made, MOST_MARKS), MARK)
        clock_rate = device.traits.exact_clock_rate or device.traits.clock_rate
        self._recording.add((start, end), clock_rate, names, Records(totals, spans, marks, made))
        return fetched

    def _read(self, first: int, *shape: int) -> NDArray[np.uint32]:
        words = np.zeros(shape, np.uint32)
        if words.size:
            self._device.read(self._memory, 4 * first, words.data.cast("B"))
        return words

    def flush(self) -> None:
        """Brings the file up to date. It is slow, so it is for the end of a run."""
        if self._file is not None:
            self._file.update()

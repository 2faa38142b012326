"""Draws a recording's timeline as SVG: the lanes in use by task, and below that a row for each worker.

The dispatches stand side by side, without the host's time between them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vkasync.debug.tracing.recording import Recording
from vkasync.debug.tracing.summary import duration

_COLOURS = ("#2a6fbb", "#e07b20", "#2f9e57", "#c43c4e", "#8660b8", "#1aa3a8", "#a0712f", "#777777")
_COLUMNS, _MOST_ROWS, _SHADES = 450, 128, 5
_LEFT, _COLUMN_WIDTH, _CHART, _GAP = 70, 2, 110, 24
_RIGHT = _LEFT + _COLUMNS * _COLUMN_WIDTH


def picture(recordings: Sequence[Recording]) -> str:
    parts, top = [], 0
    for recording in recordings:
        panel = _Panel(recording)
        parts += [f'<g transform="translate(0 {top})">', *panel.draw(), "</g>"]
        top += panel.height
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_RIGHT + 40}" height="{top}" '
            'font-family="sans-serif" font-size="12" shape-rendering="crispEdges">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str, opacity: float = 1) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}" opacity="{opacity:g}"/>'


class _Panel:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        times = recording.task_time
        self.names = sorted(filter(times.get, times), key=lambda name: -times[name])
        self.lengths = [dispatch.end - dispatch.work_start for dispatch in recording.timeline]
        self.seconds = sum(self.lengths) or 1.0
        self.rows = max(min(recording.workers, _MOST_ROWS), 1)
        self.row_height = min(3 * _MOST_ROWS // self.rows, 24)
        self.rows_top = 2 * _GAP + _CHART + _GAP
        self.bottom = self.rows_top + self.rows * self.row_height
        self.height = self.bottom + 2 * _GAP

    def _lanes_in_use(self) -> NDArray[np.float64]:
        """The fraction of a row's lanes, by colour, row and column."""
        steps = np.zeros((len(_COLOURS), self.rows, _COLUMNS + 2))
        scale, left, workers = _COLUMNS / self.seconds, 0.0, max(self.recording.workers, 1)
        colour_of = {name: min(index, len(_COLOURS) - 1) for index, name in enumerate(self.names)}
        for dispatch, length in zip(self.recording.timeline, self.lengths, strict=True):
            spans = dispatch.spans
            colours = np.array([colour_of.get(name, -1) for name in dispatch.names] + [-1])[spans["task"]]
            rows = spans["worker"] * self.rows // workers
            level = spans["in_lanes"] / np.maximum(spans["end"] - spans["start"], 1e-12)
            for edge, change in ((spans["start"], level), (spans["end"], -level)):
                within, column = np.modf(np.clip((edge - dispatch.work_start + left) * scale, 0, _COLUMNS))
                np.add.at(steps, (colours, rows, column.astype(int)), change * (1 - within))
                np.add.at(steps, (colours, rows, column.astype(int) + 1), change * within)
            left += length
        workers_in_row = np.bincount(np.arange(workers) * self.rows // workers)
        use: NDArray[np.float64] = steps.cumsum(2)[..., :_COLUMNS] / workers_in_row[:, None]
        return use

    def draw(self) -> Iterator[str]:
        recording, use = self.recording, self._lanes_in_use()
        title = f"{recording.device}: workers of {recording.width} lanes; darker where more lanes are in use"
        yield _text(
            _LEFT, 16, title + (f"; {recording.dropped:,} events are missing" if recording.dropped else "")
        )
        yield from self._legend()
        yield from self._chart(use.mean(1))
        yield from self._workers(use)
        for edge in np.unique((np.cumsum(self.lengths)[:-1] / self.seconds * _COLUMNS).astype(int)):
            yield _box(_LEFT + edge * _COLUMN_WIDTH, self.bottom, 1, 6, "black")
        for step in range(6):
            label = duration(self.seconds * step / 5) if step else "0"
            yield _text(_LEFT + (_RIGHT - _LEFT) * step / 5, self.bottom + 20, label, "middle")

    def _legend(self) -> Iterator[str]:
        left = _LEFT
        labels = (
            self.names if len(self.names) <= len(_COLOURS) else [*self.names[: len(_COLOURS) - 1], "others"]
        )
        for label, colour in zip(labels, _COLOURS, strict=False):
            yield _box(left, 27, 10, 10, colour)
            yield _text(left + 14, 36, label)
            left += 30 + 7 * len(label)

    def _chart(self, use: NDArray[np.float64]) -> Iterator[str]:
        top = 2 * _GAP
        yield _box(_LEFT, top, _RIGHT - _LEFT, _CHART, "#f2f2f2")
        yield _text(_LEFT - 6, top + 10, "all lanes", "end")
        yield _text(_LEFT - 6, top + _CHART, "none", "end")
        for colour, stacked in reversed(list(zip(_COLOURS, use.cumsum(0), strict=True))):
            heights = top + _CHART * (1 - np.clip(stacked, 0, 1))
            outline = "".join(f"V{height:.0f}h{_COLUMN_WIDTH}" for height in heights)
            yield f'<path d="M{_LEFT} {top + _CHART}{outline}V{top + _CHART}z" fill="{colour}"/>'

    def _workers(self, use: NDArray[Any]) -> Iterator[str]:
        yield _box(_LEFT, self.rows_top, _RIGHT - _LEFT, self.bottom - self.rows_top, "#f2f2f2")
        yield _text(_LEFT - 6, self.rows_top + 12, "worker 0", "end")
        if self.rows > 1:
            yield _text(_LEFT - 6, self.bottom - 2, str(self.recording.workers - 1), "end")
        shades = np.ceil(np.clip(use.sum(0) - 1e-4, 0, 1) * _SHADES).astype(int)
        for row in range(self.rows):
            left, top = _LEFT, self.rows_top + row * self.row_height
            for (shade, colour), cells in groupby(zip(shades[row], use[:, row].argmax(0), strict=True)):
                width = len(list(cells)) * _COLUMN_WIDTH
                if shade:
                    yield _box(left, top, width, self.row_height, _COLOURS[colour], shade / _SHADES)
                left += width

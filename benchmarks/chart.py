"""Draws each workload's speed beside its first peer. `python -m benchmarks.chart IN.json OUT.svg` redraws."""

from __future__ import annotations

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

_WIDTH, _ROW, _TOP = 980, 22, 64
_AXIS, _LONGEST_BAR = 700, 170
_FASTER, _SLOWER = "#2a7ab0", "#d1731f"


def comparison(ours: float, theirs: float) -> str:
    return f"{theirs / ours:.2f} times faster" if ours <= theirs else f"{ours / theirs:.2f} times slower"


def _text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'
    )


def draw(report: dict[str, Any]) -> str:
    """A wrong or failed run has no bar."""
    pairs = [
        (result, result["peers"][0])
        for result in report["results"]
        if result["status"] == "ok"
        and result["peers"]
        and result["peers"][0]["status"] in ("ok", "published")
    ]
    gains = [math.log2(peer["milliseconds"] / result["milliseconds"]) for result, peer in pairs]
    scale, height = _LONGEST_BAR / max([1, *map(abs, gains)]), _TOP + _ROW * len(pairs) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        _text(10, 22, f"vkasync beside its peers on {report['device']['name']}", weight="bold"),
        _text(10, _TOP - 14, "Workload", weight="bold"),
        _text(250, _TOP - 14, "Peer", weight="bold"),
        _text(_AXIS, _TOP - 14, "Ratio of wall times, on a logarithmic scale", "middle", "bold"),
    ]
    for row, ((result, peer), gain) in enumerate(zip(pairs, gains, strict=True)):
        top, length = _TOP + _ROW * row, abs(gain) * scale
        left, colour = (_AXIS, _FASTER) if gain >= 0 else (_AXIS - length, _SLOWER)
        parts += [
            _text(10, top + 12, result["name"]),
            _text(250, top + 12, peer["name"] + (" (published)" if peer["status"] == "published" else "")),
            f'<rect x="{left:.1f}" y="{top}" width="{length:.1f}" height="16" fill="{colour}"/>',
            _text(left + length + 6, top + 12, comparison(result["milliseconds"], peer["milliseconds"])),
        ]
    parts += [f'<path d="M{_AXIS} {_TOP - 6}V{height - 8}" stroke="#222"/>', "</svg>\n"]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    try:
        options.chart.write_text(draw(json.loads(options.results.read_text())), encoding="utf-8")
    except OSError as error:
        parser.error(str(error))
    except (ValueError, KeyError, TypeError):
        parser.error(f"{options.results} is not what this version of `python -m benchmarks` writes")


if __name__ == "__main__":
    main()

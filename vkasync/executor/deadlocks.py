"""Lists the waiting tasks of a run that has neither a result nor work left."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Sequence

import numpy as np

from vkasync.device.interface import Device
from vkasync.executor.frame_heap import FrameHeap
from vkasync.ir.tasks import WaitSite
from vkasync.lang.errors import Deadlock, DeviceError
from vkasync.shaders.layout import GRANULE
from vkasync.shaders.sync.layout import Record

_MOST_PLACES = 20


def deadlock_of(device: Device, heap: FrameHeap, sites: Sequence[WaitSite], nonce: int) -> Exception:
    """Waiting tasks are in no list of their own. Their records carry a mark, and this scans for it."""
    if not sites:
        return DeviceError(f"{device.info.name} ended a dispatch with neither a result nor work")
    waiting = Counter[int]()
    for first, region in heap.used():
        granules = np.empty((region.nbytes // (4 * GRANULE), GRANULE), "<u4")
        device.read(region.memory, region.offset, granules.reshape(-1).view(np.uint8).data)
        marks = np.arange(first, first + len(granules), dtype=np.uint32) ^ np.uint32(nonce)
        found = granules[granules[:, Record.MARK] == marks, Record.SITE]
        waiting.update(dict(enumerate(np.bincount(found[found < len(sites)]).tolist())))
    # The tasks that carry items for host channels wait too, but users do not know of them.
    waiting = Counter({n: count for n, count in waiting.items() if not sites[n].span.is_privileged})
    return deadlock_at(Counter({sites[number]: count for number, count in (+waiting).items()}))


def deadlock_at(waiting: Counter[WaitSite]) -> Deadlock:
    places = waiting.most_common()
    lines = ["every task is waiting, so none can go on:"]
    for site, count in places[:_MOST_PLACES]:
        span, awaited = site.span, site.awaited
        who = f"{span.function} waits" if count == 1 else f"{count:,} tasks in {span.function} wait"
        lines.append(f'  File "{span.file}", line {span.line}: {who} for {awaited}')
        if text := linecache.getline(span.file, span.line).strip():
            lines.append(f"    {text}")
    if rest := places[_MOST_PLACES:]:
        lines.append(f"  and {sum(count for _, count in rest):,} more, in {len(rest)} other places")
    return Deadlock("\n".join(lines))

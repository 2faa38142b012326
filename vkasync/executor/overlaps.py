"""Finds NumPy arrays that share memory. Each is copied on its own, so a write to one would not reach the other."""

from __future__ import annotations

import itertools
import threading
from bisect import bisect, insort
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_EFFORT = 1_000_000  # the exact answer for two arrays can take exponential time
_FEW = 8


class Footprint(NamedTuple):
    """Only the array's addresses may be used."""

    name: str
    array: NDArray[Any]
    is_written: bool


class Cluster(NamedTuple):
    """Arrays whose bounds meet, directly or through others."""

    start: int
    end: int
    serial: int  # keeps comparisons away from the arrays
    members: list[Footprint]


_serials = itertools.count()


def _bounds(array: NDArray[Any]) -> tuple[int, int]:
    """The address of its lowest byte, and that past its highest."""
    start = array.__array_interface__["data"][0]
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reaches = [stride * (length - 1) for stride, length in zip(array.strides, array.shape, strict=True)]
    lowest, highest = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    return start + lowest, start + highest + array.itemsize


def clusters_of(footprints: Sequence[Footprint]) -> list[Cluster]:
    """In the order of their addresses."""
    spans = sorted((*_bounds(each.array), index) for index, each in enumerate(footprints) if each.array.size)
    groups: list[list[Any]] = []
    for start, end, index in spans:
        if not groups or start >= groups[-1][1]:
            groups.append([start, end, next(_serials), []])
        groups[-1][1] = max(groups[-1][1], end)
        groups[-1][3].append(footprints[index])
    return [Cluster(*group) for group in groups]


def find_overlap(members: Sequence[Footprint]) -> tuple[Footprint, Footprint] | None:
    """One that is written, and another that shares memory with it."""
    if len(members) > _FEW:
        return _find_by_sorting(members) if any(each.is_written for each in members) else None
    pairs = itertools.permutations(members, 2)
    return next(((a, b) for a, b in pairs if a.is_written and _may_overlap(a.array, b.array)), None)


def _may_overlap(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _runs(array: NDArray[Any]) -> tuple[NDArray[np.int64], int]:
    """Where each run of adjacent elements starts, and the bytes in one."""
    starts, length = np.array([array.__array_interface__["data"][0]], np.int64), array.itemsize
    for stride, count in sorted(zip(array.strides, array.shape, strict=True), key=lambda axis: abs(axis[0])):
        if stride == length:
            length *= count
        elif count > 1:
            starts = np.add.outer(np.arange(count, dtype=np.int64) * stride, starts).ravel()
    return starts, length


def _find_by_sorting(members: Sequence[Footprint]) -> tuple[Footprint, Footprint] | None:
    """The columns of a matrix all lie within one another's bounds, and are too many to compare in pairs."""
    runs = [_runs(each.array) for each in members]
    owners = np.repeat(np.arange(len(runs)), [len(starts) for starts, _ in runs])
    starts = np.concatenate([starts for starts, _ in runs])
    order = np.argsort(starts, kind="stable")
    owners, starts = owners[order], starts[order]
    ends = starts + np.array([length for _, length in runs])[owners]
    written = np.array([each.is_written for each in members])[owners]
    meets_earlier = np.append(False, np.maximum.accumulate(ends)[:-1] > starts[1:])
    meets_later = np.append(ends[:-1] > starts[1:], False)
    for run in np.flatnonzero(written & (meets_earlier | meets_later))[:1]:
        others = owners[(starts < ends[run]) & (ends > starts[run]) & (np.arange(len(owners)) != run)]
        return members[owners[run]], members[others[0]]
    return None


def overlaps_itself(array: NDArray[Any]) -> bool:
    if array.flags.c_contiguous:
        return False
    reach = array.itemsize
    for stride, length in sorted(
        (abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False


class Claims:
    """The arrays that open submissions may write. A second writer is refused, as it would not see the first."""

    def __init__(self) -> None:
        self._held: list[Cluster] = []  # in order
        self._longest = 0
        self._lock = threading.RLock()

    def take(self, clusters: list[Cluster]) -> None:
        """The caller gives them back even if this raises."""
        with self._lock:
            held = self._held
            for start, end, _, members in clusters if held else ():
                near = held[bisect(held, (start - self._longest,)) : bisect(held, (end,))]
                others = [each for cluster in near if cluster.end > start for each in cluster.members]
                if others and (pair := find_overlap([*members, *others])):
                    own = pair[0] if any(pair[0] is each for each in members) else pair[1]
                    raise ValueError(
                        f"{own.name} may be written both by this submission and by one that has not ended; "
                        "wait for that one, or let them share an ex.array(...)"
                    )
            self._longest = max([self._longest, *(each.end - each.start for each in clusters)])
            if len(clusters) > _FEW:
                self._held = sorted(held + clusters)
            else:
                for cluster in clusters:
                    insort(held, cluster)

    def give_back(self, clusters: list[Cluster]) -> None:
        with self._lock:
            if len(clusters) > _FEW:
                serials = {each.serial for each in clusters}
                self._held = [each for each in self._held if each.serial not in serials]
            else:
                for cluster in clusters:
                    place = bisect(self._held, cluster[:3])
                    if place < len(self._held) and self._held[place] is cluster:
                        del self._held[place]
            self._longest *= bool(self._held)

"""Happens-before between lanes, by vector clocks.

Invariants:
- Time is counted for each workgroup, and advances at every SYNC_LANES and RELEASE in it.
- A `Clock` maps a key to a time, and vouches for that key's accesses before that time. A key stands for one
  lane or, with `ALL_LANES` as the lane, for a whole workgroup. A lane has an entry only where it says more
  than its workgroup's, so clocks stay about as long as there are workgroups.
- Clocks never change once made, so they are shared freely.
"""

from __future__ import annotations

from functools import reduce

ALL_LANES = 0xFF
Clock = dict[int, int]
Access = tuple[int, int, int]  # the lane's key, the time, the site
NOTHING: Clock = {}


def join(clock: Clock, other: Clock) -> Clock:
    if clock is other or not other:
        return clock
    if not clock:
        return other
    get = clock.get
    news = {key: time for key, time in other.items() if time > get(key, 0) and time > get(key | ALL_LANES, 0)}
    if not news:
        return clock
    both = clock | news
    return {key: time for key, time in both.items() if key | ALL_LANES == key or time > both[key | ALL_LANES]}


class Timeline:
    """What the lanes of one workgroup have in common."""

    __slots__ = ("acquirers", "key", "lanes", "last_poll", "polls", "synced", "time")

    def __init__(self, workgroup: int, width: int) -> None:
        self.key = workgroup << 8 | ALL_LANES
        self.time = 1
        self.synced = 1  # the time of the last SYNC_LANES
        self.acquirers: list[Lane] = []  # those that have learnt something since
        self.lanes = [Lane(self, number) for number in range(width)]
        self.polls = 0  # atomics that changed nothing
        self.last_poll = 0  # the site of the latest

    def sync_lanes(self) -> None:
        self.time += 1
        self.synced = self.time
        if self.acquirers:
            known = reduce(join, (lane.known for lane in self.acquirers))
            for lane in self.lanes:
                lane.known = known
                lane.has_acquired = False
            self.acquirers.clear()


class Lane:
    __slots__ = ("_observed", "has_acquired", "key", "known", "number", "released", "timeline")

    def __init__(self, timeline: Timeline, number: int) -> None:
        self.timeline = timeline
        self.number = number
        self.key = timeline.key - ALL_LANES + number
        self.known = NOTHING
        self.released = NOTHING  # what its atomic writes carry
        self.has_acquired = False
        self._observed: dict[int, Clock] = {}  # what its atomic reads have carried, by identity

    def follows(self, access: Access) -> bool:
        """Whether `access` happens before what this lane does next."""
        key, time, _ = access
        workgroup, timeline = key | ALL_LANES, self.timeline
        if workgroup == timeline.key and (time < timeline.synced or key == self.key):
            return True
        return time < self.known.get(workgroup, 0) or time < self.known.get(key, 0)

    def observe(self, released: Clock) -> None:
        """Notes what an atomic read carried. Joining waits for an ACQUIRE, which most polls never reach."""
        observed = self._observed
        observed[id(released)] = released
        if len(observed) > 32:
            merged = reduce(join, reversed(observed.values()))
            self._observed = {id(merged): merged}

    def release(self) -> None:
        self.released = self.vouch()

    def vouch(self) -> Clock:
        """All that happens before this moment."""
        timeline = self.timeline
        timeline.time += 1
        return self.known | {timeline.key: timeline.synced, self.key: timeline.time}

    def acquire(self) -> None:
        known = reduce(join, reversed(self._observed.values()), self.known)
        self._observed.clear()
        if known is not self.known:
            self.known = known
            if not self.has_acquired:
                self.has_acquired = True
                self.timeline.acquirers.append(self)

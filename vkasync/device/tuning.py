"""The tuning that suits a device, and when a dispatch on it must end."""

from __future__ import annotations

import math
from dataclasses import replace

from vkasync.device.interface import Device, DeviceInfo
from vkasync.link.traits import Traits
from vkasync.shaders.layout import UNLIMITED
from vkasync.shaders.tuning import CPU, GPU, SIMULATOR, Tuning


def tuning_for(info: DeviceInfo, traits: Traits) -> Tuning:
    tuning = {"cpu": CPU, "simulator": SIMULATOR}.get(info.kind, GPU)
    if traits.loop_cap is not None:
        tuning = replace(tuning, most_fuel=1024, bulk_fuel=1024, promotions=2, most_legs=1)
        # A crew's loops are in no round's budget, nor are those that copy the free lists.
        tuning = replace(tuning, fewest_queued_phases=0, shared_classes=GPU.shared_classes)
    return replace(tuning, most_heap_bytes=min(tuning.most_heap_bytes, traits.memory_bytes // 4))


class Pace:
    """Turns seconds into a dispatch's budget: clock ticks or, without a clock, work as `slices` counts it.

    Only the device-wide clock has a fixed rate. A subgroup's may follow the GPU's speed, and seems many times too slow
    if the GPU was busy when it was measured. So a higher rate than that is learnt, as the rate of work is.
    """

    _MARGIN = 0.9
    _FIRST_WORK_RATE = 2e5  # a second; slower than any real device
    # With one look for work in an idle round, as if that took half a microsecond. To linger too long costs little,
    # but a dispatch that leaves too soon makes every small submission pay for a launch.
    _FIRST_IDLE_RATE = 3.2e7
    _AIM, _AIM_IF_STOPPABLE = 0.5, 0.95  # of the true rate
    _LEAST_RISE = 1.1  # a new budget means recording the commands again, which doubles the time of a launch
    _DEVICE_DELAY = 0.001  # seconds; starting and ending all the workers
    _HOST_DELAY = 0.01  # seconds; two turns of another thread at the GIL
    _TIMED_DISPATCHES = 8
    _FASTEST_CLOCK = 6e9  # ticks a second
    _SIMULATED_LANE_RATE = 2e6

    def __init__(self, device: Device, workers: int, *, forks: bool) -> None:
        target, self._clock_rate = device.traits.target, device.traits.clock_rate
        # A seeded simulation must repeat, so it cannot go by the wall clock.
        self._learns = target is not None and (self._clock_rate is None or target.clock_is_local)
        guess = self._FIRST_WORK_RATE if target else self._SIMULATED_LANE_RATE / (device.width * workers)
        self._rate = self._clock_rate or guess
        self._since_telling = self._TIMED_DISPATCHES
        looks = tuning_for(device.info, device.traits).idle_looks if forks else 1
        self._idle_rate = self._FIRST_IDLE_RATE / looks if target else self._rate * self._MARGIN

    def budget(self, seconds: float | None) -> int:
        if seconds is None:
            return UNLIMITED
        return int(min(max(seconds, 0) * self._rate * self._MARGIN, UNLIMITED // 2))

    def idle_budget(self, seconds: float) -> int:
        """Without a clock waiting has its own rate: far above that of tasks on a CPU, and often far below on a GPU."""
        if self._clock_rate:
            return self.budget(seconds) + 1
        return int(min(seconds * self._idle_rate, UNLIMITED // 2)) + 1

    @property
    def wants_timestamps(self) -> bool:
        """They can double the time of a brief dispatch, so only a few get them after one that could be learnt from."""
        return self._since_telling < self._TIMED_DISPATCHES

    def note_dispatch(self, *, is_telling: bool) -> None:
        self._since_telling = 0 if is_telling else self._since_telling + 1

    def could_learn_from(self, seconds: float, *, ran_out: bool) -> bool:
        """Whether `observe` could change the rate. Asking for a brief dispatch's exact time would add much to it."""
        return self._learns and (ran_out or seconds > self._DEVICE_DELAY)

    def observe(self, spent: int, seconds: float, *, ran_out: bool, is_exact: bool, can_stop: bool) -> None:
        """Learns from one dispatch. Work varies in cost, so this aims short, most of all if the host `can_stop` none.

        The time includes some delay, so it only bounds the rate. Only a dispatch that `ran_out` of budget raises it.
        A short one may have had the device almost to itself, and the greatest rate of many such is far too high.
        """
        # Intel's clock jumps when a subgroup is preempted, so a higher rate is safe only where the host can stop.
        if self._clock_rate and (not can_stop or spent > seconds * self._FASTEST_CLOCK):
            return
        aimed = spent * (self._AIM_IF_STOPPABLE if can_stop else self._AIM)
        delay = self._DEVICE_DELAY if is_exact else self._HOST_DELAY
        at_least = aimed / seconds if ran_out and aimed > self._LEAST_RISE * self._rate * seconds else 0
        at_most = aimed / (seconds - delay) if seconds > delay else math.inf
        self._rate = max(min(max(self._rate, at_least), at_most, 4 * self._rate), self._clock_rate or 0)

    def observe_lingering(self, spent: int, seconds: float, idle_budget: int) -> None:
        """Learns from a dispatch that ended because no more work came, if waiting was much of what it counted.

        A brief wait never lowers the rate, since the delays around it may be most of its time.
        """
        if spent <= 2 * idle_budget:
            is_brief = idle_budget < self._idle_rate * self._HOST_DELAY
            self._idle_rate = max(spent / seconds, self._idle_rate * is_brief)

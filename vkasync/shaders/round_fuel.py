"""How long a round is. Long rounds cost less, but short ones are quicker while the scheduler has more to do.

A worker is *in bulk* when each busy lane is in a piece of a range that a team has dealt over its lanes. Cutting
such pieces further costs more than it gains, and parts lanes whose accesses are adjacent. So they get the longest
rounds, and until one such round has passed they do not mind idle lanes, nor give work up unless they are large.
"""

from vkasync.frontend.intrinsics import Registers, any_lane
from vkasync.ir.machine import IDLE, cpu
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.promotion import frame_at, has_unstarted
from vkasync.shaders.state import RANGES, TUNING, is_idle, lane, worker

STEP_COST = OPTIONS.step_cost  # of all the cases
_LEAST_STEPS = 16  # in the longest round
_LARGE = 32  # grains for each lane


class Pace(Registers):
    """These are the same in all lanes."""

    robbed: bool  # thieves emptied this worker's offer in the last round
    in_bulk: bool
    is_ripe: bool  # and the same pieces have had a long round
    ran_ragged: bool  # with idle lanes beside them
    is_large: bool
    has_paused: bool  # see `pauses_to_share`; no subgroup task has run since


pace = Pace("pace")


def forget() -> None:
    worker.fuel = TUNING.least_fuel
    pace.robbed = pace.in_bulk = pace.is_ripe = pace.ran_ragged = pace.is_large = pace.has_paused = False


def look_at_lanes() -> None:
    if RANGES:
        idle = is_idle()
        is_piece = (
            cpu.state != IDLE
            and lane.bottom < cpu.top
            and not lane.parking
            and frame_at(lane.bottom).is_bulk()
        )
        pace.is_ripe = pace.in_bulk
        pace.is_large = any_lane(is_piece and frame_at(lane.bottom).has_more_than(_LARGE))
        pace.in_bulk = any_lane(is_piece) & (not any_lane(not (idle | is_piece)))
        pace.ran_ragged &= pace.is_ripe


def keeps_its_work() -> bool:
    return RANGES and pace.in_bulk and not (pace.is_ripe or pace.is_large)


def spares_idle_lanes() -> bool:
    return RANGES and pace.in_bulk and not pace.ran_ragged


def pauses_to_share(waits_for_lanes: bool) -> bool:
    """Subgroup tasks are long, so the first of a range should not hold up the start of the others."""
    could = (not (pace.has_paused | pace.in_bulk | worker.offering)) & (worker.fuel < TUNING.most_fuel)
    pace.has_paused |= could and any_lane(waits_for_lanes and has_unstarted(False))
    return could & pace.has_paused


def _least_fuel() -> int:
    """A round costs more than a pass over all the cases."""
    return max(TUNING.least_fuel, min(STEP_COST, TUNING.most_fuel // 4))


def _most_fuel() -> int:
    """Costly steps get a longer round, as it would otherwise hold only a few."""
    is_plain = not (OPTIONS.waits or OPTIONS.subgroups or OPTIONS.kinds)
    return max(TUNING.most_fuel, min(_LEAST_STEPS * STEP_COST, TUNING.bulk_fuel) if is_plain else 0)


def between_phases() -> None:
    """For a worker whose tasks are likely to start a range soon."""
    worker.fuel = max(_least_fuel(), TUNING.fuel_between_phases)


def choose_fuel(is_urgent: bool) -> None:
    """Rounds shorten by steps, since a single thief is no sign of a shortage."""
    worker.fuel = max(worker.fuel // 4, _least_fuel()) if is_urgent else min(2 * worker.fuel, _most_fuel())
    if RANGES:
        pace.ran_ragged = any_lane(is_idle())
        pace.in_bulk &= not is_urgent
        if pace.in_bulk:
            worker.fuel = TUNING.bulk_fuel if pace.is_large else TUNING.bulk_fuel // 2

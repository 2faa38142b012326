"""What a traced dispatch records, for the host and the device alike. Offsets are in words, times in ticks.

The memory holds, in this order:
- how many marks were made, and room for MOST_MARKS of them, which all workers share;
- for each worker a `Totals`, and a `Share` of each task;
- rows with a `Span` for each worker. So the host reads only as many rows as the busiest worker has filled.
"""

from enum import auto

from vkasync.shaders.layout import FromZero


class Totals(FromZero):
    """They cover the whole dispatch, however many records were dropped."""

    STARTED = auto()  # the other times count from this reading of the clock
    ELAPSED = auto()
    IDLE = auto()
    LANE_TIME = auto()  # time in tasks, weighted by the fraction of lanes in use
    ROUNDS = auto()
    BUSY_ROUNDS = auto()
    STEALS = auto()
    PARKS = auto()
    SPANS = auto()  # counting those for which there was no row


class Share(FromZero):
    TIME = auto()
    CALLS = auto()


class Span(FromZero):
    """Consecutive rounds."""

    START = auto()
    END = auto()
    TASK = auto()  # the one that ran most, or NO_TASK
    TASK_TIME = auto()
    LANE_TIME = auto()
    ROUNDS = auto()


class Mark(FromZero):
    WORKER = auto()
    TIME = auto()
    VICTIM = auto()  # of a steal, or PARKED
    TASKS = auto()


TOTALS, SHARE, SPAN, MARK = len(Totals), len(Share), len(Span), len(Mark)
MOST_MARKS = 1 << 17
FIRST_MARK = 1
FIRST_TOTALS = FIRST_MARK + MOST_MARKS * MARK
NO_TASK = PARKED = 0xFFFFFFFF
# A span may last 2**-GRAIN_SHIFT of the time before it. No dispatch has COARSE_SPANS of that length.
GRAIN_SHIFT = 4
COARSE_SPANS = 384

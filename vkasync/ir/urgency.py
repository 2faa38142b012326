"""Why a cancel scope was cancelled, for the front end, the scheduler and the host alike."""

import enum


class Urgency(enum.IntEnum):
    """Every cancellation arrives at awaits, but only an urgent one interrupts the loops of some regions."""

    REQUEST = 0  # by a task, with `cancel()` or by ending a select
    FAILURE = 1  # of a sibling, or a timeout
    HOST = 2

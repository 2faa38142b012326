"""Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).

The host runs this too, which is why it masks what a u32 would wrap.
"""

from collections.abc import Callable
from typing import Any

from vkasync.lang.functions import static_range
from vkasync.lang.privilege import Privilege, mark_privileged

mark_privileged(__name__, Privilege.LIBRARY)

KEY_WORDS, COUNTER_WORDS = 2, 4
WORD_MASK = 0xFFFFFFFF
FRACTION_BITS = 24  # of a random f32
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(key: Any, counter: Any, multiply_high: Callable[[Any, Any], Any]) -> Any:
    """Four words, from a key of two and a counter of four."""
    a, b, c, d = counter
    first, second = key
    for _ in static_range(_ROUNDS):
        a, b, c, d = (
            multiply_high(c, _MULTIPLIERS[1]) ^ b ^ first,
            c * _MULTIPLIERS[1] & WORD_MASK,
            multiply_high(a, _MULTIPLIERS[0]) ^ d ^ second,
            a * _MULTIPLIERS[0] & WORD_MASK,
        )
        first, second = first + _KEY_STEPS[0] & WORD_MASK, second + _KEY_STEPS[1] & WORD_MASK
    return a, b, c, d

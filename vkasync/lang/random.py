"""Counter-based random numbers. These bodies serve the host, and agree with `frontend.standard.random_numbers`."""

from __future__ import annotations

import operator

from vkasync.lang.philox import COUNTER_WORDS, FRACTION_BITS, KEY_WORDS, WORD_MASK, philox
from vkasync.lang.types import f32, u32

_Words = int | tuple[int, ...]


def _words(name: str, value: _Words, count: int) -> list[int]:
    items = value if isinstance(value, tuple) else (value, operator.index(value) >> 32)
    if len(items) > count:
        raise ValueError(f"a {name} has {count} items at most, not {len(items)}")
    return [operator.index(item) & WORD_MASK for item in items] + [0] * (count - len(items))


def random_u32(key: _Words, counter: _Words) -> u32:
    """32 random bits that depend on the arguments alone: the first word of Philox4x32-10.

    Each argument is an integer of up to 64 bits, or a tuple of 32-bit ones: two for a key, four for a counter.
    """
    words = _words("key", key, KEY_WORDS), _words("counter", counter, COUNTER_WORDS)
    return u32(philox(*words, lambda a, b: a * b >> 32)[0])


def random_f32(key: _Words, counter: _Words) -> f32:
    """A float from 0 up to but not including 1, made of the top 24 bits of `random_u32`."""
    return f32((int(random_u32(key, counter)) >> 32 - FRACTION_BITS) / 2**FRACTION_BITS)

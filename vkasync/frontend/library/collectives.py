"""Collectives for the types that have no instruction. Each gives all lanes the same bits where it should."""

from typing import Any

from vkasync.frontend.intrinsics import bits_of
from vkasync.lang.functions import bitcast, static_range
from vkasync.lang.subgroup import subgroup
from vkasync.lang.types import i32, i64


def _distances() -> range:
    return static_range(subgroup.size.bit_length() - 1)


def combined(value: Any, combine: Any) -> Any:
    for power in _distances():
        value = combine(value, subgroup.shuffle_xor(value, 1 << power))
    return subgroup.broadcast(value, 0)


def _from_below(value: Any, distance: int) -> Any:
    return subgroup.shuffle(value, subgroup.lane - distance & subgroup.size - 1)


def inclusive_sum(value: Any) -> Any:
    for power in _distances():
        lower = _from_below(value, 1 << power)
        value = value + lower if subgroup.lane >= 1 << power else value
    return value


def exclusive_sum(value: Any) -> Any:
    """Subtracting this lane's value would round, and make NaN of an infinity."""
    lower = _from_below(subgroup.inclusive_sum(value), 1)
    return lower if subgroup.lane else type(value)(0)


def _ordered(bits: Any) -> Any:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return bits ^ bits >> bits_of(bits) - 1 & (1 << bits_of(bits) - 1) - 1


def float_extreme(value: Any, greatest: bool) -> Any:
    """Drivers differ on NaN, so this compares integers, with NaN beyond the end that is asked for."""
    bits = bitcast(i32, value) if bits_of(value) == 32 else bitcast(i64, value)
    largest = type(bits)((1 << bits_of(value) - 1) - 1)
    key = _ordered(bits) if value == value else largest if greatest else ~largest
    return bitcast(type(value), _ordered(subgroup.max(key) if greatest else subgroup.min(key)))


def best_lane(value: Any, extreme: Any) -> Any:
    """The lowest that has it. As in NumPy, a NaN beats any number."""
    return subgroup.min(subgroup.lane if (value == extreme(value)) | (value != value) else subgroup.size)

"""CPython's `hash` of numbers and tuples, as its 64-bit builds compute it."""

import math
from typing import Any

from vkasync.lang.types import i64, u64

_BITS = 61
_MODULUS = (1 << _BITS) - 1
_OF_INFINITY = 314159
_PRIMES = (11400714785074694791, 14029467366897019727, 2870177450012600261)  # those of xxHash


def of_small_integer(n: Any) -> Any:
    return -2 if n == -1 else n


def _signed(is_negative: bool, remainder: u64) -> i64:
    return of_small_integer(-i64(remainder) if is_negative else i64(remainder))


def of_large_integer(n: Any) -> i64:
    size = -u64(n) if n < 0 else u64(n)
    folded = (size & _MODULUS) + (size >> _BITS)
    return _signed(n < 0, folded - _MODULUS if folded >= _MODULUS else folded)


def of_float(x: Any, digits: int) -> i64:
    """The number is its whole mantissa times a power of two, and modulo 2**61 - 1 such a product is a rotation."""
    if not math.isfinite(x):
        return i64(_OF_INFINITY if x > 0 else -_OF_INFINITY if x < 0 else 0)
    fraction, exponent = math.frexp(abs(x))
    mantissa, turn = u64(fraction * 2.0**digits), (exponent - digits) % _BITS
    return _signed(x < 0, (mantissa << turn & _MODULUS) | mantissa >> (_BITS - turn))


def of_tuple(hashes: Any) -> i64:
    state = u64(_PRIMES[2])
    for each in hashes:
        state += u64(i64(each)) * _PRIMES[1]
        state = (state << 31 | state >> 33) * _PRIMES[0]
    state += len(hashes) ^ _PRIMES[2] ^ 3527539
    return i64(1546275796) if i64(state) == -1 else i64(state)

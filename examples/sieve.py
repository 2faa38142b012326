"""Savina's prime sieve: candidates flow down a chain of filters, which grows as primes are found."""

import argparse
import math

import numpy as np
from numpy.typing import NDArray

import vkasync as va

CAPACITY = 16


def is_coprime(candidate: int, primes: va.Array[int]) -> bool:
    return all(candidate % prime for prime in primes)


async def generate(outbox: va.Channel[int], limit: int) -> None:
    for candidate in range(2, limit + 1):
        await outbox.send(candidate)
    outbox.close()


async def forward(inbox: va.Channel[int], outbox: va.Channel[int], primes: va.Array[int]) -> None:
    async for candidate in inbox:
        if is_coprime(candidate, primes):
            await outbox.send(candidate)
    outbox.close()


@va.task
async def stage(inbox: va.Channel[int], primes: va.Array[int], room: int) -> int:
    """Keeps the first `room` primes, then filters for a new stage. Counts its own and all later primes."""
    held = 0
    async for candidate in inbox:
        if is_coprime(candidate, primes[:held]):
            primes[held] = candidate
            held += 1
        if held == room:
            outbox = va.Channel[int](CAPACITY)
            later, _ = await va.join(
                stage(outbox, primes[held:], room), forward(inbox, outbox, primes[:held])
            )
            return held + later
    return held


@va.task
async def sieve(primes: va.Array[int], limit: int, room: int) -> int:
    candidates = va.Channel[int](CAPACITY)
    count, _ = await va.join(stage(candidates, primes, room), generate(candidates, limit))
    return count


def host_primes(limit: int) -> NDArray[np.intp]:
    is_prime = np.arange(limit + 1) >= 2
    for factor in range(2, math.isqrt(limit) + 1):
        is_prime[factor * factor :: factor] = False
    return np.flatnonzero(is_prime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=100_000, help="the last candidate")
    parser.add_argument("--room", type=int, default=100, help="how many primes a stage holds")
    options = parser.parse_args()
    if not (0 <= options.limit < 2**31 - 1 and 1 <= options.room < 2**31):
        parser.error("the limit must be from 0, the room from 1, and both below 2**31 - 1")
    primes = np.zeros(options.limit // 2 + 1, np.int32)
    count = va.run(sieve(primes, options.limit, options.room))
    print(f"{count:,} primes up to {options.limit:,}")
    if not np.array_equal(primes[:count], host_primes(options.limit)):
        raise SystemExit("the primes differ from the host's")
    print("the primes agree with the host's")


if __name__ == "__main__":
    main()

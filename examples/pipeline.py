"""A bounded pipeline: a producer, workers that count Collatz steps, and a consumer.

A full channel makes its senders wait, so the producer never gets far ahead however many items there are.
"""

import argparse
from typing import NamedTuple

import vkasync as va

MOST_ITEMS = 100_000  # a little further on, a Collatz sequence outgrows 31 bits


class Summary(NamedTuple):
    items: int
    steps: int
    most_in_flight: int


def collatz_steps(number: int) -> int:
    steps = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    return steps


@va.task
async def pipeline(items: int, workers: int, capacity: int) -> Summary:
    numbers, results, sent = va.Channel[int](capacity), va.Channel[int](capacity), va.local(int, 1)

    async def produce() -> None:
        for number in range(1, items + 1):
            await numbers.send(number)
            va.atomic_add(sent, 0, 1)
        numbers.close()

    async def work() -> None:
        async for number in numbers:
            await results.send(collatz_steps(number))

    async def crew() -> None:
        await va.each(work() for _ in range(workers))
        results.close()  # only now, since no worker knows whether it is the last

    async def consume() -> Summary:
        done, total, most_in_flight = 0, 0, 0
        async for steps in results:
            done += 1
            total += steps
            most_in_flight = max(most_in_flight, va.atomic_load(sent, 0) - done)
        return Summary(done, total, most_in_flight)

    _, _, summary = await va.join(produce(), crew(), consume())
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--capacity", type=int, default=4, help="of each channel; 0 is a rendezvous")
    options = parser.parse_args()
    if not 0 <= options.items <= MOST_ITEMS or options.workers < 1 or options.capacity < 0:
        parser.error(f"a pipeline needs 0 to {MOST_ITEMS:,} items, a worker, and a capacity of 0 or more")
    summary = va.run(pipeline(options.items, options.workers, options.capacity))
    print(f"{summary.items:,} items took {summary.steps:,} steps, at most {summary.most_in_flight} in flight")
    if (summary.items, summary.steps) != (
        options.items,
        sum(map(collatz_steps, range(1, options.items + 1))),
    ):
        raise SystemExit("the totals differ from the host's")
    if summary.most_in_flight > 2 * options.capacity + options.workers:
        raise SystemExit("more items were in flight than the channels and the workers can hold")
    print("the totals agree with the host's")


if __name__ == "__main__":
    main()

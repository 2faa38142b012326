"""A chained await, a conditional await, and three tasks that count concurrently."""

import numpy as np

import vkasync as va


@va.task
async def add_one(x: int) -> int:
    return x + 1


@va.task
async def double(x: int) -> int:
    return 2 * x


@va.task
async def chained(x: int) -> int:
    return await double(await add_one(x))


@va.task
async def conditional(x: int) -> int:
    if x % 2 == 0:
        return await double(x)
    return await add_one(x)


@va.task
async def three_counters(log: va.Array2[int]) -> tuple[int, int, int]:
    lines = va.local(int, 1)

    async def count(name: int, up_to: int) -> int:
        """Writes (name, number) to the next free line of the log, and lets the others run in between."""
        for number in range(1, up_to + 1):
            log[va.atomic_add(lines, 0, 1)] = name, number
            await va.yield_now()
        return up_to

    return await va.join(count(1, 3), count(2, 4), count(3, 5))


def main() -> None:
    with va.Executor() as ex:
        print("chained(20) =", ex.run(chained(20)))
        print("conditional(10) =", ex.run(conditional(10)))
        print("conditional(11) =", ex.run(conditional(11)))
        log = np.zeros((12, 2), np.int32)
        print("three_counters =", ex.run(three_counters(log)))
        for name, number in log:
            print(f"  counter {name}: {number}")


if __name__ == "__main__":
    main()

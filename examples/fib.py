"""Fibonacci numbers with a task for every call, the usual test of a scheduler's overhead."""

import argparse

import vkasync as va


@va.task
async def fib(n: int) -> int:
    if n < 2:
        return n
    a, b = await va.join(fib(n - 1), fib(n - 2))
    return a + b


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n", type=int, nargs="?", default=30)
    n = parser.parse_args().n
    with va.Executor() as ex:
        print(f"fib({n}) = {ex.run(fib(n))}: {ex.stats.tasks:,} tasks on {ex.device.name}")


if __name__ == "__main__":
    main()

"""Counts the ways to place N queens, with a task for every partial placement."""

import argparse

import vkasync as va


@va.task
async def queens(n: int, row: int = 0, cols: int = 0, left: int = 0, right: int = 0) -> int:
    """The three masks hold the squares of this row that earlier queens attack."""
    if row == n:
        return 1
    free = ~(cols | left | right)
    return await va.sum(
        queens(n, row + 1, cols | 1 << c, (left | 1 << c) << 1, (right | 1 << c) >> 1)
        for c in range(n)
        if free >> c & 1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n", type=int, nargs="?", default=10)
    n = parser.parse_args().n
    with va.Executor() as ex:
        print(f"{n} queens: {ex.run(queens(n)):,} solutions, {ex.stats.tasks:,} tasks on {ex.device.name}")


if __name__ == "__main__":
    main()

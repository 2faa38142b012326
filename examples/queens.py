"""Counts the ways to place N queens: a task for every partial placement, and a plain loop below some row."""

import argparse

import vkasync as va

LARGEST_BOARD = 16


def completions(n: int, rows: int, cols: int, left: int, right: int) -> int:
    """Backtracks through the last `rows` rows with no stack: every move can be undone from its column."""
    board, count = (1 << n) - 1, 0
    path = va.u64(0)  # four bits for the column of each queen placed here
    rising, falling = va.u32(left), va.u32(right) << LARGEST_BOARD  # room to shift without losing a bit
    free, depth = board & ~(cols | left | right), 0
    while depth >= 0:
        if depth == rows - 1:
            count, free = count + free.bit_count(), 0
        if free:
            queen = free & -free
            path, depth, untried = path << 4 | va.u64(queen.bit_length() - 1), depth + 1, board
            rising, falling = (rising ^ va.u32(queen)) << 1, (falling ^ va.u32(queen) << LARGEST_BOARD) >> 1
        else:
            queen = 1 << int(path & 15)
            path, depth, untried = path >> 4, depth - 1, board & -2 * queen
            rising, falling = rising >> 1 ^ va.u32(queen), falling << 1 ^ va.u32(queen) << LARGEST_BOARD
        cols ^= queen
        free = untried & ~(cols | int(rising | falling >> LARGEST_BOARD))
    return count


@va.task
async def queens(
    n: int, serial_row: int = LARGEST_BOARD, row: int = 0, cols: int = 0, left: int = 0, right: int = 0
) -> int:
    """The three masks hold the squares of this row that earlier queens attack."""
    if row == n:
        return 1
    if row == serial_row:
        return completions(n, n - row, cols, left, right)
    free = ~(cols | left | right)
    return await va.sum(
        queens(n, serial_row, row + 1, cols | 1 << c, (left | 1 << c) << 1, (right | 1 << c) >> 1)
        for c in range(n)
        if free >> c & 1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n", type=int, nargs="?", default=10, choices=range(LARGEST_BOARD + 1), metavar="n")
    parser.add_argument("--serial-row", type=int, default=7, help="the first row that has no tasks")
    options = parser.parse_args()
    with va.Executor() as ex:
        solutions = ex.run(queens(options.n, options.serial_row))
        print(f"{options.n} queens: {solutions:,} solutions, {ex.stats.tasks:,} tasks on {ex.device.name}")


if __name__ == "__main__":
    main()

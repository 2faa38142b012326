"""Counts N-Queens solutions on a Dask cluster, with one call for each place of the first queen.

Calls pickle, with their tasks' source, so the workers need vkasync but not this file. Each runs on its own GPU.
Needs `dask[distributed]`. Without `--scheduler` it starts two workers on this machine.
"""

import argparse
from typing import Any

from distributed import Client

import vkasync as va

SOLUTIONS = (1, 1, 0, 0, 2, 10, 4, 40, 92, 352, 724, 2680, 14200, 73712, 365596, 2279184, 14772512)
LOCAL_CLUSTER = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


@va.task
async def queens(n: int, row: int, cols: int, left: int, right: int) -> int:
    if row == n:
        return 1
    free = ~(cols | left | right)
    return await va.sum(
        queens(n, row + 1, cols | 1 << c, (left | 1 << c) << 1, (right | 1 << c) >> 1)
        for c in range(n)
        if free >> c & 1
    )


def count(client: Any, n: int) -> int:
    calls = [queens(n, 1, 1 << c, 2 << c, 1 << c >> 1) for c in range(n)]
    return int(sum(client.gather(client.map(va.run, calls))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n", type=int, nargs="?", default=10, choices=range(1, len(SOLUTIONS)), metavar="N")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a cluster that is already running")
    options = parser.parse_args()
    with Client(options.scheduler, **({} if options.scheduler else LOCAL_CLUSTER)) as client:  # type: ignore[no-untyped-call]
        found, workers = count(client, options.n), len(client.nthreads())
    if found != SOLUTIONS[options.n]:
        raise SystemExit(f"WRONG: found {found:,} solutions, and there are {SOLUTIONS[options.n]:,}")
    print(f"{options.n} queens: {found:,} solutions, from {workers} workers")


if __name__ == "__main__":
    main()

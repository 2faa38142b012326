"""Skynet: a ten-way tree of tasks whose leaves return their own index. It does nothing but fork and join."""

import argparse

import numpy as np

import vkasync as va


@va.task
async def skynet(first: int, leaves: int) -> va.i64:
    if leaves == 1:
        return first
    part = leaves // 10
    return await va.sum(skynet(first + i * part, part) for i in range(10))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("levels", type=int, nargs="?", default=6, choices=range(9))
    leaves = 10 ** parser.parse_args().levels
    total, expected = va.run(skynet(0, leaves)), np.arange(leaves, dtype=np.int32).sum(dtype=np.int64)
    print(f"{leaves:,} leaves add up to {total:,}")
    if total != expected:
        raise SystemExit(f"the sum differs from NumPy's, which is {expected:,}")


if __name__ == "__main__":
    main()

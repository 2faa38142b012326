"""A sparse matrix times a vector, where a short row gets a lane and a long row a whole subgroup.

Row lengths follow a power law, so neither choice suits all rows. Nothing is sorted or binned beforehand.
"""

import argparse
from typing import NamedTuple

import numpy as np

import vkasync as va

Floats = va.Array[va.f32]


class Matrix(NamedTuple):
    """In compressed sparse rows."""

    starts: va.Array[int]
    columns: va.Array[int]
    values: Floats


@va.task(scope="subgroup")
async def long_row(columns: va.Array[int], values: Floats, x: Floats) -> float:
    return va.subgroup.sum(sum(values[k] * x[columns[k]] for k in va.subgroup.range(len(values))))


@va.task
async def multiply(a: Matrix, x: Floats, y: Floats) -> int:
    """Gives the number of long rows."""

    async def any_row(row: int) -> bool:
        start, end = a.starts[row], a.starts[row + 1]
        if is_long := end - start >= va.subgroup.size:
            y[row] = await long_row(a.columns[start:end], a.values[start:end], x)
        else:
            y[row] = sum(a.values[k] * x[a.columns[k]] for k in range(start, end))
        return is_long

    return await va.sum(any_row(row) for row in range(len(y)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    rows = parser.parse_args().rows
    if not 1 <= rows <= 10_000_000:
        parser.error("give 1 to 10,000,000 rows")
    random = np.random.default_rng(0)
    lengths = np.minimum(random.zipf(2.0, rows) - 1, rows)
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    columns = random.integers(0, rows, starts[-1], np.int32)
    values, x = (random.uniform(0, 1, size).astype(np.float32) for size in (len(columns), rows))
    y = np.zeros(rows, np.float32)
    long_rows = va.run(multiply(Matrix(starts, columns, values), x, y))
    expected = np.bincount(np.repeat(np.arange(rows), lengths), values * x[columns], rows)
    if not np.allclose(y, expected, rtol=1e-3):
        raise SystemExit("the product differs from NumPy's")
    print(
        f"{rows:,} rows agree with NumPy; {long_rows:,} got a subgroup, the longest with {lengths.max():,} items"
    )


if __name__ == "__main__":
    main()

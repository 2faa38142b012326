"""Elements far into a large array, whose offsets do not fit in 32 bits."""

import numpy as np

import vkasync as va
from vkasync.conformance.bench import Bench, Skip, expect
from vkasync.conformance.catalogue import case, program


@program
@va.task
async def write_and_read(cells: va.Array[int], index: int) -> tuple[int, int]:
    """Reads the element back through a view, whose address is computed apart."""
    cells[index] = index
    return cells[index:][0], va.atomic_load(cells, index)


@case(quick=False)
def offsets_beyond_four_gibibytes(bench: Bench) -> None:
    if bench.kind != "discrete":
        raise Skip("it takes over 4 GiB of a card's own memory")
    length = (1 << 30) + 8
    try:
        cells = bench.executor.zeros(length, np.int32)
    except MemoryError as error:
        raise Skip(str(error)) from None
    for index in ((1 << 29) + 1, (1 << 30) + 2, length - 1):
        expect(bench.run(write_and_read(cells, index)), (index, index), f"element {index} on the device")
        expect(int(cells[index]), index, f"element {index} on the host")
    expect(cells[:8].numpy().tolist(), [0] * 8, "the elements that a wrapped offset would reach")

"""A program on a device, and the memory that the scheduler works in."""

from __future__ import annotations

from dataclasses import dataclass

from vkasync.device.interface import Device, Memory, Region
from vkasync.executor.program import Program
from vkasync.executor.tuning import MIB, Pace
from vkasync.shaders.heap import SHARED_WORDS
from vkasync.shaders.layout import DEPOT_CELLS, LINE, LIST_WORDS, RESULT, SAVED_STACK, Area

_MOST_CONTEXT_BYTES = 512 * MIB
_LEAST_BYTES_PER_LANE = 512


@dataclass(frozen=True)
class Crew:
    """How many workers a dispatch has."""

    asked: int | None
    filling: int  # enough to fill the device
    memory: int

    def workers(self, program: Program, width: int) -> int:
        if not program.forks:
            return 1
        # Every lane may ask for the largest block at once, and that should not use up the memory.
        burst = width * max(program.largest_block_bytes, _LEAST_BYTES_PER_LANE)
        return self.asked or min(self.filling, self.memory // (2 * burst))


class LoadedProgram:
    def __init__(self, device: Device, program: Program, crew: Crew) -> None:
        self.program = program
        self.context_words = device.width * (SAVED_STACK + program.stack_words)
        most = min(_MOST_CONTEXT_BYTES // (8 * self.context_words), crew.workers(program, device.width))
        self.workers = max(most, 1)
        self.has_run = False
        self.pace = Pace(device, self.workers)
        self.pipeline = device.build(program.kernel)
        tables = program.state_table + program.constants
        self.tables = device.allocate(len(tables))
        device.write(self.tables, 0, memoryview(tables))

        lanes = self.workers * device.width
        sizes = {
            Area.CONTROL: RESULT + program.result_words,
            Area.HINTS: self.workers,
            Area.OFFERS: lanes,
            Area.DEPOT: DEPOT_CELLS * program.size_classes,
            Area.FREE_LISTS: max(LIST_WORDS * program.size_classes, SHARED_WORDS) * lanes,
            Area.CONTEXTS: 2 * self.workers * self.context_words,
        }
        self.offsets: dict[Area, int] = {}  # in bytes, within a `Workspace`
        self.workspace_bytes = 0
        for area, words in sizes.items():
            self.offsets[area] = self.workspace_bytes
            self.workspace_bytes += 4 * (words + -words % LINE)

    def free(self) -> None:
        self.pipeline.free()
        self.tables.free()


class Workspace:
    """One allocation, which the executor's programs use in turn."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.memory: Memory = device.allocate(0)

    def fit(self, loaded: LoadedProgram) -> None:
        if self.memory.nbytes < loaded.workspace_bytes:
            larger = self._device.allocate(loaded.workspace_bytes)
            self.memory.free()
            self.memory = larger

    def address_words(self, loaded: LoadedProgram, segments: list[int]) -> list[int]:
        addresses = {area: self.memory.address + offset for area, offset in loaded.offsets.items()}
        addresses[Area.STATES] = loaded.tables.address
        addresses[Area.CONSTANTS] = loaded.tables.address + len(loaded.program.state_table)
        in_order = [addresses[area] for area in Area if area is not Area.SEGMENTS] + segments
        return [word for address in in_order for word in (address & 0xFFFFFFFF, address >> 32)]

    def to_zero(self, loaded: LoadedProgram, *, new_run: bool) -> Region:
        """The control area, and for a new run all that follows it up to the contexts."""
        return Region(self.memory, 0, loaded.offsets[Area.CONTEXTS if new_run else Area.HINTS])

"""A workgroup's shared buffer, whose race check is nearly free for a lane that keeps to its own elements.

Invariants:
- Only a barrier orders accesses to a buffer. The time between two is a phase.
- A mark is an int that holds, from the top down, the phase, site and lane of an access. A lane's `stamp` is a
  mark with no site. Generated code stores a mark in `reads` or `writes` at every access.
- A lane owns an element only if no other lane has touched it in this phase. The owner skips all checks; every
  other lane first calls `before_read` or `before_write`.
"""

from typing import Any

from vkasync.device.simulator.faults import Conflict
from vkasync.device.simulator.poison import Poison
from vkasync.device.simulator.program import SITE_BITS
from vkasync.ir.nodes import Buffer

ONE_PHASE = 1 << SITE_BITS + 8
_LANE = 0xFF
_NOBODY = -1


def site_mark(site: int) -> int:
    return site << 8


def unwritten(buffer: Buffer) -> Poison:
    return Poison(f"a never-written element of the buffer {buffer.name!r}")


class SharedBuffer:
    def __init__(self, buffer: Buffer, workgroup: int) -> None:
        self._name = buffer.name
        self._workgroup = workgroup
        self.values: list[Any] = [unwritten(buffer)] * buffer.length
        self.owners = [_NOBODY] * buffer.length
        self.writes = [0] * buffer.length
        self.reads = [0] * buffer.length
        self.product: tuple[object, int, Any] | None = (
            None  # the latest, with its site and phase; see `matrices`
        )
        # A read by another lane than the one in `reads`: of two readers, at least one is not the writer.
        self._other_reads = [0] * buffer.length

    def before_read(self, index: int, stamp: int) -> None:
        lane = stamp & _LANE
        phase = stamp - lane
        write, read = self.writes[index], self.reads[index]
        if write >= phase and write & _LANE != lane:
            raise self._conflict(index, write)
        if read >= phase and read & _LANE != lane:
            self._other_reads[index] = read
        self.owners[index] = _NOBODY if self._other_reads[index] >= phase else lane

    def before_write(self, index: int, stamp: int) -> None:
        lane = stamp & _LANE
        phase = stamp - lane
        for mark in (self.writes[index], self.reads[index], self._other_reads[index]):
            if mark >= phase and mark & _LANE != lane:
                raise self._conflict(index, mark)
        self.owners[index] = lane

    def _conflict(self, index: int, mark: int) -> Conflict:
        location = f"element {index} of the shared buffer {self._name!r}"
        return Conflict(location, self._workgroup, mark & _LANE, mark % ONE_PHASE >> 8)

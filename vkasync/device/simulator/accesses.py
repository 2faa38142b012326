"""What a lane's loads, stores and atomics do to device memory during one dispatch.

Atomic writes to a location take effect in the order in which lanes run them. Under a seed, an atomic load may
give the value before the latest, for a bounded number of loads. Coherence allows that unless an access that
wrote or read the latest value happens before the load.
"""

import operator
from collections.abc import Callable
from random import Random
from typing import Any

from vkasync.device.simulator.faults import Fault
from vkasync.device.simulator.memory import Allocation, Heap
from vkasync.device.simulator.ordering import NOTHING, Access, Lane, join
from vkasync.device.simulator.poison import Poison
from vkasync.device.simulator.races import AtomicLocation, Shadow
from vkasync.device.simulator.scalars import FROM_BITS, TO_BITS, WORD, round_f32
from vkasync.ir.nodes import RELEASING, Op, Type

#: From the old value and the operands to the new value, or to None for no write.
UPDATES: dict[Op, Callable[..., Any]] = {
    Op.ATOMIC_EXCHANGE: lambda old, new: new,
    Op.ATOMIC_ADD: operator.add,
    Op.ATOMIC_ADD_RELEASE: lambda old, value: old + value,
    Op.ATOMIC_MIN: min,
    Op.ATOMIC_MAX: max,
    Op.ATOMIC_AND: operator.and_,
    Op.ATOMIC_OR: operator.or_,
    Op.ATOMIC_XOR: operator.xor,
    Op.ATOMIC_CAS: lambda old, expected, new: new if old == expected else None,
    Op.ATOMIC_CAS_RELEASE: lambda old, expected, new: new if old == expected else None,
}
_RELEASING = {UPDATES[op] for op in RELEASING}
_STALE_READS = (0, 0, 1, 4, 40)


class Element:
    """How the values of a type lie in memory."""

    __slots__ = ("_from_bits", "_keeps_bits", "_to_bits", "is_f32", "size")

    def __init__(self, kind: Type) -> None:
        self.size = kind.bits // 8
        self.is_f32 = kind is Type.F32
        self._from_bits = FROM_BITS[kind]
        self._to_bits = TO_BITS[kind]
        self._keeps_bits = kind not in (Type.BOOL, Type.F16, Type.BF16)

    def decode(self, bits: int | Poison) -> Any:
        if isinstance(bits, Poison):
            return bits if self._keeps_bits else bits.converted()
        return self._from_bits(bits)

    def encode(self, value: Any) -> int | Poison:
        if isinstance(value, Poison):
            return value if self._keeps_bits else value.converted()
        return self._to_bits(value)


class Accesses:
    def __init__(self, heap: Heap, staleness: Random | None) -> None:
        self._heap = heap
        self._staleness = staleness
        self._shadows: dict[Allocation, Shadow] = {}
        # By high word: the allocation, its shadow, and what turns a low word into an offset.
        self._windows: dict[int, tuple[Allocation, Shadow, int]] = {}
        self._clock = 0
        #: Counts whatever could end a wait.
        self.changes = 0

    def read_clock(self) -> int:
        """Ticks once for each reading, which keeps runs repeatable."""
        self._clock += 1
        self.changes += 1
        return self._clock & WORD

    def load(self, lane: Lane, site: int, element: Element, low: int, high: int, index: int) -> Any:
        size = element.size
        memory, shadow, offset = self._locate(size, low, high, index)
        shadow.read(lane, (lane.key, lane.timeline.time, site), offset, size)
        return element.decode(memory.get(offset, size))

    def store(
        self, lane: Lane, site: int, element: Element, low: int, high: int, index: int, value: Any
    ) -> None:
        size = element.size
        memory, shadow, offset = self._locate(size, low, high, index)
        shadow.write(lane, (lane.key, lane.timeline.time, site), offset, size)
        memory.put(offset, size, element.encode(value))
        self.changes += 1

    def atomic_load(self, lane: Lane, site: int, element: Element, low: int, high: int, index: int) -> Any:
        size, timeline = element.size, lane.timeline
        memory, shadow, offset = self._locate(size, low, high, index)
        access = (lane.key, timeline.time, site)
        location = shadow.atomic_read(lane, access, offset, size)
        bits, released = memory.get(offset, size), location.released
        if location.stale_reads:
            location.stale_reads -= 1
            self.changes += 1
            if any(map(lane.follows, location.witnesses.values())) or not self._draw_stale_reads():
                location.witnesses.setdefault(lane.key, access)
            else:
                bits, released = location.older
        if released:
            lane.observe(released)
        timeline.polls += 1
        timeline.last_poll = site
        return element.decode(bits)

    def atomic_store(
        self, lane: Lane, site: int, element: Element, low: int, high: int, index: int, value: Any
    ) -> None:
        memory, shadow, offset = self._locate(element.size, low, high, index)
        access = (lane.key, lane.timeline.time, site)
        location = shadow.atomic_read(lane, access, offset, element.size)
        shadow.atomic_write(lane, access, offset, location)
        self._replace(memory, offset, location, access, element.encode(value))
        # Unlike a read-modify-write, a store ends the release sequences before it.
        location.released = lane.released
        location.releasers.clear()

    def atomic_update(
        self,
        lane: Lane,
        site: int,
        element: Element,
        low: int,
        high: int,
        index: int,
        update: Callable[..., Any],
        *operands: Any,
    ) -> Any:
        timeline = lane.timeline
        memory, shadow, offset = self._locate(element.size, low, high, index)
        access = (lane.key, timeline.time, site)
        location = shadow.atomic_read(lane, access, offset, element.size)
        old = element.decode(memory.get(offset, element.size))
        new = update(old, *operands)
        if location.released:
            lane.observe(location.released)
        timeline.polls += 1
        timeline.last_poll = site
        if new is None:
            if location.stale_reads:
                location.witnesses.setdefault(lane.key, access)
            return old
        if element.is_f32 and update is operator.add:
            new = round_f32(new)
        shadow.atomic_write(lane, access, offset, location)
        self._replace(memory, offset, location, access, element.encode(new))
        released = lane.vouch() if update in _RELEASING else lane.released
        if location.releasers.get(lane.key, NOTHING) is not released:
            location.releasers[lane.key] = released
            location.released = join(location.released, released)
        return old

    def _replace(
        self, memory: Allocation, offset: int, location: AtomicLocation, access: Access, bits: int | Poison
    ) -> None:
        old = memory.get(offset, location.size)
        memory.put(offset, location.size, bits)
        location.stale_reads = 0
        if isinstance(old, Poison) or isinstance(bits, Poison):
            self.changes += 1
        elif old != bits:
            self.changes += 1
            if self._staleness is not None:
                location.older = (old, location.released)
                location.stale_reads = self._draw_stale_reads()
                location.witnesses = {access[0]: access}

    def _draw_stale_reads(self) -> int:
        return 0 if self._staleness is None else self._staleness.choice(_STALE_READS)

    def _locate(self, size: int, low: int, high: int, index: int) -> tuple[Allocation, Shadow, int]:
        try:
            memory, shadow, bias = self._windows[high]
        except KeyError:
            memory = self._heap.find(high << 32 | low)
            shadow = self._shadows.setdefault(memory, Shadow(str(memory)))
            bias = (high << 32) - memory.address
            self._windows[high] = memory, shadow, bias
        offset = low + bias + index * size
        if offset < 0 or offset + size > memory.nbytes:
            raise Fault(f"access to bytes {offset} to {offset + size}, out of range of {memory}")
        if offset % size:
            raise Fault(f"misaligned {size}-byte access at byte {offset} of {memory}")
        return memory, shadow, offset

"""One workgroup: runs its lanes from collective to collective, and completes each."""

from array import array
from collections.abc import Generator, Iterator, Sequence
from itertools import accumulate, repeat
from types import GeneratorType
from typing import Any

from vkasync.device.simulator import diagnosis
from vkasync.device.simulator.accesses import Accesses
from vkasync.device.simulator.ordering import Timeline
from vkasync.device.simulator.program import MEETINGS, PAUSE, Program, site_of
from vkasync.device.simulator.scalars import sum_of
from vkasync.device.simulator.schedule import Schedule
from vkasync.device.simulator.shared import SharedBuffer
from vkasync.ir.nodes import Op

_send: Any = GeneratorType.send
_END, _ANY, _COUNT, _RANK, _FIRST, _SHUFFLE, _LANE_SUM, _SYNC_LANES = range(len(MEETINGS))


class Workgroup:
    def __init__(
        self,
        number: int,
        width: int,
        program: Program,
        memory: Accesses,
        parameters: Sequence[Any],
        schedule: Schedule,
    ) -> None:
        self.number = number
        self.timeline = Timeline(number, width)
        self.buffers = [SharedBuffer(buffer, number) for buffer in program.shared_buffers]
        self.offers: list[Any] = [0] * width  # each lane's operand of a SHUFFLE or LANE_SUM
        self.single = array("f", [0.0])  # a trip through it is the quickest way to round to f32
        self._program = program
        self._schedule = schedule
        # Coroutines and their tokens are kept in the order in which the lanes run.
        self._order = schedule.lane_order(width)
        self._positions = sorted(range(width), key=self._order.__getitem__)
        self.coroutines = [
            program.start_lane(self.timeline.lanes[lane], self, memory, parameters, schedule.fuel())
            for lane in self._order
        ]

    def steps(self) -> Iterator[bool]:
        """Runs to the end. Yields True where lanes have paused before an access, and False at collectives."""
        try:
            yield from self._steps()
        except diagnosis.SYMPTOMS as symptom:
            raise diagnosis.explain(symptom, self._program, self.number) from None
        finally:
            self.coroutines.clear()  # They refer back to this, and their frames are large.

    def _steps(self) -> Iterator[bool]:
        coroutines, width, in_turn = self.coroutines, len(self.coroutines), self._schedule.lanes_in_turn
        answer: Any = None
        while True:
            if in_turn:
                tokens = yield from self._run_in_turn(answer)
            else:
                tokens = list(map(_send, coroutines, repeat(answer)))
                if not all(tokens):
                    yield from self._run_paused(tokens)
            aye = tokens[0] | 1
            ayes = tokens.count(aye)
            if ayes != width and ayes + tokens.count(aye - 1) != width:
                raise diagnosis.divergence(self._by_lane(tokens), self._program, self.number)
            kind = aye >> 1 & 7
            if kind == _ANY:
                answer = ayes > 0
            elif kind == _COUNT:
                answer = ayes
            elif kind == _SHUFFLE:
                answer = self.offers.copy()
            elif kind == _SYNC_LANES:
                self.timeline.sync_lanes()
            elif kind == _RANK:
                answer = list(accumulate(map(aye.__eq__, self._by_lane(tokens)), initial=0))
            elif kind == _FIRST:
                if not ayes:
                    raise diagnosis.first_of_none(site_of(aye), self._program, self.number)
                answer = self._by_lane(tokens).index(aye)
            elif kind == _LANE_SUM:
                answer = self._sum(site_of(aye))
            else:
                return
            yield False

    def _run_in_turn(self, answer: Any) -> Generator[bool, None, list[int]]:
        tokens = []
        for coroutine in self.coroutines:
            token = coroutine.send(answer)
            while token == PAUSE:
                yield True
                token = coroutine.send(self._schedule.fuel())
            tokens.append(token)
        return tokens

    def _run_paused(self, tokens: list[int]) -> Iterator[bool]:
        paused: Sequence[int] = range(len(tokens))
        while paused := [position for position in paused if tokens[position] == PAUSE]:
            yield True
            for position in paused:
                tokens[position] = self.coroutines[position].send(self._schedule.fuel())

    def _by_lane(self, tokens: list[int]) -> list[int]:
        return [tokens[position] for position in self._positions]

    def _sum(self, site: int) -> Any:
        instr = self._program.sites[site].instr
        assert instr is not None and instr.op is Op.LANE_SUM
        return sum_of(self.offers, str(instr.args[0].type))

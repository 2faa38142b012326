"""Who runs when. Vulkan allows every schedule that is made here.

Without a seed all workgroups are resident and take equal turns. With one, `seed % 8` picks the adversary, and
the rest of its choices are drawn afresh for each dispatch:

| `seed % 8` | Workgroups | Lanes |
|---|---|---|
| 0 | one after another | one after another, from collective to collective |
| 1 | one after another, in reverse | the same, in reverse |
| 2 | two or three resident at a time, in random turns | interleaved at random |
| 3, 6 | all resident, in random turns | interleaved at random |
| 4, 7 | all resident; now and then one stalls for long just before an access | interleaved at random |
| 5 | two or three resident, with stalls | interleaved at random |
"""

from collections.abc import Callable, Iterator
from itertools import cycle, islice
from random import Random

_FAIR_TURN = 16  # steps
_FAIR_FUEL = 64  # accesses


class Schedule:
    """The fair schedule."""

    lanes_in_turn = False
    #: The source of chance for stale atomic loads, if there are to be any.
    staleness: Random | None = None

    def __init__(self, workgroups: int) -> None:
        self.residents = workgroups
        self.order = list(range(workgroups))
        #: Gives the number of accesses that a lane makes before it pauses again.
        self.fuel: Callable[[], int] = lambda: _FAIR_FUEL
        self._turns = 0

    def lane_order(self, width: int) -> list[int]:
        return list(range(width))

    def choose(self, running: list[int]) -> int:
        """Whose turn it is, among the resident workgroups."""
        self._turns += 1
        return running[(self._turns - 1) % len(running)]

    def take_turn(self, workgroup: int, steps: Iterator[bool]) -> bool:
        """Runs some of its steps, and says whether it has more."""
        return len(list(islice(steps, _FAIR_TURN))) == _FAIR_TURN


class InTurn(Schedule):
    lanes_in_turn = True

    def __init__(self, workgroups: int, *, reverse: bool) -> None:
        super().__init__(workgroups)
        self.residents = 1
        self.order.sort(reverse=reverse)
        self._reverse = reverse

    def lane_order(self, width: int) -> list[int]:
        return sorted(range(width), reverse=self._reverse)


class AtRandom(Schedule):
    def __init__(self, workgroups: int, random: Random, *, few: bool, stalls: bool) -> None:
        super().__init__(workgroups)
        self._random = random
        if few:
            self.residents = random.choice((2, 3))
        random.shuffle(self.order)
        self.staleness = random if random.random() < 0.75 else None
        most_fuel = random.choice((0, 1, 3, 12))
        self.fuel = cycle(random.choices(range(most_fuel + 1), k=251)).__next__
        self._longest_turn = random.choice((1, 4, 40))
        self._stall_chance = random.choice((0.3, 0.05, 0.01)) if stalls else 0.0
        self._stalled = -1
        self._stall_left = 0  # steps by others

    def lane_order(self, width: int) -> list[int]:
        return self._random.sample(range(width), width)

    def choose(self, running: list[int]) -> int:
        if self._stall_left > 0:
            if others := [workgroup for workgroup in running if workgroup != self._stalled]:
                return self._random.choice(others)
            self._stall_left = 0
        return self._random.choice(running)

    def take_turn(self, workgroup: int, steps: Iterator[bool]) -> bool:
        random = self._random
        for _ in range(1 + int(random.random() * self._longest_turn)):
            paused = next(steps, None)
            if paused is None:
                return False
            self._stall_left -= 1
            if paused and self._stall_left <= 0 and random.random() < self._stall_chance:
                self._stalled, self._stall_left = workgroup, 1 << random.randrange(4, 13)
                break
        return True


def plan(workgroups: int, seed: int | None, random: Random) -> Schedule:
    if seed is None:
        return Schedule(workgroups)
    adversary = seed % 8
    if adversary < 2:
        return InTurn(workgroups, reverse=adversary == 1)
    return AtRandom(workgroups, random, few=adversary in (2, 5), stalls=adversary in (4, 5, 7))

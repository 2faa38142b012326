"""A worker's private queues of ready tasks.

Invariants:
- The tasks are numbered from `head` up to `tail`. Task n is on stripe n % WIDTH, a list linked through the
  tasks' own heads, so all lanes push or pop at once, there is no capacity, and nothing is allocated.
- A stripe's ends and links mean something only where the numbers say that a task is there.
- All lanes call each method together, and each ends with `sync_lanes`, which hands the tasks, and whatever
  was written before they were pushed, to whichever lane pops them.
"""

from typing import Any

from vkasync.frontend.intrinsics import Registers, count_lanes, rank_among, sync_lanes
from vkasync.ir.machine import cpu
from vkasync.lang.types import u32
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import Head
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.state import SPAWNS, WIDTH, has_children, uniform

END_WORDS = 4  # for each lane: two queues of two ends


class Deque(Registers):
    head: u32
    tail: u32

    def __init__(self, name: str, words: Any, number: int) -> None:
        super().__init__(name)
        self.words, self.oldest, self.newest = words, 2 * number, 2 * number + 1

    def length(self) -> u32:
        return self.tail - self.head

    def push(self, task: u32) -> None:
        """Adds each lane's task; 0 is none."""
        count = count_lanes(task != 0)
        if count == 0:
            return
        number = self.tail + rank_among(task != 0)
        if task != 0:
            newest = _end(self.newest, number)
            if number - self.head < WIDTH:
                self.words[_end(self.oldest, number)] = task
            else:
                words_of(task)[Head.OLDER] = self.words[newest]
                words_of(self.words[newest])[Head.NEWER] = task
            self.words[newest] = task
        self.tail += count
        sync_lanes()

    def pop(self, wanted: bool, oldest: bool) -> u32:
        """Gives a task to as many of the lanes that want one as it can. `oldest` is the same in all lanes."""
        length = self.length()
        count = min(count_lanes(wanted), length)
        task: u32 = 0
        if count != 0:
            rank = rank_among(wanted)
            if wanted and rank < count:
                end = (
                    _end(self.oldest, self.head + rank) if oldest else _end(self.newest, self.tail - 1 - rank)
                )
                task = self.words[end]
                if rank + WIDTH < length:
                    self.words[end] = words_of(task)[Head.NEWER if oldest else Head.OLDER]
            self.head += count if oldest else 0
            self.tail -= 0 if oldest else count
            sync_lanes()
        return task

    def ends(self) -> tuple[u32, u32, u32, u32]:
        """This lane's part of the queue, for a context."""
        return (
            self.head,
            self.tail,
            self.words[_end(self.oldest, cpu.lane)],
            self.words[_end(self.newest, cpu.lane)],
        )

    def restore(self, head: u32, tail: u32, oldest: u32, newest: u32) -> None:
        """The caller runs `sync_lanes` afterwards."""
        self.head, self.tail = uniform(head), uniform(tail)
        self.words[_end(self.oldest, cpu.lane)] = oldest
        self.words[_end(self.newest, cpu.lane)] = newest


def _end(which: u32, number: u32) -> u32:
    return which * WIDTH + number % WIDTH


forks = Deque("forks", OPTIONS.deque_ends, 0)  # unstarted children; lanes take the newest, thieves the oldest
turns = Deque("turns", OPTIONS.deque_ends, 1)  # other ready tasks; first in, first out
# Only a program that `SPAWNS` has these; see `balance`.
spawns, pollers = Deque("spawns", OPTIONS.spawn_ends, 0), Deque("pollers", OPTIONS.spawn_ends, 1)


def queued() -> u32:
    forked = forks.length() if has_children() else 0
    return forked + turns.length() + (spawns.length() + pollers.length() if SPAWNS else 0)

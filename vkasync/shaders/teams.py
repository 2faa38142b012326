"""Shares a wide range of independent items by ticket, which is far cheaper than stealing.

`fanning` gives each worker only a first chunk. The range task itself, the *pool*, keeps the rest and waits for all
those pieces as their parent. A worker's *team* is the lanes that got its piece. When all of them have finished,
they draw the next chunk and start again with their totals, so they stay in step and on adjacent indices.

Invariants:
- Drawing is optional. A team may break up at any time, and when the last piece returns the pool runs what is left.
- Only a member touches the pool, and before it returns. That keeps the pool alive, and the release in
  `deliver_result` orders the access. The atomics here order nothing.
- A member that has finished stays `RETURNING` until the team draws or breaks up.
"""

from typing import Any

from vkasync._language import atomic_add, atomic_load
from vkasync._types import u32
from vkasync.compiler.intrinsics import Registers, any_lane, first_lane, linked, shuffle
from vkasync.compiler.passes.machine import FIRST_STATE, RETURNING, cpu
from vkasync.shaders.heap import words_of
from vkasync.shaders.layout import END, HEAD, LOW_HALF, NEXT, STRIDE, TOTAL, Head, Row, Setting
from vkasync.shaders.state import WIDTH, lane, row, set_stack_word, setting, stack_word, uniform

POOLED: Any = linked("pooled")  # the states in which such ranges start
_NEXT, _END = HEAD - 1 + NEXT, HEAD - 1 + END
_CHUNKS_AHEAD = 8  # for each worker, of the present size; so they shrink as the pool does,
_MOST_SHRINKING = 8  # but by no more than this, as each costs a round


class Team(Registers):
    pool: u32  # the same in all lanes; 0 if there is no team
    parent: u32  # of a member's piece; 0 in other lanes


team = Team("team")


def exists() -> bool:
    return len(POOLED) != 0 and team.pool != 0


def least_chunk(state: u32) -> u32:
    return max(row(state, Row.GRAIN) * WIDTH, 1)


def chunk_of(items: u32, least: u32) -> u32:
    return max(items // least // (_CHUNKS_AHEAD * setting(Setting.WORKERS)), 1) * least


def form(pool: u32, piece: u32) -> None:
    """For a worker whose lanes are all idle, and are about to load these pieces."""
    team.pool, team.parent = pool, words_of(piece)[Head.PARENT] if piece != 0 else 0
    if _left() == 0:
        team.pool = 0


def _leader() -> u32:
    return first_lane(team.parent != 0)


def _left() -> u32:
    words, leader, left = words_of(team.pool), _leader(), u32(0)
    if cpu.lane == leader:
        left = words[_END] - min(atomic_load(words, _NEXT), words[_END])
    return uniform(shuffle(left, leader))


def carry_on() -> bool:
    """Draws, waits or breaks up. Says whether this lane must keep its result."""
    if not exists():
        return False
    is_member = team.parent != 0
    is_there = (cpu.state >= FIRST_STATE) | (cpu.state == RETURNING)
    has_strayed = is_member & ((lane.parent != team.parent) | lane.parking | (not is_there))
    left = 0 if any_lane(has_strayed) else _left()
    if left == 0:
        team.pool = 0
        return False
    if not any_lane(is_member & (cpu.state != RETURNING)):
        _draw(left, is_member)
    return is_member


def _draw(left: u32, is_member: bool) -> None:
    words, leader = words_of(team.pool), _leader()
    state = words[Head.STATE] & LOW_HALF if is_member else 0
    size = chunk_of(max(left, words[_END] // _MOST_SHRINKING), least_chunk(state)) if is_member else 0
    first = shuffle(atomic_add(words, _NEXT, size) if cpu.lane == leader else 0, leader)
    if is_member:
        is_dealt, total, inputs = row(state, Row.GRAIN) != 0, row(state, Row.TOTAL_WORDS), cpu.top - 1
        for word in reversed(range(total)):
            set_stack_word(inputs + TOTAL + word, stack_word(cpu.top + word))
        for word in range(TOTAL + total, 1 + row(state, Row.INPUTS)):
            set_stack_word(inputs + word, words[HEAD - 1 + word])
        end = min(first + size, words[_END])
        set_stack_word(inputs + NEXT, min(first, end) + (cpu.lane if is_dealt else 0))
        set_stack_word(inputs + END, end)
        set_stack_word(inputs + STRIDE, u32(WIDTH) if is_dealt else 1)
        cpu.state = state

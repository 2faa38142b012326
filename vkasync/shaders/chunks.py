"""How a pool's range is cut into chunks, and how many teams it is meant for; see `teams`."""

from typing import Any, NamedTuple

from vkasync.lang.types import u32
from vkasync.shaders import gathering, invitations
from vkasync.shaders.layout import Row
from vkasync.shaders.options import OPTIONS
from vkasync.shaders.pool_layout import MOST_ITEMS, MOST_SLOT_WORDS, OWN_SLOTS, words_after_slots
from vkasync.shaders.state import TUNING, WIDTH, row

LEAVES = OPTIONS.leaves  # the states in which ranges start whose items neither fork nor block
EVEN = OPTIONS.even  # and those whose items also cost about the same
# In shared memory, the pool's `Notice` and then the range's inputs from its total on.
NOTES: Any = OPTIONS.pool_notes
# The pool keeps this many chunks of the present size for each worker, so they shrink as it does,
_CHUNKS_AHEAD, _EVEN_CHUNKS_AHEAD = 8, 2
_MOST_CHUNKS = 64  # but a worker's share is cut no finer than this, as each costs a draw
_GRAINS_AT_ONCE = 2  # for a lane, up to which a team draws only once
_MOST_GRAINS = 64  # for a lane in one chunk


class Plan(NamedTuple):
    chunk: u32  # the first of each team
    slots: u32
    extra_words: u32  # of the pool, past its slots
    has_more: u32  # 1 if there are more chunks than teams, so that all draw again


def can_pool(stride: u32, items: u32) -> bool:
    return (stride == 1) & (items <= MOST_ITEMS)


def shrinking_chunk(state: u32, left: u32, items: u32) -> u32:
    ahead = left // _EVEN_CHUNKS_AHEAD if state in EVEN else left // _CHUNKS_AHEAD
    least = max(row(state, Row.GRAIN) * WIDTH, 1)
    chunks = max(ahead, items // _MOST_CHUNKS) // least // invitations.candidates()
    return min(max(chunks, 1), _MOST_GRAINS) * least


def plan(state: u32, items: u32, has_siblings: bool) -> Plan:
    """A range that `has_siblings` probably shares the device with them."""
    grain = row(state, Row.GRAIN)
    workers = min(invitations.candidates(), TUNING.most_teams)
    workers = min(workers, MOST_SLOT_WORDS // 2 // max(gathering.MOST_WORDS, 1))
    teams = max(workers >> TUNING.fewer_teams, 1)  # those of the last phase may not count as idle yet
    if has_siblings | (state not in LEAVES):
        teams = min(invitations.share_of_idle_workers(has_siblings) + 1, workers)
    if state in LEAVES:
        lanes = u32(1) if grain == 0 else u32(WIDTH)
        chunk = lanes
        if items > lanes * teams:
            spread = lanes << u32(((items - 1) // (lanes * teams)).bit_length())
            is_short = (state in EVEN) & (spread <= _GRAINS_AT_ONCE * max(grain * WIDTH, 1))
            chunk = spread if is_short else min(spread, shrinking_chunk(state, items, items))
    else:
        chunk = (items - 1) // (teams - teams // 8) + 1
    chunks = (items - 1) // chunk + 1
    invited = min(chunks, workers) - 1
    slots = OWN_SLOTS + (invited + invited // 4 + 1 if invited != 0 else 0)
    return Plan(chunk, slots, words_after_slots(u32(len(NOTES))), u32(chunks > teams))

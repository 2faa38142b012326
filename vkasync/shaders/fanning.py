"""Spreads a wide range over idle workers and then over lanes, WIDTH ways at a time rather than by halves.

Invariants:
- `fan.task` is a range task with stride 1 that has not started. This worker owns it and all its lanes may read it.
  It is set only between sharing and `spread` in one round.
- Each piece is an ordinary task, so anyone may ignore `offers.ALONE`. Until it is queued, its `Head.NEWER` is the
  range that was first cut. That waits as the parent of them all (see `teams`), with a worker's share in its NEWER.
- Lane k makes piece k and the k-th task of the tree that combines the totals, both in one block. The piece is
  beneath that task, so it has started before the block is freed. Piece 0 is the piece being cut.
"""

from vkasync.frontend.intrinsics import Registers, any_lane, shuffle, sync_lanes
from vkasync.lang.functions import atomic_load
from vkasync.lang.types import u32
from vkasync.passes.machine import cpu
from vkasync.shaders import offers, teams
from vkasync.shaders.heap import allocate, class_of, free, words_of
from vkasync.shaders.layout import (
    CLAIMED,
    CONTENDED,
    END,
    HALF,
    HEAD,
    LOW_HALF,
    NEXT,
    PENDING,
    STRIDE,
    TOTAL,
    Area,
    Head,
    Row,
    Setting,
    granules,
)
from vkasync.shaders.state import WIDTH, area, row, setting, uniform

_NEXT, _END, _STRIDE = (HEAD - 1 + word for word in (NEXT, END, STRIDE))


class Fan(Registers):
    task: u32
    is_fresh: bool  # it is not itself a piece
    may_offer: bool
    unanswered: u32  # rounds for which this worker, idle, has left its pieces on offer


fan = Fan("fan")


def _running_workers() -> u32:
    """They may be fewer than were dispatched. Each draws a ticket as it starts."""
    workers = setting(Setting.WORKERS)
    return min(max(uniform(atomic_load(area(Area.CONTROL), CLAIMED)), workers - workers // 2), workers)


def _first_shares(state: u32, items: u32) -> tuple[u32, u32]:
    """How many items a worker gets, and how many all of them get."""
    workers, least = _running_workers(), teams.least_chunk(state)
    if state in teams.POOLED:
        share = teams.chunk_size(state, items, items)
    else:  # the last few workers would be slow to find their pieces
        share = ((items - 1) // least // (workers - workers // 8) + 1) * least
    return share, min(min((items - 1) // share + 1, workers) * share, items)


def spread(is_vacant: bool) -> u32:
    """Offers the pieces that are for other workers. Gives this lane a task, or 0."""
    task, fan.task = fan.task, 0
    words = words_of(task)
    state, first, end = uniform(words[Head.STATE]) & LOW_HALF, uniform(words[_NEXT]), uniform(words[_END])
    start, is_dealt = first, row(state, Row.GRAIN) != 0
    first -= first % WIDTH if is_dealt else 0  # so that all lanes' accesses are aligned alike
    pool, share = u32(0) if fan.is_fresh else uniform(words[Head.NEWER]), end - first
    if fan.may_offer and fan.is_fresh:
        share, given = _first_shares(state, end - first)
        pool, end = (task, first + given) if share < given else (u32(0), end)
        share = share if share < given else end - first
    elif fan.may_offer:
        share = uniform(words_of(pool)[Head.NEWER])

    sync_lanes()  # the task has been read, so lane 0 may run and free it
    own = task if cpu.lane == 0 else 0
    for _ in range(2):
        shares = (end - first - 1) // share + 1
        if shares == 1 and not is_dealt:
            break
        pieces = u32(WIDTH) if shares == 1 else min(u32(1) << shares.bit_length() >> 1, WIDTH)
        piece = _divide(task, state, pieces, task == pool)
        if not any_lane(piece != 0):
            return own
        mine = words_of(piece)
        if shares == 1:
            mine[_NEXT] = first + cpu.lane + (WIDTH if first + cpu.lane < start else 0)
            mine[_END], mine[_STRIDE], own = end, WIDTH, piece
            break
        before, after = _shares_before(cpu.lane, pieces, shares), _shares_before(cpu.lane + 1, pieces, shares)
        if piece != 0:
            mine[_NEXT], mine[_END], mine[Head.NEWER] = (
                max(first + before * share, start),
                min(first + after * share, end),
                pool,
            )
        if task == pool and cpu.lane == 0:
            words[_NEXT], words[Head.NEWER] = end, share
        sync_lanes()  # hands piece 0 back to all lanes, and whoever releases a piece releases the pool
        offers.publish(piece | offers.ALONE if piece != 0 and cpu.lane != 0 else 0)
        task, end, fan.unanswered = uniform(piece), first + share, 0
        own = task if cpu.lane == 0 else 0
    if state in teams.POOLED and pool != 0 and is_vacant:
        teams.form(pool)
    return own


def _shares_before(piece: u32, pieces: u32, shares: u32) -> u32:
    """This worker's offer is now in use, so it keeps one share only."""
    return 0 if piece == 0 else 1 + (piece - 1) * (shares - 1) // (pieces - 1)


def _divide(task: u32, state: u32, pieces: u32, waits: bool) -> u32:
    """Gives a copy of the task to each of the first lanes, a power of two; to none if there is no memory.

    If the task `waits`, their total becomes its own; otherwise they take its place.
    """
    words, total, inputs = words_of(task), row(state, Row.TOTAL_WORDS), row(state, Row.INPUTS)
    size_class, index = class_of(row(state, Row.BLOCK_WORDS)), cpu.lane
    needs_block = index < pieces and (index != 0 or waits)
    # Lane 0 takes a block too, because NVIDIA merges the lanes' adds to the heap's cursor only if all take part.
    block = allocate(size_class, False) if index < pieces else 0
    lacks_memory = any_lane(needs_block and block == 0)
    if block != 0 and (lacks_memory or not needs_block):
        free(block, size_class)
    if lacks_memory:
        return 0

    # With no totals to combine, every piece returns to the root and is freed when it starts.
    root, height, is_flat = pieces // 2, index & -index, total == 0
    is_right = index & 2 * height != 0
    above = shuffle(block, (index - height if is_right else index + height) % WIDTH)
    parent = shuffle(block, root if is_flat else index | 1)
    is_node = 0 < index < pieces and (index == root or not is_flat)
    piece = block + (granules(HEAD + 2 * total) if is_node else 0) if index != 0 or waits else task
    if is_node:
        node = words_of(block)
        top = (task, HEAD - 1 + TOTAL | total << HALF) if waits else (words[Head.PARENT], words[Head.PLACE])
        node[Head.PARENT], node[Head.PLACE] = top if index == root else (above, _place(total, is_right))
        node[Head.STATE] = row(state, Row.COMBINE) | size_class + 1 << HALF
        node[Head.SHAPE], node[PENDING] = 2 * total << HALF, pieces if is_flat else 2
    if needs_block:
        mine = words_of(piece)
        mine[Head.STATE], mine[Head.SHAPE] = (
            state | (0 if is_node else size_class + 1 << HALF),
            inputs << HALF,
        )
        for word in range(HEAD, HEAD + inputs):
            mine[word] = words[word]
    sync_lanes()  # the task has been read, and whoever releases a piece releases the tree above it
    if piece != 0:
        words_of(piece)[Head.PARENT], words_of(piece)[Head.PLACE] = parent, _place(total, index & 1 != 0)
    return piece


def _place(total: u32, is_right: bool) -> u32:
    return HEAD + (total if is_right else 0) | total << HALF | CONTENDED

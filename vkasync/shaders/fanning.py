"""Spreads a wide range over idle workers and then over lanes, WIDTH ways at a time rather than by halves.

Invariants:
- `fan.task` is a range task with stride 1 that has not started. This worker owns it and all its lanes may read it.
  It is set only between sharing and `spread` in one round.
- Each piece is an ordinary task, so anyone may ignore `offers.ALONE`. Until it is queued, its `Head.NEWER` says
  for how many workers it is meant.
- Lane k makes piece k and the k-th task of the tree that combines the totals, both in one block. The piece is
  beneath that task, so it has started before the block is freed. Piece 0 is the range itself.
"""

from vkasync._language import atomic_load
from vkasync._types import u32
from vkasync.compiler.intrinsics import Registers, any_lane, shuffle, sync_lanes
from vkasync.compiler.passes.machine import cpu
from vkasync.shaders import offers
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
    Area,
    Head,
    Row,
    Setting,
)
from vkasync.shaders.promotion import granules
from vkasync.shaders.state import WIDTH, area, row, setting, uniform
from vkasync.shaders.tenancy.guests import TENANTS

_NEXT, _END, _STRIDE = (HEAD - 1 + word for word in (NEXT, END, STRIDE))


class Fan(Registers):
    task: u32
    workers: u32
    unanswered: u32  # rounds for which this worker, idle, has left its pieces on offer


fan = Fan("fan")


def workers_to_fan_over() -> u32:
    """Nearly all that run at once, which may be fewer than were dispatched. The last few would be slow to find."""
    workers = setting(Setting.WORKERS)
    if not TENANTS:  # each worker draws a ticket as it starts
        workers = min(max(uniform(atomic_load(area(Area.CONTROL), CLAIMED)), workers - workers // 2), workers)
    return workers - workers // 8


def spread() -> u32:
    """Offers the pieces that are for other workers, if `fan.workers` is over 1. Gives this lane a task, or 0."""
    task, workers, fan.task = fan.task, fan.workers, 0
    words = words_of(task)
    state, first, end = uniform(words[Head.STATE]) & LOW_HALF, uniform(words[_NEXT]), uniform(words[_END])
    grain = row(state, Row.GRAIN)
    own = task if cpu.lane == 0 else 0
    for _ in range(2):
        # A worker's share is a whole number of its lanes' loads.
        least = max(grain * WIDTH, 1)
        share = ((end - first - 1) // least // workers + 1) * least
        shares = (end - first - 1) // share + 1
        if shares == 1 and grain == 0:
            break
        pieces = u32(WIDTH) if shares == 1 else min(u32(1) << shares.bit_length() >> 1, WIDTH)
        piece = _divide(task, state, pieces)
        if not any_lane(piece != 0):
            break
        mine = words_of(piece)
        if shares == 1:
            mine[_NEXT], mine[_END], mine[_STRIDE] = first + cpu.lane, end, WIDTH
            return piece
        before, after = _shares_before(cpu.lane, pieces, shares), _shares_before(cpu.lane + 1, pieces, shares)
        if piece != 0:
            mine[_NEXT], mine[_END] = first + before * share, min(first + after * share, end)
            mine[Head.NEWER] = after - before
        offers.publish(piece | offers.ALONE if piece != 0 and cpu.lane != 0 else 0)
        fan.unanswered = 0
        sync_lanes()  # hands piece 0 back to all lanes
        workers, end = 1, first + share
    return own


def _shares_before(piece: u32, pieces: u32, shares: u32) -> u32:
    """This worker's offer is now in use, so it keeps one share only."""
    return 0 if piece == 0 else 1 + (piece - 1) * (shares - 1) // (pieces - 1)


def _divide(task: u32, state: u32, pieces: u32) -> u32:
    """Gives a copy of the task to each of the first lanes, a power of two; to none if there is no memory."""
    words, total, inputs = words_of(task), row(state, Row.TOTAL_WORDS), row(state, Row.INPUTS)
    size_class, index = class_of(row(state, Row.BLOCK_WORDS)), cpu.lane
    needs_block = 0 < index < pieces
    # Lane 0 takes a block too, because NVIDIA merges the lanes' adds to the heap's cursor only if all take part.
    block = allocate(size_class, False) if index < pieces else 0
    lacks_memory = any_lane(needs_block and block == 0)
    if block != 0 and (lacks_memory or index == 0):
        free(block, size_class)
    if lacks_memory:
        return 0

    # With no totals to combine, every piece returns to the root and is freed when it starts.
    root, height, is_flat = pieces // 2, index & -index, total == 0
    is_right = index & 2 * height != 0
    above = shuffle(block, (index - height if is_right else index + height) % WIDTH)
    parent = shuffle(block, root if is_flat else index | 1)
    is_node = needs_block and (index == root or not is_flat)
    piece = task if index == 0 else block + (granules(HEAD + 2 * total) if is_node else 0)
    if is_node:
        node = words_of(block)
        node[Head.PARENT] = words[Head.PARENT] if index == root else above
        node[Head.PLACE] = words[Head.PLACE] if index == root else _place(total, is_right)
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

"""The table from which the scheduler learns each state's layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vkasync.ir.nodes import Buffer, Type
from vkasync.passes.machine import State
from vkasync.shaders.layout import (
    GRANULE,
    HEAD,
    MOST_WHOLE_WORDS,
    NO_KIND,
    ROW,
    Row,
    granules,
    offset_in_task,
)

_MOST_POOL_WORDS = 128  # in shared memory


def _later(state: State) -> list[State]:
    """The states of a join from this one on."""
    chain = [state]
    while chain[-1].next_in_join is not None:
        chain.append(chain[-1].next_in_join)
    return chain


def block_words(state: State) -> int:
    """The largest block that promoting or parking a task in this state can take."""
    return max(_shared_words(state), HEAD + state.frame + state.inputs, MOST_WHOLE_WORDS)


def _shared_words(state: State) -> int:
    if state.combine and state.range_start:
        return _with_children(HEAD + state.combine.inputs, [state.range_start])
    *before, final = _later(state)
    own = offset_in_task(final.frame) + final.inputs
    return _with_children(own, [each.next_child for each in before if each.next_child])


def _with_children(own_words: int, children: Sequence[State]) -> int:
    return GRANULE * (granules(own_words) + sum(granules(HEAD + child.inputs) for child in children))


def state_links(states: Sequence[State]) -> dict[str, object]:
    """What the scheduler knows of the states without reading the table."""
    pooled = {
        start.number: start.inputs
        for each in states
        if each.is_independent and (start := each.range_start) and start.inputs < _MOST_POOL_WORDS
    }
    return {
        "forking": tuple(each.number for each in states if each.combine or each.next_in_join),
        "pooled": tuple(pooled),
        "even": tuple(
            {each.range_start.number: None for each in states if each.range_start and each.is_even}
        ),
        "pool_notes": Buffer("pool_notes", Type.U32, 1 + max(pooled.values(), default=0), shared=True),
        "in_ranges": tuple(each.number for each in states if each.combine),
    }


def state_table(states: Sequence[State]) -> bytes:
    table = np.zeros((states[-1].number + 1, ROW), "<u4")
    table[:, Row.KIND] = NO_KIND
    for state in states:
        assert not (state.combine and state.next_in_join), "see `range_joins`"
        row, child = table[state.number], state.next_child or state.range_start
        row[Row.INPUTS], row[Row.SLOT], row[Row.SIBLINGS] = state.inputs, state.slot, len(_later(state)) - 1
        row[Row.BLOCK_WORDS] = _shared_words(state)
        if state.kind is not None:
            row[Row.KIND] = state.kind
        if child:
            row[Row.CHILD], row[Row.CHILD_INPUTS] = child.number, child.inputs
        if state.combine:
            row[Row.COMBINE], row[Row.TOTAL_WORDS] = state.combine.number, state.combine.inputs // 2
            row[Row.GRAIN] = state.grain
            # `fanning` finds a range by the state in which it starts.
            assert child is not None
            for column in (Row.COMBINE, Row.TOTAL_WORDS, Row.GRAIN, Row.BLOCK_WORDS):
                table[child.number, column] = row[column]
    return table.tobytes()

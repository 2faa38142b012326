"""The table from which the scheduler learns each state's layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vkasync.ir.machine import State
from vkasync.ir.nodes import Buffer, Type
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
from vkasync.shaders.options import SchedulerOptions

_MOST_SHARED_TABLE_WORDS = 280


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
    """The size of the heap block for a frame in this state together with its unstarted children."""
    if state.combine and state.range_start:  # see `promotion._split_range`
        return _with_children(HEAD + state.combine.inputs // 2, [state.range_start])
    *before, final = _later(state)
    own = offset_in_task(final.frame) + final.inputs
    return _with_children(own, [each.next_child for each in before if each.next_child])


def _with_children(own_words: int, children: Sequence[State]) -> int:
    return GRANULE * (granules(own_words) + sum(granules(HEAD + child.inputs) for child in children))


def describe_states(options: SchedulerOptions, states: Sequence[State]) -> None:
    """Sets what the scheduler knows of the states without reading the table."""
    options.forking = tuple(each.number for each in states if each.forks)
    options.in_ranges = tuple(each.number for each in states if each.combine)
    table_words = (states[-1].number + 1) * ROW
    fits = table_words <= _MOST_SHARED_TABLE_WORDS
    options.state_table = Buffer("states", Type.U32, table_words, shared=True) if fits else None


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
            # `dealing` finds a range by the state in which it starts.
            assert child is not None
            for column in (Row.COMBINE, Row.TOTAL_WORDS, Row.GRAIN):
                table[child.number, column] = row[column]
    return table.tobytes()

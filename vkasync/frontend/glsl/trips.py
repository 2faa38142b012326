"""Counts the rounds of `for (int i = A; i < B; i += C)`, so that a short loop needs no preemption."""

from __future__ import annotations

from vkasync.frontend.glsl.module import Function, Instruction, Module
from vkasync.ir.nodes import Const
from vkasync.lang.scalars import fits

_SIGNS = {"IAdd": 1, "ISub": -1}
#: For each test, the direction in which the counter must go, and how far past the limit it stops.
_TESTS = {"LessThan": (1, 0), "LessThanEqual": (1, 1), "GreaterThan": (-1, 0), "GreaterThanEqual": (-1, -1)}


def trips_of(module: Module, function: Function, before: int, header: int) -> int | None:
    """`before` is the block that enters the loop. The counter's only assignments must be these two."""
    *_, merge, branch = function.blocks[header]
    blocks = (
        function.blocks.get(before, [])[-2:],
        function.blocks[branch.words[0]],
        function.blocks[merge.words[1]],
    )
    match blocks:
        case (
            [Instruction("Store", (counter, start)), _],
            [
                Instruction("Load", (_, seen, tested)),
                Instruction(test, (_, goes_on, left, limit)),
                Instruction("BranchConditional", (condition, _, if_false)),
            ],
            [
                Instruction("Load", (_, old, stepped)),
                Instruction("IAdd" | "ISub" as change, (_, new, base, step)),
                Instruction("Store", (assigned, value)),
                _,
            ],
        ) if (
            counter == tested == stepped == assigned
            and (left, condition, if_false, base, value) == (seen, goes_on, merge.words[0], old, new)
            and test[1:] in _TESTS
            and len(module.writes[counter]) == 2
            and counter not in module.globals
            and all(each in module.constants for each in (start, limit, step))
        ):
            first, last, stride = (module.constants[each].parts[0] for each in (start, limit, step))
            assert isinstance(first, Const) and isinstance(last, Const) and isinstance(stride, Const)
            (direction, past), by = _TESTS[test[1:]], _SIGNS[change] * int(stride.value)
            if by * direction > 0:
                trips = max(-((int(first.value) - int(last.value) - past) // by), 0)
                return trips if fits(first.type, first.value + trips * by) else None  # else it wraps
    return None

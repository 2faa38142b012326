"""Translates a function's instructions, but for those that end a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from vkasync.frontend.context import Context
from vkasync.frontend.glsl import geometry  # noqa: F401 (it adds to the operations)
from vkasync.frontend.glsl.glslang import columns
from vkasync.frontend.glsl.module import Datum, Function, Instruction, Module, Shape
from vkasync.frontend.glsl.operations import OPERATIONS
from vkasync.frontend.glsl.storage import Place, new_variable
from vkasync.ir import nodes as ir
from vkasync.ir.nodes import Operand, Span

_ONLY_ARGUMENTS = "a GLSL function can only compute on its arguments; do the rest in the task"
#: What `Activation` translates itself.
_STRUCTURAL = frozenset(
    "Store Phi Variable Load AccessChain FunctionCall Undef CompositeExtract CompositeInsert VectorShuffle Modf".split()
)


@dataclass
class Invocation:
    """One call from a task, with the globals that all the functions beneath it share."""

    cx: Context
    module: Module
    source: str
    filename: str
    inline: Callable[[Invocation, Function, Sequence[Datum | Place]], Datum]
    globals: dict[int, Place] = field(default_factory=dict)

    def shape(self, type_id: int) -> Shape:
        if type_id not in self.module.shapes:
            self.cx.refuse(
                "this GLSL uses a type that a task cannot hold",
                "use bools and numbers of 32 or 64 bits, and vectors, matrices, structs and small arrays of them",
            )
        return self.module.shapes[type_id]

    def variable(self, own: int, type_id: int, initial: Sequence[Operand] | None = None) -> Place:
        """By default it starts as its initialiser, or as zeros."""
        module, shape = self.module, self.shape(type_id)
        if fixed := module.fixed_value(own):
            return Place(*fixed)
        place = new_variable(self.cx, module.names.get(own, ""), shape, is_indexed=own in module.indexed)
        place.store(self.cx, [*map(ir.zero, shape.scalars)] if initial is None else initial)
        return place

    def declare(self, instruction: Instruction) -> Place:
        type_id, own, _, *initialiser = instruction.words
        return self.variable(own, type_id, *(self.module.constants[each].parts for each in initialiser))


class Activation:
    """One inlined call of a function."""

    def __init__(self, invocation: Invocation, function: Function) -> None:
        self.invocation, self.function = invocation, function
        self.cx, self.module = invocation.cx, invocation.module
        self.values: dict[int, Datum | Place] = {}
        self._caller = self.cx.span

    def locate(self, line: int) -> None:
        source, filename = self.invocation.source, self.invocation.filename
        self.cx.span = Span(filename, self.function.name, line, columns(source, line), self._caller)

    def value(self, own: int) -> Datum | Place:
        found = self.values.get(own) or self.module.constants.get(own) or self.invocation.globals.get(own)
        if found is None:
            name = self.module.names.get(own)
            self._refuse(f"`{name}`" if name else "a uniform, a buffer or a small type")
        return found

    def datum(self, own: int) -> Datum:
        found = self.value(own)
        assert isinstance(found, Datum)
        return found

    def place(self, own: int) -> Place:
        found = self.value(own)
        assert isinstance(found, Place)
        return found

    def translate(self, instruction: Instruction) -> None:
        name, words, line = instruction
        self.locate(line)
        if name not in OPERATIONS and name not in _STRUCTURAL:
            self._refuse("textures, barriers, atomics or subgroup operations")
        if name == "Store":
            self.place(words[0]).store(self.cx, self.datum(words[1]).parts)
        elif name != "Phi":  # the branches that lead to it have assigned it
            self.values[words[1]] = self._result(instruction)

    def _result(self, instruction: Instruction) -> Datum | Place:
        cx, invocation = self.cx, self.invocation
        type_id, _, *operands = instruction.words
        match instruction.name:
            case "Variable":
                return invocation.declare(instruction)
            case "Load":
                return self.place(operands[0]).load(cx)
            case "AccessChain":
                place = self.place(operands[0])
                for index in operands[1:]:
                    place = place.member(cx, self.datum(index).parts[0])
                return place
            case "FunctionCall":
                arguments = [*map(self.value, operands[1:])]
                return invocation.inline(invocation, self.module.functions[operands[0]], arguments)
        shape = invocation.shape(type_id)
        return Datum(shape, self._parts(instruction.name, shape, operands))

    def _parts(self, name: str, shape: Shape, operands: list[int]) -> Sequence[Operand]:
        match name:
            case "Undef":
                return [*map(ir.zero, shape.scalars)]
            case "CompositeExtract":
                whole = self.datum(operands[0])
                start = _offset(whole.shape, operands[1:])
                return whole.parts[start : start + len(shape.scalars)]
            case "CompositeInsert":
                piece, whole = map(self.datum, operands[:2])
                start = _offset(shape, operands[2:])
                return [*whole.parts[:start], *piece.parts, *whole.parts[start + len(piece.parts) :]]
            case "VectorShuffle":
                both = [*self.datum(operands[0]).parts, *self.datum(operands[1]).parts]
                return [both[index] for index in operands[2:]]
            case "Modf":
                pair = Shape("struct", "", 2 * shape.scalars)
                parts: Sequence[Operand] = OPERATIONS["ModfStruct"](self.cx, pair, self.datum(operands[0]))
                self.place(operands[1]).store(self.cx, parts[len(shape.scalars) :])
                return parts[: len(shape.scalars)]
        computed: Sequence[Operand] = OPERATIONS[name](self.cx, shape, *map(self.datum, operands))
        return computed

    def _refuse(self, what: str) -> NoReturn:
        name = self.function.name
        user = "the initialiser of a GLSL global" if name == "main" else f"the GLSL function `{name}`"
        self.cx.refuse(f"{user} cannot use {what} in a task", _ONLY_ARGUMENTS)


def _offset(shape: Shape, indices: Sequence[int]) -> int:
    return shape.offset(indices[0]) + _offset(shape.members[indices[0]], indices[1:]) if indices else 0

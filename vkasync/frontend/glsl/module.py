"""Reads glslang's SPIR-V into types, constants and functions."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from vkasync.frontend.glsl.glslang import Output
from vkasync.ir import nodes as ir
from vkasync.ir import spirv_spec as spec
from vkasync.ir.nodes import Const, Operand, Type
from vkasync.lang.scalars import from_bytes

_HEADER_WORDS = 5
_CORE = {number: name[2:] for name, number in vars(spec).items() if name.startswith("Op")}
_GLSL_STD_450 = {number: name for name, number in vars(spec.Glsl).items() if name[0] != "_"}
_MOST_SCALARS = 1 << 16
_SCALAR_NAMES = {
    Type.BOOL: ("bool", "b"),
    Type.I32: ("int", "i"),
    Type.U32: ("uint", "u"),
    Type.I64: ("int64_t", "i64"),
    Type.U64: ("uint64_t", "u64"),
    Type.F32: ("float", ""),
    Type.F64: ("double", "d"),
}


@dataclass(frozen=True, eq=False)
class Shape:
    """A GLSL type. A matrix's members are its columns."""

    kind: Literal["void", "scalar", "vector", "matrix", "array", "struct"]
    name: str
    scalars: tuple[Type, ...] = ()
    members: tuple[Shape, ...] = ()
    fields: tuple[str, ...] = ()

    def offset(self, index: int) -> int:
        if self.kind == "struct":
            return sum(len(member.scalars) for member in self.members[:index])
        return index * len(self.members[0].scalars)


class Datum(NamedTuple):
    """A GLSL value, as its scalars in order."""

    shape: Shape
    parts: Sequence[Operand]

    def member(self, index: int) -> Datum:
        shape, start = self.shape.members[index], self.shape.offset(index)
        return Datum(shape, self.parts[start : start + len(shape.scalars)])


class Instruction(NamedTuple):
    name: str  # empty if it is unknown; for GLSL.std.450, that of the function
    words: tuple[int, ...]
    line: int


@dataclass(eq=False)
class Function:
    name: str
    line: int
    result: int  # the id of its type
    directions: tuple[str, ...]
    parameters: list[tuple[int, int]] = field(default_factory=list)  # the ids of each one's type and itself
    blocks: dict[int, list[Instruction]] = field(default_factory=dict)  # the entry comes first


class Module:
    """Types and constants that cannot be translated are left out, so only code that uses them is refused."""

    def __init__(self, output: Output) -> None:
        self.names: dict[int, str] = {}
        self.shapes: dict[int, Shape] = {}  # for a pointer type, that of what it points at
        self.constants: dict[int, Datum] = {}
        self.pointers: set[int] = set()
        self.globals: dict[int, Instruction] = {}
        self.functions: dict[int, Function] = {}
        self.writes: dict[int, list[tuple[Function | None, int | None]]] = defaultdict(list)
        self.indexed: set[int] = set()  # the variables that are indexed at run time
        self._fields: dict[int, list[str]] = defaultdict(list)
        self._roots: dict[int, int] = {}
        self._calls: list[tuple[int, ...]] = []
        self._mentioned: set[int] = set()
        self._directions = output.directions
        instructions = _instructions(output.spirv)
        for instruction in instructions:
            if instruction.name == "Function":
                self._function(instruction, instructions)
            else:
                self._declaration(instruction)
        passed = [
            (self._roots.get(argument, argument), parameter)
            for callee, *arguments in self._calls
            for argument, (_, parameter) in zip(arguments, self.functions[callee].parameters, strict=True)
        ]
        while (
            more := {argument for argument, parameter in passed if parameter in self.indexed} - self.indexed
        ):
            self.indexed |= more

    def fixed_value(self, variable: int) -> Datum | None:
        """The one value of a variable that is defined as a constant and never changed."""
        writes = self.writes.get(variable, ())
        return self.constants.get(writes[0][1] or 0) if len(writes) == 1 else None

    def ids_reached(self, *roots: Function) -> set[int]:
        """Those that the functions and their callees mention, and perhaps some more."""
        found, pending = set[int](), list(roots)
        while pending:
            blocks = pending.pop().blocks.values()
            new = {word for block in blocks for each in block for word in each.words} - found
            found |= new
            pending += (self.functions[word] for word in new if word in self.functions)
        return found

    def _declaration(self, instruction: Instruction) -> None:
        name, words, _ = instruction
        if name == "Name":
            self.names[words[0]] = _text(words[1:])
        elif name == "MemberName":
            self._fields[words[0]].append(_text(words[2:]))
        elif name.startswith("Type"):
            if shape := self._shape(name, *words):
                self.shapes[words[0]] = shape
        elif name.startswith("Constant") or name == "Undef":
            if (shape := self.shapes.get(words[0])) and (parts := self._parts(name, shape, words[2:])):
                self.constants[words[1]] = Datum(shape, parts)
        elif name == "Variable" and words[2] == spec.StorageClass.Private:
            self.globals[words[1]] = instruction
            self._note_accesses(None, instruction)

    def _shape(self, name: str, own: int, *words: int) -> Shape | None:
        match name:
            case "TypeVoid":
                return Shape("void", "void")
            case "TypeBool" | "TypeInt" | "TypeFloat":
                family = "F" if name == "TypeFloat" else "I" if words and words[1] else "U"
                kind = Type.__members__.get(f"{family}{words[0]}") if words else Type.BOOL
                return Shape("scalar", _SCALAR_NAMES[kind][0], (kind,)) if kind in _SCALAR_NAMES else None
            case "TypePointer":
                self.pointers.add(own)
                return self.shapes.get(words[1])
            case "TypeStruct" if all(word in self.shapes for word in words):
                members = tuple(self.shapes[word] for word in words)
                scalars = tuple(kind for member in members for kind in member.scalars)
                return Shape("struct", self.names.get(own, ""), scalars, members, tuple(self._fields[own]))
            case "TypeVector" | "TypeMatrix" if words[0] in self.shapes:
                item, count = self.shapes[words[0]], words[1]
                prefix, scalars = _SCALAR_NAMES[item.scalars[0]][1], item.scalars * count
                if name == "TypeVector":
                    return Shape(
                        "vector", f"{prefix}vec{count}", scalars, (item,) * count, tuple("xyzw"[:count])
                    )
                return Shape("matrix", f"{prefix}mat{count}x{len(item.members)}", scalars, (item,) * count)
            case "TypeArray" if words[0] in self.shapes and words[1] in self.constants:
                item, length = self.shapes[words[0]], self.constants[words[1]].parts[0]
                assert isinstance(length, Const)
                if (count := int(length.value)) * len(item.scalars) <= _MOST_SCALARS:
                    return Shape("array", f"{item.name}[{count}]", item.scalars * count, (item,) * count)
        return None

    def _parts(self, name: str, shape: Shape, words: tuple[int, ...]) -> list[Operand]:
        if name == "Constant":
            kind = shape.scalars[0]
            return [Const(kind, from_bytes(kind, struct.pack(f"<{len(words)}I", *words)))]
        if name == "ConstantComposite":
            return [part for word in words for part in self.constants[word].parts]
        return [ir.TRUE] if name == "ConstantTrue" else [*map(ir.zero, shape.scalars)]

    def _function(self, first: Instruction, rest: Iterator[Instruction]) -> None:
        result, own = first.words[:2]
        mangled = self.names[own]
        function = Function(mangled.partition("(")[0], first.line, result, self._directions.get(mangled, ()))
        self.functions[own] = function
        block: list[Instruction] = []
        while (instruction := next(rest)).name != "FunctionEnd":
            if instruction.name == "FunctionParameter":
                function.parameters.append((instruction.words[0], instruction.words[1]))
                self.writes[instruction.words[1]].append((function, None))
            elif instruction.name == "Label":
                block = function.blocks[instruction.words[0]] = []
            else:
                block.append(instruction)
                self._note_accesses(function, instruction)

    def _note_accesses(self, function: Function | None, instruction: Instruction) -> None:
        """`writes` gets the value's id where it is a variable's definition, and None for any other change."""
        name, words, _ = instruction
        if name == "AccessChain":
            root = self._roots[words[1]] = self._roots.get(words[2], words[2])
            if any(index not in self.constants for index in words[3:]):
                self.indexed.add(root)
        elif name == "Variable" and words[3:]:
            self.writes[words[1]].append((function, words[3]))
        elif name == "Store" and function and self._is_definition(function, words[0]):
            self.writes[words[0]].append((function, words[1]))
        else:
            for pointer in {"Store": words[:1], "FunctionCall": words[3:], "Modf": words[3:]}.get(name, ()):
                self.writes[self._roots.get(pointer, pointer)].append((function, None))
        if name == "FunctionCall":
            self._calls.append(words[2:])
        elif name in ("Load", "AccessChain"):
            self._mentioned.add(words[2])

    def _is_definition(self, function: Function, pointer: int) -> bool:
        """Whether this store assigns a whole variable, before anything can read it."""
        if pointer in self._roots or pointer in self._mentioned:
            return False
        if pointer in self.globals:
            return function.name == "main"
        # Older versions of glslang store a constant in such a copy just before they index it.
        return len(function.blocks) == 1 or self.names.get(pointer) == "indexable"


def _instructions(spirv: bytes) -> Iterator[Instruction]:
    words = struct.unpack(f"={len(spirv) // 4}I", spirv)
    position, line, standard = _HEADER_WORDS, 0, None
    while position < len(words):
        length, name = words[position] >> 16, _CORE.get(words[position] & 0xFFFF, "")
        operands, position = words[position + 1 : position + length], position + length
        if name == "Line":
            line = operands[1]
        elif name == "ExtInstImport" and _text(operands[1:]) == "GLSL.std.450":
            standard = operands[0]
        elif name == "ExtInst":
            function = _GLSL_STD_450.get(operands[3], "") if operands[2] == standard else ""
            yield Instruction(function, operands[:2] + operands[4:], line)
        elif name != "NoLine":
            yield Instruction(name, operands, line)


def _text(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
